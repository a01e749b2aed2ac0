//! One picture of a group, whichever protocol it runs, and the rule by which its lag is counted.

use std::{collections::BTreeMap, ops::Range};

use bytes::{Buf, Bytes};
use kafka_protocol::{
    messages::{
        ConsumerProtocolAssignment, consumer_group_describe_response as consumer,
        describe_groups_response as classic, share_group_describe_response as share,
        streams_group_describe_response as streams,
    },
    protocol::StrBytes,
};
use serde::{Deserialize, Serialize};

use crate::frame;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Classic,
    Consumer,
    Share,
    Streams,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub kind: Kind,
    pub state: String,
    pub assignor: String,
    /// Whether it reads whole topics. The consumers of other groups choose their partitions themselves.
    pub subscribes: bool,
    pub members: Vec<Member>,
    /// Only a streams group has any.
    pub subtopologies: Vec<Subtopology>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    pub partitions: Vec<(String, Vec<i32>)>,
    /// In a streams group: the tasks that it runs, and those whose state it keeps ready, such as `0_3`.
    pub active_tasks: Vec<String>,
    pub standby_tasks: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Subtopology {
    pub id: String,
    /// With the repartition topics that it reads.
    pub sources: Vec<String>,
    pub repartition_sinks: Vec<String>,
    pub changelogs: Vec<String>,
}

/// The ids of the members that hold each of a topic's partitions.
pub type Owners<'a> = BTreeMap<i32, Vec<&'a str>>;

impl Description {
    /// The partitions that count towards its lag, by topic: those that it has `committed` or been assigned, and
    /// if it subscribes, all others of their topics. `size` gives a topic's number of partitions.
    pub fn partitions<'a>(
        &'a self,
        committed: impl IntoIterator<Item = (&'a str, i32)>,
        size: impl Fn(&str) -> i32,
    ) -> BTreeMap<&'a str, Owners<'a>> {
        let mut topics = BTreeMap::<_, Owners<'_>>::new();
        for (topic, index) in committed {
            topics.entry(topic).or_default().entry(index).or_default();
        }
        for member in &self.members {
            for (topic, indexes) in &member.partitions {
                // A classic group's leader may assign what does not exist.
                let existing = 0..size(topic);
                for index in indexes.iter().filter(|it| existing.contains(it)) {
                    topics.entry(topic).or_default().entry(*index).or_default().push(&member.id);
                }
            }
        }
        for (topic, owners) in topics.iter_mut().filter(|_| self.subscribes) {
            (0..size(topic)).for_each(|index| _ = owners.entry(index).or_default());
        }
        topics
    }
}

impl Kind {
    /// How many of the offsets that a partition `holds` are still to be read. With no commit that is all of them,
    /// except in a share group, which chooses its start when it first reads.
    pub fn lag(self, committed: Option<i64>, holds: Range<i64>) -> i64 {
        let unread = if self == Self::Share { holds.end } else { holds.start };
        holds.end.saturating_sub(committed.unwrap_or(unread)).max(0)
    }
}

/// The member `$it` of any protocol's reply.
macro_rules! member {
    ($it:ident, $instance:expr, $partitions:expr) => {
        Member {
            instance: $instance.as_ref().map(StrBytes::to_string),
            partitions: $partitions.collect(),
            id: $it.member_id.to_string(),
            client: $it.client_id.to_string(),
            host: $it.client_host.trim_start_matches('/').to_owned(),
            active_tasks: Vec::new(),
            standby_tasks: Vec::new(),
        }
    };
}

fn description(kind: Kind, state: &str, assignor: &str, members: Vec<Member>) -> Description {
    let (state, assignor) = (state.to_owned(), assignor.to_owned());
    Description { kind, state, assignor, subscribes: true, members, subtopologies: Vec::new() }
}

/// Every version of an assignment begins as the first does.
fn assigned(mut bytes: Bytes) -> Option<Vec<(String, Vec<i32>)>> {
    bytes.try_get_i16().ok()?;
    let assignment: ConsumerProtocolAssignment = frame::decode(&mut bytes, 0).ok()?;
    let topics = assignment.assigned_partitions.into_iter();
    Some(topics.map(|it| (it.topic.to_string(), it.partitions)).collect())
}

