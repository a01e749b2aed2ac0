//! Committed offsets: who may write and read them, and when they go.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};

use super::pending::{Pending, supersede};
use crate::{
    Committed, Coordinator, Identity, World,
    coordinator::{Group, Protocol},
    records::{Key, Proposal, Value, Within},
    turn::Turn,
};

/// Of one request's records, each of which repeats the names of its group and its topic.
const MAX_COMMIT_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Commit {
    pub topic: String,
    pub partition: i32,
    pub committed: Committed,
}

/// Kafka counts characters, as Java does. The bytes must also fit a string in every version.
fn fits(metadata: &[u8], max_chars: usize) -> bool {
    let chars = || String::from_utf8_lossy(metadata).encode_utf16().count();
    metadata.len() <= max_chars || (metadata.len() <= i16::MAX as usize && chars() <= max_chars)
}

type ByTopic = BTreeMap<String, BTreeMap<i32, Committed>>;
type Results = Result<Vec<Result<(), ResponseError>>, ResponseError>;

#[derive(Default)]
pub(crate) struct Offsets {
    committed: ByTopic,
    pub pending: Pending,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.0.is_empty()
    }

    fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.committed.get(topic)?.get(&partition)
    }

    pub fn resolve(&mut self, turn: &mut Turn<'_>, within: Within, commits: bool) {
        for (topic, partition) in self.pending.places(|proposal| proposal.within == within) {
            let mut committed = None;
            self.pending.change(turn, &topic, partition, |proposals| {
                let Some(at) = proposals.iter().position(|it| it.within == within) else { return };
                committed = proposals.remove(at).committed.filter(|_| commits);
                committed.iter().for_each(|_| supersede(&mut proposals[..at]));
            });
            if committed.is_some() {
                self.write(turn, &topic, partition, committed);
            }
        }
    }

    pub fn replay(&mut self, topic: &str, partition: i32, committed: Option<Committed>) {
        let partitions = self.committed.entry(topic.to_owned()).or_default();
        match committed {
            Some(committed) => partitions.insert(partition, committed),
            None => partitions.remove(&partition),
        };
        if partitions.is_empty() {
            self.committed.remove(topic);
        }
    }

    fn write(
        &mut self,
        turn: &mut Turn<'_>,
        topic: &str,
        index: i32,
        committed: Option<Committed>,
    ) {
        turn.write(Key::Offset(topic.to_owned(), index), committed.clone().map(Value::Offset));
        self.replay(topic, index, committed);
    }

    pub fn delete_where(&mut self, turn: &mut Turn<'_>, goes: impl Fn(&str, &Committed) -> bool) {
        let mut going = Vec::new();
        for (topic, partitions) in &self.committed {
            let partitions = partitions.iter().filter(|(_, committed)| goes(topic, committed));
            going.extend(partitions.map(|(partition, _)| (topic.clone(), *partition)));
        }
        going.into_iter().for_each(|(topic, partition)| self.write(turn, &topic, partition, None));
    }

    pub fn drop_deleted_topics(&mut self, turn: &mut Turn<'_>) {
        let topics = turn.world.topics;
        let is_gone = |committed: &Committed| topics.name(committed.topic_id).is_none();
        self.pending
            .delete_where(turn, |proposal| proposal.committed.as_ref().is_some_and(is_gone));
        // A topic's offsets all have the same id.
        if self.committed.values().filter_map(|partitions| partitions.values().next()).any(is_gone)
        {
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
            Protocol::Streams(streams) => Some(streams.subscriptions()),
            Protocol::Share(_) => None,
        }
    }

    pub(crate) fn expire_offsets(&mut self, turn: &mut Turn<'_>) {
        let empty_since = match &self.protocol {
            Protocol::Classic(classic) if classic.is_rebalancing() => return,
            Protocol::Classic(classic) => classic.empty_since_ms(),
            _ => None,
        };
        let Some(mut subscriptions) = self.subscriptions(turn) else { return };
        subscriptions.extend(self.offsets.pending.0.keys().map(|(topic, _)| topic.clone()));
        let World { wall_ms, settings, .. } = turn.world;
        let retention_ms = settings.offsets_retention_minutes * 60_000;
        self.offsets.delete_where(turn, |topic, committed| {
            // A tool's commit to a group that has long been empty is kept as long as any other.
            let since = committed.committed_ms.max(empty_since.unwrap_or(i64::MIN));
            !subscriptions.contains(topic)
                && committed.own_expiry_ms().unwrap_or(since + retention_ms) <= wall_ms
        });
    }
}

