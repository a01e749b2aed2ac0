//! This broker's replica of the controller, and typed calls to its leader.

use std::{io, ops::Range, sync::Arc, time::Duration};

use alluvion_config::{Overrides, Settings};
use alluvion_coordinator::Store;
use alluvion_metadata::{
    controller::{Cluster, Command, Configured, GROUP, Refusal, Reply, planner::Planner},
    partition::{Grant, Log},
};
use alluvion_protocol::{ClusterEpoch, DiskId, PartitionId, ProducerId, RaftGroupId, envelope};
use alluvion_replication::{
    Applied, CallError, Group, GroupSpec, Machine, Node, ReplicaId, Replicated, StateMachine,
};
use bytes::Bytes;
use parking_lot::RwLock;
use tokio::{sync::watch, time::timeout};

use crate::Image;

const AWAIT_APPLY_FOR: Duration = Duration::from_secs(8);
/// A broker that takes longer to hear of a change is about to lose its link.
const SPREAD_FOR: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, thiserror::Error)]
pub enum ControlError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the controller is unavailable: {0}")]
    Unavailable(#[from] CallError),
}

struct Replica {
    settings: Arc<Settings>,
    /// An entry changes the image in place, unless a reader has it. Then it changes a copy.
    image: RwLock<Arc<Image>>,
    reshaped: watch::Sender<u64>,
    pressing: watch::Sender<u64>,
}

impl Replica {
    fn publish(&self) {
        let reshaped = self.image.read().reshaped;
        self.reshaped.send_if_modified(|seen| std::mem::replace(seen, reshaped) != reshaped);
    }
}

impl StateMachine for Replica {
    fn apply(&self, index: u64, command: &[u8]) -> io::Result<Applied> {
        let command: Command = envelope::decode(command)?;
        let is_pressing = command.is_pressing();
        let reply = Arc::make_mut(&mut self.image.write()).apply(index, command);
        if is_pressing && reply.is_ok() {
            self.pressing.send_replace(index);
        }
        self.publish();
        Ok(envelope::encode(&reply).into())
    }

    fn query(&self, query: &[u8]) -> io::Result<Bytes> {
        Ok(match envelope::decode::<<Cluster as Machine>::Query>(query) {
            Ok((node, disk, returns)) => returns.with(&self.image.read().is_retired(node, disk)),
            Err(_) => Bytes::new(),
        })
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        Ok(self.image.read().snapshot())
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        let image = Image::new(Cluster::from_snapshot(snapshot)?, self.settings.clone());
        let changed = image.changed;
        *self.image.write() = Arc::new(image);
        self.pressing.send_replace(changed);
        self.publish();
        Ok(())
    }
}

pub struct Controller {
    /// This broker's member of the controller's Raft group.
    pub group: Arc<Group>,
    pub(crate) leader: Replicated<Cluster>,
    pub(crate) node: Arc<Node>,
    replica: Arc<Replica>,
}

impl Controller {
    pub async fn start(
        node: Arc<Node>,
        settings: Arc<Settings>,
        replica_id: ReplicaId,
        founder: ReplicaId,
    ) -> io::Result<Arc<Self>> {
        let image = RwLock::new(Arc::new(Image::new(Cluster::default(), settings.clone())));
        let (reshaped, pressing, order) = Default::default();
        let replica = Arc::new(Replica { settings, image, reshaped, pressing });
        let (id, founders, machine) = (GROUP, vec![founder], replica.clone());
        let spec = GroupSpec {
            id,
            replica_id,
            founders,
            order,
            after_term: 0,
            machine,
            keep_commit: true,
        };
        let (group, leader) = (node.start_group(spec).await?, Replicated::new(&node, GROUP));
        Ok(Arc::new(Self { group, leader, node, replica }))
    }

    /// The cluster as this broker knows it now, which may be behind.
    pub fn image(&self) -> Arc<Image> {
        self.replica.image.read().clone()
    }

    /// Follows [`Cluster::reshaped`].
    pub fn reshapings(&self) -> watch::Receiver<u64> {
        self.replica.reshaped.subscribe()
    }

    /// Follows the last entry that is to be checkpointed at once.
    pub fn pressing(&self) -> watch::Receiver<u64> {
        self.replica.pressing.subscribe()
    }

    /// The broker's settings, with those that have been altered while it ran.
    pub fn settings(&self) -> Arc<Settings> {
        self.replica.image.read().live.clone()
    }

