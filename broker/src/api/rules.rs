//! What access rules are made of. Each request has Kafka's rule, and none can be registered without one.

use std::sync::Arc;

use alluvion_protocol::{RaftGroupId, TopicId};
use alluvion_security::acl::{Kind, Operation};
use alluvion_storage::l0::TopicDescriptor;
use kafka_protocol::{ResponseError, protocol::Request};

use super::{Context, access::THE_CLUSTER, locate::TopicRef};

pub(super) const TOPIC_DENIED: i16 = 29;
pub(super) const GROUP_DENIED: i16 = 30;
pub(super) const CLUSTER_DENIED: i16 = 31;

pub(super) type Amend<T> = Box<dyn FnOnce(&Context, &mut T) + Send>;

pub(super) enum Verdict<T> {
    Pass,
    /// The handler's reply gains the refusals, and loses what the sender may not see.
    Amend(Amend<T>),
    Refuse(T),
}

pub(super) fn amend<T>(change: impl FnOnce(&Context, &mut T) + Send + 'static) -> Verdict<T> {
    Verdict::Amend(Box::new(change))
}

/// The verdict on a request that is allowed or refused whole.
pub(super) fn whole<T>(
    demanded: Result<(), ResponseError>,
    refusal: impl FnOnce(i16) -> T,
) -> Verdict<T> {
    demanded.map_or_else(|error| Verdict::Refuse(refusal(error.code())), |()| Verdict::Pass)
}

/// For a request that needs a right on the cluster. `refusal` fills in an empty reply.
pub(super) fn on_cluster<T: Default>(
    context: &Context,
    operation: Operation,
    refusal: impl FnOnce(T) -> T,
) -> Verdict<T> {
    whole(context.demand(operation, THE_CLUSTER), |_| refusal(T::default()))
}

/// A reply, or a part of one, with the refusal of a right on the cluster in its two error fields.
macro_rules! denied {
    ($part:expr) => {
        $part.with_error_code(CLUSTER_DENIED).with_error_message(denial())
    };
}
pub(super) use denied;

pub(super) fn check_count(count: usize, limit: usize, what: &str) -> anyhow::Result<()> {
    anyhow::ensure!(count <= limit, "{count} {what}, where the limit is {limit}");
    Ok(())
}

/// The rule of a request on the path of records, whose handler finds each partition by a [`Permit`].
pub(super) trait PartitionRule: Request {
    fn permit(&self, context: &Context) -> Permit;
}

#[derive(Clone, Copy)]
pub(super) struct Permit {
    /// What the request as a whole is refused with.
    pub(super) whole: Result<(), ResponseError>,
    pub(super) on_topics: Operation,
}

impl Permit {
    pub fn demand(self, context: &Context, topic: TopicRef<'_>) -> Result<(), ResponseError> {
        self.whole?;
        let demand = |name: &str| context.demand(self.on_topics, (Kind::Topic, name));
        match topic {
            _ if !context.broker.access.authentication.enforces_acls => Ok(()),
            TopicRef::Name(name) => demand(name),
            TopicRef::Id(id) => demand(&context.name_of(id).ok_or(ResponseError::UnknownTopicId)?),
        }
    }

    /// Someone who may not use a name is not told whether a topic has it.
    pub fn locate(
        self,
        context: &Context,
        topic: TopicRef<'_>,
        index: i32,
    ) -> Result<(RaftGroupId, Arc<TopicDescriptor>), ResponseError> {
        self.demand(context, topic)?;
        context.broker.locate(topic, index)
    }
}

impl Context {
    /// Takes out and returns the items on whose resource the sender may not do `operation`.
    pub(super) fn withhold<T>(
        &self,
        items: &mut Vec<T>,
        operation: Operation,
        kind: Kind,
        name: impl Fn(&T) -> &str,
    ) -> std::vec::IntoIter<T> {
        let is_denied = |item: &mut T| self.demand(operation, (kind, name(item))).is_err();
        Vec::from_iter(items.extract_if(.., is_denied)).into_iter()
    }

    pub(super) fn name_of(&self, id: uuid::Uuid) -> Option<String> {
        let cluster = self.broker.controller.image();
        cluster.topics.get(&TopicId(id)).map(|topic| topic.descriptor.name.clone())
    }

    pub(super) fn has_topic(&self, name: &str) -> bool {
        self.broker.controller.image().names.contains_key(name)
    }

    pub(super) fn sees_topic(&self, name: &str) -> bool {
        self.may(Operation::Describe, (Kind::Topic, name))
    }

    /// Demands a right that may be held on the whole cluster, or on the topic.
    pub(super) fn demand_of_cluster_or(
        &self,
        operation: Operation,
        topic: &str,
    ) -> Result<(), ResponseError> {
        if self.may(operation, (Kind::Topic, topic)) || !self.may(operation, THE_CLUSTER) {
            return self.demand(operation, (Kind::Topic, topic));
        }
        self.audit(&format!("{operation} topic {topic:.256}"));
        Ok(())
    }
}

/// The message of a refusal, for the replies in which Kafka gives one.
pub(super) fn denial() -> Option<kafka_protocol::protocol::StrBytes> {
    Some("the ACLs do not allow this".into())
}
