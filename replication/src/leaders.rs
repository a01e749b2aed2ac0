//! Who leads each group, as the leaders themselves announce it. A claim lasts only as long as the
//! link that it came over.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::{NodeId, RaftGroupId};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leader {
    pub node: NodeId,
    pub term: u64,
    /// The voters that are reachable and have caught up, the leader among them.
    pub in_sync: Vec<NodeId>,
}

/// `None` withdraws a claim.
pub(crate) type Claims = Vec<(RaftGroupId, Option<Leader>)>;

/// What a broker tells its peers unasked.
#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    Claims(Claims),
    /// It is about to stop, and must not be handed a lead.
    Draining,
}

#[derive(Default)]
pub(crate) struct Leaders {
    draining: RwLock<BTreeSet<NodeId>>,
    claims: RwLock<BTreeMap<NodeId, BTreeMap<RaftGroupId, Leader>>>,
    pub changes: watch::Sender<()>,
}

impl Leaders {
    pub fn get(&self, group: RaftGroupId) -> Option<Leader> {
        let claims = self.claims.read();
        let claims = claims.values().filter_map(|claims| claims.get(&group));
        claims.max_by_key(|claim| claim.term).cloned()
    }

    pub fn claimed_by<T>(
        &self,
        node: NodeId,
        group: RaftGroupId,
        read: impl FnOnce(&Leader) -> T,
    ) -> Option<T> {
        self.claims.read().get(&node)?.get(&group).map(read)
    }

    /// Hands all of a node's claims to `send`, before any later change to them is made.
    pub fn with_all(&self, node: NodeId, send: impl FnOnce(Claims)) {
        let claims = self.claims.read();
        let own = claims.get(&node).into_iter().flatten();
        send(own.map(|(group, claim)| (*group, Some(claim.clone()))).collect());
    }

    /// Records changes, and hands them to `send` in the order in which they were made.
    pub fn update(&self, node: NodeId, changes: Claims, send: impl FnOnce(Claims)) {
        let mut claims = self.claims.write();
        let own = claims.entry(node).or_default();
        for (group, claim) in &changes {
            match claim {
                Some(claim) => own.insert(*group, claim.clone()),
                None => own.remove(group),
            };
        }
        send(changes);
        drop(claims);
        self.changes.send_replace(());
    }

    pub fn is_draining(&self, node: NodeId) -> bool {
        self.draining.read().contains(&node)
    }

    pub fn set_draining(&self, node: NodeId) {
        self.draining.write().insert(node);
    }

    pub fn forget(&self, node: NodeId) {
        self.draining.write().remove(&node);
        self.claims.write().remove(&node);
        self.changes.send_replace(());
    }
}
