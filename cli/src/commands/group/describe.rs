//! A group's members, offsets and lag.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_client::Client;
use anyhow::Context;
use serde_json::{Value, json};

use super::protocols::Group;
use crate::offsets::{Coordinator, LATEST, Offsets, offsets_at};

/// The end offsets of the topics that have been looked up.
pub type Ends = BTreeMap<String, Offsets>;

pub async fn describe(client: &mut Client, name: &str, ends: &mut Ends) -> anyhow::Result<Value> {
    let mut coordinator = Coordinator::find(client, name).await?;
    let group = Group::find(&mut coordinator)
        .await?
        .with_context(|| format!("cannot describe {name:?}: there is no such group"))?;
    let (mut committed, mut lags) = (BTreeMap::new(), BTreeMap::new());
    if group.is_share() {
        for (topic, (starts, lag)) in coordinator.share_offsets().await? {
            committed.insert(topic.clone(), starts);
            lags.insert(topic, lag);
        }
    } else {
        committed = coordinator.committed().await?;
    }
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for member in &group.members {
        for (topic, indexes) in &member.partitions {
            for index in indexes {
                owners.entry((topic, *index)).or_default().push(member.id.as_str());
            }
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
        // A share group may be done with records that follow its offset.
        let lag = lags.get(topic).and_then(|it| it.get(&index)).copied();
        let lag = lag.or(end.zip(offset).map(|(end, offset)| end - offset)).map(|lag| lag.max(0));
        total_lag += lag.unwrap_or(0);
        partitions.push(json!({
            "topic": topic,
            "partition": index,
            "offset": offset,
            "end_offset": end,
            "lag": lag,
            "member": owners.get(&(topic, index)).map(|members| members.join(",")),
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
