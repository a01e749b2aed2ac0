//! Groups of every kind, and how far behind they are.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_coordinator::{Coordinator, World};
use alluvion_protocol::{NodeId, PartitionId, group::Description};
use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Inquiry, Question};

#[derive(Serialize, Deserialize)]
pub struct Named {
    pub name: String,
    pub protocol: String,
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub description: Description,
    pub topics: BTreeMap<String, Vec<Position>>,
}

#[derive(Serialize, Deserialize)]
pub struct Position {
    pub partition: i32,
    /// The commit, or where a share group's window starts.
    pub offset: Option<i64>,
    /// How many later offsets a share group has done.
    done: i64,
    pub members: Vec<String>,
    /// These two come from [`Inquiry::add_lag`], if the partition's leader answers.
    pub end_offset: Option<i64>,
    pub lag: Option<i64>,
}

fn group(coordinator: &Coordinator, world: World<'_>, name: &str) -> Option<Group> {
    let description = (coordinator.describe_classic(name).map(Description::from))
        .or_else(|_| coordinator.describe_consumer(world, name).map(Into::into))
        .or_else(|_| coordinator.describe_share(world, name).map(Into::into))
        .or_else(|_| coordinator.describe_streams(name).map(Into::into))
        .ok()?;
    let mut offsets = BTreeMap::new();
    for (topic, partitions) in coordinator.offsets(name, None).into_iter().flatten() {
        // Kafka takes a negative offset for none.
        let committed = partitions.iter().filter(|(_, it)| it.offset >= 0);
        offsets.extend(committed.map(|(index, it)| ((topic.as_str(), *index), (it.offset, 0))));
    }
    for (id, share) in coordinator.share_offsets(name) {
        let found = world.topics.name(id.topic).zip(share.start);
        offsets.extend(found.map(|(topic, start)| ((topic, id.index), (start, share.done))));
    }
    let size = |topic: &str| world.topics.find(topic).map_or(0, |(_, partitions)| partitions);
    let topics = description.partitions(offsets.keys().copied(), size);
    let topics = topics.into_iter().map(|(topic, owners)| {
        let positions = owners.into_iter().map(|(partition, members)| {
            let (offset, done) = offsets.get(&(topic, partition)).copied().unzip();
            let (done, members) =
                (done.unwrap_or(0), members.into_iter().map(Into::into).collect());
            Position { partition, offset, done, members, end_offset: None, lag: None }
        });
        (topic.to_owned(), positions.collect())
    });
    Some(Group { name: name.to_owned(), topics: topics.collect(), description })
}

impl Inquiry {
    /// The groups that this broker coordinates.
    pub(crate) async fn groups_here(&self) -> Result<Vec<Group>, String> {
        let all = self.coordinators.list(|it, world| {
            it.list().filter_map(|listed| group(it, world, &listed.group_id)).collect()
        });
        all.await.map_err(|error| error.to_string())
    }

    pub(super) async fn group_names_here(&self) -> Option<Vec<Named>> {
        let all = self.coordinators.list(|coordinator, _| {
            let named = coordinator.names();
            named.map(|(name, kind)| Named { name: name.into(), protocol: kind.into() }).collect()
        });
        all.await.ok()
    }

    /// Those of these groups that exist, and that this broker coordinates.
    pub(super) async fn groups_named(&self, names: BTreeSet<String>) -> Option<Vec<Group>> {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            by_partition.entry(self.coordinators.partition_of(&name)?).or_default().push(name);
        }
        by_partition
            .retain(|at, _| self.node.leader(*at).is_some_and(|it| it.node == self.node.id));
        let asked = by_partition.into_iter().map(|(at, names)| async move {
            let described = self.coordinators.ask(Some(at), move |coordinator, world| {
                Vec::from_iter(names.iter().filter_map(|name| group(coordinator, world, name)))
            });
            described.await.answer().await.ok()
        });
        let answers: Option<Vec<_>> = join_all(asked).await.into_iter().collect();
        Some(answers?.into_iter().flatten().collect())
    }

    pub(crate) fn coordinator_of(&self, name: &str) -> Option<NodeId> {
        Some(self.node.leader(self.coordinators.partition_of(name)?)?.node)
    }

    /// The cluster's groups in order, and whether every coordinator has answered.
    pub(crate) async fn group_names(&self) -> (Vec<Named>, bool) {
        let answers = self.ask_all(Question::GroupNames).await;
        let is_whole = self.coordinators.partitions().into_iter().all(|partition| {
            let leader = self.node.leader(partition);
            leader.is_some_and(|it| matches!(answers.get(&it.node), Some(Some(_))))
        });
        let mut names = Vec::from_iter(answers.into_values().flatten().flatten());
        names.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        (names, is_whole)
    }

    /// Those of these groups that exist, and whether all their coordinators have answered.
    pub(crate) async fn groups(&self, names: BTreeSet<String>) -> (Vec<Group>, bool) {
        if self.coordinators.partitions().is_empty() {
            return (Vec::new(), true);
        }
        let nodes = BTreeSet::from_iter(names.iter().map(|name| self.coordinator_of(name)));
        let asked = nodes.iter().flatten().copied().collect();
        let answers = self.ask_each(asked, |to| Question::Groups(names.clone(), to)).await;
        let is_whole = answers.values().flatten().count() == nodes.len();
        (answers.into_values().flatten().flatten().collect(), is_whole)
    }

    /// It also leaves out the topics that no longer exist.
    pub(crate) async fn add_lag(&self, groups: &mut [Group]) {
        let names = &self.controller.image().names;
        let topics = groups.iter().flat_map(|group| group.topics.keys());
        let ids = BTreeMap::from_iter(topics.filter_map(|it| Some((it.clone(), *names.get(it)?))));
        let partitions = self.holdings(ids.values().copied().collect()).await;
        for Group { description, topics, .. } in groups {
            topics.retain(|name, positions| {
                let Some(&topic) = ids.get(name) else { return false };
                for position in positions.iter_mut() {
                    let found = partitions.get(&PartitionId { topic, index: position.partition });
                    let holds = found.map(|it| it.start_offset.0..it.end_offset.0);
                    position.end_offset = holds.as_ref().map(|it| it.end);
                    let lag = holds.map(|holds| description.kind.lag(position.offset, holds));
                    position.lag = lag.map(|lag| (lag - position.done).max(0));
                }
                true
            });
        }
    }
}

/// `None` if any of them is not known.
pub fn total_lag<'a>(positions: impl IntoIterator<Item = &'a Position>) -> Option<i64> {
    positions.into_iter().try_fold(0i64, |sum, position| Some(sum.saturating_add(position.lag?)))
}
