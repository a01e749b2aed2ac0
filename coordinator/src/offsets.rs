//! Committed offsets: who may write and read them, and when they go.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::TopicId;
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use serde::{Deserialize, Serialize};

use crate::{
    Coordinator, World,
    coordinator::{Group, Protocol},
    records::{Key, Value},
    turn::Turn,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub topic_id: TopicId,
    pub offset: i64,
    pub leader_epoch: i32,
    /// UTF-8.
    pub metadata: Bytes,
    pub committed_ms: i64,
    /// Set by old clients that choose their own retention.
    pub expires_ms: Option<i64>,
}

#[derive(Debug, Clone)]
pub struct Commit {
    pub topic: String,
    pub partition: i32,
    pub committed: Committed,
}

/// Who a request says that it is from. A tool gives no member id and an epoch of -1.
#[derive(Debug, Clone, Copy)]
pub struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// The generation, in the classic protocol.
    pub epoch: i32,
}

type ByTopic = BTreeMap<String, BTreeMap<i32, Committed>>;

#[derive(Default)]
pub(crate) struct Offsets(ByTopic);

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.0.get(topic)?.get(&partition)
    }

    pub fn replay(&mut self, topic: &str, partition: i32, committed: Option<Committed>) {
        let partitions = self.0.entry(topic.to_owned()).or_default();
        match committed {
            Some(committed) => partitions.insert(partition, committed),
            None => partitions.remove(&partition),
        };
        if partitions.is_empty() {
            self.0.remove(topic);
        }
    }

    fn write(&mut self, turn: &mut Turn<'_>, at: (&str, i32), committed: Option<Committed>) {
        turn.write(Key::Offset(at.0.to_owned(), at.1), committed.clone().map(Value::Offset));
        self.replay(at.0, at.1, committed);
    }

    pub fn delete_where(&mut self, turn: &mut Turn<'_>, goes: impl Fn(&str, &Committed) -> bool) {
        let mut going = Vec::new();
        for (topic, partitions) in &self.0 {
            let partitions = partitions.iter().filter(|(_, committed)| goes(topic, committed));
            going.extend(partitions.map(|(partition, _)| (topic.clone(), *partition)));
        }
        going
            .into_iter()
            .for_each(|(topic, partition)| self.write(turn, (&topic, partition), None));
    }

    pub fn drop_deleted_topics(&mut self, turn: &mut Turn<'_>) {
        let topics = turn.world.topics;
        let is_gone = |committed: &Committed| topics.name(committed.topic_id).is_none();
        // A topic's offsets all have the same id.
        if self.0.values().filter_map(|partitions| partitions.values().next()).any(is_gone) {
            self.delete_where(turn, |_, committed| is_gone(committed));
        }
    }
}

impl Group {
    /// The topics whose offsets are in use. `None` if that could be any.
    fn subscriptions(&mut self, turn: &Turn<'_>) -> Option<BTreeSet<String>> {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.subscriptions(),
            Protocol::Consumer(consumer) => Some(consumer.subscriptions(turn.world.topics)),
        }
    }

    pub(crate) fn expire_offsets(&mut self, turn: &mut Turn<'_>) {
        let empty_since = match &self.protocol {
            Protocol::Classic(classic) if classic.is_rebalancing() => return,
            Protocol::Classic(classic) => classic.empty_since_ms(),
            Protocol::Consumer(_) => None,
        };
        let Some(subscriptions) = self.subscriptions(turn) else { return };
        let World { wall_ms, settings, .. } = turn.world;
        let retention_ms = settings.offsets_retention_minutes * 60_000;
        self.offsets.delete_where(turn, |topic, committed| {
            // A tool's commit to a group that has long been empty is kept as long as any other.
            let since = committed.committed_ms.max(empty_since.unwrap_or(i64::MIN));
            !subscriptions.contains(topic)
                && committed.expires_ms.unwrap_or(since + retention_ms) <= wall_ms
        });
    }
}

impl Coordinator {
    /// Commits all or nothing, but for those with too much metadata. Gives each one's result.
    pub fn commit_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        (sender, version): (Identity<'_>, i16),
        commits: Vec<Commit>,
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        self.visit(group_id, world, |group, turn| {
            let fits = |commit: &Commit| {
                commit.committed.metadata.len() <= world.settings.offset_metadata_max_bytes
            };
            let group = match group {
                Some(group) => group,
                None if sender.epoch >= 0 && version >= 9 => return Err(GroupIdNotFound),
                None if sender.epoch >= 0 => return Err(IllegalGeneration),
                None if !world.has_room => return Err(InvalidCommitOffsetSize),
                None => group.insert(Group::create(turn)),
            };
            match &mut group.protocol {
                Protocol::Classic(classic) => classic.admit_commit(sender, turn)?,
                Protocol::Consumer(consumer) => {
                    let fitting = commits.iter().filter(|commit| fits(commit));
                    let partitions = fitting.map(|it| (it.committed.topic_id, it.partition));
                    consumer.admit_commit(sender, version, partitions)?
                }
            }
            let grows = |commit: &Commit| {
                let old = group.offsets.get(&commit.topic, commit.partition);
                old.is_none_or(|old| old.metadata.len() < commit.committed.metadata.len())
            };
            if !world.has_room && commits.iter().any(grows) {
                return Err(InvalidCommitOffsetSize);
            }
            let write = |commit: Commit| {
                if !fits(&commit) {
                    return Err(OffsetMetadataTooLarge);
                }
                world.topics.name(commit.committed.topic_id).ok_or(UnknownTopicOrPartition)?;
                let at = (commit.topic.as_str(), commit.partition);
                group.offsets.write(turn, at, Some(commit.committed));
                Ok(())
            };
            Ok(commits.into_iter().map(write).collect())
        })
    }

    /// A group's offsets, by topic and partition. `member` is an id and an epoch, if the request
    /// has either.
    pub fn offsets(
        &self,
        group_id: &str,
        member: Option<(&str, i32)>,
    ) -> Result<&ByTopic, ResponseError> {
        static NONE: ByTopic = BTreeMap::new();
        let Some(group) = self.groups.get(group_id) else { return Ok(&NONE) };
        if let (Protocol::Consumer(consumer), Some((id, epoch))) = (&group.protocol, member) {
            consumer.admit_fetch(id, epoch)?;
        }
        Ok(&group.offsets.0)
    }

    /// Gives each partition's result.
    pub fn delete_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        partitions: &[(String, i32)],
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        self.visit(group_id, world, |group, turn| {
            let group = group.as_mut().ok_or(GroupIdNotFound)?;
            if let Protocol::Classic(classic) = &group.protocol
                && !classic.is_empty()
                && !classic.has_consumers()
            {
                return Err(NonEmptyGroup);
            }
            let subscriptions = group.subscriptions(turn);
            let delete = |(topic, partition): &(String, i32)| {
                if subscriptions.as_ref().is_none_or(|topics| topics.contains(topic)) {
                    return Err(GroupSubscribedToTopic);
                }
                if group.offsets.get(topic, *partition).is_some() {
                    group.offsets.write(turn, (topic, *partition), None);
                }
                Ok(())
            };
            Ok(partitions.iter().map(delete).collect())
        })
    }
}
