//! Runs the replicas that the controller has placed on this broker, and no others.

use std::{collections::BTreeMap, io, sync::Arc};

use alluvion_config::Settings;
use alluvion_coordinator::Store;
use alluvion_metadata::{
    controller::{self, OFFSETS_TOPIC_ID, Owner, Placement, Placements},
    metastore::Metastore,
    view::{PageStore, View},
};
use alluvion_protocol::{PartitionId, RaftGroupId};
use alluvion_replication::{Group, GroupSpec, Node, Reach, ReplicaId, StateMachine};
use alluvion_runtime::Runtime;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use imbl::ordmap::DiffItem;
use tokio::sync::watch;

use crate::{Controller, Hosted};

/// Enough to share fsyncs, and few enough that pings and requests still get their turn.
const STARTS_AT_ONCE: usize = 64;

/// Makes live partitions of the Raft groups that hold records.
pub trait PartitionHost: Send + Sync + 'static {
    /// The default one is only replayed into, and counts against no budget.
    type Machine: StateMachine + Default;

    fn new_machine(&self) -> Arc<Self::Machine>;
    fn add(&self, id: PartitionId, group: Arc<Group>, machine: Arc<Self::Machine>);
    /// Shows clients a partition of the offsets topic.
    fn add_offsets(&self, id: PartitionId, group: Arc<Group>, store: Arc<Store>);
    /// Serves the partition no longer.
    fn remove(&self, group: RaftGroupId) -> Option<Arc<Self::Machine>>;
    /// For the machine of a partition that has been removed, once its group has stopped.
    fn release(machine: &Self::Machine);
}

pub struct Replicas<P> {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub pages: Arc<dyn PageStore>,
    /// What the metastore's replicas may hold of their changes, all together.
    pub view_changes_bytes: usize,
    pub shards: Arc<Hosted<Metastore>>,
    pub offsets: Arc<Hosted<Store>>,
    pub partitions: P,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// The last reshaping of the cluster that has been carried out here.
    followed: watch::Sender<u64>,
    /// Held while replicas are started or stopped.
    turn: tokio::sync::Mutex<()>,
}

impl<P: PartitionHost> Replicas<P> {
    /// The controller's replica must be up to date, since any log that it does not list is deleted.
    pub async fn run(self: Arc<Self>) {
        if let Err(error) = self.follow().await {
            self.runtime.fail(format!("cannot start a replica: {error}"));
        }
    }

    /// Waits until the replicas are those that the controller's replica here calls for.
    pub async fn caught_up(&self) {
        let reshaped = self.controller.image().reshaped;
        let _ = self.state.followed.subscribe().wait_for(|followed| *followed >= reshaped).await;
    }

    async fn follow(self: &Arc<Self>) -> io::Result<()> {
        let (node, runtime) = (&self.node, &self.runtime);
        let mut reshapings = self.controller.reshapings();
        let (mut left_on_disk, mut followed) = (node.wal.groups(), Placements::new());
        loop {
            let turn = self.state.turn.lock().await;
            let (reshaped, unwanted, missing) =
                self.compare(std::mem::take(&mut left_on_disk), &mut followed);
            let removals =
                stream::iter(unwanted).map(|group| runtime.start(self.clone().remove(group)));
            removals.buffered(STARTS_AT_ONCE).collect::<()>().await;
            let starts = stream::iter(missing).map(|(id, replica_id, placement)| {
                runtime.start(self.clone().add(id, replica_id, placement))
            });
            starts.buffered(STARTS_AT_ONCE).try_collect::<()>().await?;
            drop(turn);
            self.state.followed.send_replace(reshaped);
            let _ = reshapings.changed().await;
        }
    }

    /// The state that all of a replica's log adds up to, committed or not, as a snapshot has it.
    pub async fn replayed(&self, group: RaftGroupId, owner: Owner) -> io::Result<Bytes> {
        let machine: Box<dyn StateMachine> = match owner {
            Owner::Shard(shard) => Box::new(Metastore::of_records(shard, &BTreeMap::new())?),
            Owner::Offsets(_) => Box::new(Store::default()),
            Owner::Partition(_) => Box::new(P::Machine::default()),
        };
        let wal = self.node.wal.clone();
        self.runtime
            .blocking(move || wal.replay(group, &*machine).and_then(|()| machine.snapshot()))
            .await
    }

    /// Starts each of these groups again with this broker as its only voter, from the state given, or else
    /// from the replica's own. The controller must have made this broker its founder.
    pub async fn refound(
        self: &Arc<Self>,
        groups: Vec<(RaftGroupId, Reach, Option<Bytes>)>,
    ) -> io::Result<()> {
        self.caught_up().await;
        let (_turn, runtime) = (self.state.turn.lock().await, &self.runtime);
        let refound = |(id, last, state)| runtime.start(self.clone().refound_one(id, last, state));
        stream::iter(groups).map(refound).buffered(STARTS_AT_ONCE).try_collect().await
    }

