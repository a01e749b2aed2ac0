//! What every stage of a broker works with, and typed calls to the controller and the metastore.

use std::sync::{Arc, atomic::AtomicUsize};

use alluvion_config::{Layers, Overrides, Settings, TopicConfig};
use alluvion_metadata::{
    controller::{self, Cluster, Controller, Refusal, Reply},
    metastore,
    partition::{self, Verdict},
};
use alluvion_protocol::{GroupId, Incarnation, NodeId, envelope};
use alluvion_replication::{Call, CallError, Group, Node};
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::{
    Bucket, Lease, ObjectReader, Scratch, StoreError,
    l0::{TopicDescriptor, WriterId},
    l1::L1Id,
};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{grants::Grants, outcomes::Outcomes};

pub struct Services {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub bucket: Arc<Bucket>,
    pub lease: Arc<Lease>,
    pub reader: Arc<ObjectReader>,
    pub scratch: Arc<Scratch>,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub controller_group: Arc<Group>,
    pub writer_id: WriterId,
    /// The memory that placeholders take, in all replicas here.
    pub backlog_bytes: Arc<AtomicUsize>,
    /// And that which inline batches take.
    pub inline_bytes: Arc<AtomicUsize>,
    pub(crate) grants: Grants,
    pub(crate) outcomes: Outcomes,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum ControlError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the controller is unavailable: {0}")]
    Unavailable(#[from] CallError),
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, CallError> {
    envelope::decode(body).map_err(|_| CallError::Unknown)
}

/// Who answers an errand, on the broker that leads its group.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Desk {
    Coordinator,
    Search,
    Survey,
    Recovery,
    Health,
}

impl Services {
    pub fn new(
        (runtime, settings, budget): (Runtime, Arc<Settings>, Budget),
        (bucket, incarnation): (Arc<Bucket>, Incarnation),
        (node, controller, controller_group): (Arc<Node>, Arc<Controller>, Arc<Group>),
    ) -> Arc<Self> {
        Arc::new(Self {
            lease: Lease::new(bucket.clone(), runtime.clone(), incarnation),
            reader: ObjectReader::new(bucket.clone(), runtime.clone(), &budget),
            scratch: Arc::new(Scratch::new(
                settings.data_dir.clone(),
                settings.reconciler_round_bytes,
            )),
            writer_id: WriterId {
                node: node.id,
                boot: alluvion_protocol::BootId(runtime.random()),
            },
            runtime,
            settings,
            budget,
            bucket,
            node,
            controller,
            controller_group,
            backlog_bytes: Default::default(),
            inline_bytes: Default::default(),
            grants: Default::default(),
            outcomes: Default::default(),
        })
    }

    pub fn layers<'a>(&'a self, cluster: &'a Cluster, topic: Option<&'a Overrides>) -> Layers<'a> {
        let (broker, settings) = (cluster.defaults.get(&Some(self.node.id)), &*self.settings);
        Layers { topic, broker, cluster: cluster.defaults.get(&None), settings }
    }

    pub fn topic_config(&self, topic: &TopicDescriptor) -> TopicConfig {
        self.layers(&self.controller.read(), Some(&topic.configs)).resolve()
    }

    /// The wall clock, for all that is stored with a time or removed by one.
    pub fn now_ms(&self) -> i64 {
        self.node.peers.agreed_now_ms()
    }

    /// Whether the cluster writes what version 2 has added to its formats.
    pub fn is_at_version_2(&self) -> bool {
        self.controller.read().version >= 2
    }

    /// Producers last seen before this are forgotten.
    pub fn forget_before_ms(&self) -> i64 {
        self.now_ms() - self.settings.producer_expiration.as_millis() as i64
    }

    /// Proposes to the controller. By the time it returns, this broker's replica has the change.
    pub async fn control(&self, command: &controller::Command) -> Result<Reply, ControlError> {
        let reply = self.call_controller(Call::Propose(envelope::encode(command))).await?;
        Ok(decode::<Result<Reply, Refusal>>(&reply)??)
    }

    /// Brings this broker's replica of the controller up to date.
    pub async fn refresh(&self) -> Result<(), CallError> {
        self.call_controller(Call::Query(Bytes::new())).await.map(drop)
    }

    async fn call_controller(&self, call: Call) -> Result<Bytes, CallError> {
        let answer = self.node.call(controller::GROUP, call).await?;
        let applied = self.controller_group.await_applied(answer.index);
        match tokio::time::timeout(std::time::Duration::from_secs(8), applied).await {
            Ok(true) => Ok(answer.body),
            _ => Err(CallError::Unknown),
        }
    }

    pub async fn change_metastore<T: DeserializeOwned>(
        &self,
        shard: GroupId,
        command: &metastore::Command,
    ) -> Result<T, CallError> {
        decode(&self.node.call(shard, Call::Propose(envelope::encode(command))).await?.body)
    }

    /// Proposes to a partition wherever it is led, past its queue.
    pub async fn change_partition(
        &self,
        group: GroupId,
        command: &partition::Command,
    ) -> Result<Vec<Verdict>, CallError> {
        decode(&self.node.call(group, Call::Propose(envelope::encode(command))).await?.body)
    }

    pub async fn send_errand(
        &self,
        group: GroupId,
        desk: Desk,
        errand: &impl Serialize,
    ) -> Result<Bytes, CallError> {
        let errand = envelope::encode(&(desk, envelope::encode(errand)));
        Ok(self.node.call(group, Call::Errand(errand)).await?.body)
    }

    /// The answer of one broker. Its release must have cluster version 2.
    pub async fn ask_broker<T: DeserializeOwned>(
        &self,
        node: NodeId,
        desk: Desk,
        errand: &impl Serialize,
        limit: std::time::Duration,
    ) -> Result<T, CallError> {
        let errand = envelope::encode(&(desk, envelope::encode(errand)));
        decode(&self.node.call_broker(node, errand, limit).await?)
    }

    /// For an upload of a registered file that has failed. If an object was in the way, the metastore is
    /// told to keep that: it would otherwise be deleted as the remains of the upload.
    pub async fn keep_if_taken(&self, error: &StoreError) {
        let StoreError::Taken { key } = error else { return };
        let Some(file) = L1Id::parse(key) else { return };
        let why = format!("{error}, so a data directory may have been put back from an old copy");
        if !self.is_at_version_2() {
            self.runtime.fail(format!("{why}; stop every broker, and use --restore"));
            return std::future::pending().await;
        }
        tracing::error!("{why}; the object is kept");
        let shard = self.controller.read().shards[file.shard.0 as usize];
        while self.change_metastore::<()>(shard, &metastore::Command::Keep(file)).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }

    pub async fn ask_metastore<T: DeserializeOwned>(
        &self,
        shard: GroupId,
        query: &metastore::Query,
    ) -> Result<T, CallError> {
        decode(&self.node.call(shard, Call::Query(envelope::encode(query))).await?.body)
    }
}
