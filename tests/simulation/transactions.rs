//! Transactions in chosen orders of events.

use std::sync::Arc;

use alluvion_client::Connection;
use alluvion_harness::{
    kafka::{self, Requests},
    transactor::{Transactor, fetch_committed, read_committed},
};
use kafka_protocol::{
    ResponseError::{self, *},
    messages::DescribeGroupsRequest,
};

use super::{
    store::{Fate, Verb},
    world::{World, pass, with_broker},
};

use crate::groups::requests::join_request;

const SETTINGS: &[&str] = &[
    "offsets.topic.num.partitions=1",
    "l0.window.early.close=false",
    "reconciler.interval.ms=5s",
    "gc.grace.ms=0",
];

async fn begin(broker: &mut Connection, id: &str, is_implicit: bool) -> Transactor {
    let _ = broker.create("t", 2).await;
    let mut transactor = Transactor::new(id, "t", is_implicit);
    transactor.coordinator(broker).await.unwrap();
    transactor.init(broker).await.unwrap();
    transactor
}

fn error<T>(result: anyhow::Result<T>) -> Option<ResponseError> {
    result.err().map(|error| error.downcast().unwrap())
}

async fn committed(broker: &mut Connection, max_bytes: i32) -> Vec<String> {
    kafka::values(&read_committed(broker, ("t", 0), max_bytes).await.unwrap())
}

async fn restart(world: &Arc<World>) -> Connection {
    world.restart(0).await;
    world.connect(0).await
}

fn in_both_forms(script: impl AsyncFn(&Arc<World>, Connection, Transactor)) {
    for is_implicit in [false, true] {
        with_broker(SETTINGS, async |world, mut broker| {
            let transactor = begin(&mut broker, "one", is_implicit).await;
            script(world, broker, transactor).await;
        });
    }
}

#[test]
fn nothing_at_or_past_an_open_transaction_is_read_committed() {
    in_both_forms(async |world, mut broker, mut one| {
        broker.produce("t", 0, kafka::batch("before")).await.unwrap();
        one.write(&mut broker, 0, "open").await.unwrap();
        broker.produce("t", 0, kafka::batch("after")).await.unwrap();
        for _ in ["cache", "L1"] {
            let fetched = fetch_committed(&mut broker, ("t", 0), 0, 1 << 20).await.unwrap();
            assert_eq!((fetched.next, fetched.data.last_stable_offset), (1, 1));
            let latest = kafka::offsets_request("t", 0, -1).with_isolation_level(1);
            assert_eq!(broker.call(7, &latest).await.unwrap().topics[0].partitions[0].offset, 1);
            pass(15_000).await;
            broker = restart(world).await;
        }
        one.end(&mut broker, true).await.unwrap();
        assert_eq!(committed(&mut broker, 1 << 20).await, ["before", "open", "after"]);
    });
}

#[test]
fn an_abort_that_spans_l1_files_and_the_reconciled_offset_is_known_on_every_tier() {
    in_both_forms(async |world, mut broker, mut one| {
        let mut other = begin(&mut broker, "other", one.is_implicit).await;
        for round in 0..3 {
            one.write(&mut broker, 0, "aborted").await.unwrap();
            other.write(&mut broker, 0, &round.to_string()).await.unwrap();
            other.end(&mut broker, round != 1).await.unwrap();
            pass(6000).await;
        }
        assert!(world.store.peek("l1").len() >= 3);
        one.end(&mut broker, false).await.unwrap();
        one.write(&mut broker, 0, "kept").await.unwrap();
        one.end(&mut broker, true).await.unwrap();
        for wait_ms in [0, 20_000, 0] {
            for max_bytes in [1, 1 << 20] {
                assert_eq!(committed(&mut broker, max_bytes).await, ["0", "2", "kept"]);
            }
            pass(wait_ms).await;
            broker = restart(world).await;
        }
    });
}

#[test]
fn a_batch_whose_upload_ends_after_its_marker_is_rejected_and_leaves_nothing_open() {
    for has_written in [false, true] {
        in_both_forms(async |world, mut broker, mut one| {
            if has_written {
                one.write(&mut broker, 0, "early").await.unwrap();
            }
            one.add(&mut broker, 0).await.unwrap();
            world.store.set_rule(|verb, _| Fate::after(if verb == Verb::Put { 3000 } else { 20 }));
            let (batch, zombie) = (one.batch(0, &kafka::record("late")), one.clone());
            let mut other = world.connect(0).await;
            let abort = async {
                pass(500).await;
                let began = world.elapsed();
                one.end(&mut other, false).await.unwrap();
                assert!(
                    (world.elapsed() - began).as_millis() < 250,
                    "a marker waits for no upload"
                );
                // The next transaction has the partition too, and must not take the batch in.
                one.add(&mut other, 0).await.unwrap();
            };
            let (sent, ()) = tokio::join!(zombie.send(&mut broker, 0, batch), abort);
            let expected = if one.is_implicit { InvalidProducerEpoch } else { InvalidTxnState };
            assert_eq!(error(sent), Some(expected));
            let data = broker.fetch("t", 0, 0).await.unwrap();
            assert_eq!(
                [data.last_stable_offset, data.high_watermark],
                [1 + i64::from(has_written); 2]
            );
        });
    }
}