    /// Calls `apply` with the settings now, and whenever they have been altered.
    pub async fn follow_settings(self: Arc<Self>, apply: impl Fn(&Settings)) {
        let (mut changes, mut applied) = (self.pressing(), None);
        loop {
            let settings = self.settings();
            if applied.replace(settings.clone()).is_none_or(|old| !Arc::ptr_eq(&old, &settings)) {
                apply(&settings);
            }
            let _ = changes.changed().await;
        }
    }

    pub fn is_led_here(&self) -> bool {
        self.group.leading().is_some()
    }

    /// Whether the cluster writes what version 2 has added to its formats.
    pub fn is_at_version_2(&self) -> bool {
        self.image().version >= 2
    }

    /// A planner that knows which brokers are up.
    pub fn planner<'a>(&self, cluster: &'a Cluster) -> Planner<'a> {
        Planner::new(cluster, |node| self.node.is_live(node))
    }

    /// By the time this returns, the image has the change.
    pub async fn change(&self, command: &Command) -> Result<(), ControlError> {
        self.propose(command).await.map(drop)
    }

    /// Replaces a resource's settings with what `change` makes of them, unless that is the same.
    pub async fn alter<E: From<ControlError>>(
        &self,
        of: &Configured,
        change: impl Fn(Overrides) -> Result<Overrides, E>,
    ) -> Result<(), E> {
        loop {
            self.refresh().await.map_err(ControlError::from)?;
            let before = self.image().configs(of).cloned().unwrap_or_default();
            let after = change(before.clone())?;
            if after == before {
                return Ok(());
            }
            match self.change(&Command::Configure { of: of.clone(), before, after }).await {
                Err(ControlError::Refused(Refusal::Outdated)) => {}
                result => return Ok(result?),
            }
        }
    }

    /// Does nothing if it exists.
    pub async fn create_offsets_topic(&self) -> Result<(), ControlError> {
        let cluster = self.image();
        if !cluster.offsets.is_empty() {
            return Ok(());
        }
        let replicas = self
            .planner(&cluster)
            .place(cluster.live.offsets_partitions, cluster.default_replicas());
        self.change(&Command::CreateOffsetsTopic(replicas)).await
    }

    pub async fn allocate_producer_ids(&self, count: u32) -> Option<Range<ProducerId>> {
        let reply = self.propose(&Command::AllocateProducerIds(count)).await;
        if let Ok(Reply::ProducerIds(ids)) = reply { Some(ids) } else { None }
    }

    /// Lets partitions accept L0 from `floor` on.
    pub async fn grant(&self, floor: ClusterEpoch, groups: Vec<RaftGroupId>) -> Option<Grant> {
        let reply = self.propose(&Command::Grant { floor, groups }).await;
        if let Ok(Reply::Granted(grant)) = reply { Some(grant) } else { None }
    }

    async fn propose(&self, command: &Command) -> Result<Reply, ControlError> {
        let answer = self.leader.propose(command).await?;
        self.await_applied(answer.index).await?;
        Ok(answer.body?)
    }

    /// Brings the image up to date.
    pub async fn refresh(&self) -> Result<(), CallError> {
        self.await_applied(self.leader.read_index().await?).await
    }

    async fn await_applied(&self, index: u64) -> Result<(), CallError> {
        let applied = timeout(AWAIT_APPLY_FOR, self.group.await_applied(index)).await;
        (applied == Ok(true)).then_some(()).ok_or(CallError::Unknown)
    }

    /// Asks the leader whether this broker's disk has been retired.
    pub async fn is_retired(&self, disk: DiskId) -> Result<bool, CallError> {
        self.leader.query(|returns| (self.node.id, disk, returns)).await
    }

    /// Waits until every live broker knows what this one does of the cluster.
    pub async fn spread(&self) {
        let image = self.image();
        let nodes = Vec::from_iter(image.members.keys().copied());
        self.node.await_applied_on(&nodes, GROUP, image.applied, SPREAD_FOR).await;
    }

    /// A partition's log. `None` once its topic has been deleted.
    pub fn partition(&self, id: PartitionId) -> Option<Replicated<Log>> {
        Some(Replicated::new(&self.node, self.image().partition_group(id)?))
    }

    /// The partitions of the offsets topic, in order.
    pub fn offsets(&self) -> Vec<Replicated<Store>> {
        self.image().offsets.iter().map(|group| Replicated::new(&self.node, *group)).collect()
    }
}
