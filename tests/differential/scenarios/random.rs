//! Seeded sequences, with each request in a version of its own.

use std::collections::BTreeMap;

use alluvion_harness::kafka::batch_of;
use alluvion_protocol::compression::Codec;
use bytes::Bytes;
use kafka_protocol::{
    messages::{FetchRequest, ListOffsetsRequest, ProduceRequest},
    protocol::Request,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::log::{list_offsets, producer, record};
use crate::differential::pair::Pair;

const STEPS: usize = 250;
const TOPICS: [&str; 2] = ["a", "b"];

pub fn any_version<R: Request>(pair: &Pair, random: &mut StdRng) -> i16 {
    random.random_range(R::VERSIONS.min..=*pair.served[&R::KEY].end())
}

/// What clients would remember of a partition. It only steers the choice of requests.
#[derive(Default)]
struct Partition {
    end_offset: i64,
    /// Each producer's epoch and next sequence.
    producers: [(i16, i32); 3],
    sent: Vec<Bytes>,
    is_trimmed: bool,
}

struct Workload {
    random: StdRng,
    partitions: BTreeMap<(&'static str, i32), Partition>,
}

pub async fn records(pair: &mut Pair) {
    run(pair, pair.round, STEPS).await;
}

pub async fn reconciled(pair: &mut Pair) {
    run(pair, !pair.round, STEPS / 2).await;
}

async fn run(pair: &mut Pair, seed: u64, steps: usize) {
    let random = StdRng::seed_from_u64(seed);
    let mut workload = Workload { random, partitions: BTreeMap::new() };
    for topic in TOPICS {
        pair.create(topic, 2, &[]).await;
    }
    for _ in 0..steps {
        match workload.random.random_range(0..100) {
            0..45 => workload.produce(pair).await,
            45..75 => workload.fetch(pair).await,
            75..95 => workload.look_up(pair).await,
            95..98 => workload.trim(pair).await,
            98 => workload.replace_topic(pair).await,
            _ => {
                let request = message!(MetadataRequest {
                    allow_auto_topic_creation: false, topics: [{ name: "a" }, { name: "b" }],
                });
                pair.call_in(workload.random.random_range(4..=13), "metadata", &request).await;
            }
        }
    }
}

impl Workload {
    /// Some partitions, of which the third of each topic may not exist.
    fn targets(&mut self, most: usize) -> Vec<(&'static str, i32)> {
        let all = [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("b", 1)];
        let count = self.random.random_range(1..=most);
        all.sample(&mut self.random, count).copied().collect()
    }

    fn offset(&mut self, target: (&'static str, i32)) -> i64 {
        self.random.random_range(0..=self.partitions.entry(target).or_default().end_offset + 1)
    }

    fn batch(&mut self, earlier_ms: i64, target: (&'static str, i32)) -> Bytes {
        let (random, partition) = (&mut self.random, self.partitions.entry(target).or_default());
        if random.random_bool(0.2)
            && let Some(sent) = partition.sent.iter().rev().nth(random.random_range(0..9))
        {
            return sent.clone();
        }
        let records: Vec<_> = (0..random.random_range(1..5))
            .map(|_| record(earlier_ms + random.random_range(0..500), random.random_range(0..200)))
            .collect();
        let id = random.random_range(0..=partition.producers.len());
        let producer = partition.producers.get_mut(id).and_then(|(epoch, next)| {
            match random.random_range(0..20) {
                0 => return producer(id as i64, *epoch, *next + 1),
                1 => return producer(id as i64, (*epoch - 1).max(0), *next),
                2 => (*epoch, *next) = (*epoch + 1, 0),
                _ => {}
            }
            *next += records.len() as i32;
            producer(id as i64, *epoch, *next - records.len() as i32)
        });
        // Old versions may neither write nor read zstd, which `batches` covers.
        let batch = batch_of(&records, *Codec::ALL[..4].choose(random).unwrap(), producer);
        partition.sent.push(batch.clone());
        batch
    }

    async fn produce(&mut self, pair: &mut Pair) {
        let targets = self.targets(3).into_iter();
        let batches: Vec<_> =
            targets.map(|one| (one.0, one.1, self.batch(pair.earlier_ms(), one))).collect();
        let version = any_version::<ProduceRequest>(pair, &mut self.random);
        for topic in pair.call_in(version, "produce", &pair.produce(&batches)).await.responses {
            let is_it = |name: &&str| *name == &**topic.name || pair.id(name) == topic.topic_id;
            let name = TOPICS.into_iter().find(is_it).unwrap();
            for answer in topic.partition_responses {
                let end = &mut self.partitions.entry((name, answer.index)).or_default().end_offset;
                *end = (*end).max(answer.base_offset + 2);
            }
        }
    }

    async fn fetch(&mut self, pair: &mut Pair) {
        let targets = self.targets(4).into_iter();
        let offsets: Vec<_> = targets.map(|one| (one.0, one.1, self.offset(one))).collect();
        let request = amend!(pair.fetch_up_to(&offsets, self.random.random_range(0..3000)), {
            isolation_level: self.random.random_range(0..2i8),
            // Kafka spends part of this limit on partial batches, so later partitions would differ.
            if offsets.len() == 1 => { max_bytes: self.random.random_range(0..3000i32) },
        });
        pair.call_in(any_version::<FetchRequest>(pair, &mut self.random), "fetch", &request).await;
    }

    async fn look_up(&mut self, pair: &mut Pair) {
        let times = self.targets(4).into_iter().map(|(topic, index)| {
            let time = pair.earlier_ms() + self.random.random_range(0..520);
            // Kafka's latest record may be one that has been deleted.
            let latest = if self.partitions.entry((topic, index)).or_default().is_trimmed {
                time
            } else {
                -3
            };
            (topic, index, *[time, time, time, -1, -2, latest].choose(&mut self.random).unwrap())
        });
        let request = list_offsets(&times.collect::<Vec<_>>());
        let version = any_version::<ListOffsetsRequest>(pair, &mut self.random);
        pair.call_in(version, "list offsets", &request).await;
    }

    async fn trim(&mut self, pair: &mut Pair) {
        let target = self.targets(1)[0];
        self.partitions.entry(target).or_default().is_trimmed = true;
        let request = message!(DeleteRecordsRequest { timeout_ms: 30_000, topics: [{
            name: target.0, partitions: [{ partition_index: target.1, offset: self.offset(target) / 2 }],
        }] });
        pair.check("delete records", &request).await;
    }

    async fn replace_topic(&mut self, pair: &mut Pair) {
        let topic = *TOPICS.choose(&mut self.random).unwrap();
        pair.delete(topic).await;
        self.fetch(pair).await;
        pair.create(topic, self.random.random_range(1..4), &[]).await;
        self.partitions.retain(|target, _| target.0 != topic);
        // A connection that was refused a partition is not served it later.
        pair.connection += 1;
    }
}