impl From<classic::DescribedGroup> for Description {
    fn from(group: classic::DescribedGroup) -> Self {
        let subscribes = group.protocol_type.as_str() == "consumer";
        let members = group.members.into_iter().map(|it| {
            let partitions = assigned(it.member_assignment).filter(|_| subscribes);
            member!(it, it.group_instance_id, partitions.into_iter().flatten())
        });
        let (state, assignor) = (&group.group_state, &group.protocol_data);
        Self { subscribes, ..description(Kind::Classic, state, assignor, members.collect()) }
    }
}

impl From<consumer::DescribedGroup> for Description {
    fn from(group: consumer::DescribedGroup) -> Self {
        let members = group.members.into_iter().map(|it| {
            let topics = it.assignment.topic_partitions.into_iter();
            member!(it, it.instance_id, topics.map(|it| (it.topic_name.to_string(), it.partitions)))
        });
        description(Kind::Consumer, &group.group_state, &group.assignor_name, members.collect())
    }
}

impl From<share::DescribedGroup> for Description {
    fn from(group: share::DescribedGroup) -> Self {
        let members = group.members.into_iter().map(|it| {
            let topics = it.assignment.topic_partitions.into_iter();
            member!(it, None, topics.map(|it| (it.topic_name.to_string(), it.partitions)))
        });
        description(Kind::Share, &group.group_state, &group.assignor_name, members.collect())
    }
}

impl From<streams::Subtopology> for Subtopology {
    fn from(part: streams::Subtopology) -> Self {
        let names = |topics: Vec<streams::TopicInfo>| topics.into_iter().map(|it| it.name);
        let sources = part.source_topics.into_iter().chain(names(part.repartition_source_topics));
        Self {
            id: part.subtopology_id.to_string(),
            sources: sources.map(|it| it.to_string()).collect(),
            repartition_sinks: part
                .repartition_sink_topics
                .iter()
                .map(|it| it.to_string())
                .collect(),
            changelogs: names(part.state_changelog_topics).map(|it| it.to_string()).collect(),
        }
    }
}

fn task_names(tasks: &[streams::TaskIds]) -> Vec<String> {
    let each = tasks.iter().flat_map(|tasks| {
        tasks.partitions.iter().map(|index| format!("{}_{index}", tasks.subtopology_id))
    });
    each.collect()
}

impl From<streams::DescribedGroup> for Description {
    fn from(group: streams::DescribedGroup) -> Self {
        let parts = group.topology.and_then(|it| it.subtopologies).unwrap_or_default();
        let subtopologies = Vec::from_iter(parts.into_iter().map(Subtopology::from));
        let members = group.members.into_iter().map(|it| {
            // A task reads one partition of each source of its subtopology.
            let partitions = it.assignment.active_tasks.iter().flat_map(|tasks| {
                let parts = subtopologies.iter().filter(|it| it.id == *tasks.subtopology_id);
                parts.flat_map(|it| &it.sources).map(|it| (it.clone(), tasks.partitions.clone()))
            });
            Member {
                active_tasks: task_names(&it.assignment.active_tasks),
                standby_tasks: task_names(&it.assignment.standby_tasks),
                ..member!(it, it.instance_id, partitions)
            }
        });
        let (assignor, members) = (group.assignor_name.unwrap_or_default(), members.collect());
        Self { subtopologies, ..description(Kind::Streams, &group.group_state, &assignor, members) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_with_no_commit_counts_if_the_group_is_to_read_it() {
        let it = share::Member::default().with_member_id("m".into());
        let member = member!(it, None, [("t".to_owned(), vec![1, 7, -1])].into_iter());
        let mut group = description(Kind::Classic, "Stable", "range", vec![member]);
        let counted = |group: &Description| {
            let topics = group.partitions([("t", 0)], |_| 3);
            Vec::from_iter(topics["t"].iter().map(|(index, owners)| (*index, owners.len())))
        };
        assert_eq!(counted(&group), [(0, 0), (1, 1), (2, 0)]);
        group.subscribes = false;
        assert_eq!(counted(&group), [(0, 0), (1, 1)]);

        let lags = |kind: Kind| [None, Some(25), Some(99)].map(|it| kind.lag(it, 10..30));
        assert_eq!([lags(Kind::Classic), lags(Kind::Share)], [[20, 5, 0], [0, 5, 0]]);
    }
}
