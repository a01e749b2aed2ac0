//! The requests for consumer and streams groups and their offsets, and what they share on the way to a coordinator.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
pub(super) mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod streams_group_describe;
mod streams_group_heartbeat;
mod sync_group;

use alluvion_cluster::Pending;
use alluvion_coordinator::{Caller, Coordinator, Refusal, Reply, World};
use kafka_protocol::{ResponseError::*, protocol::Encodable};

use crate::api::prelude::*;

/// Newer versions can carry longer strings, which older ones could then not list or describe.
pub(crate) const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// The largest size of a member's protocols or subscription.
pub(crate) const MAX_MEMBER_BYTES: usize = 1 << 20;
/// A small request can name a large group many times.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The bit set of Kafka's ACL operations that apply to a group. The request's rule narrows it.
pub(crate) const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

/// Offsets may be kept under the empty id, but no member can join it.
pub(crate) fn check_named(group_id: &GroupId) -> Result<(), ResponseError> {
    if group_id.is_empty() { Err(InvalidGroupId) } else { Ok(()) }
}

pub(crate) fn is_blank(text: &StrBytes) -> bool {
    text.trim().is_empty()
}

/// Refuses a request for the first of these faults that it has.
pub(crate) fn check_faults(
    faults: impl IntoIterator<Item = (bool, &'static str)>,
) -> Result<(), Failure> {
    faults
        .into_iter()
        .find(|(applies, _)| *applies)
        .map_or(Ok(()), |(_, fault)| Err(invalid(fault)))
}

/// The limits on what a member has stored.
pub(crate) fn subscription_faults<'a>(
    mut strings: impl Iterator<Item = &'a StrBytes>,
    names: &Option<Vec<TopicName>>,
) -> [(bool, &'static str); 2] {
    let name_bytes: usize = names.iter().flatten().map(|name| name.len() + 2).sum();
    [
        (strings.any(|text| text.len() > MAX_STRING_BYTES), "an id or regex exceeds 32 KiB"),
        (name_bytes > MAX_MEMBER_BYTES, "the topic names exceed 1 MiB"),
    ]
}

/// The access rule of a heartbeat that names these topics.
pub(super) fn may_subscribe<'a>(
    context: &Context,
    group_id: &GroupId,
    mut topics: impl Iterator<Item = &'a TopicName>,
) -> Result<(), ResponseError> {
    context.demand(Read, (Kind::Group, group_id))?;
    topics.try_for_each(|name| context.demand(Describe, (Kind::Topic, name)))
}

/// The access rule of the requests that describe consumer, share and streams groups. A group is refused whole
/// if it has a topic that the sender may not see.
macro_rules! screen_described {
    ($request:ident, $context:ident, $topics_of:ident) => {{
        let denied = $context.withhold(&mut $request.group_ids, Describe, Kind::Group, |id| id);
        let refused = |id, code| DescribedGroup::default().with_group_id(id).with_error_code(code);
        amend(move |context, response: &mut Self::Response| {
            for group in &mut response.groups {
                context.narrow(&mut group.authorized_operations, (Kind::Group, &group.group_id));
                if $topics_of(group).any(|name| !context.sees_topic(name)) {
                    *group =
                        refused(group.group_id.clone(), TOPIC_DENIED).with_error_message(denial());
                }
            }
            response.groups.extend(denied.map(|id| refused(id, GROUP_DENIED)));
        })
    }};
}

/// Serves any of those three. They have their fields in common, but no type.
macro_rules! describe_each {
    ($request:ident, $context:ident, $describe:expr) => {{
        use $crate::api::groups::{GROUP_OPERATIONS, ReplySize, check_named};
        let (mut groups, mut size) = (Vec::new(), ReplySize::default());
        for group_id in $request.group_ids {
            let described = async {
                check_named(&group_id)?;
                let group = $context.broker.ask_coordinator(&group_id, $describe).await?;
                Ok(size.admit(group, $context.version)?)
            };
            let failed =
                |failure: Failure| with_outcome!(DescribedGroup::default(), Some(&failure));
            let mut group = described.await.unwrap_or_else(failed);
            if $request.include_authorized_operations && group.error_code == 0 {
                group.authorized_operations = GROUP_OPERATIONS;
            }
            groups.push(group.with_group_id(group_id));
        }
        Self::Response::default().with_groups(groups)
    }};
}
pub(super) use {describe_each, screen_described};

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.error, refusal.message)
    }
}

#[derive(Default)]
pub(crate) struct ReplySize(usize);

impl ReplySize {
    /// Refuses a part that would make the reply too large.
    pub fn admit<T: Encodable>(&mut self, part: T, version: i16) -> Result<T, ResponseError> {
        self.0 += part.compute_size(version).unwrap_or(0);
        if self.0 <= MAX_REPLY_BYTES { Ok(part) } else { Err(PolicyViolation) }
    }
}

impl Context {
    pub(crate) fn caller(&self) -> Caller {
        let random = self.broker.runtime.random_u128();
        Caller {
            client_id: self.client_id.as_deref().unwrap_or_default().to_owned(),
            // Tools expect it as Java prints an address.
            host: format!("/{}", self.session.client.ip().to_canonical()),
            version: self.version,
            nonce: uuid::Builder::from_random_bytes(random.to_be_bytes()).into_uuid(),
        }
    }
}

/// The error of a handler that runs at a coordinator.
pub(crate) trait Refused: From<ResponseError> + Send + 'static {}
impl<E: From<ResponseError> + Send + 'static> Refused for E {}

impl Broker {
    pub(crate) async fn queue_at_coordinator<T: Send + 'static, E: Refused>(
        &self,
        group_id: &GroupId,
        handler: impl FnOnce(&mut Coordinator, World<'_>, &str) -> Result<T, E> + Send + 'static,
    ) -> Pending<Result<T, E>> {
        let (partition, id) = (self.coordinators.partition_of(group_id), group_id.clone());
        let checked = move |coordinator: &mut Coordinator, world: World<'_>| match id.len() {
            ..=MAX_STRING_BYTES => handler(coordinator, world, &id),
            _ => Err(InvalidGroupId.into()),
        };
        self.coordinators.ask(partition, checked).await
    }

    pub(crate) async fn ask_coordinator<T: Send + 'static, E: Refused>(
        &self,
        group_id: &GroupId,
        handler: impl FnOnce(&mut Coordinator, World<'_>, &str) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.queue_at_coordinator(group_id, handler).await.answer().await?
    }

    /// For an answer that may wait on other members, which a broker that is stopping does not.
    pub(crate) async fn await_coordinator<T: Send + 'static>(
        &self,
        group_id: &GroupId,
        handler: impl FnOnce(&mut Coordinator, World<'_>, Reply<T>) + Send + 'static,
    ) -> Result<T, ResponseError> {
        let pending =
            self.coordinators.submit(self.coordinators.partition_of(group_id), handler).await;
        let mut stopping = self.state.stopping.subscribe();
        tokio::select! {
            biased;
            answer = pending.answer() => answer,
            _ = stopping.wait_for(|stopping| *stopping) => Err(NotCoordinator),
        }
    }
}
