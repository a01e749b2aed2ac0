//! Retention and compaction on one broker, against models of what must stay and what must go.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_client::Connection;
use alluvion_harness::{
    kafka::{self, Requests},
    transactor::{Transactor, read_committed},
};
use alluvion_protocol::{Offset, batch::Batch, compression::Codec, records::Record};
use kafka_protocol::messages::DeleteTopicsRequest;

use super::{
    store::Verb,
    world::{World, pass, with_broker, with_seeded_broker},
};

const SETTINGS: &[&str] = &[
    "metastore.partitions=1",
    "offsets.topic.num.partitions=1",
    "reconciler.interval.ms=2s",
    "metastore.checkpoint.interval.ms=2s",
    "log.retention.check.interval.ms=2s",
    "gc.grace.ms=0",
    // 28 keys a pass.
    "log.cleaner.dedupe.buffer.size=1024",
];
const DELETE_RETENTION_MS: i64 = 15_000;

async fn read(broker: &mut Connection) -> Vec<Record> {
    read_committed(broker, ("t", 0), 700).await.unwrap()
}

fn l1_bytes(world: &World) -> usize {
    world.store.peek("l1").iter().map(|(_, file)| file.len()).sum()
}

fn random_record(world: &World, keys: u64) -> Record {
    Record {
        key: Some(world.between(0..keys).to_string().into()),
        value: world.chance(0.8).then(|| world.between(0..1 << 40).to_string().into()),
        headers: vec![(b"twice".to_vec(), None); world.between(0..3) as usize],
        timestamp: world.now_ms() - world.between(0..50) as i64,
        ..Default::default()
    }
}

async fn write_batch(world: &World, broker: &mut Connection, keys: u64) -> Vec<Record> {
    let records: Vec<_> = (0..world.between(1..9)).map(|_| random_record(world, keys)).collect();
    let batch = kafka::batch_of(&records, Codec::ALL[world.between(0..5) as usize], None);
    let base = broker.produce("t", 0, batch).await.unwrap().base_offset;
    (base..).zip(records).map(|(at, record)| Record { offset: Offset(at), ..record }).collect()
}

/// `model` is all that has been committed.
fn check_compacted(world: &World, model: &[Record], found: &[Record], min_lag_ms: i64) {
    let stray = found.iter().find(|record| !model.contains(record));
    assert_eq!(stray, None, "it has changed, or was aborted, at {:?}", world.elapsed());
    let latest: BTreeMap<_, _> = model.iter().map(|record| (&record.key, record.offset)).collect();
    for gone in model.iter().filter(|record| !found.contains(record)) {
        let age_ms = world.now_ms() - gone.timestamp;
        assert!(age_ms >= min_lag_ms, "{gone:?} went too soon");
        let has_expired = gone.value.is_none()
            && age_ms >= DELETE_RETENTION_MS
            && found.iter().all(|it| it.key != gone.key);
        assert!(latest[&gone.key] > gone.offset || has_expired, "{gone:?} was live");
    }
}

