//! The replicas on this broker that have inline batches, which write-behind has yet to copy to L0.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use alluvion_protocol::RaftGroupId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Queue;

/// Write-behind looks at the partitions whenever they have taken this much more.
const LOOK_EVERY_BYTES: usize = 1 << 20;

#[derive(Default)]
struct State {
    queues: BTreeMap<RaftGroupId, Weak<Queue>>,
    unseen_bytes: usize,
}

#[derive(Default)]
pub struct Uncopied {
    state: Mutex<State>,
    /// There are some again, or many more.
    pub(crate) grown: Notify,
}

impl Uncopied {
    pub(crate) fn follow(self: &Arc<Self>, queue: &Arc<Queue>) {
        let (this, group, weak) = (self.clone(), queue.replica.group.id, Arc::downgrade(queue));
        queue.replica.machine.report_inline(move |bytes| {
            let mut state = this.state.lock();
            state.unseen_bytes += bytes;
            if state.queues.is_empty() || state.unseen_bytes >= LOOK_EVERY_BYTES {
                state.unseen_bytes = 0;
                this.grown.notify_one();
            }
            state.queues.insert(group, weak.clone());
        });
    }

    pub(crate) fn queues(&self) -> Vec<Arc<Queue>> {
        let mut queues = Vec::new();
        self.state.lock().queues.retain(|_, queue| {
            let queue = queue.upgrade().filter(|it| it.replica.log().inline_bytes > 0);
            queue.map(|queue| queues.push(queue)).is_some()
        });
        queues
    }

    pub(crate) fn get(&self, group: RaftGroupId) -> Option<Arc<Queue>> {
        self.state.lock().queues.get(&group)?.upgrade()
    }

    /// How long the oldest inline batch on this broker has waited for its copy.
    pub fn lag(&self) -> Duration {
        self.queues().iter().map(|queue| queue.replica.inline_age()).max().unwrap_or_default()
    }
}
