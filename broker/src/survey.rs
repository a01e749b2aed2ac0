//! Asks leaders, over the peer links, what only they know. So any broker can show the whole cluster.

pub(crate) mod groups;
pub(crate) mod records;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use alluvion_metadata::controller;
use alluvion_partition::{Desk, Replicas, Services};
use alluvion_protocol::{GroupId, NodeId, Offset, PartitionId, TopicId, envelope};

use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{groups::Groups, telemetry::history};

const ANSWER_WITHIN: Duration = Duration::from_secs(4);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Question {
    /// These three are about all that the answering broker leads.
    Partitions(BTreeSet<TopicId>),
    Groups,
    History,
    /// For the group's coordinator.
    Group(String),
    /// For the partition's leader.
    Records(records::Place),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Holdings {
    pub start_offset: Offset,
    pub reconciled_offset: Offset,
    pub end_offset: Offset,
    pub l1_bytes: u64,
    pub l0_bytes: u64,
    pub inline_bytes: u64,
    pub loss: Option<String>,
}

fn holdings(replicas: &Replicas, topics: &BTreeSet<TopicId>) -> Vec<(PartitionId, Holdings)> {
    let led = replicas.led_partitions().into_iter().filter(|it| topics.contains(&it.id.topic));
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

pub(crate) async fn answer(groups: &Groups, at: GroupId, question: Question) -> Bytes {
    fn encode<T: Serialize>(node: NodeId, answer: Result<T, String>) -> Bytes {
        envelope::encode(&answer.map(|answer| (node, answer)))
    }
    let (replicas, node) = (&groups.replicas, groups.replicas.services.node.id);
    match question {
        Question::Partitions(topics) => encode(node, Ok(holdings(replicas, &topics))),
        Question::Groups => encode(node, groups::here(groups).await),
        Question::History => encode(node, Ok(history::samples())),
        Question::Group(name) => encode(node, groups::one(groups, at, name).await),
        Question::Records(place) => encode(node, records::read(replicas, at, place).await),
    }
}

/// The answer of a Raft group's leader, and who that is.
pub(crate) async fn ask<T: DeserializeOwned>(
    services: &Services,
    group: GroupId,
    question: Question,
) -> Result<(NodeId, T), String> {
    let call = services.send_errand(group, Desk::Survey, &question);
    let answer = timeout(ANSWER_WITHIN, call).await.ok().and_then(Result::ok);
    let answer = answer.ok_or("the leader did not answer in time")?;
    envelope::decode(&answer).map_err(|error| error.to_string())?
}

/// The answers of the brokers that lead anything. One that does not answer is left out.
pub(crate) async fn ask_all<T: DeserializeOwned>(
    services: &Services,
    question: Question,
) -> BTreeMap<NodeId, T> {
    let mut led = BTreeMap::new();
    {
        let cluster = services.controller.read();
        for group in [controller::GROUP].iter().chain(cluster.placements.keys()) {
            if let Some(leader) = services.node.leader(*group) {
                led.entry(leader.node).or_insert(*group);
            }
            if led.len() == cluster.members.len() {
                break;
            }
        }
    }
    let answers = led.into_values().map(|group| ask(services, group, question.clone()));
    join_all(answers).await.into_iter().flatten().collect()
}

/// A partition with no leader is left out.
pub(crate) async fn partitions(
    services: &Services,
    topics: BTreeSet<TopicId>,
) -> BTreeMap<PartitionId, Holdings> {
    if topics.is_empty() {
        return BTreeMap::new();
    }
    let answers = ask_all::<Vec<_>>(services, Question::Partitions(topics)).await;
    answers.into_values().flatten().collect()
}
