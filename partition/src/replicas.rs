//! Runs the replicas that the controller has placed on this broker, and no others.

use std::{collections::BTreeMap, io, sync::Arc};

use alluvion_coordinator::Store;
use alluvion_metadata::{
    controller::{self, OFFSETS_TOPIC_ID, Owner, Placement},
    metastore::Metastore,
    view::View,
};
use alluvion_protocol::{GroupId, PartitionId};
use alluvion_replication::{Group, GroupSpec, Reach, Seat, StateMachine};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::{Partition, Services, machine::Machine, steering};

/// Enough to share fsyncs, and few enough that pings and requests still get their turn.
const STARTS_AT_ONCE: usize = 64;

/// A group that has lost its quorum for good, and that this broker rebuilds once an operator accepts
/// what is at stake.
#[derive(Clone)]
pub struct Stranded {
    pub name: String,
    pub stake: String,
    pub is_accepted: bool,
}

pub struct Replicas {
    pub services: Arc<Services>,
    view: Arc<dyn View>,
    partitions: RwLock<BTreeMap<GroupId, Arc<Partition>>>,
    shards: RwLock<BTreeMap<GroupId, Arc<Metastore>>>,
    /// The offsets topic's partitions, each with its number.
    offsets: RwLock<BTreeMap<GroupId, (u32, Arc<Store>)>>,
    /// The last reshaping of the cluster that has been carried out here.
    followed: watch::Sender<u64>,
    /// Held while replicas are started or stopped.
    turn: tokio::sync::Mutex<()>,
    pub stranded: Mutex<BTreeMap<GroupId, Stranded>>,
}

impl Replicas {
    /// The controller's replica must be up to date, since any log that it does not list is deleted.
    pub fn start(services: Arc<Services>, view: Arc<dyn View>) -> Arc<Self> {
        let (partitions, shards, offsets, followed, turn, stranded) = Default::default();
        let replicas = Arc::new(Self {
            services,
            view,
            partitions,
            shards,
            offsets,
            followed,
            turn,
            stranded,
        });
        let (runtime, this) = (&replicas.services.runtime, replicas.clone());
        runtime.spawn(async move {
            if let Err(error) = this.follow().await {
                this.services.runtime.fail(format!("cannot start a replica: {error}"));
            }
        });
        runtime.spawn(steering::run(replicas.services.clone()));
        replicas
    }

    pub fn partition(&self, group: GroupId) -> Option<Arc<Partition>> {
        self.partitions.read().get(&group).cloned()
    }

    pub fn led_partitions(&self) -> Vec<Arc<Partition>> {
        self.partitions
            .read()
            .values()
            .filter(|partition| partition.leader_epoch().is_some() && !partition.is_internal())
            .cloned()
            .collect()
    }

    fn led<T: Clone>(&self, all: &RwLock<BTreeMap<GroupId, T>>) -> Vec<(GroupId, T)> {
        let leads =
            |id| self.services.node.group(id).is_some_and(|group| group.leading().is_some());
        all.read().clone().into_iter().filter(|(id, _)| leads(*id)).collect()
    }

    pub fn led_shards(&self) -> Vec<(GroupId, Arc<Metastore>)> {
        self.led(&self.shards)
    }

    pub fn offsets_store(&self, group: GroupId) -> Option<Arc<Store>> {
        self.offsets.read().get(&group).map(|(_, store)| store.clone())
    }

    pub fn led_offsets(&self) -> Vec<(GroupId, (u32, Arc<Store>))> {
        self.led(&self.offsets)
    }

    /// The memory that consumer groups and their offsets take, in all replicas here.
    pub fn offsets_bytes(&self) -> usize {
        self.offsets.read().values().map(|(_, store)| store.used_bytes()).sum()
    }

    /// Waits until the replicas are those that the controller's replica here calls for.
    pub async fn caught_up(&self) {
        let reshaped = self.services.controller.read().reshaped;
        let _ = self.followed.subscribe().wait_for(|followed| *followed >= reshaped).await;
    }

    async fn follow(self: &Arc<Self>) -> io::Result<()> {
        let (node, runtime) = (&self.services.node, &self.services.runtime);
        let mut reshapings = self.services.controller.reshapings();
        let mut left_on_disk = node.wal.groups();
        loop {
            let turn = self.turn.lock().await;
            let (reshaped, unwanted, missing) = self.compare(std::mem::take(&mut left_on_disk));
            let removals =
                stream::iter(unwanted).map(|group| runtime.start(self.clone().remove(group)));
            removals.buffered(STARTS_AT_ONCE).try_collect::<()>().await?;
            let starts =
                stream::iter(missing).map(|wanted| runtime.start(self.clone().add(wanted)));
            starts.buffered(STARTS_AT_ONCE).try_collect::<()>().await?;
            drop(turn);
            self.followed.send_replace(reshaped);
            let _ = reshapings.changed().await;
        }
    }

    /// The state that all of a replica's log adds up to, committed or not, as a snapshot has it.
    pub async fn replayed(&self, group: GroupId, owner: Owner) -> io::Result<Bytes> {
        let machine: Box<dyn StateMachine> = match owner {
            Owner::Shard(shard) => Box::new(Metastore::of_records(shard, &BTreeMap::new())?),
            Owner::Offsets(_) => Box::new(Store::default()),
            Owner::Partition(_) => Box::new(Machine::default()),
        };
        let wal = self.services.node.wal.clone();
        self.services
            .runtime
            .blocking(move || wal.replay(group, &*machine).and_then(|()| machine.snapshot()))
            .await
    }

