//! One picture of a group, whichever protocol it runs.

use alluvion_client::only;
use std::collections::{BTreeMap, BTreeSet};

use alluvion_client::{Client, check};
use alluvion_protocol::frame;
use anyhow::Context;
use bytes::{Buf, Bytes};
use kafka_protocol::{
    ResponseError::GroupIdNotFound,
    messages::{ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DescribeGroupsRequest},
    protocol::StrBytes,
};
use serde_json::{Value, json};

use crate::offsets::{Coordinator, LATEST, Offsets, offsets_at};

/// The end offsets of the topics that have been looked up.
pub type Ends = BTreeMap<String, Offsets>;

struct Group {
    kind: &'static str,
    state: StrBytes,
    assignor: StrBytes,
    members: Vec<Member>,
}

struct Member {
    id: StrBytes,
    instance: Option<StrBytes>,
    client: StrBytes,
    host: StrBytes,
    partitions: Vec<(String, Vec<i32>)>,
}

pub async fn describe(client: &mut Client, name: &str, ends: &mut Ends) -> anyhow::Result<Value> {
    let mut coordinator = Coordinator::find(client, name).await?;
    let group = match consumer(&mut coordinator).await? {
        Some(group) => group,
        None => classic(&mut coordinator).await?,
    };
    let committed = coordinator.committed().await?;
    let mut owners = BTreeMap::new();
    for member in &group.members {
        for (topic, indexes) in &member.partitions {
            owners.extend(indexes.iter().map(|index| ((topic, *index), member.id.as_str())));
        }
    }
    let with_offsets =
        committed.iter().flat_map(|(topic, it)| it.keys().map(move |index| (topic, *index)));
    let (mut partitions, mut total_lag) = (Vec::new(), 0);
    for (topic, index) in with_offsets.chain(owners.keys().copied()).collect::<BTreeSet<_>>() {
        if !ends.contains_key(topic) {
            // One that has been deleted comes back with no partitions.
            let found =
                client.metadata(Some(&[topic]), false).await?.topics.pop().unwrap_or_default();
            ends.insert(topic.clone(), offsets_at(client, &found, |_| true, LATEST).await?);
        }
        let (offset, end) =
            (committed.get(topic).and_then(|it| it.get(&index)), ends[topic].get(&index));
        let lag = end.zip(offset).map(|(end, offset)| (end - offset).max(0));
        total_lag += lag.unwrap_or(0);
        partitions.push(json!({
            "topic": topic,
            "partition": index,
            "offset": offset,
            "end_offset": end,
            "lag": lag,
            "member": owners.get(&(topic, index)),
        }));
    }
    let members = group.members.iter().map(|member| {
        json!({
            "member": member.id.as_str(),
            "instance": member.instance.as_deref(),
            "client": member.client.as_str(),
            "host": member.host.trim_start_matches('/'),
            "partitions": member.partitions.iter().map(|(_, indexes)| indexes.len()).sum::<usize>(),
        })
    });
    Ok(json!({
        "group": name,
        "type": group.kind,
        "state": group.state.as_str(),
        "assignor": Some(group.assignor.as_str()).filter(|assignor| !assignor.is_empty()),
        "lag": total_lag,
        "members": members.collect::<Value>(),
        "partitions": partitions,
    }))
}

async fn consumer(coordinator: &mut Coordinator) -> anyhow::Result<Option<Group>> {
    let request =
        ConsumerGroupDescribeRequest::default().with_group_ids(vec![coordinator.group.clone()]);
    let groups = coordinator.connection.call(0, &request).await?.groups;
    let group = only(groups, "group")?;
    if group.error_code == GroupIdNotFound.code() || coordinator.group.is_empty() {
        return Ok(None);
    }
    check(group.error_code, group.error_message.as_ref())?;
    let members = group.members.into_iter().map(|member| {
        let topics = member.assignment.topic_partitions.into_iter();
        Member {
            id: member.member_id,
            instance: member.instance_id,
            client: member.client_id,
            host: member.client_host,
            partitions: topics.map(|it| (it.topic_name.to_string(), it.partitions)).collect(),
        }
    });
    let (state, assignor) = (group.group_state, group.assignor_name);
    Ok(Some(Group { kind: "consumer", state, assignor, members: members.collect() }))
}

async fn classic(coordinator: &mut Coordinator) -> anyhow::Result<Group> {
    let request = DescribeGroupsRequest::default().with_groups(vec![coordinator.group.clone()]);
    let groups = coordinator.connection.call(6, &request).await?.groups;
    let group = only(groups, "group")?;
    check(group.error_code, group.error_message.as_ref())
        .with_context(|| format!("cannot describe {:?}", coordinator.group.as_str()))?;
    let has_consumers = group.protocol_type.as_str() == "consumer";
    let members = group.members.into_iter().map(|member| Member {
        id: member.member_id,
        instance: member.group_instance_id,
        client: member.client_id,
        host: member.client_host,
        partitions: assigned(member.member_assignment)
            .filter(|_| has_consumers)
            .unwrap_or_default(),
    });
    let (state, assignor) = (group.group_state, group.protocol_data);
    Ok(Group { kind: "classic", state, assignor, members: members.collect() })
}

/// Every version of an assignment begins as the first does.
fn assigned(mut bytes: Bytes) -> Option<Vec<(String, Vec<i32>)>> {
    bytes.try_get_i16().ok()?;
    let assignment: ConsumerProtocolAssignment = frame::decode(&mut bytes, 0).ok()?;
    let topics = assignment.assigned_partitions.into_iter();
    Some(topics.map(|it| (it.topic.to_string(), it.partitions)).collect())
}
