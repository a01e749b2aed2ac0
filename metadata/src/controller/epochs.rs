//! The cluster epoch, and the fence below which L0 may be collected.

use alluvion_protocol::{ClusterEpoch, RaftGroupId};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::partition::{Grant, Ticket};

/// Always `collected <= fenced <= current`, and `collected` is at or below every hold.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs {
    /// New L0 objects carry this.
    pub current: ClusterEpoch,
    /// No partition holds, or will ever accept, an object from before this, but for those whose holds
    /// the fence has passed.
    pub fenced: ClusterEpoch,
    /// The objects from before this have been deleted.
    pub collected: ClusterEpoch,
    /// For each open partition: its last grant's ticket, and the oldest epoch that it may hold.
    pub holds: OrdMap<RaftGroupId, Grant>,
}

impl Epochs {
    /// How far the fence could move now.
    pub fn unheld(&self) -> ClusterEpoch {
        self.holds.values().map(|hold| hold.floor).fold(self.current, Ord::min)
    }

    pub(super) fn raise(&mut self, from: ClusterEpoch) {
        if from == self.current {
            self.current = from.next();
        }
    }

    pub(super) fn grant(
        &mut self,
        ticket: Ticket,
        asked: ClusterEpoch,
        groups: Vec<RaftGroupId>,
    ) -> Grant {
        let grant = Grant { ticket, floor: asked.clamp(self.fenced, self.current) };
        for group in groups {
            let hold = self.holds.entry(group).or_insert(grant);
            *hold = Grant { ticket, floor: hold.floor.min(grant.floor) };
        }
        grant
    }

    /// A report under an older ticket says nothing of what the newer grant let in.
    pub(super) fn report(&mut self, holds: Vec<(RaftGroupId, Ticket, Option<ClusterEpoch>)>) {
        for (group, ticket, oldest) in holds {
            match (self.holds.get_mut(&group).filter(|hold| hold.ticket == ticket), oldest) {
                (Some(hold), Some(oldest)) => hold.floor = hold.floor.max(oldest),
                (Some(_), None) => drop(self.holds.remove(&group)),
                (None, _) => {}
            }
        }
    }

    pub(super) fn fence(&mut self, upto: ClusterEpoch) {
        self.fenced = self.fenced.max(upto.min(self.unheld()));
    }

    pub(super) fn fence_past(&mut self, upto: ClusterEpoch) {
        self.fenced = self.fenced.max(upto.min(self.current));
    }

    /// No partition at all needs an object from before this.
    pub fn unneeded(&self) -> ClusterEpoch {
        self.fenced.min(self.unheld())
    }

    pub(super) fn collect(&mut self, upto: ClusterEpoch) {
        self.collected = self.collected.max(upto.min(self.unneeded()));
    }
}
