//! Transactional producers and `read_committed` consumers that keep working through faults, and the
//! check that every transaction is there whole or not at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alluvion_client::Connection;
use alluvion_harness::{
    kafka::{self, Requests},
    transactor::{Transactor, fetch_committed, read_committed},
};
use parking_lot::Mutex;
use tokio::{task::spawn_local, time::timeout};

use super::{
    workload::{REQUEST_TIMEOUT, is_retriable},
    world::{World, pass},
};

pub const TOPIC: &str = "transfers";
const PARTITIONS: i32 = 2;
const IDS: [(&str, bool); 2] = [("classic", false), ("implicit", true)];

#[derive(Debug, Default)]
struct Written {
    /// Each value is `ID:TRANSACTION:NUMBER`.
    values: BTreeSet<String>,
    /// `None` while a commit that was asked for has had no answer.
    commits: Option<bool>,
}

#[derive(Clone)]
pub struct Transactors {
    world: Arc<World>,
    written: Arc<Mutex<BTreeMap<(&'static str, i64), Written>>>,
    read: Arc<Mutex<BTreeSet<String>>>,
}

impl Transactors {
    /// No two records have one key, so compaction takes out only aborted ones, and their markers.
    pub async fn create(world: &Arc<World>) -> Self {
        let configs = [("cleanup.policy", "compact"), ("delete.retention.ms", "0")];
        world.connect(0).await.create_with(TOPIC, PARTITIONS, &configs).await.unwrap();
        Self { world: world.clone(), written: Default::default(), read: Default::default() }
    }

    /// With `may_hurry`, some transactions have many records and no pause, so that L0 holds them back.
    pub fn start(&self, may_hurry: bool) -> Vec<tokio::task::JoinHandle<()>> {
        let writers = IDS.map(|id| spawn_local(self.clone().transact(id, may_hurry)));
        let readers = (0..PARTITIONS).map(|partition| spawn_local(self.clone().consume(partition)));
        writers.into_iter().chain(readers).collect()
    }

    async fn coordinator(&self, transactor: &Transactor) -> anyhow::Result<Connection> {
        let node = transactor.coordinator(&mut self.world.client().any().await?).await?;
        let mut client = self.world.client();
        client.metadata(Some(&[]), false).await?;
        client.to(node).await
    }

    /// Tries a request a few times, as a client would.
    async fn persist<T>(
        &self,
        mut request: impl AsyncFnMut() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut tries = 0..self.world.between(0..12);
        loop {
            match timeout(REQUEST_TIMEOUT, request()).await.map_err(Into::into).flatten() {
                Err(error) if is_retriable(&error) && tries.next().is_some() => pass(400).await,
                result => return result,
            }
        }
    }

