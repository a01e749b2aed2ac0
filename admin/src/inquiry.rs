//! Asks leaders, over the peer links, what only they know. So any broker can show the whole cluster.

pub(crate) mod groups;
pub(crate) mod records;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alluvion_cluster::{Controller, Coordinators};
use alluvion_metadata::controller;
use alluvion_partition::Partitions;
use alluvion_protocol::{NodeId, Offset, PartitionId, RaftGroupId, TopicId};
use alluvion_replication::{CallError, Node, Returns, Rpc, Service};
use alluvion_runtime::{Pool, Runtime};
use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::history::{self, Sample};

const ANSWER_WITHIN: Duration = Duration::from_secs(4);

/// The broker that answers, and its answer or the reason that it has none.
type Signed<T> = Returns<Result<(NodeId, T), String>>;

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// What the broker holds of the partitions of these topics that it leads.
    Partitions(BTreeSet<TopicId>, Signed<Vec<(PartitionId, Holdings)>>),
    /// The consumer groups that the broker coordinates.
    Groups(Signed<Vec<groups::Group>>),
    History(Signed<Vec<Sample>>),
    /// A consumer group and its members, asked of its coordinator.
    Group(String, Signed<Option<(groups::Group, Vec<groups::Member>)>>),
    /// A page of records, asked of the partition's leader.
    Records(records::Place, Signed<records::Page>),
}

impl Rpc for Question {
    const SERVICE: Service = Service::Inquiry;
}

#[derive(Serialize, Deserialize)]
pub struct Holdings {
    pub start_offset: Offset,
    pub reconciled_offset: Offset,
    pub end_offset: Offset,
    pub l1_bytes: u64,
    pub l0_bytes: u64,
    pub inline_bytes: u64,
    pub loss: Option<String>,
}

pub struct Inquiry {
    pub runtime: Runtime,
    pub replies: Pool,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub partitions: Arc<Partitions>,
    pub coordinators: Arc<Coordinators>,
    pub registry: Arc<alluvion_registry::Registry>,
}

impl Inquiry {
    pub fn start(self) -> Arc<Self> {
        let this = Arc::new(self);
        this.node.provide(&this, Self::answer);
        this
    }

    fn holdings(&self, topics: &BTreeSet<TopicId>) -> Vec<(PartitionId, Holdings)> {
        let led = self.partitions.led().into_iter().filter(|it| topics.contains(&it.id.topic));
        led.map(|partition| {
            let (loss, log) = (partition.last_loss(), partition.log());
            let holdings = Holdings {
                start_offset: log.start_offset,
                reconciled_offset: log.reconciled_offset,
                end_offset: log.end_offset,
                l1_bytes: log.l1_bytes,
                l0_bytes: log.l0_bytes.saturating_sub(log.inline_bytes as u64),
                inline_bytes: log.inline_bytes as u64,
                loss,
            };
            (partition.id, holdings)
        })
        .collect()
    }

    async fn answer(
        self: Arc<Self>,
        at: RaftGroupId,
        question: Question,
    ) -> Result<Bytes, CallError> {
        let id = self.node.id;
        Ok(match question {
            Question::Partitions(topics, to) => to.with(&Ok((id, self.holdings(&topics)))),
            Question::Groups(to) => to.with(&self.groups_here().await.map(|it| (id, it))),
            Question::History(to) => to.with(&Ok((id, history::samples()))),
            Question::Group(name, to) => to.with(&self.group(at, name).await.map(|it| (id, it))),
            Question::Records(place, to) => to.with(&self.read(at, place).await.map(|it| (id, it))),
        })
    }

    /// The answer of a Raft group's leader, and who that is.
    pub(crate) async fn ask<T: Serialize + DeserializeOwned>(
        &self,
        group: RaftGroupId,
        question: impl FnOnce(Signed<T>) -> Question,
    ) -> Result<(NodeId, T), String> {
        let answer = timeout(ANSWER_WITHIN, self.node.ask_leader(group, question)).await;
        answer.ok().and_then(Result::ok).ok_or("the leader did not answer in time")?
    }

    /// The answers of the brokers that lead anything. One that does not answer is left out.
    pub(crate) async fn ask_all<T: Serialize + DeserializeOwned>(
        &self,
        question: impl Fn(Signed<T>) -> Question,
    ) -> BTreeMap<NodeId, T> {
        let (cluster, mut led) = (self.controller.image(), BTreeMap::new());
        for group in [controller::GROUP].iter().chain(cluster.placements.keys()) {
            if let Some(leader) = self.node.leader(*group) {
                led.entry(leader.node).or_insert(*group);
            }
            if led.len() == cluster.members.len() {
                break;
            }
        }
        let answers = led.into_values().map(|group| self.ask(group, &question));
        join_all(answers).await.into_iter().flatten().collect()
    }

    /// A partition with no leader is left out.
    pub(crate) async fn partitions(
        &self,
        topics: BTreeSet<TopicId>,
    ) -> BTreeMap<PartitionId, Holdings> {
        if topics.is_empty() {
            return BTreeMap::new();
        }
        let answers = self.ask_all(|returns| Question::Partitions(topics.clone(), returns)).await;
        answers.into_values().flatten().collect()
    }
}
