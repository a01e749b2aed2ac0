//! What became of this writer's batches, kept until an L0 object has carried it to the bucket.

use std::collections::VecDeque;

use alluvion_protocol::ClusterEpoch;
use alluvion_storage::l0::Outcome;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Only a long outage of the store gathers this many.
const MAX_OUTCOMES: usize = 50_000;

/// Each with the epoch of the object that it is about.
pub(crate) type Dated = Vec<(ClusterEpoch, Outcome)>;

#[derive(Default)]
pub struct Outcomes {
    pending: Mutex<VecDeque<(ClusterEpoch, Outcome)>>,
    /// Asks for a window even if no records come.
    pub urgent: Notify,
}

/// A restore can work out offsets from the objects alone, but not these.
fn is_urgent(outcome: &Outcome) -> bool {
    !matches!(outcome, Outcome::Decided { offsets, .. } if offsets.iter().all(Option::is_some))
}

impl Outcomes {
    pub fn record(&self, epoch: ClusterEpoch, outcome: Outcome) {
        let urgent = is_urgent(&outcome);
        let mut pending = self.pending.lock();
        if pending.len() == MAX_OUTCOMES {
            pending.pop_front();
        }
        pending.push_back((epoch, outcome));
        if urgent {
            self.urgent.notify_one();
        }
    }

    pub fn any_urgent(&self) -> bool {
        self.pending.lock().iter().any(|(_, outcome)| is_urgent(outcome))
    }

    /// Leaves out those about objects that have been collected.
    pub fn take(&self, collected: ClusterEpoch) -> Dated {
        self.pending.lock().drain(..).filter(|(epoch, _)| *epoch >= collected).collect()
    }
}
