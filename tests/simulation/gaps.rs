//! What a fetch gives where compaction has left offsets without records.

use std::{sync::Arc, time::Duration};

use alluvion_client::Connection;
use alluvion_harness::{
    kafka::{self, Requests},
    transactor::Transactor,
};
use alluvion_protocol::{
    ProducerId,
    batch::{Batch, Producer},
    compression::Codec,
    records::Record,
};
use kafka_protocol::messages::FetchRequest;

use super::{
    store::{Fate, Verb},
    world::{World, pass, with_broker},
};

const SETTINGS: &[&str] = &[
    "metastore.partitions=1",
    "offsets.topic.num.partitions=1",
    "reconciler.interval.ms=2s",
    "log.retention.check.interval.ms=2s",
];
/// So that one pass finds all that `fill` has written.
const COMPACTS_LATE: &str = "log.initial.task.delay.ms=300s";
const LEVELS: [i8; 2] = [0, 1];

async fn create(broker: &mut Connection) {
    let configs = [
        ("cleanup.policy", "compact,delete"),
        ("retention.ms", "86400000"),
        // No two rounds share a time bucket, so their extents stay apart.
        ("segment.ms", "1000"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "100"),
    ];
    broker.create_with("t", 1, &configs).await.unwrap();
}

fn value(world: &World, key: &str) -> Record {
    Record { timestamp: world.now_ms(), ..kafka::keyed(key) }
}

fn tombstone(world: &World, key: &str) -> Record {
    Record { value: None, ..value(world, key) }
}

async fn write(broker: &mut Connection, record: Record, producer: Option<i64>) {
    let producer = producer.map(|id| Producer { id: ProducerId(id), epoch: 0, base_sequence: 0 });
    let batch = kafka::batch_of(&[record], Codec::None, producer);
    assert_eq!(broker.produce("t", 0, batch).await.unwrap().error_code, 0);
}

fn request(from: i64, level: i8) -> FetchRequest {
    kafka::fetch_request("t", [(0, from)]).with_isolation_level(level)
}

/// The last offset of each batch in the reply, and its number of records.
async fn fetch(broker: &mut Connection, request: FetchRequest) -> Vec<(i64, i32)> {
    let data = &broker.call(kafka::FETCH, &request).await.unwrap().responses[0].partitions[0];
    assert_eq!(data.error_code, 0);
    let batches = Batch::all(data.records.as_deref().unwrap());
    batches.map(|it| (it.end_offset().0 - 1, it.record_count)).collect()
}

/// The batches of as many fetches as it takes to reach `end`. Each must get further.
async fn consume(broker: &mut Connection, (from, end): (i64, i64), level: i8) -> Vec<(i64, i32)> {
    let (mut all, mut next) = (Vec::new(), from);
    while next < end {
        let batches = fetch(broker, request(next, level)).await;
        next = batches.last().expect("a batch").0 + 1;
        all.extend(batches);
    }
    all
}

/// Leaves a record at offset 0, one at `2 * rounds`, and extents without any between the two.
async fn fill(world: &Arc<World>, broker: &mut Connection, rounds: i64, has_producers: bool) {
    create(broker).await;
    write(broker, value(world, "a"), None).await;
    for offset in 1..=2 * rounds {
        write(broker, value(world, "k"), has_producers.then_some(offset)).await;
        pass(if offset % 2 == 0 { 2500 } else { 0 }).await;
    }
    pass(330_000 - world.elapsed().as_millis() as u64).await;
}

fn slow_l1(world: &World) {
    world.store.set_rule(|verb, key| match verb == Verb::Get && key.starts_with("l1") {
        true => Fate::after(2500),
        false => Fate::QUICK,
    });
}

#[test]
fn a_fetch_passes_a_long_run_of_emptied_extents_without_reading_or_sending_them() {
    with_broker(&[SETTINGS, &[COMPACTS_LATE]].concat(), async |world, mut broker| {
        fill(world, &mut broker, 80, false).await;
        let gets = world.store.count(Verb::Get, "l1");
        slow_l1(world);
        for level in LEVELS {
            for from in [1, 2, 77, 159] {
                assert_eq!(fetch(&mut broker, request(from, level)).await, [(160, 1)]);
                let tight = request(from, level).with_max_bytes(1);
                assert_eq!(fetch(&mut broker, tight).await, [(160, 1)]);
            }
            assert_eq!(consume(&mut broker, (0, 161), level).await, [(0, 1), (160, 1)]);
        }
        assert_eq!(world.store.count(Verb::Get, "l1") - gets, 2);
    });
}

#[test]
fn producers_emptied_batches_are_not_sent_and_a_slow_store_stops_nobody_among_them() {
    for level in LEVELS {
        with_broker(&[SETTINGS, &[COMPACTS_LATE]].concat(), async |world, mut broker| {
            fill(world, &mut broker, 50, true).await;
            slow_l1(world);
            // A read that runs out of time says how far it came.
            let cold = consume(&mut broker, (3, 101), level).await;
            assert!(matches!(cold[..], [(_, 0), .., (100, 1)]), "{cold:?}");
            assert_eq!(consume(&mut broker, (0, 101), level).await, [(0, 1), (100, 1)]);
        });
    }
}

#[test]
fn an_empty_batch_comes_only_alone_at_the_end_and_after_the_wait_for_records() {
    with_broker(SETTINGS, async |world, mut broker| {
        create(&mut broker).await;
        let mut open = Transactor::new("open", "t", false);
        open.timeout_ms = 600_000;
        open.coordinator(&mut broker).await.unwrap();
        open.init(&mut broker).await.unwrap();
        for record in [value(world, "a"), value(world, "b"), tombstone(world, "b")] {
            write(&mut broker, record, None).await;
        }
        open.write(&mut broker, 0, "open").await.unwrap();
        pass(60_000).await;
        assert_eq!(consume(&mut broker, (0, 4), 0).await, [(0, 1), (3, 1)]);
        assert_eq!(fetch(&mut broker, request(0, 1)).await, [(0, 1)]);

        let (began, patient) = (world.elapsed(), || request(1, 1).with_max_wait_ms(5000));
        assert_eq!(fetch(&mut broker, patient()).await, [(2, 0)]);
        assert!(world.elapsed() - began > Duration::from_secs(5));
        let commit = async {
            pass(1000).await;
            open.end(&mut world.connect(0).await, true).await.unwrap();
        };
        assert_eq!(tokio::join!(fetch(&mut broker, patient()), commit).0[0], (3, 1));
    });
}

#[test]
fn the_last_record_stays_until_another_follows_it() {
    with_broker(SETTINGS, async |world, mut broker| {
        create(&mut broker).await;
        let keys = ["a", "b", "c"].map(|key| value(world, key));
        for record in keys.into_iter().chain(["c", "b"].map(|key| tombstone(world, key))) {
            write(&mut broker, record, None).await;
        }
        pass(60_000).await;
        assert_eq!(consume(&mut broker, (0, 5), 0).await, [(0, 1), (4, 1)]);
        // It does not call for one pass after another.
        let puts = world.store.count(Verb::Put, "l1");
        pass(60_000).await;
        assert_eq!(world.store.count(Verb::Put, "l1"), puts);

        write(&mut broker, tombstone(world, "a"), None).await;
        pass(20_000).await;
        assert_eq!(consume(&mut broker, (0, 6), 1).await, [(5, 1)]);
        write(&mut broker, value(world, "z"), None).await;
        pass(20_000).await;
        assert_eq!(consume(&mut broker, (0, 7), 1).await, [(6, 1)]);
    });
}