#[test]
fn a_write_to_a_partition_that_was_not_added_is_refused() {
    with_broker(SETTINGS, async |_, mut broker| {
        let mut one = begin(&mut broker, "one", false).await;
        one.write(&mut broker, 1, "added").await.unwrap();
        let batch = one.batch(0, &kafka::record("not added"));
        assert_eq!(error(one.send(&mut broker, 0, batch).await), Some(InvalidTxnState));
    });
}

#[test]
fn a_delayed_end_cannot_end_the_next_transaction() {
    with_broker(SETTINGS, async |_, mut broker| {
        let mut one = begin(&mut broker, "one", true).await;
        one.write(&mut broker, 0, "first").await.unwrap();
        let mut delayed = one.clone();
        one.end(&mut broker, true).await.unwrap();
        one.write(&mut broker, 0, "second").await.unwrap();
        assert_eq!(error(delayed.end(&mut broker, true).await), Some(ProducerFenced));
        one.end(&mut broker, false).await.unwrap();
        assert_eq!(committed(&mut broker, 1 << 20).await, ["first"]);
    });
}

#[test]
fn a_coordinator_that_dies_after_its_decision_finishes_the_job_and_a_retry_succeeds() {
    for steps in 0..5 {
        in_both_forms(async |world, mut broker, mut one| {
            for partition in [0, 1] {
                one.write(&mut broker, partition, "whole").await.unwrap();
            }
            one.commit_offset(&mut broker, 7).await.unwrap();
            assert_eq!(error(one.stable_offset(&mut broker).await), Some(UnstableOffsetCommit));
            world.machine(0).unwrap().crash_after_steps(steps);
            assert!(one.clone().end(&mut broker, true).await.is_err(), "step {steps}");
            broker = restart(world).await;
            pass(1000).await;
            for partition in [0, 1] {
                let fetched =
                    fetch_committed(&mut broker, ("t", partition), 0, 1 << 20).await.unwrap();
                assert_eq!((fetched.records.len(), fetched.data.high_watermark), (1, 2));
            }
            assert_eq!(one.stable_offset(&mut broker).await.unwrap(), 7);
            one.end(&mut broker, true).await.unwrap();
        });
    }
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_fenced() {
    in_both_forms(async |_, mut broker, mut one| {
        one.timeout_ms = 2000;
        one.init(&mut broker).await.unwrap();
        one.write(&mut broker, 0, "late").await.unwrap();
        one.commit_offset(&mut broker, 1).await.unwrap();
        broker.produce("t", 0, kafka::batch("behind it")).await.unwrap();
        pass(13_000).await;
        assert_eq!(committed(&mut broker, 1 << 20).await, ["behind it"]);
        assert_eq!(one.stable_offset(&mut broker).await.unwrap(), -1);
        let batch = one.batch(0, &kafka::record("zombie"));
        assert_eq!(error(one.send(&mut broker, 0, batch).await), Some(InvalidProducerEpoch));
        assert!(one.end(&mut broker, true).await.is_err());
    });
}

#[test]
fn a_transaction_ends_though_one_of_its_topics_has_been_deleted() {
    in_both_forms(async |_, mut broker, mut one| {
        one.write(&mut broker, 0, "gone").await.unwrap();
        let delete = kafka_protocol::messages::DeleteTopicsRequest::default();
        broker.call(5, &delete.with_topic_names(vec![kafka::name("t")])).await.unwrap();
        one.end(&mut broker, true).await.unwrap();
        one.init(&mut broker).await.unwrap();
    });
}

#[test]
fn offsets_that_are_committed_during_a_rebalance_apply_and_can_be_fetched() {
    in_both_forms(async |world, mut broker, mut one| {
        let (join, mut second) = (join_request("one", ""), world.connect(0).await);
        assert_eq!(world.connect(0).await.call(3, &join).await.unwrap().error_code, 0);
        // It waits for the first member, which never joins again.
        second.send(3, &join).await.unwrap();
        pass(100).await;
        one.commit_offset(&mut broker, 5).await.unwrap();
        assert_eq!(error(one.stable_offset(&mut broker).await), Some(UnstableOffsetCommit));
        one.end(&mut broker, true).await.unwrap();
        pass(100).await;
        assert_eq!(one.stable_offset(&mut broker).await.unwrap(), 5);
        let describe = DescribeGroupsRequest::default().with_groups(vec![join.group_id]);
        assert_eq!(
            &*broker.call(5, &describe).await.unwrap().groups[0].group_state,
            "PreparingRebalance"
        );
    });
}
