//! Runs a coordinator for each partition of the offsets topic that this broker leads, and takes
//! requests to them.

mod host;
mod markers;
mod rpc;
mod transactions;

use std::{collections::BTreeMap, sync::Arc};

use alluvion_config::Settings;
use alluvion_coordinator::{Coordinator, Reply, Store, World, partition_of};
use alluvion_protocol::{PartitionId, RaftGroupId, transaction::Marker};
use alluvion_replication::{CallError, Node};
use alluvion_runtime::Runtime;
use futures::future::BoxFuture;
use kafka_protocol::ResponseError::{self, NotCoordinator};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::{Clock, Controller, Hosted};
use host::{Host, Job};

const QUEUED_JOBS: usize = 1024;

/// Dropping it stops the coordinator, which fails every request that it has not answered.
struct Running {
    term: u64,
    jobs: mpsc::Sender<Job>,
    _stop: oneshot::Sender<()>,
}

/// Writes a transaction's marker to a partition, wherever that is led.
pub trait MarkerWriter: Send + Sync {
    /// Safe to repeat. A partition whose topic has been deleted needs no marker.
    fn mark(&self, partition: PartitionId, marker: Marker) -> BoxFuture<'_, Result<(), CallError>>;
}

pub struct Coordinators {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub offsets: Arc<Hosted<Store>>,
    pub markers: Arc<dyn MarkerWriter>,
    pub state: State,
}

#[derive(Default)]
pub struct State(Mutex<BTreeMap<RaftGroupId, Running>>);

impl Coordinators {
    pub fn start(self: &Arc<Self>) {
        self.runtime.spawn(self.clone().follow_leads());
        self.node.provide(self, Self::answer);
    }

    /// The memory that consumer groups and their offsets take, in all replicas on this broker.
    pub fn used_bytes(&self) -> usize {
        self.offsets.replicas.read().values().map(|store| store.used_bytes()).sum()
    }

    async fn follow_leads(self: Arc<Self>) {
        let mut leaders = self.node.leader_changes();
        loop {
            self.partitions().into_iter().for_each(|partition| drop(self.queue(partition)));
            let _ = leaders.changed().await;
        }
    }

    pub fn partitions(&self) -> Vec<RaftGroupId> {
        self.controller.image().offsets.clone()
    }

    /// `None` until the offsets topic exists.
    pub fn partition_of(&self, group_id: &str) -> Option<RaftGroupId> {
        let offsets = &self.controller.image().offsets;
        (!offsets.is_empty()).then(|| offsets[partition_of(group_id, offsets.len())])
    }

    /// Starts or stops the partition's coordinator, as its lead calls for.
    fn queue(self: &Arc<Self>, partition: RaftGroupId) -> Option<mpsc::Sender<Job>> {
        let mut running = self.state.0.lock();
        let group = self.node.group(partition);
        let term = group.as_ref().and_then(|group| group.leading());
        if running.get(&partition).map(|running| running.term) != term {
            running.remove(&partition);
            let (term, group, store) = (term?, group?, self.offsets.get(partition)?);
            let ((jobs, queue), (_stop, stop)) = (mpsc::channel(QUEUED_JOBS), oneshot::channel());
            let owner = self.clone();
            let host = Host { owner, group, store, queue, jobs: jobs.downgrade(), term };
            self.runtime.spawn(async move {
                tokio::select! {
                    biased;
                    _ = stop => {}
                    () = host.run() => {}
                }
            });
            running.insert(partition, Running { term, jobs, _stop });
        }
        running.get(&partition).map(|running| running.jobs.clone())
    }

    /// Queues a handler that may keep its reply until later. The answer comes once all that it
    /// reflects is committed.
    pub async fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        partition: Option<RaftGroupId>,
        handler: impl FnOnce(&mut Coordinator, World<'_>, Reply<T>) + Send + 'static,
    ) -> Pending<T> {
        let (sender, answer) = oneshot::channel();
        let reply: Reply<T> = Box::new(move |response| drop(sender.send(response)));
        let job: Job = Box::new(move |coordinator, world| handler(coordinator, world, reply));
        if let Some(queue) = partition.and_then(|partition| self.queue(partition)) {
            let _ = queue.send(job).await;
        }
        Pending(answer)
    }

    /// Gathers from every coordinator here. It fails rather than leave one out.
    pub async fn list<T: Send + 'static>(
        self: &Arc<Self>,
        list: fn(&Coordinator, World<'_>) -> Vec<T>,
    ) -> Result<Vec<T>, ResponseError> {
        let lists = self.offsets.led().into_iter().map(|(partition, _)| async move {
            self.ask(Some(partition), move |coordinator, world| list(coordinator, world))
                .await
                .answer()
                .await
        });
        let lists = futures::future::try_join_all(lists)
            .await
            .map_err(|_| ResponseError::CoordinatorLoadInProgress)?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// Queues a handler that answers at once.
    pub async fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        partition: Option<RaftGroupId>,
        handler: impl FnOnce(&mut Coordinator, World<'_>) -> T + Send + 'static,
    ) -> Pending<T> {
        let answers = |coordinator: &mut Coordinator, world: World<'_>, reply| {
            let response = handler(coordinator, world);
            coordinator.output.answer(reply, response);
        };
        self.submit(partition, answers).await
    }
}

/// A request that has its place in a coordinator's queue.
pub struct Pending<T>(oneshot::Receiver<T>);

impl<T> Pending<T> {
    pub async fn answer(self) -> Result<T, ResponseError> {
        self.0.await.map_err(|_| NotCoordinator)
    }
}