    async fn refound_one(
        self: Arc<Self>,
        id: RaftGroupId,
        last: Reach,
        state: Option<Bytes>,
    ) -> io::Result<()> {
        let node = &self.node;
        let placement = self.controller.image().placements.get(&id).cloned();
        let Some((replica_id, placement)) =
            node.group(id).map(|group| group.replica_id).zip(placement)
        else {
            return Ok(());
        };
        if placement.founders != [replica_id] || placement.replica_on(node.id) != Some(replica_id) {
            return Ok(());
        }
        node.stop_group(id).await;
        self.partitions.remove(id).inspect(|machine| P::release(machine));
        let state = match state {
            Some(state) => state,
            None => self.replayed(id, placement.owner).await?,
        };
        node.wal.refound(id, replica_id, last, state).await;
        self.runtime.step("rebuild-refounded");
        self.add(id, replica_id, placement).await
    }

    /// The groups to remove and to start, as of the reshaping returned. It looks only at the placements that
    /// differ from those `followed`, and brings those up to date.
    fn compare(
        &self,
        on_disk: Vec<RaftGroupId>,
        followed: &mut Placements,
    ) -> (u64, Vec<RaftGroupId>, Vec<(RaftGroupId, ReplicaId, Placement)>) {
        let (node, cluster) = (&self.node, self.controller.image());
        let members = cluster.members.values().map(|member| &member.broker);
        let rack = &self.settings.rack;
        node.peers
            .set_members(members.map(|it| (it.node, it.peer_address.clone(), it.rack != *rack)));
        let replica_in = |group: &RaftGroupId| cluster.placements.get(group)?.replica_on(node.id);
        let mut unwanted: Vec<_> =
            on_disk.into_iter().filter(|group| replica_in(group).is_none()).collect();
        unwanted.retain(|group| *group != controller::GROUP);
        let mut missing = Vec::new();
        for change in followed.diff(&cluster.placements) {
            let (id, placement) = match change {
                DiffItem::Add(id, new) | DiffItem::Update { new: (id, new), .. } => {
                    (*id, Some(new))
                }
                DiffItem::Remove(id, _) => (*id, None),
            };
            let wanted = placement.and_then(|it| Some((it.replica_on(node.id)?, it)));
            match (wanted, node.group(id)) {
                (Some((replica_id, placement)), Some(group)) if group.replica_id == replica_id => {
                    group.prefer(placement.nodes())
                }
                (wanted, running) => {
                    unwanted.extend(running.map(|_| id));
                    missing.extend(wanted.map(|(replica_id, it)| (id, replica_id, it.clone())));
                }
            }
        }
        *followed = cluster.placements.clone();
        (cluster.reshaped, unwanted, missing)
    }

    async fn remove(self: Arc<Self>, group: RaftGroupId) {
        let (machine, shard) = (self.partitions.remove(group), self.shards.remove(group));
        self.offsets.remove(group);
        self.node.remove_group(group).await;
        machine.inspect(|machine| P::release(machine));
        if let Some(metastore) = shard {
            self.runtime.blocking(move || metastore.clear()).await;
        }
    }

    async fn add(
        self: Arc<Self>,
        id: RaftGroupId,
        replica_id: ReplicaId,
        placement: Placement,
    ) -> io::Result<()> {
        let start = |machine| {
            let (founders, order) = (placement.founders.clone(), placement.nodes());
            let after_term = self.controller.image().incarnation.first_term();
            let spec = GroupSpec {
                id,
                replica_id,
                founders,
                order,
                after_term,
                machine,
                keep_commit: false,
            };
            self.node.start_group(spec)
        };
        match placement.owner {
            Owner::Shard(shard) => {
                let (controller, shards) =
                    (self.controller.clone(), self.controller.image().shards.len());
                let view = View::new(self.pages.clone(), self.view_changes_bytes / shards);
                let metastore =
                    Arc::new(Metastore::new(shard, view, move || controller.is_at_version_2()));
                start(metastore.clone()).await?;
                self.shards.insert(id, metastore);
            }
            Owner::Offsets(index) => {
                // Before it can lead, since that is when its coordinator looks for it.
                let store = Arc::new(Store::default());
                self.offsets.insert(id, store.clone());
                let group = start(store.clone()).await?;
                let shown = PartitionId { topic: OFFSETS_TOPIC_ID, index: index as i32 };
                self.partitions.add_offsets(shown, group, store);
            }
            Owner::Partition(partition) => {
                let machine = self.partitions.new_machine();
                self.partitions.add(partition, start(machine.clone()).await?, machine);
            }
        }
        Ok(())
    }
}
