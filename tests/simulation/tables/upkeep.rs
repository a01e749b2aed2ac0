//! What a table does by itself over time, and what it holds back.

use std::sync::Arc;

use alluvion_client::Connection;
use alluvion_harness::iceberg::without_kafka;
use alluvion_harness::kafka::{self, Requests};
use alluvion_metadata::controller::tables::Side;
use alluvion_protocol::{compression::Codec, records::Record};
use serde_json::json;

use super::{ENABLED, alter, consume, latest, rows, served};
use crate::simulation::{
    store::{Fate, Verb},
    world::{World, pass, with_broker},
};

const SETTINGS: &[&str] = &[
    "metastore.partitions=1",
    "reconciler.interval.ms=1s",
    "metastore.checkpoint.interval.ms=2s",
    "log.retention.check.interval.ms=2s",
    "gc.grace.ms=0",
];

fn record(key: impl ToString, value: Option<&str>, timestamp: i64) -> Record {
    Record {
        key: Some(key.to_string().into()),
        value: value.map(Into::into),
        timestamp,
        ..Record::default()
    }
}

async fn write(broker: &mut Connection, partition: i32, records: &[Record]) {
    assert_eq!(
        broker
            .produce("t", partition, kafka::batch_of(records, Codec::None, None))
            .await
            .unwrap()
            .error_code,
        0
    );
}

async fn has_rows(world: &Arc<World>, count: usize) {
    world
        .until(&format!("the table has {count} rows"), async || {
            rows(world, "t", Side::Rows).len() == count
        })
        .await;
}

#[test]
fn retention_and_compaction_wait_for_a_table_that_is_stuck_and_health_says_why() {
    with_broker(SETTINGS, async |world, mut broker| {
        world.store.set_rule(|verb, key| {
            if verb == Verb::Put && key.ends_with(".parquet") { Fate::FAILS } else { Fate::QUICK }
        });
        let eager = [
            ("cleanup.policy", "compact,delete"),
            ("retention.ms", "5000"),
            ("max.compaction.lag.ms", "1"),
        ];
        broker.create_with("t", 1, &[&ENABLED[..], &eager].concat()).await.unwrap();
        for value in [Some("1"), Some("2"), None] {
            write(&mut broker, 0, &[record("k", value, world.now_ms())]).await;
            pass(50_000).await;
        }
        assert_eq!(consume(world, "t").await.unwrap().len(), 3);
        assert!(world.problems().await.contains("table t: the store did not serve tables/t-"));
        world.store.set_rule(|_, _| Fate::QUICK);
        world
            .until("the topic is empty", async || {
                consume(world, "t").await.is_ok_and(|it| it.is_empty())
            })
            .await;
        assert_eq!(
            without_kafka(rows(world, "t", Side::Rows)),
            [json!({ "value": "1" }), json!({ "value": "2" }), json!({})]
        );
        world.until("it is healthy", async || world.is_healthy().await).await;
    });
}

#[test]
fn a_row_comes_within_the_interval_and_a_round_and_an_idle_table_asks_nothing_of_the_store() {
    with_broker(&["metastore.partitions=1"], async |world, mut broker| {
        broker.create_with("t", 1, &ENABLED[..1]).await.unwrap();
        for count in 1..8 {
            pass(world.between(0..40_000)).await;
            write(&mut broker, 0, &[record("k", Some("v"), world.now_ms())]).await;
            let began = world.elapsed();
            has_rows(world, count).await;
            assert!((world.elapsed() - began).as_secs() <= 60 + 30);
        }
        pass(60_000).await;
        let requests = || [Verb::Put, Verb::Get].map(|verb| world.store.count(verb, "tables"));
        let before = requests();
        pass(1_800_000).await;
        assert_eq!(requests(), before);
    });
}

#[test]
fn files_and_metadata_level_off_and_old_rows_leave() {
    with_broker(SETTINGS, async |world, mut broker| {
        let own = [
            ("iceberg.mode", "upsert"),
            ("iceberg.commit.interval.ms", "1000"),
            ("iceberg.partition.by", "hour(kafka.timestamp)"),
        ];
        broker.create_with("t", 1, &[&ENABLED[..1], &ENABLED[2..], &own].concat()).await.unwrap();
        write(&mut broker, 0, &[record("old", Some("v"), world.now_ms() - 7_200_000)]).await;
        let mut peaks = [(0, 0); 3];
        for round in 0..240 {
            let records = Vec::from_iter((0..10).map(|_| {
                record(world.between(0..300), world.chance(0.9).then_some("v"), world.now_ms())
            }));
            write(&mut broker, 0, &records).await;
            pass(1000).await;
            let (objects, peak) = (world.store.peek("tables"), &mut peaks[round / 80]);
            *peak = (
                peak.0.max(objects.len()),
                peak.1.max(objects.iter().map(|(_, it)| it.len()).sum()),
            );
        }
        assert!(peaks[2].0 < peaks[1].0 * 6 / 5 && peaks[2].1 < peaks[1].1 * 6 / 5, "{peaks:?}");
        let count = latest(consume(world, "t").await.unwrap()).len();
        pass(5000).await;
        has_rows(world, count).await;
        let table = served(world, "t", Side::Rows).unwrap();
        let (entries, manifests) = table.entries(table.current().unwrap()).unwrap();
        assert!(
            entries.len() <= 16 && manifests.len() <= 17,
            "{} files, {} manifests",
            entries.len(),
            manifests.len()
        );
        table.snapshots().iter().for_each(|it| drop(table.rows_of(it).unwrap()));
        alter(world, "t", &[("iceberg.retention.ms", "3600000")]).await;
        has_rows(world, count - 1).await;
        write(&mut broker, 0, &[record("old", Some("again"), world.now_ms())]).await;
        has_rows(world, count).await;
    });
}

#[test]
fn between_partitions_the_later_timestamp_wins_also_after_a_restart() {
    with_broker(SETTINGS, async |world, mut broker| {
        broker.create_with("t", 2, &[("iceberg.mode", "upsert")]).await.unwrap();
        write(
            &mut broker,
            0,
            &[
                record("a", Some("new"), 2000),
                record("b", None, 2000),
                record("c", Some("first"), 2000),
            ],
        )
        .await;
        write(&mut broker, 1, &[record("a", Some("old"), 1000), record("b", Some("old"), 1000)])
            .await;
        alter(world, "t", &ENABLED).await;
        has_rows(world, 2).await;
        world.restart(0).await;
        let mut broker = world.connect(0).await;
        write(&mut broker, 1, &[record("a", Some("stale"), 1500)]).await;
        write(&mut broker, 0, &[record("c", Some("second"), 1)]).await;
        pass(10_000).await;
        assert_eq!(
            without_kafka(rows(world, "t", Side::Rows)),
            ["new", "second"].map(|it| json!({ "value": it }))
        );
    });
}
