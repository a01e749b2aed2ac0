//! OffsetFetch 1–10. Before version 8 it names one group, and has the same fields in other types.

use alluvion_coordinator::{Committed, Coordinator, World};
use alluvion_protocol::TopicId;
use kafka_protocol::messages::{
    offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics},
    offset_fetch_response::*,
};

use super::ReplySize;
use crate::api::prelude::*;

/// Puts an error in the place of each partition's offset. The two layouts have no type in common.
macro_rules! blank {
    ($partitions:expr, $code:expr) => {
        for partition in &mut $partitions {
            (partition.committed_offset, partition.committed_leader_epoch) = (-1, -1);
            (partition.metadata, partition.error_code) = (Some(Default::default()), $code);
        }
    };
}

impl Serve for OffsetFetchRequest {
    /// It only reads, so the reply is screened. Topics that were not asked for by name are left out.
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        if context.version < 8 {
            return screen_single(self, context);
        }
        let denied = context.withhold(&mut self.groups, Describe, Kind::Group, |it| &it.group_id);
        let asks_all: Vec<_> = self.groups.iter().map(|group| group.topics.is_none()).collect();
        amend(|context, response: &mut Self::Response| {
            for (group, asks_all) in response.groups.iter_mut().zip(asks_all) {
                group.topics.retain_mut(|topic| {
                    let by_id = || context.name_of(topic.topic_id);
                    let is_named = context.version < 10 || asks_all;
                    let name = if is_named { Some(topic.name.to_string()) } else { by_id() };
                    let is_seen = name.is_none_or(|name| context.sees_topic(&name));
                    if !is_seen {
                        blank!(topic.partitions, TOPIC_DENIED);
                    }
                    is_seen || !asks_all
                });
            }
            let refused = OffsetFetchResponseGroup::default().with_error_code(GROUP_DENIED);
            response.groups.extend(denied.map(|it| refused.clone().with_group_id(it.group_id)));
        })
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let (mut answers, mut size) = (Vec::new(), ReplySize::default());
        let stable = self.require_stable;
        for group in groups(self, version) {
            let (group_id, asked) = (group.group_id.clone(), group.topics.clone());
            let answer = broker.ask_coordinator(&group_id, move |coordinator, world, _| {
                fetch(coordinator, world, group, version, stable)
            });
            let answer = answer.await.and_then(|answer| size.admit(answer, version.max(8)));
            let answer = answer.unwrap_or_else(|error| match version {
                // It has no field for the group's error.
                1 => OffsetFetchResponseGroup::default()
                    .with_topics(asked.into_iter().flatten().map(|it| failed(it, error)).collect()),
                _ => OffsetFetchResponseGroup::default().with_error_code(error.code()),
            });
            answers.push(answer.with_group_id(group_id));
        }
        match answers.pop_if(|_| version < 8) {
            Some(only) => single(only),
            None => OffsetFetchResponse::default().with_groups(answers),
        }
    }
}

fn fetch(
    coordinator: &Coordinator,
    world: World<'_>,
    group: OffsetFetchRequestGroup,
    version: i16,
    stable: bool,
) -> Result<OffsetFetchResponseGroup, ResponseError> {
    let show = |topic: &str, index, committed| match stable
        && coordinator.is_unstable(&group.group_id, topic, index)
    {
        true => partition(index, None).with_error_code(UnstableOffsetCommit.code()),
        false => partition(index, committed),
    };
    let is_member = group.member_id.is_some() || group.member_epoch >= 0;
    let member = (group.member_id.as_deref().unwrap_or_default(), group.member_epoch);
    let offsets = coordinator.offsets(&group.group_id, is_member.then_some(member))?;
    let asked_for = |topic: OffsetFetchRequestTopics| {
        let name = match version {
            ..10 => Some(topic.name.as_str()),
            _ => world.topics.name(TopicId(topic.topic_id)),
        };
        let Some(name) = name.map(str::to_owned) else {
            return failed(topic, UnknownTopicId);
        };
        answer(topic, |index| show(&name, index, offsets.get(&name).and_then(|it| it.get(&index))))
    };
    let all = offsets.iter().map(|(name, committed)| {
        let partitions = committed.iter().map(|(index, it)| show(name, *index, Some(it)));
        OffsetFetchResponseTopics::default()
            .with_name(text(name).into())
            .with_topic_id(world.topics.find(name).unwrap_or_default().0.0)
            .with_partitions(partitions.collect())
    });
    Ok(OffsetFetchResponseGroup::default().with_topics(match group.topics {
        Some(topics) => topics.into_iter().map(asked_for).collect(),
        None => all.collect(),
    }))
}

fn partition(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    let metadata = committed.and_then(|it| StrBytes::from_utf8(it.metadata.clone()).ok());
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |it| it.offset))
        .with_committed_leader_epoch(committed.map_or(-1, |it| it.leader_epoch))
        .with_metadata(Some(metadata.unwrap_or_default()))
}

fn answer(
    topic: OffsetFetchRequestTopics,
    each: impl FnMut(i32) -> OffsetFetchResponsePartitions,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default()
        .with_name(topic.name)
        .with_topic_id(topic.topic_id)
        .with_partitions(topic.partition_indexes.into_iter().map(each).collect())
}

fn failed(topic: OffsetFetchRequestTopics, error: ResponseError) -> OffsetFetchResponseTopics {
    answer(topic, |index| partition(index, None).with_error_code(error.code()))
}

fn groups(request: OffsetFetchRequest, version: i16) -> Vec<OffsetFetchRequestGroup> {
    if version >= 8 {
        return request.groups;
    }
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            let asked = OffsetFetchRequestTopics::default().with_name(topic.name);
            asked.with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    vec![OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics)]
}

fn single(group: OffsetFetchResponseGroup) -> OffsetFetchResponse {
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(group.error_code).with_topics(topics.collect())
}

fn screen_single(request: &OffsetFetchRequest, context: &Context) -> Verdict<OffsetFetchResponse> {
    let is_denied = context.demand(Describe, (Kind::Group, &request.group_id)).is_err();
    // Version 1 has no field for the group's error.
    if is_denied && context.version > 1 {
        return Verdict::Refuse(OffsetFetchResponse::default().with_error_code(GROUP_DENIED));
    }
    let asks_all = request.topics.is_none();
    amend(move |context, response: &mut OffsetFetchResponse| {
        response.topics.retain_mut(|topic| {
            let is_seen = !is_denied && context.sees_topic(&topic.name);
            if !is_seen {
                blank!(topic.partitions, if is_denied { GROUP_DENIED } else { TOPIC_DENIED });
            }
            is_seen || !asks_all
        })
    })
}

register!(Api::plain::<OffsetFetchRequest>("OffsetFetch"));
