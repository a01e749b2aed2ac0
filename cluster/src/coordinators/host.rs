//! Drives one coordinator: it handles the requests that have queued up, commits their records as
//! one Raft entry, and then sends their replies.

use std::{sync::Arc, time::Duration};

use alluvion_coordinator::{Command, Coordinator, Ending, Store, World};
use alluvion_protocol::LeaderEpoch;
use alluvion_replication::{CallError, Group};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::markers;
use crate::Coordinators;

/// No further request joins an entry that has this much.
const ENTRY_BYTES: usize = 512 << 10;
const JOBS_PER_ENTRY: usize = 256;
/// Groups and their offsets may take this part of `memory.limit.bytes`.
const MEMORY_SHARE: u64 = 8;
const AWAIT_TOPICS_FOR: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(100);

pub(super) type Job = Box<dyn FnOnce(&mut Coordinator, World<'_>) + Send>;

pub(super) struct Host {
    pub owner: Arc<Coordinators>,
    pub group: Arc<Group>,
    pub store: Arc<Store>,
    pub queue: mpsc::Receiver<Job>,
    pub jobs: mpsc::WeakSender<Job>,
    pub term: u64,
}

fn in_world<T>(owner: &Coordinators, began: Instant, act: impl FnOnce(World<'_>) -> T) -> T {
    let has_room = (owner.used_bytes() as u64) < owner.settings.memory_bytes() / MEMORY_SHARE;
    let cluster = owner.controller.image();
    act(World {
        steady_ms: began.elapsed().as_millis() as i64,
        wall_ms: owner.clock.now_ms(),
        topics: &**cluster,
        settings: &cluster.live,
        has_room,
    })
}

impl Host {
    pub async fn run(mut self) {
        while let Err(error) = self.serve().await {
            tracing::debug!(group = %self.group.id, %error, "a coordinator will be loaded again");
            while self.queue.try_recv().is_ok() {}
            sleep(PAUSE).await;
        }
    }

    /// After an error, the coordinator may be ahead of the log or behind it, so it is dropped.
    async fn serve(&mut self) -> Result<(), CallError> {
        let (owner, began) = (self.owner.clone(), Instant::now());
        self.group.confirm().await?;
        let (loader, store) = (owner.clone(), self.store.clone());
        let load = move || in_world(&loader, began, |world| store.load(world));
        let (head, mut coordinator) = owner.runtime.blocking(load).await.map_err(|error| {
            owner.runtime.fail(format!("Raft group {}: {error}", self.group.id));
            CallError::NoLeader
        })?;
        let knows_topics = owner.controller.group.await_applied(head.topics_version);
        if timeout(AWAIT_TOPICS_FOR, knows_topics).await != Ok(true) {
            return Err(CallError::NoLeader);
        }
        let (mut version, mut reshapings, mut job) =
            (head.version, owner.controller.reshapings(), None);
        let (_serving, serving) = watch::channel(());
        loop {
            self.handle(&mut coordinator, began, job);
            let endings = std::mem::take(&mut coordinator.output.endings);
            version = self.commit(&mut coordinator, version).await?;
            endings.into_iter().for_each(|ending| self.finish(ending, serving.clone()));
            let deadline =
                coordinator.deadline().map(|at| began + Duration::from_millis(at as u64));
            job = tokio::select! {
                biased;
                job = self.queue.recv() => match job {
                    None => return Ok(()),
                    job => job,
                },
                () = sleep_until(deadline.unwrap_or(began)), if deadline.is_some() => None,
                _ = reshapings.changed(), if deadline.is_some() => None,
            };
        }
    }

    /// Gives up when this coordinator is dropped, since the next one starts over.
    fn finish(&self, ending: Ending, mut serving: watch::Receiver<()>) {
        let (owner, jobs) = (self.owner.clone(), self.jobs.clone());
        let epoch = LeaderEpoch::of_term(self.term);
        self.owner.runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = serving.changed() => return,
                () = markers::send(&owner, &ending, epoch.0) => {}
            }
            let Some(jobs) = jobs.upgrade() else { return };
            let Ending { transactional_id: id, decision, .. } = ending;
            let _ = jobs.send(Box::new(move |it, world| it.complete(world, &id, decision))).await;
        });
    }

    fn handle(&mut self, coordinator: &mut Coordinator, began: Instant, first: Option<Job>) {
        in_world(&self.owner, began, |world| {
            coordinator.advance(world);
            let queued = std::iter::from_fn(|| self.queue.try_recv().ok());
            for job in first.into_iter().chain(queued).take(JOBS_PER_ENTRY) {
                job(coordinator, world);
                if coordinator.output.written_bytes >= ENTRY_BYTES {
                    break;
                }
            }
        });
        self.store.set_unstored_bytes(coordinator.unstored_bytes());
    }

    /// Returns the store's new version.
    async fn commit(
        &self,
        coordinator: &mut Coordinator,
        mut version: u64,
    ) -> Result<u64, CallError> {
        let (output, owner) = (std::mem::take(&mut coordinator.output), &self.owner);
        let has_records = version > 0 || !output.records.is_empty();
        if has_records && owner.controller.is_at_version_2() && self.store.journal_end().is_none() {
            self.group.propose_here::<Store>(&Command::StartJournal).await?;
        }
        let is_current = if !output.records.is_empty() {
            let topics_version = owner.controller.image().reshaped;
            let command = Command::Write { version, topics_version, records: output.records };
            let answer = self.group.propose_here::<Store>(&command).await?;
            owner.runtime.step("group-records-committed");
            version = answer.index;
            if output.places_share {
                self.store.urgent_version.store(version, std::sync::atomic::Ordering::Relaxed);
            }
            answer.body
        } else if !output.replies.is_empty() {
            self.group.confirm().await?;
            self.store.head().version == version
        } else {
            true
        };
        if !is_current {
            return Err(CallError::Unknown);
        }
        output.replies.into_iter().for_each(|reply| reply());
        Ok(version)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.store.set_unstored_bytes(0);
    }
}
