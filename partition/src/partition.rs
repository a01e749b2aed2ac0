//! The partitions on this broker, each put together from its replica, its queue and its reader.

use std::{ops::Deref, sync::Arc};

use alluvion_cluster::{Clock, Hosted, MetastoreClient, PartitionHost};
use alluvion_coordinator::Store;
use alluvion_protocol::{PartitionId, RaftGroupId};
use alluvion_replication::{Group, Node};
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::ObjectReader;

use crate::{
    Grants, Outcomes, Uncopied, machine::Machine, read::Reader, replica::Replica,
    write::queue::Queue,
};

pub struct Partition {
    pub queue: Arc<Queue>,
    pub reader: Reader,
}

impl Deref for Partition {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.queue.replica
    }
}

pub struct Partitions(Hosted<Partition>);

impl Partitions {
    pub fn new(node: &Arc<Node>) -> Self {
        Self(Hosted::new(node))
    }

    pub fn get(&self, group: RaftGroupId) -> Option<Arc<Partition>> {
        self.0.get(group)
    }

    /// Whether this broker has no replica of the group, or knows its leader.
    pub fn has_leader(&self, group: RaftGroupId) -> bool {
        self.get(group).is_none_or(|it| it.has_leader())
    }

    /// The partitions with records that this broker leads.
    pub fn led(&self) -> Vec<Arc<Partition>> {
        self.0.led().into_iter().map(|(_, it)| it).filter(|it| !it.is_internal()).collect()
    }
}

/// What every partition is built with.
pub struct PartitionBuilder {
    pub runtime: Runtime,
    pub budget: Budget,
    pub node: Arc<Node>,
    pub clock: Clock,
    pub metastore: MetastoreClient,
    pub objects: Arc<ObjectReader>,
    pub grants: Arc<Grants>,
    pub outcomes: Arc<Outcomes>,
    pub uncopied: Arc<Uncopied>,
    pub partitions: Arc<Partitions>,
    pub lenders: Arc<crate::Lenders>,
}

impl PartitionHost for PartitionBuilder {
    type Machine = Machine;

    fn new_machine(&self) -> Arc<Machine> {
        Arc::new(Machine::new(&self.budget))
    }

    fn add(&self, id: PartitionId, group: Arc<Group>, machine: Arc<Machine>) {
        let Self { runtime, clock, objects, grants, outcomes, .. } = self;
        let replica = Arc::new(Replica::new(id, group, machine, self.node.clone()));
        let (grants, outcomes) = (grants.clone(), outcomes.clone());
        let queue = Queue::new(replica.clone(), runtime.clone(), clock.clone(), grants, outcomes);
        self.uncopied.follow(&queue);
        let (runtime, objects, metastore) =
            (runtime.clone(), objects.clone(), self.metastore.of(id));
        let partition = Partition {
            queue,
            reader: Reader { replica, runtime, objects, metastore, lenders: self.lenders.clone() },
        };
        self.partitions.0.insert(partition.group.id, Arc::new(partition));
    }

    fn add_offsets(&self, id: PartitionId, group: Arc<Group>, store: Arc<Store>) {
        let machine = self.new_machine();
        let _ = machine.offsets.set(store.clone());
        let watched = Arc::downgrade(&machine);
        store.report_changes(move || watched.upgrade().iter().for_each(|it| it.wake_readers()));
        self.add(id, group, machine);
    }

    fn remove(&self, group: RaftGroupId) -> Option<Arc<Machine>> {
        self.partitions.0.remove(group).map(|partition| partition.machine.clone())
    }

    fn release(machine: &Machine) {
        machine.clear();
    }
}
