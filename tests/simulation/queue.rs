//! Members of a share group that keep working through faults, and the checks of what they were given.

use std::{collections::BTreeSet, sync::Arc};

use alluvion_harness::{
    holds::{Holds, LOCK},
    kafka::{self, GROUP, Requests, set},
    share::{self, ACCEPT, Member, REJECT, RELEASE, RENEW},
    transactor::read_committed,
};
use parking_lot::Mutex;
use tokio::{
    task::{JoinHandle, spawn_local},
    time::timeout,
};

use super::{
    workload::{REQUEST_TIMEOUT, TOPIC},
    world::{World, pass},
};

pub const DEAD_LETTERS: &str = "dlq.events";
const NAME: &str = "workers";
const LOCK_MS: u64 = LOCK.as_millis() as u64;

#[derive(Default)]
struct Notes {
    holds: Holds,
    /// The values that a member has tried to accept.
    processed: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Queue {
    world: Arc<World>,
    partitions: i32,
    notes: Arc<Mutex<Notes>>,
}

impl Queue {
    pub async fn create(world: &Arc<World>, partitions: i32) -> Self {
        let (mut connection, lock_ms) = (world.connect(0).await, LOCK_MS.to_string());
        connection
            .create_with(DEAD_LETTERS, 1, &[("errors.deadletterqueue.group.enable", "true")])
            .await
            .unwrap();
        let configs = [
            ("share.auto.offset.reset", "earliest"),
            ("share.record.lock.duration.ms", &lock_ms),
            ("errors.deadletterqueue.topic.name", DEAD_LETTERS),
            ("errors.deadletterqueue.copy.record.enable", "true"),
        ];
        set(&mut connection, (GROUP, NAME), &configs).await.unwrap();
        Self { world: world.clone(), partitions, notes: Default::default() }
    }

    /// The first partition has three members, and one more goes from partition to partition.
    pub fn start(&self) -> Vec<JoinHandle<()>> {
        let work = async |queue: Self, worker: i32| {
            while queue.world.is_faulty() {
                let choices = if worker < 3 { 1 } else { queue.partitions as u64 };
                if let Err(error) =
                    queue.session(worker, queue.world.between(0..choices) as i32).await
                {
                    queue.world.note(format!("worker {worker}: {error:#}"));
                }
                pass(queue.world.between(50..1000)).await;
            }
        };
        (0..4).map(|worker| spawn_local(work(self.clone(), worker))).collect()
    }

    async fn join(&self, worker: i32, partition: i32) -> anyhow::Result<Member> {
        let member = Member::joined(self.world.client(), NAME, &worker.to_string(), TOPIC).await?;
        // With an id of its own, a session is not mixed up with requests of the last that are still on their way.
        Ok(Member { id: self.world.between(0..u64::MAX).to_string(), partition, ..member })
    }

    /// While the world is faulty it ends at random. After that it accepts all, and ends when none are left.
    async fn session(&self, worker: i32, partition: i32) -> anyhow::Result<()> {
        let (world, is_faulty) = (&self.world, self.world.is_faulty());
        let mut member = timeout(REQUEST_TIMEOUT, self.join(worker, partition)).await??;
        let mut leader = world.leader(TOPIC, partition).await?;
        loop {
            let (asked, count) =
                (world.elapsed(), if is_faulty { world.between(1..8) } else { 500 });
            let taken = timeout(REQUEST_TIMEOUT, member.take(&mut leader, count as i32)).await??;
            let begin =
                |offset| self.notes.lock().holds.begin((partition, offset), asked, world.elapsed());
            let places = Vec::from_iter(taken.iter().map(|it| begin(it.offset)));
            if is_faulty != world.is_faulty()
                || if is_faulty { world.chance(0.05) } else { taken.is_empty() }
            {
                return Ok(());
            }
            let mut left = Vec::from_iter(taken.iter().zip(places));
            while !left.is_empty() {
                let choices = if is_faulty {
                    &[ACCEPT, ACCEPT, ACCEPT, ACCEPT, RELEASE, REJECT, RENEW][..]
                } else {
                    &[ACCEPT]
                };
                pass(
                    world
                        .between(0..if is_faulty && world.chance(0.1) { 2 * LOCK_MS } else { 100 }),
                )
                .await;
                let types = Vec::from_iter(
                    left.iter().map(|_| [choices[world.between(0..choices.len() as u64) as usize]]),
                );
                let acks = Vec::from_iter(
                    left.iter()
                        .zip(&types)
                        .map(|((it, _), kind)| (it.offset, it.offset, &kind[..])),
                );
                let accepted = left.iter().zip(&types).filter(|(_, kind)| **kind == [ACCEPT]);
                self.notes.lock().processed.extend(accepted.map(|((it, _), _)| it.value.clone()));
                let sent = world.elapsed();
                timeout(REQUEST_TIMEOUT, member.acknowledge(&mut leader, &acks)).await??;
                let mut types = types.iter();
                left.retain(|(_, place)| {
                    let [kind] = *types.next().unwrap();
                    self.notes.lock().holds.confirm(*place, sent, world.elapsed(), kind);
                    kind == RENEW
                });
            }
        }
    }

    /// Judges the deliveries so far, and forgets them, since a restore may bring records back.
    pub fn check_deliveries(&self) {
        let holds = std::mem::take(&mut self.notes.lock().holds);
        holds.violations().into_iter().for_each(|it| self.world.violate(it));
    }

    async fn values(&self, topic: &str, partition: i32) -> anyhow::Result<Vec<String>> {
        let mut leader = self.world.leader(topic, partition).await?;
        Ok(kafka::values(&read_committed(&mut leader, (topic, partition), 1 << 20).await?))
    }

    /// Works until the group has no lag. Each record must then have been processed, or be a dead letter.
    pub async fn drain(&self) {
        let mut lost = Vec::new();
        let drained = async || {
            for partition in 0..self.partitions {
                self.session(0, partition).await?;
            }
            share::ensure_no_lag(self.world.client(), NAME, (TOPIC, self.partitions)).await?;
            let (dead, mut all) = (self.values(DEAD_LETTERS, 0).await?, Vec::new());
            for partition in 0..self.partitions {
                all.extend(self.values(TOPIC, partition).await?);
            }
            all.retain(|value| {
                !dead.contains(value) && !self.notes.lock().processed.contains(value)
            });
            anyhow::Ok(all)
        };
        self.world
            .until("the share group has no lag", async || {
                drained().await.map(|all| lost = all).is_ok()
            })
            .await;
        if !lost.is_empty() {
            self.world.violate(format!("nothing is lost: the share group skipped {lost:?}"));
        }
        self.check_deliveries();
    }
}