    /// Starts each of these groups again with this broker as its only voter, from the state given, or else
    /// from the replica's own. The controller must have made this broker its founder.
    pub async fn refound(
        self: &Arc<Self>,
        groups: Vec<(GroupId, Reach, Option<Bytes>)>,
    ) -> io::Result<()> {
        self.caught_up().await;
        let (_turn, runtime) = (self.turn.lock().await, &self.services.runtime);
        let refound = |(id, last, state)| runtime.start(self.clone().refound_one(id, last, state));
        stream::iter(groups).map(refound).buffered(STARTS_AT_ONCE).try_collect().await
    }

    async fn refound_one(
        self: Arc<Self>,
        id: GroupId,
        last: Reach,
        state: Option<Bytes>,
    ) -> io::Result<()> {
        let node = &self.services.node;
        let placement = self.services.controller.read().placements.get(&id).cloned();
        let Some((seat, placement)) = node.group(id).map(|group| group.seat).zip(placement) else {
            return Ok(());
        };
        if placement.founders != [seat] || placement.seat_of(node.id) != Some(seat) {
            return Ok(());
        }
        node.stop_group(id).await;
        self.partitions.write().remove(&id).inspect(|partition| partition.machine.clear());
        let state = match state {
            Some(state) => state,
            None => self.replayed(id, placement.owner).await?,
        };
        node.wal.refound(id, seat, last, state).await;
        self.services.runtime.step("rebuild-refounded");
        self.add((id, seat, placement)).await
    }

    /// The groups to remove and to start, as of the reshaping returned.
    fn compare(
        &self,
        on_disk: Vec<GroupId>,
    ) -> (u64, Vec<GroupId>, Vec<(GroupId, Seat, Placement)>) {
        let (node, cluster) = (&self.services.node, self.services.controller.read());
        let members = cluster.members.values().map(|member| &member.broker);
        let rack = &self.services.settings.rack;
        node.peers
            .set_members(members.map(|it| (it.node, it.peer_address.clone(), it.rack != *rack)));
        let seat_in = |group: &GroupId| cluster.placements.get(group)?.seat_of(node.id);
        let mut unwanted: Vec<_> =
            on_disk.into_iter().filter(|group| seat_in(group).is_none()).collect();
        let running = node.groups().into_iter();
        unwanted.extend(
            running.filter(|group| seat_in(&group.id) != Some(group.seat)).map(|group| group.id),
        );
        unwanted.retain(|group| *group != controller::GROUP);
        let mut missing = Vec::new();
        for (id, placement) in &cluster.placements {
            match (placement.seat_of(node.id), node.group(*id)) {
                (Some(seat), Some(group)) if group.seat == seat => group.prefer(placement.nodes()),
                (Some(seat), _) => missing.push((*id, seat, placement.clone())),
                (None, _) => {}
            }
        }
        (cluster.reshaped, unwanted, missing)
    }

    async fn remove(self: Arc<Self>, group: GroupId) -> io::Result<()> {
        let (partition, shard) =
            (self.partitions.write().remove(&group), self.shards.write().remove(&group));
        self.offsets.write().remove(&group);
        self.services.node.remove_group(group).await;
        partition.inspect(|partition| partition.machine.clear());
        // A shard that moved away while this broker was stopped has never been started here.
        let owner = self.services.controller.read().placements.get(&group).map(|it| it.owner);
        let shard = match (shard, owner) {
            (None, Some(Owner::Shard(shard))) => {
                Some(Arc::new(Metastore::open(shard, self.view.clone())?))
            }
            (shard, _) => shard,
        };
        match shard {
            Some(metastore) => self.services.runtime.blocking(move || metastore.clear()).await,
            None => Ok(()),
        }
    }

    async fn add(
        self: Arc<Self>,
        (id, seat, placement): (GroupId, Seat, Placement),
    ) -> io::Result<()> {
        let start = |machine| {
            let (founders, order) = (placement.founders.clone(), placement.nodes());
            self.services.node.start_group(GroupSpec {
                id,
                seat,
                founders,
                order,
                after_term: self.services.controller.read().incarnation.first_term(),
                machine,
                keep_commit: false,
            })
        };
        match placement.owner {
            Owner::Shard(shard) => {
                let metastore = Arc::new(Metastore::open(shard, self.view.clone())?);
                start(metastore.clone()).await?;
                self.shards.write().insert(id, metastore);
            }
            Owner::Offsets(index) => {
                // Before it can lead, since that is when its coordinator looks for it.
                let store = Arc::new(Store::default());
                self.offsets.write().insert(id, (index, store.clone()));
                let group = start(store).await?;
                let shown = PartitionId { topic: OFFSETS_TOPIC_ID, index: index as i32 };
                self.add_partition(shown, group, Machine::new(&self.services));
            }
            Owner::Partition(partition) => {
                let machine = Machine::new(&self.services);
                self.add_partition(partition, start(machine.clone()).await?, machine);
            }
        }
        Ok(())
    }

    fn add_partition(&self, id: PartitionId, group: Arc<Group>, machine: Arc<Machine>) {
        let partition = Arc::new(Partition::new(id, group, machine, self.services.clone()));
        self.partitions.write().insert(partition.group.id, partition);
    }
}
