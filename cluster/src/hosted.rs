//! The replicas of one kind that run on this broker.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_protocol::RaftGroupId;
use alluvion_replication::{CallError, Node};
use parking_lot::RwLock;

pub struct Hosted<T> {
    node: Arc<Node>,
    pub(crate) replicas: RwLock<BTreeMap<RaftGroupId, Arc<T>>>,
}

impl<T> Hosted<T> {
    pub fn new(node: &Arc<Node>) -> Self {
        Self { node: node.clone(), replicas: RwLock::default() }
    }

    pub fn get(&self, group: RaftGroupId) -> Option<Arc<T>> {
        self.replicas.read().get(&group).cloned()
    }

    /// `None` unless the replica leads.
    pub fn if_led(&self, group: RaftGroupId) -> Option<Arc<T>> {
        self.node.group(group)?.leading().and_then(|_| self.get(group))
    }

    pub fn led(&self) -> Vec<(RaftGroupId, Arc<T>)> {
        let groups = Vec::from_iter(self.replicas.read().keys().copied());
        groups.into_iter().filter_map(|group| Some((group, self.if_led(group)?))).collect()
    }

    /// A replica that leads, and has all that was committed before the call.
    pub async fn confirmed(&self, group: RaftGroupId) -> Result<Arc<T>, CallError> {
        self.node.group(group).ok_or(CallError::NoLeader)?.confirm().await?;
        self.if_led(group).ok_or(CallError::NoLeader)
    }

    pub fn insert(&self, group: RaftGroupId, replica: Arc<T>) {
        self.replicas.write().insert(group, replica);
    }

    pub fn remove(&self, group: RaftGroupId) -> Option<Arc<T>> {
        self.replicas.write().remove(&group)
    }
}
