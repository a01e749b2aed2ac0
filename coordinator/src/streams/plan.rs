//! What a topology comes to with today's topics: its tasks, and the internal topics that it needs.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::TopicId;

use crate::{
    Topics,
    records::streams::{InternalTopic, Task, Topology},
};

const MAX_TASKS: i64 = 20_000;
const NAMES_SHOWN: usize = 3;

/// Kafka's numbers for what a heartbeat's answer can tell a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    StaleTopology,
    MissingSourceTopics,
    IncorrectlyPartitionedTopics,
    MissingInternalTopics,
    ShutdownApplication,
    AssignmentDelayed,
    MissingClientTags,
}

#[derive(Default)]
pub(super) struct Plan {
    /// Those of the topology's topics that exist, with their partition counts.
    pub topics: BTreeMap<TopicId, i32>,
    /// How many tasks each subtopology has. Empty if the topics leave that open.
    pub widths: Vec<i32>,
    /// With their numbers of partitions.
    pub internal: BTreeMap<String, InternalTopic>,
    pub missing: Vec<InternalTopic>,
    /// Why the group cannot run yet.
    pub hindrance: Option<(Status, String)>,
}

fn some_of<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names = Vec::from_iter(names.into_iter().map(String::as_str));
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, more @ [_, ..])) => format!("{} and {} more", shown.join(", "), more.len()),
        _ => names.join(", "),
    }
}

impl Plan {
    pub fn new(topology: &Topology, topics: &dyn Topics) -> Self {
        let used = topology
            .parts
            .iter()
            .flat_map(|it| it.inputs().chain(it.changelogs.iter().map(|it| &it.name)));
        let existing = used.filter_map(|name| topics.find(name)).collect();
        let plan = Self::work_out(topology, topics);
        let plan =
            plan.unwrap_or_else(|hindrance| Self { hindrance: Some(hindrance), ..Self::default() });
        Self { topics: existing, ..plan }
    }

    fn work_out(topology: &Topology, topics: &dyn Topics) -> Result<Self, (Status, String)> {
        let (parts, count_of) =
            (&topology.parts, |name: &str| topics.find(name).map(|(_, count)| count));
        let mispartitioned = |reason| Err((Status::IncorrectlyPartitionedTopics, reason));
        let sources = BTreeSet::from_iter(parts.iter().flat_map(|part| &part.sources));
        let absent =
            Vec::from_iter(sources.iter().copied().filter(|name| count_of(name).is_none()));
        if !absent.is_empty() {
            return Err((
                Status::MissingSourceTopics,
                format!("source topics are missing: {}", some_of(absent)),
            ));
        }
        let mut counts = topology.counts(|name| count_of(name).unwrap_or(1));
        let repartitioned = parts.iter().flat_map(|part| &part.repartition_sources);
        let open =
            BTreeSet::from_iter(repartitioned.filter(|it| it.partitions == 0).map(|it| &it.name));
        for names in parts.iter().flat_map(|part| &part.copartitioned) {
            let fixed = BTreeSet::from_iter(
                names.iter().filter(|name| !open.contains(name)).map(|name| counts[name]),
            );
            if fixed.len() > 1 {
                return mispartitioned(format!(
                    "these topics need equally many partitions: {}",
                    some_of(names)
                ));
            }
            let count = fixed.first().copied().or(names.iter().map(|name| counts[name]).max());
            counts.extend(names.iter().zip(count.into_iter().cycle()));
        }
        let mut plan = Self::default();
        for part in parts {
            let width = part.inputs().map(|name| counts[name]).max().unwrap_or(0);
            let repartitioned =
                part.repartition_sources.iter().map(|topic| (topic, counts[&topic.name]));
            for (topic, partitions) in
                repartitioned.chain(part.changelogs.iter().map(|topic| (topic, width)))
            {
                let (name, topic) = (&topic.name, InternalTopic { partitions, ..topic.clone() });
                match count_of(name) {
                    Some(count) if count != partitions => {
                        return mispartitioned(format!(
                            "topic {name} has {count} partitions, and needs {partitions}"
                        ));
                    }
                    Some(_) => {}
                    None => plan.missing.push(topic.clone()),
                }
                plan.internal.insert(name.clone(), topic);
            }
            plan.widths.push(width);
        }
        if plan.widths.iter().copied().map(i64::from).sum::<i64>() > MAX_TASKS {
            return mispartitioned(format!("a streams group has at most {MAX_TASKS} tasks"));
        }
        if !plan.missing.is_empty() {
            let names = some_of(plan.missing.iter().map(|topic| &topic.name));
            plan.hindrance = Some((
                Status::MissingInternalTopics,
                format!("internal topics are missing: {names}"),
            ));
        }
        Ok(plan)
    }

    pub fn has(&self, (part, index): Task) -> bool {
        self.widths.get(usize::from(part)).is_some_and(|width| (0..*width).contains(&index))
    }

    /// Each task, and whether it has state. None while the group cannot run.
    pub fn tasks(&self, topology: &Topology) -> Vec<(Task, bool)> {
        let parts =
            (0..).zip(&self.widths).zip(&topology.parts).filter(|_| self.hindrance.is_none());
        let tasks = parts.flat_map(|((at, width), part)| {
            (0..*width).map(move |index| ((at, index), !part.changelogs.is_empty()))
        });
        tasks.collect()
    }
}
