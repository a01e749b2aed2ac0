//! The topics whose files somebody waits for. Their stale fragments are rewritten at once.

use std::collections::BTreeSet;

use alluvion_protocol::{RaftGroupId, TopicId};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Each is of a topic in one partition of the metastore.
pub type Slices = BTreeSet<(RaftGroupId, TopicId)>;

#[derive(Default)]
pub struct Demands {
    slices: Mutex<Slices>,
    made: Notify,
}

impl Demands {
    /// Also ends the stage's rest.
    pub fn make(&self, group: RaftGroupId, topic: TopicId) {
        self.keep(group, topic);
        self.made.notify_one();
    }

    /// Keeps a demand for the stage's next step, without waking it.
    pub(super) fn keep(&self, group: RaftGroupId, topic: TopicId) {
        self.slices.lock().insert((group, topic));
    }

    pub(super) fn take(&self) -> Slices {
        std::mem::take(&mut self.slices.lock())
    }

    pub(super) async fn made(&self) {
        self.made.notified().await;
    }
}