async fn compact_at_random(world: &Arc<World>, mut broker: Connection) {
    let (keys, min_lag_ms) = (world.between(3..90), [0, 6000][world.between(0..2) as usize]);
    let (lag, retention) = (min_lag_ms.to_string(), DELETE_RETENTION_MS.to_string());
    let configs = [
        ("cleanup.policy", "compact"),
        ("min.compaction.lag.ms", &lag),
        ("max.compaction.lag.ms", "20000"),
        ("delete.retention.ms", &retention),
    ];
    broker.create_with("t", 1, &configs).await.unwrap();
    let mut transactor = Transactor::new("one", "t", world.chance(0.5));
    transactor.coordinator(&mut broker).await.unwrap();
    transactor.init(&mut broker).await.unwrap();
    let (mut model, mut open) = (Vec::new(), Vec::new());
    for step in (0..90).rev() {
        match world.between(0..10) {
            choice if !open.is_empty() && (choice < 2 || step == 0) => {
                let commits = world.chance(0.5);
                transactor.end(&mut broker, commits).await.unwrap();
                model.extend(open.drain(..).filter(|_| commits));
                model.sort_by_key(|record: &Record| record.offset);
            }
            0..4 if step > 0 => {
                let record = random_record(world, keys);
                transactor.add(&mut broker, 0).await.unwrap();
                let batch = transactor.batch(0, &record);
                open.push(Record {
                    offset: Offset(transactor.send(&mut broker, 0, batch).await.unwrap()),
                    ..record
                });
            }
            4..8 => model.extend(write_batch(world, &mut broker, keys).await),
            _ => {
                pass(world.between(500..7000)).await;
                let stable = model.partition_point(|it| {
                    open.first().is_none_or(|first| it.offset < first.offset)
                });
                check_compacted(world, &model[..stable], &read(&mut broker).await, min_lag_ms);
            }
        }
    }
    pass(70_000).await;
    let latest: BTreeMap<_, _> =
        model.iter().map(|record| (record.key.clone(), record.offset)).collect();
    let last = Offset(broker.offset_at("t", 0, -1).await.unwrap().offset - 1);
    model.retain(|it| latest[&it.key] == it.offset && (it.value.is_some() || it.offset == last));
    assert_eq!(read(&mut broker).await, model);
    for record in &model {
        let first = model.iter().find(|it| it.timestamp >= record.timestamp).unwrap();
        assert!(broker.offset_at("t", 0, record.timestamp).await.unwrap().offset <= first.offset.0);
    }
    assert_eq!(world.store.peek("l1").len(), 1);
}

#[test]
fn key_compaction_keeps_what_the_model_does() {
    (0..8).for_each(|seed| with_seeded_broker(seed, SETTINGS, compact_at_random));
}

#[test]
fn a_consumer_reaches_the_end_of_a_compacted_log_that_ends_in_a_marker() {
    with_broker(SETTINGS, async |_, mut broker| {
        let configs = [
            ("cleanup.policy", "compact"),
            ("delete.retention.ms", "0"),
            ("min.cleanable.dirty.ratio", "0"),
        ];
        broker.create_with("t", 1, &configs).await.unwrap();
        let mut transactor = Transactor::new("one", "t", false);
        transactor.coordinator(&mut broker).await.unwrap();
        transactor.init(&mut broker).await.unwrap();
        for commits in [false, true, false] {
            transactor.write(&mut broker, 0, &commits.to_string()).await.unwrap();
            transactor.end(&mut broker, commits).await.unwrap();
        }
        pass(30_000).await;
        assert_eq!(kafka::values(&read(&mut broker).await), ["true"]);
        // The first transaction is gone, and of the last a consumer is given only the marker.
        let data = broker.fetch("t", 0, 0).await.unwrap();
        let batches = Batch::all(data.records.as_deref().unwrap())
            .map(|it| (it.base_offset.0, it.record_count));
        assert_eq!(Vec::from_iter(batches), [(2, 1), (3, 1), (5, 1)]);
    });
}

#[test]
fn a_batch_too_large_to_open_is_kept_and_so_is_the_tombstone_that_hides_it() {
    let settings = [SETTINGS, &["memory.limit.bytes=128MiB"]].concat();
    with_broker(&settings, async |_, mut broker| {
        let configs = [("cleanup.policy", "compact"), ("delete.retention.ms", "0")];
        broker.create_with("t", 1, &configs).await.unwrap();
        for value in [Some(vec![1]), Some(vec![0; 4 << 20]), None] {
            let batch =
                kafka::batch_of(&[Record { value, ..kafka::keyed("key") }], Codec::Lz4, None);
            broker.produce("t", 0, batch).await.unwrap();
        }
        // Or the tombstone would stay as the last record.
        let other = kafka::batch_of(&[kafka::keyed("other")], Codec::None, None);
        broker.produce("t", 0, other).await.unwrap();
        pass(10_000).await;
        assert_eq!(Vec::from_iter(read(&mut broker).await.iter().map(|it| it.offset.0)), [1, 2, 3]);
    });
}

