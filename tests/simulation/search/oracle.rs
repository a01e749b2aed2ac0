//! Random records and queries, and the answers that consuming and filtering gives.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_harness::transactor::read_committed;
use alluvion_protocol::{
    admin::Request,
    records::Record,
    search::{Explanation, Found, Hit, Place, Query},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::simulation::world::{World, pass};

pub const PARTITIONS: i32 = 3;
const FIELDS: &[&str] = &["value.service", "value.at.zone", "header.trace", "key", "value"];

pub fn pick<T: Copy>(world: &World, choices: &[T]) -> T {
    choices[world.between(0..choices.len() as u64) as usize]
}

/// Words begin with each other, look like patterns, and differ only past what is sorted by.
fn word(world: &World) -> String {
    let stem = pick(world, &["", "a", "api", "a.*", "db", "\0", "é|(", "7", "long"]);
    let stem = if stem == "long" { stem.repeat(40) } else { stem.to_owned() };
    stem + pick(world, &["", "", "\0", "1", "z"])
}

pub fn random_record(world: &World) -> Record {
    let value = match world.between(0..10) {
        0 => None,
        1 => Some([word(world).as_bytes(), b"\xff"].concat()),
        2 => Some(json!({ "service": 7, "at": [word(world)] }).to_string().into()),
        3 => Some(json!({ "service": word(world), "at.zone": word(world) }).to_string().into()),
        _ => Some(
            json!({ "service": word(world), "at": { "zone": word(world) } }).to_string().into(),
        ),
    };
    let header = |_| (b"trace".to_vec(), world.chance(0.9).then(|| word(world).into()));
    Record {
        key: Some([word(world), world.between(0..3).to_string()].concat().into()),
        value,
        headers: (0..world.between(0..3)).map(header).collect(),
        timestamp: world.now_ms() / 100 * 100 - pick(world, &[0, 0, 0, 100, 30_000]),
        ..Record::default()
    }
}

fn random_query(world: &World) -> Query {
    let predicate = |_| {
        let (field, operator) = (pick(world, FIELDS), pick(world, &["=", "^="]));
        format!("{field}{operator}{}{}", word(world), if field == "key" { "1" } else { "" })
    };
    let ago = |ms| world.now_ms() / 100 * 100 - 100 * world.between(ms) as i64;
    Query {
        topic: "t".into(),
        predicates: (0..pick(world, &[0, 1, 1, 1, 2])).map(predicate).collect(),
        since_ms: world.chance(0.3).then(|| ago(200..800)),
        until_ms: world.chance(0.3).then(|| ago(0..200)),
        limit: world.chance(0.4).then(|| world.between(5..80)),
        counts: world.chance(0.2),
        ..Query::default()
    }
}

fn field_of(hit: &Hit, name: &str) -> Option<Vec<u8>> {
    match name {
        "key" => Some(hit.key.clone()?.0),
        "value" => Some(hit.value.clone()?.0),
        "header.trace" => Some(hit.headers.last()?.value.clone()?.0),
        _ => {
            let json: Value = serde_json::from_slice(&hit.value.as_ref()?.0).ok()?;
            let nested = json.pointer(&name["value".len()..].replace('.', "/"));
            match nested.or(json.get(&name["value.".len()..]))? {
                Value::String(text) => Some(text.clone().into()),
                number => Some(number.to_string().into()),
            }
        }
    }
}

fn matching(all: &BTreeMap<Place, Hit>, query: &Query) -> Vec<Hit> {
    let holds = |hit: &Hit, predicate: &str| {
        let (name, text) = predicate.split_once('=').unwrap();
        field_of(hit, name.trim_end_matches('^')).is_some_and(|value| {
            value == text.as_bytes() || (name.ends_with('^') && value.starts_with(text.as_bytes()))
        })
    };
    let times = query.since_ms.unwrap_or(i64::MIN)..query.until_ms.unwrap_or(i64::MAX);
    let matches = all.values().rev().filter(|hit| {
        times.contains(&hit.timestamp) && query.predicates.iter().all(|it| holds(hit, it))
    });
    matches.cloned().collect()
}

pub async fn ask<T: DeserializeOwned>(world: &Arc<World>, request: Request) -> anyhow::Result<T> {
    world.client().any().await?.admin(&request).await
}

pub async fn full_scan(world: &Arc<World>) -> BTreeMap<Place, Hit> {
    let mut all = BTreeMap::new();
    for index in 0..PARTITIONS {
        let read = async || {
            read_committed(&mut world.leader("t", index).await?, ("t", index), 1 << 20).await
        };
        let mut records = None;
        world
            .until("the partition is read", async || {
                records = read().await.ok();
                records.is_some()
            })
            .await;
        let hits = records.unwrap().into_iter().map(|record| Hit::new(index, record));
        all.extend(hits.map(|hit| (hit.place(), hit)));
    }
    all
}

/// All the pages as one.
async fn search(world: &Arc<World>, query: &Query) -> anyhow::Result<Found> {
    let mut all: Found = ask(world, Request::Search(query.clone())).await?;
    while all.next.is_some() {
        let next = Query { before: all.next, ..query.clone() };
        let page: Found = ask(world, Request::Search(next)).await?;
        assert!(Some(page.count) <= query.limit);
        (all.count, all.next) = (all.count + page.count, page.next);
        all.hits.extend(page.hits);
    }
    Ok(all)
}

/// Records may go, and transactions end, at any time. So a query counts only if the topic was the
/// same before it and after it.
pub async fn compare(world: &Arc<World>, queries: usize) -> Vec<Explanation> {
    let (mut used, mut before) = (Vec::new(), full_scan(world).await);
    for query in (0..queries).map(|_| random_query(world)) {
        let is_compared = async || {
            let found = search(world, &query).await;
            let expected = matching(&before, &query);
            let agrees = |found: &Found| {
                found.count == expected.len() as u64 && (query.counts || found.hits == expected)
            };
            match found {
                Ok(found) if agrees(&found) => used.push(found.explanation),
                Ok(found) => {
                    // A search is the first to hide records whose deletion a crash has interrupted.
                    pass(if found.count < expected.len() as u64 { 15_000 } else { 0 }).await;
                    let earlier = std::mem::replace(&mut before, full_scan(world).await);
                    let has_changed = matching(&before, &query) != expected;
                    assert!(has_changed, "{query:?} found {found:#?}, not {expected:#?}");
                    let was_there = |it: &Hit| {
                        [&earlier, &before].iter().any(|all| all.get(&it.place()) == Some(it))
                    };
                    assert!(found.hits.iter().all(was_there), "{query:?} found {found:#?}");
                    return false;
                }
                Err(_) => return false,
            }
            true
        };
        world.until("a search has been compared", is_compared).await;
    }
    used
}
