//! The requests for share groups, and what ShareFetch and ShareAcknowledge have in common.

mod alter_share_group_offsets;
mod delete_share_group_offsets;
mod describe_share_group_offsets;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;

use std::{net::SocketAddr, ops::Range};

use alluvion_coordinator::deliveries::Acknowledgement;
use alluvion_partition::{Handout, Operation as Step, Partition, Receipt, Visit};
use alluvion_protocol::{PartitionId, TopicId};
use futures::future::join_all;
use tokio::sync::Notify;

use super::{groups::MAX_STRING_BYTES, prelude::*, topics::NewTopic};
use crate::share_sessions::Member;

/// As in Kafka, where a member's id is a UUID.
const MAX_MEMBER_CHARS: usize = 36;

/// A first offset, a last offset, and one type for all of them or for each.
type Batch = (i64, i64, Vec<i8>);
type Acknowledged = BTreeMap<PartitionId, Result<Option<Receipt>, Failure>>;

/// The acknowledgements in either request, by partition. They have their fields in common, but no type.
macro_rules! batches {
    ($request:expr) => {{
        let partitions = $request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let batches = it.acknowledgement_batches.iter();
                let batches = batches
                    .map(|it| (it.first_offset, it.last_offset, it.acknowledge_types.clone()));
                (
                    $crate::api::shares::partition(topic.topic_id, it.partition_index),
                    Vec::from_iter(batches),
                )
            })
        });
        BTreeMap::from_iter(partitions)
    }};
}
use batches;

fn partition(topic: uuid::Uuid, index: i32) -> PartitionId {
    PartitionId { topic: TopicId(topic), index }
}

fn parse(
    batches: &[Batch],
    may_renew: bool,
) -> Result<Vec<(Range<i64>, Acknowledgement)>, Failure> {
    let mut all = Vec::<(Range<i64>, Acknowledgement)>::new();
    for (first, last, types) in batches {
        let is_in_order =
            (all.last().map_or(0, |(offsets, _)| offsets.end)..=*last).contains(first);
        if !is_in_order
            || *last == i64::MAX
            || ![1, last - first + 1].contains(&(types.len() as i64))
        {
            return Err(invalid("offsets must ascend, and have one type for all or for each"));
        }
        let is_new = all.len();
        for (offset, code) in (*first..).zip(types) {
            let kind = Acknowledgement::ALL
                .get(*code as usize)
                .filter(|it| may_renew || **it != Acknowledgement::Renew);
            let kind = *kind.ok_or_else(|| {
                invalid("a type is unknown, or renews in a request that does not say so")
            })?;
            let end = if types.len() == 1 { last + 1 } else { offset + 1 };
            match all[is_new..].last_mut() {
                Some((offsets, before)) if *before == kind => offsets.end = end,
                _ => all.push((offset..end, kind)),
            }
        }
    }
    Ok(all)
}

/// The rule of both requests.
fn permit(context: &Context, group_id: &Option<GroupId>) -> Permit {
    let whole = group_id.as_ref().map(|id| context.demand(Read, (Kind::Group, id)));
    Permit { whole: whole.unwrap_or(Err(InvalidRequest)), on_topics: Read }
}

/// One member's request.
struct Call<'a> {
    context: &'a Context,
    permit: Permit,
    member: Member,
    /// Woken when a partition that had nothing to hand out may have.
    changed: Arc<Notify>,
}

impl<'a> Call<'a> {
    async fn begin(
        context: &'a Context,
        permit: Permit,
        group_id: &Option<GroupId>,
        member_id: &Option<StrBytes>,
    ) -> Result<Self, Failure> {
        permit.whole?;
        context.broker.check_upgraded()?;
        let group =
            group_id.as_ref().filter(|id| id.len() <= MAX_STRING_BYTES).ok_or(InvalidGroupId)?;
        let id = member_id
            .as_deref()
            .filter(|id| (1..=MAX_MEMBER_CHARS).contains(&id.encode_utf16().count()));
        let id = id.ok_or_else(|| invalid("a member's id has 1 to 36 characters"))?;
        context.broker.create_dead_letter_topic(group).await;
        let member = Member { group: group.as_str().into(), id: id.into() };
        Ok(Self { context, permit, member, changed: Arc::default() })
    }

