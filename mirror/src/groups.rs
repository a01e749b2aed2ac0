//! Brings the offsets of the source's groups over.

use std::collections::BTreeMap;

use alluvion_client::{check, only};
use alluvion_cluster::Coordinators;
use alluvion_config::Stage;
use alluvion_coordinator::{Commit, Committed};
use alluvion_protocol::PartitionId;
use alluvion_protocol::plural::counted;
use anyhow::Context;
use kafka_protocol::{
    ResponseError::{self, GroupIdNotFound, NonEmptyGroup, UnknownMemberId, UnstableOffsetCommit},
    messages::{
        DescribeShareGroupOffsetsRequest, ListGroupsRequest, OffsetFetchRequest,
        describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup,
    },
};

use crate::{
    kafka::{Kafka, text},
    mirror::{Mirror, compile},
    progress::Place,
};

pub(crate) struct Group {
    pub name: String,
    coordinator: i32,
    is_share: bool,
}

/// Adds to `groups` those that match, of the brokers that answer.
pub(crate) async fn list(
    kafka: &mut Kafka,
    pattern: &str,
    groups: &mut Vec<Group>,
) -> anyhow::Result<()> {
    let (pattern, mut result) = (compile(pattern)?, Ok(()));
    for coordinator in kafka.brokers() {
        let listed = kafka.call(Some(coordinator), 4, &ListGroupsRequest::default()).await;
        result = result.and(listed.and_then(|listed| {
            groups.extend(listed.groups.iter().filter(|it| pattern.is_match(&it.group_id)).map(
                |it| Group {
                    name: it.group_id.to_string(),
                    coordinator,
                    is_share: it.protocol_type.as_str() == "share",
                },
            ));
            check(listed.error_code, None)
        }));
    }
    result.context("cannot list the source's groups")
}

impl Group {
    /// They have no topic's id yet. With `is_final`, it fails while a transaction has some pending.
    async fn offsets(&self, kafka: &mut Kafka, is_final: bool) -> anyhow::Result<Vec<Commit>> {
        let (id, mut all) = (text(&self.name).into(), Vec::new());
        let mut add = |topic: &str, partition, offset, leader_epoch, metadata: &str| {
            let (topic_id, metadata) = (Default::default(), metadata.to_owned().into());
            let committed = Committed {
                topic_id,
                offset,
                leader_epoch,
                metadata,
                committed_ms: 0,
                expires_ms: None,
            };
            all.extend((offset >= 0).then(|| Commit {
                topic: topic.to_owned(),
                partition,
                committed,
            }));
        };
        if self.is_share {
            let group = DescribeShareGroupOffsetsRequestGroup::default()
                .with_group_id(id)
                .with_topics(None);
            let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![group]);
            let group =
                only(kafka.call(Some(self.coordinator), 0, &request).await?.groups, "group")?;
            check(group.error_code, None)?;
            for (topic, it) in group
                .topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)))
            {
                check(it.error_code, None)?;
                add(&topic.topic_name, it.partition_index, it.start_offset, -1, "");
            }
        } else {
            let request = OffsetFetchRequest::default()
                .with_group_id(id)
                .with_topics(None)
                .with_require_stable(is_final);
            let group = kafka.call(Some(self.coordinator), 7, &request).await?;
            check(group.error_code, None)?;
            for (topic, it) in group
                .topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)))
            {
                if it.error_code != UnstableOffsetCommit.code() {
                    check(it.error_code, None)?;
                }
                // An offset that is pending counts only if its topic is one of the mirror's.
                let offset = if it.error_code == 0 { it.committed_offset } else { PENDING };
                add(
                    &topic.name,
                    it.partition_index,
                    offset,
                    it.committed_leader_epoch,
                    it.metadata.as_deref().unwrap_or_default(),
                );
            }
        }
        Ok(all)
    }
}

const PENDING: i64 = i64::MAX;

pub(crate) struct Groups<'a> {
    pub coordinators: &'a Coordinators,
    pub mirror: &'a Mirror,
    /// The partitions whose offsets are to follow.
    pub places: BTreeMap<PartitionId, Place>,
    /// Whether a promotion waits for this.
    pub is_final: bool,
}

/// What was last brought over, by group, and need not be sent again.
pub(crate) type Brought = BTreeMap<String, BTreeMap<PartitionId, Committed>>;

impl Groups<'_> {
    /// A group that fails holds up no other. Adds to `notes` those that do not follow.
    pub async fn follow(
        &self,
        kafka: &mut Kafka,
        brought: &mut Brought,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        let mut groups = Vec::new();
        let mut result = list(kafka, &self.mirror.definition.groups, &mut groups).await;
        let mut before = std::mem::take(brought);
        for group in groups {
            let last = brought
                .entry(group.name.clone())
                .or_insert(before.remove(&group.name).unwrap_or_default());
            let (name, followed) = (&group.name, self.follow_one(kafka, &group, last).await);
            match followed.as_ref().map_err(|error| error.downcast_ref::<ResponseError>()) {
                Ok(0) => {}
                Ok(count) => notes.push(format!(
                    "group {name:?} stays further on here than at the source, in {}",
                    counted(count, "partition")
                )),
                Err(Some(UnknownMemberId | NonEmptyGroup)) => notes
                    .push(format!("group {name:?} has members here, so its offsets do not follow")),
                Err(Some(GroupIdNotFound)) => notes.push(format!(
                    "group {name:?} is of another kind here, so its offsets do not follow"
                )),
                Err(_) => {
                    result =
                        result.and(followed.map(drop).with_context(|| format!("group {name:?}")))
                }
            }
        }
        if result.is_err() {
            brought.append(&mut before);
        }
        result
    }

    async fn follow_one(
        &self,
        kafka: &mut Kafka,
        group: &Group,
        last: &mut BTreeMap<PartitionId, Committed>,
    ) -> anyhow::Result<usize> {
        let (commits, controller) =
            (group.offsets(kafka, self.is_final).await?, &self.coordinators.controller);
        let (cluster, mut offsets, mut now) = (controller.image(), Vec::new(), BTreeMap::new());
        for mut commit in commits {
            let Some(&topic) = cluster.names.get(&commit.topic) else { continue };
            let (id, committed) =
                (PartitionId { topic, index: commit.partition }, &mut commit.committed);
            let follows = cluster
                .mirrored(topic)
                .is_some_and(|it| it.stage == Stage::Copying && !it.is_stopped(id.index));
            let Some(place) = self.places.get(&id).filter(|it| follows && it.source.is_some())
            else {
                continue;
            };
            anyhow::ensure!(
                committed.offset != PENDING,
                "the source has an open transaction with its offsets"
            );
            if committed.offset > place.end.0 {
                (committed.offset, committed.leader_epoch) = (place.end.0, -1);
            }
            committed.topic_id = topic;
            if last.get(&id) != Some(committed) {
                now.insert(id, committed.clone());
                committed.committed_ms = self.coordinators.clock.now_ms();
                offsets.push(commit);
            }
        }
        if offsets.is_empty() {
            return Ok(0);
        }
        controller.create_offsets_topic().await?;
        let ahead = self.coordinators.follow(&group.name, group.is_share, offsets).await?;
        if ahead == 0 {
            last.extend(now);
        }
        Ok(ahead)
    }
}
