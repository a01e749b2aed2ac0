//! What is asked of a share group: by its members, by the leaders of its partitions, and by tools.

use std::collections::BTreeMap;

use alluvion_protocol::{PartitionId, TopicId};
use kafka_protocol::{
    ResponseError::*,
    messages::{
        ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
        share_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions},
    },
};
use serde::{Deserialize, Serialize};

use super::{Group, Protocol};
use crate::{
    Caller, Coordinator, Refusal, World,
    deliveries::Saved,
    embedded,
    records::share::Kept,
    refusal::{no_room, refuse},
    share::Share,
    turn::{Turn, text},
};

/// A leader's right to hand out a partition's records to a group. A later claim ends it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    pub group: String,
    pub partition: PartitionId,
    /// Random.
    pub token: u64,
    pub leader_epoch: i32,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct ShareOffset {
    /// The oldest record that is not done. `None` until the partition is first read.
    pub start: Option<i64>,
    /// How many later offsets are done.
    pub done: i64,
    pub leader_epoch: i32,
}

impl ShareOffset {
    /// How many offsets up to the partition's `end` are not done.
    pub fn lag(self, end: i64) -> Option<i64> {
        Some((end - self.start? - self.done).max(0))
    }
}

const NO_GROUP: Refusal =
    Refusal { error: GroupIdNotFound, message: "there is no such share group" };

fn check_empty(share: &Share) -> Result<(), Refusal> {
    match share.members.is_empty() {
        true => Ok(()),
        false => refuse(NonEmptyGroup, "the group has members; stop them first"),
    }
}

impl Coordinator {
    pub(super) fn share(&self, group_id: &str) -> Result<&Share, Refusal> {
        match self.groups.get(group_id) {
            Some(Group { protocol: Protocol::Share(share), .. }) => Ok(share),
            _ => Err(NO_GROUP),
        }
    }