async fn expire_at_random(world: &Arc<World>, mut broker: Connection) {
    let by_time = world.chance(0.5);
    let (retention_ms, retention_bytes) =
        (world.between(20_000..60_000) as i64, world.between(2000..9000));
    let (name, limit) = if by_time {
        ("retention.ms", retention_ms)
    } else {
        ("retention.bytes", retention_bytes as i64)
    };
    broker.create_with("t", 1, &[(name, &limit.to_string())]).await.unwrap();
    let mut model = Vec::new();
    for _ in 0..120 {
        model.extend(write_batch(world, &mut broker, 1000).await);
        pass(world.between(0..2500)).await;
        let Ok(found) = read_committed(&mut broker, ("t", 0), 1 << 20).await else { continue };
        let (gone, kept) = model.split_at(model.len() - found.len());
        assert_eq!(found, kept);
        let age_ms = |record: &Record| world.now_ms() - record.timestamp;
        let bytes = world.broker(0).unwrap().partitions.led()[0].log().l1_bytes;
        if by_time {
            assert!(gone.iter().all(|record| age_ms(record) > retention_ms));
            assert!(age_ms(&kept[0]) < retention_ms + retention_ms / 8 + 8000);
        } else {
            assert!(
                (gone.is_empty() || bytes >= retention_bytes) && bytes < 2 * retention_bytes + 2000
            );
        }
    }
    pass(80_000).await;
    assert!(read(&mut broker).await.len() < model.len());
    if by_time {
        let found = broker.offset_at("t", 0, 0).await.unwrap();
        assert_eq!((found.offset, found.timestamp, l1_bytes(world)), (-1, -1, 0));
        assert_eq!(broker.offset_at("t", 0, -2).await.unwrap().offset, model.len() as i64);
    }
}

#[test]
fn retention_deletes_what_the_model_does() {
    (0..4).for_each(|seed| with_seeded_broker(seed, SETTINGS, expire_at_random));
}

#[test]
fn small_extents_merge_with_one_get_for_each_file_and_read_the_same() {
    with_broker(SETTINGS, async |world, mut broker| {
        broker.create("t", 20).await.unwrap();
        for round in 0..30 {
            let batches = (0..20).map(|index| (index, kafka::batch(&round.to_string())));
            broker.call(kafka::PRODUCE, &kafka::produce_request("t", batches)).await.unwrap();
            pass(2500).await;
        }
        let before = broker.read_all("t", 7).await.unwrap();
        let gets = world.store.count(Verb::Get, "l1");
        assert_eq!(world.store.peek("l1").len(), 30);
        pass(60_000).await;
        assert_eq!(
            (world.store.peek("l1").len(), world.store.count(Verb::Get, "l1") - gets),
            (1, 30)
        );
        world.restart(0).await;
        assert_eq!(world.connect(0).await.read_all("t", 7).await.unwrap(), before);
        assert_eq!(world.store.count(Verb::Get, "l1") - gets, 31);
    });
}

#[test]
fn a_shared_file_that_is_mostly_dead_is_rewritten_and_a_protected_topic_stays() {
    with_broker(SETTINGS, async |world, mut broker| {
        broker.create_with("t", 1, &[("deletion.protection", "true")]).await.unwrap();
        broker.create("large", 1).await.unwrap();
        broker
            .send(kafka::PRODUCE, &kafka::produce_request("t", [(0, kafka::batch("kept"))]))
            .await
            .unwrap();
        broker.produce("large", 0, kafka::batch(&"x".repeat(10_000))).await.unwrap();
        broker.produced().await.unwrap();
        pass(10_000).await;
        assert_eq!(world.store.peek("l1").len(), 1);
        let delete =
            DeleteTopicsRequest::default().with_topic_names(["t", "large"].map(kafka::name).into());
        let codes =
            broker.call(5, &delete).await.unwrap().responses.into_iter().map(|it| it.error_code);
        assert_eq!(Vec::from_iter(codes), [44, 0]);
        world.until("the dead bytes have gone", async || l1_bytes(world) < 1000).await;
        assert_eq!(kafka::values(&read(&mut broker).await), ["kept"]);
    });
}
