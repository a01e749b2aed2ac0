//! Searches a topic for one key after another, with the CLI.

use std::time::Duration;

use rand::RngExt;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::Role;
use crate::{
    history::{Kind, RecordId, SHARED_KEYS, Search},
    stage::REQUEST_LIMIT,
};

async fn search(Role { stage, name, targets, .. }: &Role, key: u32) -> anyhow::Result<()> {
    let mut searches = Vec::from_iter(targets.iter().map(|target| {
        let known_before = stage.history.lock().logs[target.log].known_committed;
        Search { log: target.log, key, known_before, found: Vec::new() }
    }));
    let command = format!("search {} --where key={key} --decode --output json", targets[0].topic);
    let began = stage.now();
    for line in timeout(REQUEST_LIMIT, stage.cli(&command)).await??.lines() {
        let record: Value = serde_json::from_str(line)?;
        let id = record["value"]["text"].as_str().and_then(|it| RecordId::parse(it.as_bytes()));
        let Some(((partition, offset), id)) =
            record["partition"].as_u64().zip(record["offset"].as_i64()).zip(id)
        else {
            stage.report(Kind::Foreign, format!("{name}: {line}"));
            continue;
        };
        searches[partition as usize].found.push((offset, id));
    }
    targets.iter().for_each(|target| stage.progressed(name, target.log, began));
    stage.history.lock().searches.extend(searches);
    Ok(())
}

pub async fn run(role: Role) {
    let mut random = role.stage.generator();
    while !role.stage.is_over() {
        let _ = search(&role, random.random_range(0..SHARED_KEYS)).await;
        sleep(Duration::from_secs(1)).await;
    }
}
