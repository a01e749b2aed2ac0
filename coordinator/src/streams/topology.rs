//! A topology as a member sends it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::{
    ResponseError::{InvalidRequest, StreamsInvalidTopology},
    messages::{TopicName, streams_group_heartbeat_request as sent},
};

use crate::{
    Refusal,
    records::streams::{InternalTopic, Subtopology, Topology},
    refusal::refuse,
};

const MAX_SUBTOPOLOGIES: usize = 1000;

impl Subtopology {
    /// The topics that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        self.sources.iter().chain(self.repartition_sources.iter().map(|topic| &topic.name))
    }

    fn parse(sent: &sent::Subtopology) -> Result<Self, Refusal> {
        let names = |names: &[TopicName]| names.iter().map(|name| name.to_string()).collect();
        let internal = |topics: &[sent::TopicInfo]| {
            let topics = topics.iter().map(|topic| InternalTopic {
                name: topic.name.to_string(),
                partitions: topic.partitions.max(0),
                replication_factor: topic.replication_factor.max(0),
                configs: topic
                    .topic_configs
                    .iter()
                    .map(|it| (it.key.to_string(), it.value.to_string()))
                    .collect(),
            });
            BTreeMap::from_iter(topics.map(|topic| (topic.name.clone(), topic)))
                .into_values()
                .collect()
        };
        if !sent.source_topic_regex.is_empty() {
            return refuse(
                InvalidRequest,
                "as in Kafka, a streams group cannot subscribe to a pattern",
            );
        }
        if sent.state_changelog_topics.iter().any(|topic| topic.partitions != 0) {
            return refuse(
                StreamsInvalidTopology,
                "a changelog's number of partitions must be left open",
            );
        }
        let copartitioned = sent.copartition_groups.iter().map(|group| {
            let sources = group.source_topics.iter().map(|at| sent.source_topics.get(*at as usize));
            let repartitioned = group.repartition_source_topics.iter();
            let repartitioned = repartitioned
                .map(|at| Some(&sent.repartition_source_topics.get(*at as usize)?.name));
            let names = sources.chain(repartitioned).collect::<Option<BTreeSet<_>>>()?;
            Some(names.into_iter().map(|name| name.to_string()).collect())
        });
        let Some(copartitioned) = copartitioned.collect::<Option<BTreeSet<_>>>() else {
            return refuse(
                StreamsInvalidTopology,
                "a copartition group names a topic that is not there",
            );
        };
        Ok(Self {
            id: sent.subtopology_id.to_string(),
            sources: names(&sent.source_topics),
            repartition_sources: internal(&sent.repartition_source_topics),
            repartition_sinks: names(&sent.repartition_sink_topics),
            changelogs: internal(&sent.state_changelog_topics),
            copartitioned,
        })
    }
}

impl Topology {
    pub fn parse(sent: &sent::Topology) -> Result<Self, Refusal> {
        if sent.subtopologies.len() > MAX_SUBTOPOLOGIES {
            return refuse(StreamsInvalidTopology, "a topology has at most 1,000 subtopologies");
        }
        let mut parts: Vec<_> =
            sent.subtopologies.iter().map(Subtopology::parse).collect::<Result<_, _>>()?;
        parts.sort_by(|a, b| a.id.cmp(&b.id));
        if parts.windows(2).any(|pair| pair[0].id == pair[1].id) {
            return refuse(StreamsInvalidTopology, "two subtopologies have the same id");
        }
        let topology = Self { epoch: sent.epoch, parts };
        let counts = topology.counts(|_| 1);
        let is_fed = |part: &Subtopology| {
            part.inputs().next().is_some() && part.inputs().all(|name| counts.contains_key(name))
        };
        if !topology.parts.iter().all(is_fed) {
            return refuse(
                StreamsInvalidTopology,
                "a subtopology reads no topic, or one that nothing writes to",
            );
        }
        Ok(topology)
    }

    /// The partitions of each topic that is read. One for repartitioning that leaves the number open gets as
    /// many as the largest input of the subtopology that writes to it.
    pub(super) fn counts(&self, of_source: impl Fn(&str) -> i32) -> BTreeMap<&String, i32> {
        let sources =
            self.parts.iter().flat_map(|part| &part.sources).map(|name| (name, of_source(name)));
        let fixed = self
            .parts
            .iter()
            .flat_map(|part| &part.repartition_sources)
            .filter(|it| it.partitions > 0);
        let mut counts =
            BTreeMap::from_iter(sources.chain(fixed.map(|it| (&it.name, it.partitions))));
        let mut waiting = Vec::from_iter(&self.parts);
        // Only in a loop of topics does a subtopology go by some of its inputs.
        while let Some(at) = [usize::MAX, 1].into_iter().find_map(|enough| {
            waiting.iter().position(|part| {
                let known = part.inputs().filter(|name| counts.contains_key(name)).count();
                known >= enough.min(part.inputs().count())
            })
        }) {
            let part = waiting.remove(at);
            let most =
                part.inputs().filter_map(|name| counts.get(name).copied()).max().unwrap_or(1);
            part.repartition_sinks.iter().for_each(|sink| _ = counts.entry(sink).or_insert(most));
        }
        counts
    }

    pub(super) fn place_of(&self, id: &str) -> Option<u16> {
        self.parts.binary_search_by(|part| part.id.as_str().cmp(id)).ok().map(|at| at as u16)
    }
}
