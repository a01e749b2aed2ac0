//! Asks leaders, over the peer links, what only they know. So any broker can show the whole cluster.

pub(crate) mod groups;
pub(crate) mod partitions;
pub(crate) mod records;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alluvion_cluster::{Controller, Coordinators};
use alluvion_partition::{Partitions, Producers};
use alluvion_protocol::{NodeId, PartitionId, RaftGroupId, TopicId, admin::ProducerStatus};
use alluvion_replication::{CallError, Node, Returns, Rpc, Service};
use alluvion_runtime::{Pool, Runtime};
use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::history::{self, Sample};

const ANSWER_WITHIN: Duration = Duration::from_secs(4);

/// Each is for one broker, and is about what that leads.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Readable(BTreeSet<TopicId>, Returns<Vec<(PartitionId, partitions::Readable)>>),
    /// These two have no answer while one of the broker's coordinators is loading.
    GroupNames(Returns<Option<Vec<groups::Named>>>),
    Groups(BTreeSet<String>, Returns<Option<Vec<groups::Group>>>),
    History(Returns<Vec<Sample>>),
    Producers(Returns<Vec<ProducerStatus>>),
    Records(RaftGroupId, records::Reading, Returns<Result<records::Stretch, String>>),
}

impl Rpc for Question {
    const SERVICE: Service = Service::Console;
}

pub struct Inquiry {
    pub runtime: Runtime,
    pub replies: Pool,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub partitions: Arc<Partitions>,
    pub coordinators: Arc<Coordinators>,
    pub producers: Arc<Producers>,
    pub registry: Arc<alluvion_registry::Registry>,
}

impl Inquiry {
    pub fn start(self) -> Arc<Self> {
        let this = Arc::new(self);
        this.node.provide(&this, Self::answer);
        this.node.provide(&this, Self::answer_holdings);
        this
    }

    async fn answer(
        self: Arc<Self>,
        _: RaftGroupId,
        question: Question,
    ) -> Result<Bytes, CallError> {
        Ok(match question {
            Question::Readable(topics, to) => to.with(&self.readable_here(&topics)),
            Question::GroupNames(to) => to.with(&self.group_names_here().await),
            Question::Groups(names, to) => to.with(&self.groups_named(names).await),
            Question::History(to) => to.with(&history::samples()),
            Question::Producers(to) => {
                to.with(&self.producers.listed(&self.controller.image(), self.node.id))
            }
            Question::Records(group, reading, to) => {
                to.with(&self.read(group, reading).await.map_err(|error| error.to_string()))
            }
        })
    }

    /// `None` if the broker is down, or slower than `limit`, or runs 0.1.0.
    pub(crate) async fn ask<T: Serialize + DeserializeOwned>(
        &self,
        node: NodeId,
        limit: Duration,
        question: impl FnOnce(Returns<T>) -> Question,
    ) -> Option<T> {
        let version = *self.controller.image().members.get(&node)?.broker.versions.end();
        if version < 2 || !self.node.is_live(node) {
            return None;
        }
        timeout(limit, self.node.ask_broker(node, limit, question)).await.ok()?.ok()
    }

    /// The answers of those of these brokers that give one.
    async fn ask_each<T: Serialize + DeserializeOwned>(
        &self,
        nodes: Vec<NodeId>,
        question: impl Fn(Returns<T>) -> Question,
    ) -> BTreeMap<NodeId, T> {
        let question = &question;
        let ask =
            |node| async move { Some((node, self.ask(node, ANSWER_WITHIN, question).await?)) };
        join_all(nodes.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    pub(crate) async fn ask_all<T: Serialize + DeserializeOwned>(
        &self,
        question: impl Fn(Returns<T>) -> Question,
    ) -> BTreeMap<NodeId, T> {
        let members = Vec::from_iter(self.controller.image().members.keys().copied());
        self.ask_each(members, question).await
    }
}
