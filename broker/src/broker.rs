//! A running broker, and its orderly stop.

use std::{ops::Range, sync::Arc, time::Duration};

use alluvion_admin::{Backend, ClientMetrics, Gauges, Health, Status};
use alluvion_cluster::{Access, Clock, Controller, Coordinators, MetastoreClient, Replicas};
use alluvion_config::Settings;
use alluvion_maintenance::Stamper;
use alluvion_metadata::controller::{GROUP, Member};
use alluvion_partition::{PartitionBuilder, Partitions, Producers, Shares, Writer};
use alluvion_protocol::ProducerId;
use alluvion_recovery::{Responder, Verifier};
use alluvion_replication::Node;
use alluvion_runtime::{Budget, Runtime};
use alluvion_search::Searcher;
use alluvion_security::quota::Meter;
use alluvion_storage::{Bucket, Lease};
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};

use crate::{
    connection_counts::ConnectionCounts, failure::Failure, fetch_sessions::Sessions,
    logging::Loggers, share_sessions::ShareSessions,
};

const HAND_OVER_FOR: Duration = Duration::from_secs(15);
const ASK_IF_RETIRED_EVERY: Duration = Duration::from_millis(250);
const FLUSH_FOR: Duration = Duration::from_secs(10);
const STAMP_FOR: Duration = Duration::from_secs(2);

/// The stages that Kafka's requests use, and those that a stop has to finish.
pub struct Broker {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub partitions: Arc<Partitions>,
    pub(crate) clock: Clock,
    pub(crate) metastore: MetastoreClient,
    pub(crate) bucket: Arc<Bucket>,
    pub(crate) lease: Arc<Lease>,
    pub(crate) replicas: Arc<Replicas<PartitionBuilder>>,
    pub(crate) writer: Arc<Writer>,
    pub(crate) producers: Arc<Producers>,
    pub(crate) coordinators: Arc<Coordinators>,
    pub(crate) shares: Arc<Shares>,
    pub(crate) client_metrics: Arc<ClientMetrics>,
    pub registry: Arc<alluvion_registry::Registry>,
    pub catalog: alluvion_tables::Catalog,
    pub(crate) searcher: Arc<Searcher>,
    pub(crate) mirrors: Arc<alluvion_mirror::Mirrors>,
    pub(crate) access: Arc<Access>,
    pub(crate) status: Status,
    pub(crate) health: Arc<Health>,
    pub(crate) verifier: Verifier,
    pub(crate) stamper: Arc<Stamper>,
    pub(crate) console: Arc<Backend>,
    pub(crate) gauges: Arc<Gauges>,
    pub(crate) topic_traffic: Arc<alluvion_admin::TopicTraffic>,
    pub(crate) _responder: Arc<Responder>,
    pub(crate) state: State,
}

#[derive(Default)]
pub(crate) struct State {
    pub connections: Arc<parking_lot::Mutex<ConnectionCounts>>,
    pub meter: parking_lot::Mutex<Meter>,
    /// Ids that the controller has given this broker to hand out.
    pub producer_ids: Mutex<Range<ProducerId>>,
    pub fetch_sessions: parking_lot::Mutex<Sessions>,
    pub share_sessions: parking_lot::Mutex<ShareSessions>,
    pub loggers: parking_lot::Mutex<Loggers>,
    /// Set where the broker has a process to itself, since a process has one set of metrics.
    pub exporter: std::sync::OnceLock<Arc<alluvion_admin::Exporter>>,
    /// Held while a batch that decompresses to a great deal is validated.
    pub large_batches: Mutex<()>,
    /// Each connection holds a receiver, and stops admitting once this is true.
    pub stopping: watch::Sender<bool>,
}

impl Broker {
    /// Whether Kafka requests can succeed, the store permitting.
    pub fn is_ready(&self) -> bool {
        self.status.is_ready()
    }

    /// For what stores something that release 0.1.0 could not read.
    pub(crate) fn check_upgraded(&self) -> Result<(), Failure> {
        let message = "this needs cluster version 2; run `alluvion cluster upgrade`";
        let is_upgraded = self.controller.is_at_version_2().then_some(());
        is_upgraded
            .ok_or_else(|| Failure::new(kafka_protocol::ResponseError::UnsupportedVersion, message))
    }

    /// Whether this broker sees no controller, and no majority of the members.
    pub(crate) fn is_cut_off(&self) -> bool {
        let (node, cluster) = (&self.node, self.controller.image());
        let live = cluster.members.keys().filter(|member| node.is_live(**member)).count();
        2 * live <= cluster.members.len() && node.leader(GROUP).is_none()
    }

    /// Ends once this broker has been decommissioned, or replaced by another with its id.
    pub async fn retired(&self) {
        let (own, mut reshapings) = (self.node.peers.own_stamp(), self.controller.reshapings());
        let is_own =
            |member: &Member| (member.broker.node, member.broker.disk) == (own.node, own.disk);
        while self.controller.image().staying().any(is_own) {
            let _ = reshapings.changed().await;
        }
        while self.controller.is_retired(own.disk).await != Ok(true) {
            sleep(ASK_IF_RETIRED_EVERY).await;
        }
    }

    /// Hands over its leads, then answers all that it has admitted.
    pub async fn stop(&self) {
        self.writer.close_window();
        if timeout(HAND_OVER_FOR, self.node.drain()).await.is_err() {
            tracing::warn!("some partitions could not be handed over");
        }
        self.state.stopping.send_replace(true);
        let flushed = async {
            self.writer.close_window();
            self.state.stopping.closed().await;
            self.writer.flush().await;
        };
        if timeout(FLUSH_FOR, flushed).await.is_err() {
            tracing::warn!(
                "stopping before all is done: clients will send their unanswered requests again, and inline \
                 records that are not in the bucket stay in the Raft log"
            );
        }
        let _ = timeout(STAMP_FOR, self.stamper.stamp_now()).await;
    }
}
