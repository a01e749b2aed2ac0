//! Consumer, share and streams groups.

use alluvion_protocol::group;
use alluvion_security::acl::{Kind, Operation::*};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Answer, Visitor, asked::Asked, missing, respond, unavailable};
use crate::inquiry::groups::{Group, total_lag};

/// A row of the list names this many of its group's topics.
const NAMED_TOPICS: usize = 5;

fn sees_topic(visitor: &Visitor, topic: &str) -> bool {
    visitor.may(Describe, Kind::Topic, topic)
}

/// A group with its lag, in the topics that the visitor may see.
struct Seen {
    group: Group,
    has_hidden_topics: bool,
}

/// Also says whether all their coordinators have answered.
async fn described(visitor: &Visitor, names: &[String]) -> (Vec<Seen>, bool) {
    let inquiry = &visitor.backend.inquiry;
    let (mut groups, is_whole) = inquiry.groups(names.iter().cloned().collect()).await;
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    let hidden = Vec::from_iter(groups.iter_mut().map(|group| {
        group.topics.extract_if(.., |topic, _| !sees_topic(visitor, topic)).count() > 0
    }));
    inquiry.add_lag(&mut groups).await;
    let seen = groups.into_iter().zip(hidden);
    (seen.map(|(group, has_hidden_topics)| Seen { group, has_hidden_topics }).collect(), is_whole)
}

/// The topics without which Kafka's requests do not describe the group.
fn topics_in_use(description: &group::Description) -> impl Iterator<Item = &String> {
    let members = description.members.iter().filter(|_| description.kind != group::Kind::Classic);
    let parts = description.subtopologies.iter();
    let of_topology = parts.flat_map(|it| [&it.sources, &it.repartition_sinks, &it.changelogs]);
    members.flat_map(|it| it.partitions.iter().map(|(topic, _)| topic)).chain(of_topology.flatten())
}

fn summary(Seen { group, has_hidden_topics }: &Seen) -> Value {
    json!({
        "name": group.name,
        "protocol": group.description.kind,
        "state": group.description.state,
        "members": group.description.members.len(),
        "topics": Vec::from_iter(group.topics.keys().take(NAMED_TOPICS)),
        "topic_count": group.topics.len(),
        "lag": total_lag(group.topics.values().flatten()).filter(|_| !has_hidden_topics),
    })
}

pub async fn list(visitor: Visitor, asked: Asked) -> Answer {
    let ((mut all, has_all_names), passes) =
        (visitor.backend.inquiry.group_names().await, asked.filter());
    all.retain(|it| {
        asked.text("protocol").is_none_or(|wanted| it.protocol == wanted) && passes(&it.name)
    });
    let (count, names) = (all.len(), all.into_iter().map(|it| it.name));
    let mut page =
        asked.page("from", names.filter(|name| visitor.may(Describe, Kind::Group, name)))?;
    if visitor.may_do_all() {
        page = page.of_length(count);
    }
    let (groups, has_all_rows) = described(&visitor, &page.rows).await;
    respond(json!({
        "is_whole": has_all_names && has_all_rows,
        "groups": page.with(groups.iter().map(summary)),
    }))
}

pub async fn one(visitor: Visitor, asked: Asked) -> Answer {
    let (name, passes) = (asked.name(), asked.filter());
    visitor.demand(Describe, Kind::Group, name)?;
    let (mut found, is_whole) = described(&visitor, &[name.to_owned()]).await;
    let seen = match (found.pop(), is_whole) {
        (Some(seen), _) => seen,
        (None, true) => return Err(missing("group")),
        (None, false) => return Err(unavailable("the group's coordinator does not answer")),
    };
    let group = &seen.group;
    if !topics_in_use(&group.description).all(|topic| sees_topic(&visitor, topic)) {
        let cause = "this group's page needs an ACL that allows describe on each of its topics";
        return Err((StatusCode::FORBIDDEN, cause.to_owned()));
    }
    let positions =
        group.topics.iter().flat_map(|(topic, all)| all.iter().map(move |it| (topic, it)));
    let positions = asked.page(
        "from",
        positions.filter(|(topic, it)| {
            passes(&format!("{topic} {}", it.partition)) || it.members.iter().any(|id| passes(id))
        }),
    )?;
    let members = group.description.members.iter();
    let members = asked.page(
        "members_from",
        members.filter(|it| passes(&it.id) || passes(&it.client) || passes(&it.host)),
    )?;
    let member = |it: &&group::Member| {
        let seen = it.partitions.iter().filter(|(topic, _)| group.topics.contains_key(topic));
        json!({
            "id": it.id,
            "instance": it.instance,
            "client": it.client,
            "host": it.host,
            "partitions": seen.map(|(_, indexes)| indexes.len()).sum::<usize>(),
            "active_tasks": it.active_tasks,
            "standby_tasks": it.standby_tasks,
        })
    };
    let cluster = visitor.backend.controller.image();
    let config = Some(cluster.group_config(name)).filter(|_| {
        group.description.kind == group::Kind::Share
            && visitor.may(DescribeConfigs, Kind::Group, name)
    });
    respond(json!({
        "group": summary(&seen),

        "coordinator": visitor.backend.inquiry.coordinator_of(name),
        "positions": positions.with(positions.rows.iter().map(|(topic, it)| json!({ "topic": topic, "at": it }))),
        "members": members.with(members.rows.iter().map(member)),
        "subtopologies": group.description.subtopologies,
        "delivery": config.map(|it| json!({
            "lock_seconds": it.lock_duration().as_secs_f64(),
            "attempts": it.delivery_limit(),
            "dead_letter_topic": it.dead_letter_topic(),
        })),
    }))
}
