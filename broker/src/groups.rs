//! Runs a coordinator for each partition of the offsets topic that this broker leads, and takes
//! requests to them.

mod errands;
mod host;
mod markers;
mod transactions;

use std::{collections::BTreeMap, sync::Arc};

use alluvion_coordinator::{Coordinator, Reply, World, partition_of};
use alluvion_partition::Replicas;
use alluvion_protocol::GroupId;
use kafka_protocol::ResponseError::{self, NotCoordinator};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use host::{Host, Job};

const QUEUED_JOBS: usize = 1024;

/// Dropping it stops the coordinator, which fails every request that it has not answered.
struct Running {
    term: u64,
    jobs: mpsc::Sender<Job>,
    _stop: oneshot::Sender<()>,
}

pub(crate) struct Groups {
    pub replicas: Arc<Replicas>,
    running: Mutex<BTreeMap<GroupId, Running>>,
}

impl Groups {
    pub fn start(replicas: Arc<Replicas>) -> Arc<Self> {
        let groups = Arc::new(Self { replicas, running: Default::default() });
        groups.replicas.services.runtime.spawn(groups.clone().follow_leads());
        groups
    }

    async fn follow_leads(self: Arc<Self>) {
        let mut leaders = self.replicas.services.node.leader_changes();
        loop {
            self.partitions().into_iter().for_each(|partition| drop(self.queue(partition)));
            let _ = leaders.changed().await;
        }
    }

    pub fn partitions(&self) -> Vec<GroupId> {
        self.replicas.services.controller.read().offsets.clone()
    }

    /// `None` until the offsets topic exists.
    pub fn partition_of(&self, group_id: &str) -> Option<GroupId> {
        let offsets = &self.replicas.services.controller.read().offsets;
        (!offsets.is_empty()).then(|| offsets[partition_of(group_id, offsets.len())])
    }

    /// Starts or stops the partition's coordinator, as its lead calls for.
    fn queue(&self, partition: GroupId) -> Option<mpsc::Sender<Job>> {
        let (services, mut running) = (&self.replicas.services, self.running.lock());
        let group = services.node.group(partition);
        let term = group.as_ref().and_then(|group| group.leading());
        if running.get(&partition).map(|running| running.term) != term {
            running.remove(&partition);
            let (term, group, store) = (term?, group?, self.replicas.offsets_store(partition)?);
            let ((jobs, queue), (_stop, stop)) = (mpsc::channel(QUEUED_JOBS), oneshot::channel());
            let host = Host {
                replicas: self.replicas.clone(),
                group,
                store,
                queue,
                jobs: jobs.downgrade(),
                term,
            };
            services.runtime.spawn(async move {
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
        &self,
        partition: Option<GroupId>,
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
        &self,
        list: fn(&Coordinator) -> Vec<T>,
    ) -> Result<Vec<T>, ResponseError> {
        let lists = self.replicas.led_offsets().into_iter().map(|(partition, _)| async move {
            self.ask(Some(partition), move |coordinator, _| list(coordinator)).await.answer().await
        });
        let lists = futures::future::try_join_all(lists)
            .await
            .map_err(|_| ResponseError::CoordinatorLoadInProgress)?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// Queues a handler that answers at once.
    pub async fn ask<T: Send + 'static>(
        &self,
        partition: Option<GroupId>,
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
pub(crate) struct Pending<T>(oneshot::Receiver<T>);

impl<T> Pending<T> {
    pub async fn answer(self) -> Result<T, ResponseError> {
        self.0.await.map_err(|_| NotCoordinator)
    }
}
