//! From what a request names to a partition that this broker leads, or to the broker that does.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_metadata::controller::Broker as Member;
use alluvion_partition::Partition;
use alluvion_protocol::{LeaderEpoch, NodeId, RaftGroupId, TopicId};
use alluvion_storage::l0::TopicDescriptor;
use kafka_protocol::{ResponseError, messages::BrokerId};
use uuid::Uuid;

use super::{Context, zones};
use crate::{Broker, failure::Failure};

#[derive(Debug, Clone, Copy, Hash)]
pub(super) enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

impl<'a> TopicRef<'a> {
    /// Newer versions of a request name topics `by_id`.
    pub fn of(by_id: bool, name: &'a str, id: Uuid) -> Self {
        if by_id { Self::Id(id) } else { Self::Name(name) }
    }
}

/// For a request that does not say which leader epoch it expects.
pub(super) const ANY_EPOCH: i32 = -1;

/// The leaders that a response points clients to (KIP-951).
#[derive(Default)]
pub(super) struct Hints(BTreeMap<NodeId, Member>);

impl Hints {
    /// The leader and its epoch, if `error` is one that they would mend.
    pub fn hint(
        &mut self,
        context: &Context,
        group: Option<RaftGroupId>,
        error: ResponseError,
    ) -> Option<(BrokerId, i32)> {
        let group = group.filter(|_| {
            matches!(error, ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch)
        })?;
        let (broker, zone) = (&context.broker, context.zone());
        let (leader, cluster) = (broker.node.leader(group)?, broker.controller.image());
        let node = zones::nearest(&cluster, &leader, zone.as_deref());
        self.0.insert(node, cluster.members.get(&node)?.broker.clone());
        Some((BrokerId(node.0), LeaderEpoch::of_term(leader.term).0))
    }

    pub fn brokers(&self) -> impl Iterator<Item = &Member> {
        self.0.values()
    }
}

/// One of Kafka's several descriptions of a broker, given its type and the name of its id's field.
/// `None` if the broker lacks the listener that the request came through.
macro_rules! endpoint {
    ($context:expr, $type:ident.$id:ident, $broker:expr) => {
        $broker.address(&$context.session.listener.name).map(|address| {
            let mut endpoint = $type::default().with_host(text(&address.host));
            endpoint.$id = BrokerId($broker.node.0);
            endpoint.with_port(address.port.into()).with_rack($broker.rack.as_ref().map(text))
        })
    };
}

pub(super) use endpoint;

impl Broker {
    pub(super) fn locate(
        &self,
        topic: TopicRef<'_>,
        index: i32,
    ) -> Result<(RaftGroupId, Arc<TopicDescriptor>), ResponseError> {
        let cluster = self.controller.image();
        let topic = match topic {
            TopicRef::Name(name) => {
                cluster.topic(name).ok_or(ResponseError::UnknownTopicOrPartition)?
            }
            TopicRef::Id(id) => {
                cluster.topics.get(&TopicId(id)).ok_or(ResponseError::UnknownTopicId)?
            }
        };
        Ok((
            topic.group(index).ok_or(ResponseError::UnknownTopicOrPartition)?,
            topic.descriptor.clone(),
        ))
    }

    /// A partition that this broker leads, or, if a follower `may_answer`, one that it follows.
    pub(super) fn served(
        &self,
        group: RaftGroupId,
        expected_epoch: i32,
        may_answer: bool,
    ) -> Result<(Arc<Partition>, LeaderEpoch), ResponseError> {
        let partition = self.partitions.get(group).filter(|it| it.reader.is_ready());
        let partition = partition.ok_or(ResponseError::NotLeaderOrFollower)?;
        let followed = || partition.followed_epoch().filter(|_| may_answer);
        match partition
            .leader_epoch()
            .or_else(followed)
            .ok_or(ResponseError::NotLeaderOrFollower)?
        {
            epoch if expected_epoch == ANY_EPOCH || expected_epoch == epoch.0 => {
                Ok((partition, epoch))
            }
            epoch if expected_epoch < epoch.0 => Err(ResponseError::FencedLeaderEpoch),
            _ => Err(ResponseError::UnknownLeaderEpoch),
        }
    }

    /// For answers that would make a consumer reset if they were stale. A follower's are as fresh as
    /// the leader's, so where there are zones it gives them to anyone.
    pub(super) async fn confirmed(
        &self,
        topic: &str,
        index: i32,
        expected_epoch: i32,
    ) -> Result<Arc<Partition>, ResponseError> {
        let (group, _) = self.locate(TopicRef::Name(topic), index)?;
        let (partition, _) = self.served(group, expected_epoch, self.settings.rack.is_some())?;
        partition.confirm().await.map_err(|_| ResponseError::NotLeaderOrFollower)?;
        Ok(partition)
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Failure> {
    if alluvion_protocol::is_legal_name(name) {
        return Ok(());
    }
    let rule = "a topic's name has 1 to 249 ASCII letters, digits, '.', '_' and '-', and is not '.' or '..'";
    Err(Failure::new(ResponseError::InvalidTopicException, rule))
}
