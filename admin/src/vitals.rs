//! The cluster's status and troubles for pages that ask every few seconds. Both take a look at every partition, and
//! troubles may take seconds to find, so they are kept for a while. Nothing runs unless a page asks.

use std::{sync::Arc, time::Duration};

use alluvion_protocol::admin::ClusterStatus;
use alluvion_runtime::Runtime;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::{Health, Status, health::Trouble};

/// A status is dropped sooner if a leader, a link or the cluster's shape changes.
const KEEP_STATUS_FOR: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Troubles that were found longer ago than this say nothing about the present.
const BELIEVE_FOR: Duration = Duration::from_secs(15);
/// How long a page waits for a look, if there is no other to show.
const AWAIT_FOR: Duration = Duration::from_secs(1);
/// Each check is a PUT and a GET from every broker. A write of records that fails is seen without one.
const CHECK_STORE_EVERY: Duration = Duration::from_secs(15);

/// What a status follows from in the controller's state: its shape, its version and a pending rebalance.
type Shape = (u64, u16, Option<u64>);

struct KeptStatus {
    at: Instant,
    shape: Shape,
    leader_changes: watch::Receiver<()>,
    status: Arc<ClusterStatus>,
}

#[derive(Default)]
struct Looks {
    /// When the last one ended, and what it found.
    last: Option<(Instant, Vec<Trouble>)>,
    is_looking: bool,
}

impl Looks {
    fn within(&self, age: Duration) -> Option<&Vec<Trouble>> {
        self.last.as_ref().filter(|(at, _)| at.elapsed() < age).map(|(_, troubles)| troubles)
    }
}

#[derive(Default)]
pub struct Vitals {
    status: Mutex<Option<KeptStatus>>,
    looks: watch::Sender<Looks>,
}

impl Vitals {
    pub(crate) fn status(&self, source: &Status) -> Arc<ClusterStatus> {
        let (cluster, mut kept) = (source.controller.image(), self.status.lock());
        let shape = (cluster.reshaped, cluster.version, cluster.rebalance_asked);
        kept.take_if(|it| {
            it.at.elapsed() > KEEP_STATUS_FOR
                || it.shape != shape
                || it.leader_changes.has_changed().unwrap_or(true)
        });
        let kept = kept.get_or_insert_with(|| {
            let (at, leader_changes) = (Instant::now(), source.node.leader_changes());
            KeptStatus { at, shape, leader_changes, status: Arc::new(source.cluster()) }
        });
        kept.status.clone()
    }

    /// `None` while they are not known.
    pub(crate) async fn troubles(
        &self,
        health: &Arc<Health>,
        runtime: &Runtime,
    ) -> Option<Vec<Trouble>> {
        let begins = self.looks.send_if_modified(|looks| {
            looks.within(LOOK_EVERY).is_none() && !std::mem::replace(&mut looks.is_looking, true)
        });
        if begins {
            let (health, looks) = (health.clone(), self.looks.clone());
            runtime.spawn(async move {
                let troubles = health.troubles(CHECK_STORE_EVERY).await;
                looks.send_replace(Looks {
                    last: Some((Instant::now(), troubles)),
                    is_looking: false,
                });
            });
        }
        let mut looks = self.looks.subscribe();
        let known = looks.wait_for(|looks| looks.within(BELIEVE_FOR).is_some());
        timeout(AWAIT_FOR, known).await.ok()?.ok()?.within(BELIEVE_FOR).cloned()
    }
}
