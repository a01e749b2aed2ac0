//! One picture of a group, whichever protocol it runs.

use alluvion_client::{check, only};
use alluvion_protocol::frame;
use bytes::{Buf, Bytes};
use kafka_protocol::{
    ResponseError::{self, GroupIdNotFound},
    messages::{
        ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest,
        ShareGroupDescribeRequest, StreamsGroupDescribeRequest,
    },
    protocol::StrBytes,
};

use crate::offsets::Coordinator;

pub struct Group {
    pub kind: &'static str,
    pub state: StrBytes,
    pub assignor: StrBytes,
    pub members: Vec<Member>,
}

pub struct Member {
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub client: StrBytes,
    pub host: StrBytes,
    pub partitions: Vec<(String, Vec<i32>)>,
}

/// Sends one protocol's request to describe. It gives `None` if the group is not of that protocol.
macro_rules! described {
    ($coordinator:ident, $request:expr, $version:literal) => {{
        let group = only($coordinator.connection.call($version, &$request).await?.groups, "group")?;
        if group.error_code == GroupIdNotFound.code() {
            None
        } else {
            check(group.error_code, group.error_message.as_ref())?;
            Some(group)
        }
    }};
}

/// A member of any protocol but the classic one.
macro_rules! member {
    ($it:ident, $instance:expr, $partitions:expr) => {
        Member {
            instance: $instance,
            partitions: $partitions.collect(),
            id: $it.member_id,
            client: $it.client_id,
            host: $it.client_host,
        }
    };
}

impl Group {
    pub fn is_share(&self) -> bool {
        self.kind == "share"
    }

    /// The inner error says that there is no such group.
    pub async fn find(
        coordinator: &mut Coordinator,
    ) -> anyhow::Result<Result<Self, ResponseError>> {
        let ids = vec![coordinator.group.clone()];
        let request = DescribeGroupsRequest::default().with_groups(ids.clone());
        if let Some(group) = described!(coordinator, request, 6) {
            let has_consumers = group.protocol_type.as_str() == "consumer";
            let members = group.members.into_iter().map(|it| {
                let partitions = assigned(it.member_assignment).filter(|_| has_consumers);
                member!(it, it.group_instance_id, partitions.into_iter().flatten())
            });
            let (state, assignor) = (group.group_state, group.protocol_data);
            return Ok(Ok(Self { kind: "classic", state, assignor, members: members.collect() }));
        }
        if coordinator.group.is_empty() {
            return Ok(Err(GroupIdNotFound));
        }
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids.clone());
        if let Some(group) = described!(coordinator, request, 0) {
            let members = group.members.into_iter().map(|it| {
                let topics = it.assignment.topic_partitions.into_iter();
                member!(
                    it,
                    it.instance_id,
                    topics.map(|it| (it.topic_name.to_string(), it.partitions))
                )
            });
            let (state, assignor) = (group.group_state, group.assignor_name);
            return Ok(Ok(Self { kind: "consumer", state, assignor, members: members.collect() }));
        }
        let request = ShareGroupDescribeRequest::default().with_group_ids(ids.clone());
        if let Some(group) = described!(coordinator, request, 1) {
            let members = group.members.into_iter().map(|it| {
                let topics = it.assignment.topic_partitions.into_iter();
                member!(it, None, topics.map(|it| (it.topic_name.to_string(), it.partitions)))
            });
            let (state, assignor) = (group.group_state, group.assignor_name);
            return Ok(Ok(Self { kind: "share", state, assignor, members: members.collect() }));
        }
        let request = StreamsGroupDescribeRequest::default().with_group_ids(ids);
        let Some(group) = described!(coordinator, request, 1) else {
            return Ok(Err(GroupIdNotFound));
        };
        let parts = group.topology.and_then(|it| it.subtopologies).unwrap_or_default();
        // A task reads one partition of each source of its subtopology.
        let sources = |id: StrBytes| {
            parts.iter().filter(move |it| it.subtopology_id == id).flat_map(|it| {
                let repartitions =
                    it.repartition_source_topics.iter().map(|it| it.name.to_string());
                it.source_topics.iter().map(|name| name.to_string()).chain(repartitions)
            })
        };
        let members = group.members.into_iter().map(|it| {
            let partitions = it.assignment.active_tasks.into_iter().flat_map(|tasks| {
                sources(tasks.subtopology_id).map(move |topic| (topic, tasks.partitions.clone()))
            });
            member!(it, it.instance_id, partitions)
        });
        let (state, assignor) = (group.group_state, group.assignor_name.unwrap_or_default());
        Ok(Ok(Self { kind: "streams", state, assignor, members: members.collect() }))
    }
}

/// Every version of an assignment begins as the first does.
fn assigned(mut bytes: Bytes) -> Option<Vec<(String, Vec<i32>)>> {
    bytes.try_get_i16().ok()?;
    let assignment: ConsumerProtocolAssignment = frame::decode(&mut bytes, 0).ok()?;
    let topics = assignment.assigned_partitions.into_iter();
    Some(topics.map(|it| (it.topic.to_string(), it.partitions)).collect())
}
