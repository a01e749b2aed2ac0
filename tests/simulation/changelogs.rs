//! A compacted partition and one with retention, each written and read all through the faults.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_harness::{
    kafka::{self, Requests},
    transactor::{fetch_committed, read_committed},
};
use alluvion_protocol::{compression::Codec, records::Record};
use parking_lot::Mutex;
use tokio::{task::spawn_local, time::timeout};

use super::{
    workload::REQUEST_TIMEOUT,
    world::{World, pass},
};

pub const COMPACTED: &str = "changes";
pub const BOUNDED: &str = "recent";
pub const TOPICS: [&str; 2] = [COMPACTED, BOUNDED];
const RETENTION_BYTES: usize = 1500;
const KEYS: u64 = 12;

/// All that was acknowledged or read, by topic and offset.
type Known = BTreeMap<(&'static str, i64), Record>;

#[derive(Clone)]
pub struct Changelogs {
    world: Arc<World>,
    known: Arc<Mutex<Known>>,
    /// The greatest start of [`BOUNDED`] that has been seen.
    pub expired_before: Arc<Mutex<i64>>,
    is_restored: std::cell::Cell<bool>,
}

impl Changelogs {
    pub async fn create(world: &Arc<World>) -> Self {
        let (mut broker, bytes) = (world.connect(0).await, RETENTION_BYTES.to_string());
        broker
            .create_with(
                COMPACTED,
                1,
                &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")],
            )
            .await
            .unwrap();
        broker.create_with(BOUNDED, 1, &[("retention.bytes", &bytes)]).await.unwrap();
        let (known, expired_before, is_restored) = Default::default();
        Self { world: world.clone(), known, expired_before, is_restored }
    }

    pub fn start(&self) -> Vec<tokio::task::JoinHandle<()>> {
        TOPICS
            .into_iter()
            .flat_map(|it| {
                [spawn_local(self.clone().write(it)), spawn_local(self.clone().read(it))]
            })
            .collect()
    }

    /// After a restore, the last records may have other offsets.
    pub fn forget(&self) {
        self.known.lock().clear();
        self.is_restored.set(true);
    }

    fn witness(&self, topic: &'static str, record: Record) {
        let at = (topic, record.offset.0);
        if self.known.lock().insert(at, record.clone()).is_some_and(|other| other != record) {
            self.world.violate(format!("one history: {at:?} has changed"));
        }
    }

    async fn write(self, topic: &'static str) {
        for number in (0..).take_while(|_| self.world.is_faulty()) {
            self.write_one(topic, number).await;
            pass(self.world.between(50..700)).await;
        }
    }

    async fn write_one(&self, topic: &'static str, number: usize) {
        let key = Some(self.world.between(0..KEYS).to_string().into());
        let record = Record { key, ..kafka::record(&format!("{topic} {number}")) };
        let batch = kafka::batch_of(std::slice::from_ref(&record), Codec::None, None);
        let write = async { self.world.leader(topic, 0).await?.produce(topic, 0, batch).await };
        if let Ok(Ok(answer)) = timeout(REQUEST_TIMEOUT, write).await
            && answer.error_code == 0
        {
            self.witness(
                topic,
                Record { offset: alluvion_protocol::Offset(answer.base_offset), ..record },
            );
        }
    }

    /// Goes through the log again and again, slowly enough for it to change on the way.
    async fn read(self, topic: &'static str) {
        let mut next = 0;
        while self.world.is_faulty() {
            let read = async {
                let mut leader = self.world.leader(topic, 0).await?;
                let start = leader.offset_at(topic, 0, -2).await?.offset;
                if topic == BOUNDED {
                    let mut expired_before = self.expired_before.lock();
                    *expired_before = start.max(*expired_before);
                }
                fetch_committed(&mut leader, (topic, 0), start.max(next), 400).await
            };
            if let Ok(Ok(fetched)) = timeout(REQUEST_TIMEOUT, read).await {
                next = if fetched.next < fetched.data.high_watermark { fetched.next } else { 0 };
                fetched.records.into_iter().for_each(|record| self.witness(topic, record));
            }
            pass(self.world.between(100..1200)).await;
        }
    }

    /// Waits until all that should go has gone, and checks that nothing else has.
    pub async fn check(&self) {
        for topic in TOPICS {
            let mut left = Vec::new();
            let read = async || {
                read_committed(&mut self.world.leader(topic, 0).await?, (topic, 0), 1 << 20).await
            };
            let is_small = async || {
                let Ok(records) = read().await else { return false };
                left = records;
                // A restore may have made one large extent, which goes only once enough has come after it.
                if topic == BOUNDED && left.len() > 60 && self.is_restored.get() {
                    self.write_one(topic, left.len()).await;
                }
                left.len() <= if topic == COMPACTED { KEYS as usize } else { 60 }
            };
            if !self.world.until("retention and compaction have caught up", is_small).await {
                let offsets = Vec::from_iter(left.iter().map(|it| it.offset.0));
                self.world.note(format!("{topic} has the offsets {offsets:?}"));
            }
            left.iter().for_each(|record| self.witness(topic, record.clone()));
            let known = self.known.lock();
            let mut newest_first =
                known.range((topic, 0)..=(topic, i64::MAX)).rev().map(|(_, record)| record);
            let lost = match topic {
                COMPACTED => newest_first.find(|it| {
                    !left.iter().any(|kept| kept.key == it.key && kept.offset >= it.offset)
                }),
                // A record takes less than 100 bytes.
                _ => newest_first.take(RETENTION_BYTES / 100).find(|it| !left.contains(it)),
            };
            lost.inspect(|lost| {
                self.world.violate(format!("nothing live is deleted: {topic} lacks {lost:?}"))
            });
        }
    }
}
