//! One connection's order of batches.

use std::collections::BTreeSet;

use alluvion_protocol::RaftGroupId;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

/// Once a batch has failed in a way that the client will retry, no later batch of the same
/// connection and partition may be appended: it would overtake that retry. Sequences alone do not
/// prevent this, as a partition accepts any sequence from a producer that it does not know.
#[derive(Default)]
pub struct SendOrder {
    failed: Mutex<BTreeSet<RaftGroupId>>,
    broken: SetOnce<()>,
}

impl SendOrder {
    pub fn fail(&self, partition: RaftGroupId) {
        self.bar(partition);
        self.close();
    }

    /// Fails a partition from within a request that is still being admitted. To close now would drop
    /// that request without a reply, so [`Self::close_if_failed`] follows.
    pub fn bar(&self, partition: RaftGroupId) {
        self.failed.lock().insert(partition);
    }

    pub fn close_if_failed(&self) {
        if !self.failed.lock().is_empty() {
            self.close();
        }
    }

    pub fn has_failed(&self, partition: RaftGroupId) -> bool {
        self.failed.lock().contains(&partition)
    }

    /// The connection is to admit no more, send its replies and close.
    pub fn close(&self) {
        let _ = self.broken.set(());
    }

    pub fn is_closed(&self) -> bool {
        self.broken.initialized()
    }

    pub async fn closed(&self) {
        self.broken.wait().await;
    }
}
