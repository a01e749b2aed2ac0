//! The rules for committed offsets, which take a right on the group and one on each topic.

use alluvion_security::acl::{Kind::*, Operation::*};
use kafka_protocol::messages::{offset_delete_response::*, offset_fetch_response::*, *};

use super::*;

impl PartitionRule for OffsetCommitRequest {
    fn permit(&self, context: &Context) -> Permit {
        Permit { whole: context.demand(Read, (Group, &self.group_id)), on_topics: Read }
    }
}

impl Rule for OffsetDeleteRequest {
    fn screen(&mut self, context: &Context) -> Verdict<OffsetDeleteResponse> {
        if let Err(error) = context.demand(Delete, (Group, &self.group_id)) {
            return Verdict::Refuse(OffsetDeleteResponse::default().with_error_code(error.code()));
        }
        let denied = withhold(context, &mut self.topics, (Read, Topic), |topic| &topic.name);
        amend(|_, response: &mut OffsetDeleteResponse| {
            let refused = denied.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    OffsetDeleteResponsePartition::default()
                        .with_partition_index(asked.partition_index)
                        .with_error_code(TOPIC_DENIED)
                });
                OffsetDeleteResponseTopic::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            });
            if response.error_code == 0 {
                response.topics.extend(refused);
            }
        })
    }
}

/// Puts an error in the place of each partition's offset. The two layouts have no type in common.
macro_rules! blank {
    ($partitions:expr, $code:expr) => {
        for partition in &mut $partitions {
            (partition.committed_offset, partition.committed_leader_epoch) = (-1, -1);
            (partition.metadata, partition.error_code) = (Some(Default::default()), $code);
        }
    };
}

impl Rule for OffsetFetchRequest {
    /// It only reads, so the reply is screened. Topics that were not asked for by name are left out.
    fn screen(&mut self, context: &Context) -> Verdict<OffsetFetchResponse> {
        if context.version < 8 {
            return screen_single(self, context);
        }
        let denied =
            withhold(context, &mut self.groups, (Describe, Group), |group| &group.group_id);
        let asks_all: Vec<_> = self.groups.iter().map(|group| group.topics.is_none()).collect();
        amend(|context, response: &mut OffsetFetchResponse| {
            for (group, asks_all) in response.groups.iter_mut().zip(asks_all) {
                group.topics.retain_mut(|topic| {
                    let by_id = || context.name_of(topic.topic_id);
                    let name = if context.version < 10 || asks_all {
                        Some(topic.name.to_string())
                    } else {
                        by_id()
                    };
                    let is_seen = name.is_none_or(|name| context.sees_topic(&name));
                    if !is_seen {
                        blank!(topic.partitions, TOPIC_DENIED);
                    }
                    is_seen || !asks_all
                });
            }
            response.groups.extend(denied.into_iter().map(|group| {
                OffsetFetchResponseGroup::default()
                    .with_group_id(group.group_id)
                    .with_error_code(GROUP_DENIED)
            }));
        })
    }
}

fn screen_single(request: &OffsetFetchRequest, context: &Context) -> Verdict<OffsetFetchResponse> {
    let is_denied = context.demand(Describe, (Group, &request.group_id)).is_err();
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