    fn visit_share<T>(
        &mut self,
        world: World<'_>,
        group_id: &str,
        creates: bool,
        change: impl FnOnce(&mut Share, &mut Turn<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.visit(group_id, world, |group, turn| {
            match group {
                None if creates && !world.has_room => return no_room(),
                None if creates => *group = Some(Group::new(Protocol::Share(Share::create(turn)))),
                _ => {}
            }
            match group {
                Some(Group { protocol: Protocol::Share(share), .. }) => change(share, turn),
                Some(_) => refuse(GroupIdNotFound, "a group of another kind has this id"),
                None => Err(NO_GROUP),
            }
        })
    }

    /// The request must be well-formed for its epoch.
    pub fn share_heartbeat(
        &mut self,
        world: World<'_>,
        request: &ShareGroupHeartbeatRequest,
        caller: &Caller,
    ) -> Result<ShareGroupHeartbeatResponse, Refusal> {
        let joins = request.member_epoch == 0;
        self.visit_share(world, &request.group_id, joins, |it, turn| {
            it.heartbeat(request, caller, turn)
        })
    }

    /// Returns what was last saved. It is safe to repeat.
    pub fn claim(&mut self, world: World<'_>, claim: &Claim) -> Result<Option<Saved>, Refusal> {
        let (partition, holder) =
            ((claim.partition.topic, claim.partition.index), Some(claim.token));
        self.visit_share(world, &claim.group, false, |share, turn| {
            let kept = match share.partitions.get(&partition) {
                Some(kept) if kept.holder == holder => return Ok(kept.saved.clone()),
                Some(kept) => kept.saved.clone(),
                None if share
                    .header
                    .known
                    .get(&partition.0)
                    .is_none_or(|count| partition.1 >= *count) =>
                {
                    return refuse(
                        UnknownTopicOrPartition,
                        "no member has subscribed to the partition",
                    );
                }
                None if !world.has_room => return no_room(),
                None => None,
            };
            let leader_epoch = claim.leader_epoch;
            share.keep(
                partition,
                Kept { holder, version: 0, leader_epoch, saved: kept.clone() },
                turn,
            );
            Ok(kept)
        })
    }

    /// Fails unless the claim still holds. `change` has the number of the save, so that a late one is ignored.
    pub fn save(
        &mut self,
        world: World<'_>,
        claim: &Claim,
        change: Option<(u64, Saved)>,
    ) -> Result<(), Refusal> {
        let partition = (claim.partition.topic, claim.partition.index);
        self.visit_share(world, &claim.group, false, |share, turn| {
            let Some(kept) =
                share.partitions.get(&partition).filter(|it| it.holder == Some(claim.token))
            else {
                return refuse(
                    FencedStateEpoch,
                    "the partition has a new leader, or its offset was reset",
                );
            };
            if let Some((version, saved)) = change.filter(|(version, _)| *version > kept.version) {
                share.keep(partition, Kept { version, saved: Some(saved), ..*kept }, turn);
            }
            Ok(())
        })
    }

    /// Empty for any other kind of group.
    pub fn share_offsets(&self, group_id: &str) -> BTreeMap<PartitionId, ShareOffset> {
        let Ok(share) = self.share(group_id) else { return BTreeMap::new() };
        let unread = share.header.known.iter().flat_map(|(&topic, &count)| {
            (0..count).map(move |index| (PartitionId { topic, index }, ShareOffset::default()))
        });
        let read =
            share.partitions.iter().map(|(&(topic, index), Kept { saved, leader_epoch, .. })| {
                let (start, done) =
                    (saved.as_ref().map(|it| it.start), saved.as_ref().map_or(0, Saved::done));
                (
                    PartitionId { topic, index },
                    ShareOffset { start, done, leader_epoch: *leader_epoch },
                )
            });
        unread.chain(read).collect()
    }

    /// Creates the group if need be. A negative offset has the partition begin as a new one does.
    pub fn alter_share_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        starts: Vec<(PartitionId, i64)>,
    ) -> Result<(), Refusal> {
        self.visit_share(world, group_id, true, |share, turn| {
            check_empty(share)?;
            let is_new = |id: &PartitionId| !share.partitions.contains_key(&(id.topic, id.index));
            if !world.has_room && starts.iter().any(|(id, _)| is_new(id)) {
                return no_room();
            }
            for (PartitionId { topic, index }, start) in starts {
                let saved = (start >= 0).then(|| Saved::at(start));
                share.keep((topic, index), Kept { saved, ..Kept::default() }, turn);
            }
            Ok(())
        })
    }

    /// Returns those of the topics that the group had offsets in.
    pub fn delete_share_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        mut topics: Vec<TopicId>,
    ) -> Result<Vec<TopicId>, Refusal> {
        self.visit_share(world, group_id, false, |share, turn| {
            check_empty(share)?;
            topics.retain(|topic| share.knows(*topic));
            topics.sort_unstable();
            share.forget(|topic| topics.binary_search(&topic).is_ok(), turn);
            Ok(topics)
        })
    }

    pub fn describe_share(
        &self,
        world: World<'_>,
        group_id: &str,
    ) -> Result<DescribedGroup, Refusal> {
        let share = self.share(group_id)?;
        let members = share.members.iter().map(|(id, member)| {
            let topics =
                embedded::by_topic(&member.assigned).into_iter().filter_map(|(id, indexes)| {
                    let topic =
                        TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes);
                    Some(topic.with_topic_name(text(world.topics.name(id)?).into()))
                });
            Member::default()
                .with_member_id(text(id))
                .with_rack_id(member.rack_id.as_deref().map(text))
                .with_member_epoch(member.epoch)
                .with_client_id(text(&member.client_id))
                .with_client_host(text(&member.host))
                .with_subscribed_topic_names(
                    member.topics.iter().map(|it| text(it).into()).collect(),
                )
                .with_assignment(Assignment::default().with_topic_partitions(topics.collect()))
        });
        Ok(DescribedGroup::default()
            .with_group_state(share.state().into())
            .with_group_epoch(share.header.epochs.epoch)
            .with_assignment_epoch(share.header.epochs.assignment_epoch)
            .with_assignor_name("simple".into())
            .with_members(members.collect()))
    }
}
