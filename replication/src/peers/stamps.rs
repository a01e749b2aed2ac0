//! How far each peer's disk has come, so that one which comes back from an old copy is found out.
//!
//! A link sends its broker's count of writes ahead of all that depends on those writes. So a broker
//! that has seen a peer vote, or take an entry, knows a count that the peer's disk must have.

use alluvion_protocol::{BootId, DiskId, NodeId, Stamp};
use serde::{Deserialize, Serialize};

use super::Peers;

/// One run of a broker, and its disk's count of writes when that began.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Run {
    pub boot: BootId,
    pub writes_at_start: u64,
}

impl Peers {
    pub(super) fn hear(&self, boot: BootId, stamp: Stamp) {
        self.heard.lock().insert(stamp.node, (boot, stamp));
    }

    /// Whether an earlier run had come further on this disk than `run` found it.
    pub(super) fn has_gone_back(&self, node: NodeId, disk: DiskId, run: Run) -> bool {
        self.heard.lock().get(&node).is_some_and(|(boot, stamp)| {
            stamp.disk == disk && *boot != run.boot && stamp.writes > run.writes_at_start
        })
    }

    pub fn own_stamp(&self) -> Stamp {
        Stamp { node: self.config.node, disk: *self.disk.lock(), writes: self.config.wal.writes() }
    }

    /// This broker's, and the latest that it has heard from each peer.
    pub fn stamps(&self) -> Vec<Stamp> {
        let own = self.own_stamp();
        self.heard.lock().values().map(|(_, stamp)| *stamp).chain([own]).collect()
    }

    /// Ends once a peer has refused `disk`, which is this broker's, as an old copy.
    pub async fn refused_as_old_copy(&self, disk: DiskId) {
        let _ = self.old_copy.subscribe().wait_for(|refused| *refused == Some(disk)).await;
    }

    /// For a broker that gives up an old copy, before [`Self::enter`].
    pub fn replace_disk(&self, disk: DiskId) {
        *self.disk.lock() = disk;
    }
}
