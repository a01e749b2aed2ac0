//! Asks the controller to let closed partitions accept L0, many in one entry.

use std::sync::Arc;

use alluvion_cluster::Controller;
use alluvion_metadata::partition::Grant;
use alluvion_protocol::{ClusterEpoch, RaftGroupId};
use alluvion_runtime::Runtime;
use parking_lot::Mutex;
use tokio::sync::oneshot;

type Request = (RaftGroupId, ClusterEpoch, oneshot::Sender<Grant>);

pub struct Grants {
    runtime: Runtime,
    pub(crate) controller: Arc<Controller>,
    /// `None` while no task is asking.
    waiting: Mutex<Option<Vec<Request>>>,
}

impl Grants {
    pub fn new(runtime: Runtime, controller: Arc<Controller>) -> Arc<Self> {
        Arc::new(Self { runtime, controller, waiting: Mutex::default() })
    }

    /// `None` if the controller could not be reached.
    pub(crate) async fn grant(
        self: &Arc<Self>,
        group: RaftGroupId,
        floor: ClusterEpoch,
    ) -> Option<Grant> {
        let (sender, grant) = oneshot::channel();
        let start = || {
            self.runtime.spawn(self.clone().ask_for_grants());
            Vec::new()
        };
        self.waiting.lock().get_or_insert_with(start).push((group, floor, sender));
        grant.await.ok()
    }

    async fn ask_for_grants(self: Arc<Self>) {
        loop {
            let (requests, floor) = {
                let mut waiting = self.waiting.lock();
                let requests = waiting.take().unwrap_or_default();
                let Some(floor) = requests.iter().map(|(_, floor, _)| *floor).min() else { return };
                *waiting = Some(Vec::new());
                (requests, floor)
            };
            let groups = requests.iter().map(|(group, ..)| *group).collect();
            if let Some(grant) = self.controller.grant(floor, groups).await {
                requests.into_iter().for_each(|(.., sender)| _ = sender.send(grant));
            }
        }
    }
}
