//! A running broker, and its orderly stop.

use std::{ops::Range, sync::Arc, time::Duration};

use alluvion_metadata::{controller::GROUP, view::View};
use alluvion_partition::{Replicas, Services, Writer};
use alluvion_protocol::{DiskId, ProducerId, envelope};
use alluvion_replication::Call;
use alluvion_search::Searcher;
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{sleep, timeout},
};

use crate::{connection::Census, groups::Groups, security::Security};

const HAND_OVER_FOR: Duration = Duration::from_secs(15);
const ASK_IF_RETIRED_EVERY: Duration = Duration::from_millis(250);
const FLUSH_FOR: Duration = Duration::from_secs(10);
const STAMP_FOR: Duration = Duration::from_secs(2);

pub struct Broker {
    pub services: Arc<Services>,
    pub replicas: Arc<Replicas>,
    pub(crate) writer: Arc<Writer>,
    pub(crate) stamper: Arc<alluvion_reconciler::Stamper>,
    pub(crate) store_check: crate::health::StoreCheck,
    pub(crate) groups: Arc<Groups>,
    pub(crate) searcher: Arc<Searcher>,
    pub(crate) view: Arc<dyn View>,
    pub(crate) disk: DiskId,
    pub(crate) security: Security,
    pub(crate) census: parking_lot::Mutex<Census>,
    /// Ids that the controller has given this broker to hand out.
    pub(crate) producer_ids: Mutex<Range<ProducerId>>,
    pub(crate) fetch_sessions: parking_lot::Mutex<crate::api::FetchSessions>,
    /// Turns at validating a batch that decompresses to a great deal.
    pub(crate) large_batches: Semaphore,
    /// Each connection holds a receiver, and stops admitting once this is true.
    pub(crate) stopping: watch::Sender<bool>,
}

impl Broker {
    /// Whether Kafka requests can succeed, the store permitting.
    pub fn is_ready(&self) -> bool {
        let node = &self.services.node;
        !node.is_draining() && node.leader(GROUP).is_some()
    }

    /// Whether this broker sees no controller, and no majority of the members.
    pub(crate) fn is_cut_off(&self) -> bool {
        let (node, cluster) = (&self.services.node, self.services.controller.read());
        let live = cluster.members.keys().filter(|member| node.is_live(**member)).count();
        2 * live <= cluster.members.len() && node.leader(GROUP).is_none()
    }

    /// Ends once this broker has been decommissioned, or replaced by another with its id.
    pub async fn retired(&self) {
        let (controller, node) = (&self.services.controller, &self.services.node);
        let mut reshapings = controller.reshapings();
        let stays = || {
            controller
                .read()
                .staying()
                .any(|member| (member.broker.node, member.broker.disk) == (node.id, self.disk))
        };
        while stays() {
            let _ = reshapings.changed().await;
        }
        let ask = || node.call(GROUP, Call::Query(envelope::encode(&(node.id, self.disk))));
        while !ask().await.is_ok_and(|answer| envelope::decode(&answer.body) == Ok(true)) {
            sleep(ASK_IF_RETIRED_EVERY).await;
        }
    }

    /// Hands over its leads, then answers all that it has admitted.
    pub async fn stop(&self) {
        self.writer.close_window();
        if timeout(HAND_OVER_FOR, self.services.node.drain()).await.is_err() {
            tracing::warn!("some partitions could not be handed over");
        }
        self.stopping.send_replace(true);
        let flushed = async {
            self.writer.close_window();
            self.stopping.closed().await;
            self.writer.flush().await;
        };
        if timeout(FLUSH_FOR, flushed).await.is_err() {
            tracing::warn!(
                "some requests were left unanswered; their clients will send them again"
            );
        }
        let _ = timeout(STAMP_FOR, self.stamper.stamp_now()).await;
    }
}
