//! A group's members, offsets and lag.

use std::{collections::BTreeMap, ops::Range};

use alluvion_client::Client;
use alluvion_protocol::group::Kind;
use anyhow::Context;
use serde_json::{Value, json};

use super::protocols::find;
use crate::offsets::{Coordinator, EARLIEST, LATEST, offsets_at};

/// The offsets that each partition holds, for the topics that have been looked up.
pub type Bounds = BTreeMap<String, BTreeMap<i32, Range<i64>>>;

async fn look_up(client: &mut Client, topic: &str) -> anyhow::Result<BTreeMap<i32, Range<i64>>> {
    // One that has been deleted comes back with no partitions.
    let found = client.metadata(Some(&[topic]), false).await?.topics.pop().unwrap_or_default();
    let starts = offsets_at(client, &found, |_| true, EARLIEST).await?;
    let ends = offsets_at(client, &found, |_| true, LATEST).await?.into_iter();
    Ok(ends.filter_map(|(index, end)| Some((index, *starts.get(&index)?..end))).collect())
}

pub async fn describe(
    client: &mut Client,
    name: &str,
    bounds: &mut Bounds,
) -> anyhow::Result<Value> {
    let mut coordinator = Coordinator::find(client, name).await?;
    let group = find(&mut coordinator)
        .await?
        .with_context(|| format!("cannot describe {name:?}: there is no such group"))?;
    let (mut committed, mut lags) = (BTreeMap::new(), BTreeMap::new());
    if group.kind == Kind::Share {
        for (topic, (starts, lag)) in coordinator.share_offsets().await? {
            committed.insert(topic.clone(), starts);
            lags.insert(topic, lag);
        }
    } else {
        committed = coordinator.committed().await?;
    }
    let assigned = group.members.iter().flat_map(|it| &it.partitions).map(|(topic, _)| topic);
    for topic in committed.keys().chain(assigned) {
        if !bounds.contains_key(topic) {
            bounds.insert(topic.clone(), look_up(client, topic).await?);
        }
    }
    let with_offsets =
        committed.iter().flat_map(|(topic, it)| it.keys().map(move |index| (&**topic, *index)));
    let (mut partitions, mut total_lag) = (Vec::new(), 0);
    for (topic, owners) in group.partitions(with_offsets, |topic| bounds[topic].len() as i32) {
        for (index, members) in owners {
            let offset = committed.get(topic).and_then(|it| it.get(&index)).copied();
            let holds = bounds[topic].get(&index);
            // A share group may be done with records that follow its offset.
            let lag = lags.get(topic).and_then(|it| it.get(&index)).map(|lag| *lag.max(&0));
            let lag = lag.or(holds.map(|holds| group.kind.lag(offset, holds.clone())));
            total_lag += lag.unwrap_or(0);
            partitions.push(json!({
                "topic": topic,
                "partition": index,
                "offset": offset,
                "end_offset": holds.map(|it| it.end),
                "lag": lag,
                "member": (!members.is_empty()).then(|| members.join(",")),
            }));
        }
    }
    let members = group.members.iter().map(|member| {
        json!({
            "member": member.id,
            "instance": member.instance,
            "client": member.client,
            "host": member.host,
            "partitions": member.partitions.iter().map(|(_, indexes)| indexes.len()).sum::<usize>(),
        })
    });
    Ok(json!({
        "group": name,
        "type": group.kind,
        "state": group.state,
        "assignor": Some(&group.assignor).filter(|assignor| !assignor.is_empty()),
        "lag": total_lag,
        "members": members.collect::<Value>(),
        "partitions": partitions,
    }))
}