    /// After any error, the producer starts again, which aborts what it had open.
    async fn transact(self, (id, is_implicit): (&'static str, bool), may_hurry: bool) {
        let (mut transactor, mut is_sound) = (Transactor::new(id, TOPIC, is_implicit), false);
        transactor.timeout_ms = 8000;
        for number in (0..).take_while(|_| self.world.is_faulty()) {
            let result = async {
                if !is_sound {
                    let init = async || {
                        let mut next = transactor.clone();
                        next.init(&mut self.coordinator(&transactor).await?).await.map(|()| next)
                    };
                    transactor = self.persist(init).await?;
                }
                self.one(&mut transactor, (id, number), may_hurry && self.world.chance(0.15)).await
            };
            let result = result.await;
            self.world.note(format!(
                "transaction {id}:{number}: {:?}",
                result.as_ref().map_err(ToString::to_string)
            ));
            is_sound = result.unwrap_or(false);
            pass(self.world.between(10..1500)).await;
        }
    }

    /// Returns false if it leaves the transaction open.
    async fn one(
        &self,
        transactor: &mut Transactor,
        key: (&'static str, i64),
        hurries: bool,
    ) -> anyhow::Result<bool> {
        let change =
            |change: &dyn Fn(&mut Written)| change(self.written.lock().entry(key).or_default());
        change(&|it| it.commits = Some(false));
        let count = self.world.between(1..5);
        for number in 0..count {
            let (partition, value) = (
                self.world.between(0..PARTITIONS as u64) as i32,
                format!("{}:{}:{number}", key.0, key.1),
            );
            change(&|it| _ = it.values.insert(value.clone()));
            let (batch, transactor) =
                (transactor.batch(partition, &kafka::keyed(&value)), &*transactor);
            if !transactor.is_implicit {
                self.persist(async || {
                    transactor.add(&mut self.coordinator(transactor).await?, partition).await
                })
                .await?;
            }
            let send = async || {
                transactor
                    .send(&mut self.world.leader(TOPIC, partition).await?, partition, batch.clone())
                    .await
            };
            if self.world.chance(0.05) {
                // The upload is still on its way when the next producer aborts the transaction.
                let _ =
                    timeout(std::time::Duration::from_millis(self.world.between(5..80)), send())
                        .await;
                return Ok(false);
            }
            self.persist(send).await?;
            pass(self.world.between(0..400)).await;
        }
        if hurries {
            let partition = self.world.between(0..PARTITIONS as u64) as i32;
            if !transactor.is_implicit {
                let transactor = &*transactor;
                self.persist(async || {
                    transactor.add(&mut self.coordinator(transactor).await?, partition).await
                })
                .await?;
            }
            let mut leader = self.world.leader(TOPIC, partition).await?;
            for value in (count..count + 20).map(|number| format!("{}:{}:{number}", key.0, key.1)) {
                change(&|it| _ = it.values.insert(value.clone()));
                let batch = transactor.batch(partition, &kafka::keyed(&value));
                timeout(REQUEST_TIMEOUT, transactor.send(&mut leader, partition, batch)).await??;
            }
        }
        let before = transactor.clone();
        self.persist(async || {
            before.commit_offset(&mut self.coordinator(&before).await?, key.1).await
        })
        .await?;
        let commits = self.world.chance(0.7);
        change(&|it| it.commits = (!commits).then_some(false));
        let end = async || {
            let mut next = before.clone();
            next.end(&mut self.coordinator(&before).await?, commits).await.map(|()| next)
        };
        *transactor = self.persist(end).await?;
        change(&|it| it.commits = Some(commits));
        Ok(true)
    }

    /// From anywhere, in small fetches, so that they begin and end inside transactions.
    async fn consume(self, partition: i32) {
        let mut next = 0;
        while self.world.is_faulty() {
            let from = if self.world.chance(0.6) { next } else { self.world.between(0..next + 1) };
            let read = async {
                let (mut leader, size) =
                    (self.world.leader(TOPIC, partition).await?, self.world.between(1..900));
                fetch_committed(&mut leader, (TOPIC, partition), from as i64, size as i32).await
            };
            if let Ok(Ok(fetched)) = timeout(REQUEST_TIMEOUT, read).await {
                next = next.max(fetched.next as u64);
                self.read.lock().extend(kafka::values(&fetched.records));
            }
            pass(self.world.between(200..1500)).await;
        }
    }

    /// Waits until no transaction is open, and reads all that has been committed.
    async fn settled(&self) -> Vec<String> {
        let mut all = Vec::new();
        for partition in 0..PARTITIONS {
            let read = async || {
                let mut leader = self.world.leader(TOPIC, partition).await?;
                let data = fetch_committed(&mut leader, (TOPIC, partition), 0, 1).await?.data;
                anyhow::ensure!(data.last_stable_offset == data.high_watermark);
                read_committed(&mut leader, (TOPIC, partition), 1500).await
            };
            let done =
                async || read().await.map(|records| all.extend(kafka::values(&records))).is_ok();
            self.world.until("no transaction hangs", done).await;
        }
        all
    }

    /// After a restore, the last commits may have become aborts, and offsets are older.
    pub async fn check(&self, is_restored: bool) {
        let values = self.settled().await;
        let (visible, world) = (BTreeSet::from_iter(values.iter().cloned()), &self.world);
        if visible.len() != values.len() {
            world.violate("ordered, once: a transaction's record is there twice".to_owned());
        }
        let mut offsets = BTreeMap::new();
        for (key, written) in self.written.lock().iter() {
            let found = written.values.intersection(&visible).count();
            let was_read = !written.values.is_disjoint(&self.read.lock());
            let fault = match written.commits {
                Some(false) if found > 0 || was_read => "aborted read",
                _ if found > 0 && found < written.values.len() => "torn transaction",
                commits if found == 0 && (commits == Some(true) || was_read) && !is_restored => {
                    "lost commit"
                }
                _ => {
                    offsets.extend((found > 0).then_some(*key));
                    continue;
                }
            };
            world.violate(format!("{fault}: {found} of {key:?}, {written:?}"));
        }
        for (id, is_implicit) in IDS.into_iter().filter(|_| !is_restored) {
            let (transactor, mut offset) = (Transactor::new(id, TOPIC, is_implicit), 0);
            let fetch =
                async || transactor.stable_offset(&mut self.coordinator(&transactor).await?).await;
            world
                .until("the offset is stable", async || fetch().await.map(|it| offset = it).is_ok())
                .await;
            if offset != offsets.get(id).copied().unwrap_or(-1) {
                world.violate(format!(
                    "torn transaction: {id} has offset {offset}, and records {offsets:?}"
                ));
            }
        }
    }
}
