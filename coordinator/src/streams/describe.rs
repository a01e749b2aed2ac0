//! A streams group as StreamsGroupDescribe shows it.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::streams_group_describe_response::*;

use super::{Streams, heartbeat::by_part};
use crate::{
    records::streams::{InternalTopic, Role, Task},
    turn::text,
};

fn pairs(pairs: &BTreeMap<String, String>) -> Vec<KeyValue> {
    pairs
        .iter()
        .map(|(key, value)| KeyValue::default().with_key(text(key)).with_value(text(value)))
        .collect()
}

impl Streams {
    pub fn describe(&self) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let (about, target) =
                (&member.about, member.target.iter().map(|(task, role)| (*task, *role)));
            let endpoint = about
                .endpoint
                .as_ref()
                .map(|(host, port)| Endpoint::default().with_host(text(host)).with_port(*port));
            Member::default()
                .with_member_id(text(id))
                .with_member_epoch(member.epoch)
                .with_instance_id(about.instance_id.as_deref().map(text))
                .with_rack_id(about.rack_id.as_deref().map(text))
                .with_client_id(text(&about.client_id))
                .with_client_host(text(&about.host))
                .with_topology_epoch(about.topology_epoch)
                .with_process_id(text(&about.process_id))
                .with_user_endpoint(endpoint)
                .with_client_tags(pairs(&about.tags))
                .with_task_offsets(self.offsets(id, 0))
                .with_task_end_offsets(self.offsets(id, 1))
                .with_assignment(self.assignment(member.roles()))
                .with_target_assignment(self.assignment(target))
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.header.epochs.epoch)
            .with_assignment_epoch(self.header.epochs.assignment_epoch)
            .with_assignor_name(Some("sticky".into()))
            .with_topology(Some(self.described_topology()))
            .with_members(members.collect())
    }

    fn offsets(&self, id: &str, list: usize) -> Vec<TaskOffset> {
        let positions = self.positions.get(id).into_iter().flat_map(|lists| &lists[list]);
        let offsets = positions.map(|((part, index), offset)| {
            let task = TaskOffset::default()
                .with_subtopology_id(text(&self.topology.parts[usize::from(*part)].id));
            task.with_partition(*index).with_offset(*offset)
        });
        offsets.collect()
    }

    fn assignment(&self, tasks: impl Iterator<Item = (Task, Role)> + Clone) -> Assignment {
        let [active, standby] = [Role::Active, Role::Standby].map(|role| {
            let parts = by_part(tasks.clone(), role).into_iter().map(|(part, indexes)| {
                TaskIds::default()
                    .with_subtopology_id(text(&self.topology.parts[part].id))
                    .with_partitions(indexes)
            });
            parts.collect()
        });
        Assignment::default().with_active_tasks(active).with_standby_tasks(standby)
    }

    fn described_topology(&self) -> Topology {
        let names = |names: &BTreeSet<String>| names.iter().map(|name| text(name).into()).collect();
        let plan = Some(self.plan()).filter(|plan| plan.hindrance.is_none());
        let internal = |topics: &[InternalTopic]| {
            let topics = topics.iter().map(|topic| {
                let topic = plan.and_then(|plan| plan.internal.get(&topic.name)).unwrap_or(topic);
                TopicInfo::default()
                    .with_name(text(&topic.name).into())
                    .with_partitions(topic.partitions)
                    .with_replication_factor(topic.replication_factor)
                    .with_topic_configs(pairs(&topic.configs))
            });
            topics.collect()
        };
        let parts = self.topology.parts.iter().map(|part| {
            Subtopology::default()
                .with_subtopology_id(text(&part.id))
                .with_source_topics(names(&part.sources))
                .with_repartition_sink_topics(names(&part.repartition_sinks))
                .with_repartition_source_topics(internal(&part.repartition_sources))
                .with_state_changelog_topics(internal(&part.changelogs))
        });
        Topology::default()
            .with_epoch(self.topology.epoch)
            .with_subtopologies(Some(parts.collect()))
    }
}
