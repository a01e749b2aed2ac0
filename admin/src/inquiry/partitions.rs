//! Partitions' offsets and sizes. The cost follows the topics that are asked about, not the size of the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alluvion_partition::Partition;
use alluvion_protocol::{NodeId, Offset, PartitionId, RaftGroupId, TopicId};
use alluvion_replication::{CallError, Returns, Rpc, Service};
use bytes::Bytes;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{ANSWER_WITHIN, Inquiry, Question};

type Held = Vec<(PartitionId, Holdings)>;

/// Release 0.1.0 asks and answers this too, so that groups' lag is known throughout an upgrade.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Holdings(BTreeSet<TopicId>, Returns<Result<(NodeId, Held), String>>),
}

impl Rpc for Request {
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

/// What a `read_committed` consumer can read of a partition.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Readable {
    pub leader: NodeId,
    pub start: i64,
    /// The end of the log, or the start of its first open transaction.
    pub end: i64,
    /// Whether there is such a transaction.
    pub is_held_up: bool,
    /// No record has a later timestamp.
    pub newest_ms: i64,
}

impl Inquiry {
    fn groups_of(&self, topics: &BTreeSet<TopicId>) -> Vec<RaftGroupId> {
        let cluster = self.controller.image();
        let topics = topics.iter().filter_map(|id| cluster.topics.get(id));
        topics.filter(|it| !it.is_internal()).flat_map(|it| it.groups.iter().copied()).collect()
    }

    fn led(&self, topics: &BTreeSet<TopicId>) -> impl Iterator<Item = Arc<Partition>> {
        let hosted = self.groups_of(topics).into_iter().filter_map(|it| self.partitions.get(it));
        hosted.filter(|partition| partition.group.leading().is_some())
    }

    /// The brokers that lead any of these topics' partitions, each with one that it leads.
    fn leaders(&self, topics: &BTreeSet<TopicId>) -> BTreeMap<NodeId, RaftGroupId> {
        let groups = self.groups_of(topics).into_iter();
        groups.filter_map(|group| Some((self.node.leader(group)?.node, group))).collect()
    }

    pub(super) async fn answer_holdings(
        self: Arc<Self>,
        _: RaftGroupId,
        Request::Holdings(topics, to): Request,
    ) -> Result<Bytes, CallError> {
        let held = self.led(&topics).map(|partition| {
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
        });
        Ok(to.with(&Ok((self.node.id, held.collect()))))
    }

    pub(super) fn readable_here(&self, topics: &BTreeSet<TopicId>) -> Vec<(PartitionId, Readable)> {
        let each = self.led(topics).map(|partition| {
            let bounds = partition.bounds();
            let readable = Readable {
                leader: self.node.id,
                start: bounds.start.0,
                end: bounds.stable.0,
                is_held_up: bounds.stable < bounds.end,
                newest_ms: partition.log().max_timestamp,
            };
            (partition.id, readable)
        });
        each.collect()
    }

    /// A partition whose leader does not answer is left out.
    pub(crate) async fn holdings(
        &self,
        topics: BTreeSet<TopicId>,
    ) -> BTreeMap<PartitionId, Holdings> {
        let ask = async |group| {
            let asked = self.node.ask_leader(group, |to| Request::Holdings(topics.clone(), to));
            timeout(ANSWER_WITHIN, asked).await.ok()?.ok()?.ok()
        };
        let answers = join_all(self.leaders(&topics).into_values().map(ask)).await;
        answers.into_iter().flatten().flat_map(|(_, held)| held).collect()
    }

    /// A partition whose leader does not answer is left out.
    pub(crate) async fn readable(
        &self,
        topics: BTreeSet<TopicId>,
    ) -> BTreeMap<PartitionId, Readable> {
        let leaders = self.leaders(&topics).into_keys().collect();
        let answers = self.ask_each(leaders, |to| Question::Readable(topics.clone(), to)).await;
        answers.into_values().flatten().collect()
    }
}