    fn locate(&self, id: PartitionId) -> Result<Arc<Partition>, ResponseError> {
        let (group, _) = self.permit.locate(self.context, TopicRef::Id(id.topic.0), id.index)?;
        let is_near = self.context.is_in(self.context.zone().as_deref());
        Ok(self.context.broker.served(group, ANY_EPOCH, is_near)?.0)
    }

    async fn visit(
        &self,
        partition: &Arc<Partition>,
        operation: Step,
        earlier: Option<&Receipt>,
    ) -> Result<(Handout, Option<Receipt>), Failure> {
        let visit = Visit { group: self.member.group.clone(), partition: partition.id, operation };
        Ok(self.context.broker.shares.visit(partition, visit, earlier, &self.changed).await?)
    }

    /// They hold once their receipts are confirmed.
    async fn acknowledge(
        &self,
        all: BTreeMap<PartitionId, Vec<Batch>>,
        may_renew: bool,
    ) -> Acknowledged {
        let each = all.into_iter().map(async |(id, batches)| {
            let acknowledged = async {
                let (partition, parsed) = (self.locate(id)?, parse(&batches, may_renew)?);
                if parsed.is_empty() {
                    return Ok(None);
                }
                Ok(self
                    .visit(&partition, Step::Acknowledge(self.member.id.clone(), parsed), None)
                    .await?
                    .1)
            };
            (id, acknowledged.await)
        });
        join_all(each).await.into_iter().collect()
    }

    /// The leader and its epoch, for a partition that has failed in a way that they would mend.
    fn hint(
        &self,
        hints: &mut Hints,
        id: PartitionId,
        failure: Option<&Failure>,
    ) -> Option<(i32, i32)> {
        let error = failure.map(|it| it.error).filter(|error| *error == NotLeaderOrFollower)?;
        let group = self.context.broker.controller.image().partition_group(id);
        Some(
            hints
                .hint(self.context, group, error)
                .map_or((-1, -1), |(leader, epoch)| (leader.0, epoch)),
        )
    }
}

async fn confirmed(receipt: Result<Option<Receipt>, Failure>) -> Result<(), Failure> {
    match receipt? {
        Some(receipt) => Ok(receipt.confirmed().await?),
        None => Ok(()),
    }
}

/// Gathers the parts of a reply under their topics.
fn by_topic<T>(parts: impl IntoIterator<Item = (PartitionId, T)>) -> BTreeMap<uuid::Uuid, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    parts.into_iter().for_each(|(id, part)| topics.entry(id.topic.0).or_default().push(part));
    topics
}

impl Broker {
    /// Ends a member's session, and its locks.
    async fn close_share_session(&self, member: &Member) {
        let partitions = self.state.share_sessions.lock().close(member);
        let releases = partitions.into_keys().map(async |id| {
            let partition = self.partitions.get(self.controller.image().partition_group(id)?)?;
            let visit = Visit {
                group: member.group.clone(),
                partition: id,
                operation: Step::Release(member.id.clone()),
            };
            self.shares
                .visit(&partition, visit, None, &Arc::default())
                .await
                .ok()?
                .1?
                .confirmed()
                .await
                .ok()
        });
        join_all(releases).await;
    }

    pub(crate) async fn close_share_sessions_of(&self, client: SocketAddr) {
        let members = self.state.share_sessions.lock().opened_by(client);
        join_all(members.iter().map(|member| self.close_share_session(member))).await;
    }

    /// If the group has a topic for dead letters that is missing, and the settings let it be created.
    async fn create_dead_letter_topic(&self, group: &str) {
        let cluster = self.controller.image();
        let is_wanted = |name: &&str| {
            cluster.live.creates_dead_letter_topics
                && cluster.topic(name).is_none()
                && name.starts_with(cluster.live.dead_letter_prefix.as_deref().unwrap_or_default())
        };
        let Some(name) = cluster.group_config(group).dead_letter_topic().filter(is_wanted) else {
            return;
        };
        let configs =
            [("errors.deadletterqueue.group.enable".to_owned(), "true".to_owned())].into();
        // If this fails, the log says so at the first dead letter.
        let _ = self
            .create_new_topic(NewTopic { name: name.to_owned(), configs, ..Default::default() })
            .await;
    }
}