impl Coordinator {
    /// Commits all or nothing, but for those with too much metadata. Gives each one's result.
    pub fn commit_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        sender: Identity<'_>,
        version: i16,
        commits: Vec<Commit>,
    ) -> Results {
        self.write_offsets(world, group_id, sender, version, None, commits)
    }

    /// As [`Self::commit_offsets`], to take effect if a transaction commits.
    pub fn propose_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        sender: Identity<'_>,
        within: Within,
        commits: Vec<Commit>,
    ) -> Results {
        if self.fences.has_ended(within) {
            return Err(InvalidProducerEpoch);
        }
        self.write_offsets(world, group_id, sender, i16::MAX, Some(within), commits)
    }

    fn write_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        sender: Identity<'_>,
        version: i16,
        within: Option<Within>,
        commits: Vec<Commit>,
    ) -> Results {
        let max_chars = world.settings.offset_metadata_max_bytes;
        let size = |it: &Commit| {
            group_id.len() + it.topic.len() + it.committed.metadata.len().min(3 * max_chars)
        };
        if commits.iter().map(size).sum::<usize>() > MAX_COMMIT_BYTES {
            return Err(InvalidCommitOffsetSize);
        }
        self.visit(group_id, world, |group, turn| {
            let fits = |commit: &Commit| fits(&commit.committed.metadata, max_chars);
            let fitting = commits.iter().filter(|commit| fits(commit));
            let partitions = fitting.map(|it| (it.committed.topic_id, it.partition));
            let group = match group {
                Some(group) => group,
                None if sender.epoch >= 0 && version >= 9 => return Err(GroupIdNotFound),
                None if sender.epoch >= 0 => return Err(IllegalGeneration),
                None if !world.has_room => return Err(InvalidCommitOffsetSize),
                None => group.insert(Group::create(turn)),
            };
            match &mut group.protocol {
                Protocol::Share(_) => return Err(GroupIdNotFound),
                // Old producers do not say which member they commit for.
                _ if within.is_some() && sender.is_nobody() => {}
                Protocol::Classic(classic) => {
                    classic.admit_commit(sender, within.is_some(), turn)?
                }
                Protocol::Consumer(consumer) => {
                    consumer.admit_commit(sender, version, partitions)?
                }
                Protocol::Streams(it) => {
                    it.admit_commit(sender, version, partitions, world.topics)?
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
                let (topic, index, committed) =
                    (&commit.topic, commit.partition, Some(commit.committed));
                match within {
                    Some(within) => group.offsets.pending.change(turn, topic, index, |proposals| {
                        proposals.retain(|proposal| proposal.within != within);
                        proposals.push(Proposal { within, committed });
                    }),
                    None => {
                        group
                            .offsets
                            .pending
                            .change(turn, topic, index, |proposals| supersede(proposals));
                        group.offsets.write(turn, topic, index, committed);
                    }
                }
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
        match (&group.protocol, member) {
            (Protocol::Consumer(consumer), Some((id, epoch))) => consumer.admit_fetch(id, epoch)?,
            (Protocol::Streams(streams), Some((id, epoch))) => streams.admit_fetch(id, epoch)?,
            _ => {}
        }
        Ok(&group.offsets.committed)
    }

    /// Whether a transaction that has not ended has committed an offset there.
    pub fn is_unstable(&self, group_id: &str, topic: &str, partition: i32) -> bool {
        self.groups.get(group_id).is_some_and(|group| group.offsets.pending.has(topic, partition))
    }

    /// Gives each partition's result.
    pub fn delete_offsets(
        &mut self,
        world: World<'_>,
        group_id: &str,
        partitions: &[(String, i32)],
    ) -> Results {
        self.visit(group_id, world, |group, turn| {
            let group = group.as_mut().filter(|it| !matches!(it.protocol, Protocol::Share(_)));
            let group = group.ok_or(GroupIdNotFound)?;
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
                group.offsets.pending.change(turn, topic, *partition, Vec::clear);
                if group.offsets.get(topic, *partition).is_some() {
                    group.offsets.write(turn, topic, *partition, None);
                }
                Ok(())
            };
            Ok(partitions.iter().map(delete).collect())
        })
    }
}
