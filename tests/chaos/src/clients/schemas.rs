//! Registers schemas at one broker, reads them at another, and deletes the old ones.

use std::time::Duration;

use alluvion_harness::Registry;
use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Role, topics::TYPED};
use crate::{
    history::{Kind, Registered},
    stage::{REQUEST_LIMIT, Stage},
};

const KEPT: usize = 20;

/// Asks any member.
async fn call(stage: &Stage, request: &str, body: &Value) -> anyhow::Result<(u16, Value)> {
    timeout(REQUEST_LIMIT, Registry::at(stage.any_addresses().admin).try_call(request, body))
        .await?
}

async fn register(stage: &Stage, subject: &str, name: &str) -> anyhow::Result<u64> {
    let schema =
        json!({ "type": "record", "name": name, "fields": [{ "name": "text", "type": "string" }] });
    let (request, body) =
        (format!("POST /subjects/{subject}/versions"), json!({ "schema": schema.to_string() }));
    let answer = call(stage, &request, &body).await?.1;
    answer["id"].as_u64().with_context(|| answer.to_string())
}

pub async fn register_typed(stage: &Stage) -> Option<u32> {
    let register = async || Ok(register(stage, &format!("{TYPED}-value"), TYPED).await? as u32);
    stage.insist(Kind::Unavailable, register).await
}

/// A broker may fail to answer, but must not answer wrongly.
async fn read_back(stage: &Stage, Registered { id, name, .. }: &Registered) -> anyhow::Result<()> {
    let (status, answer) = call(stage, &format!("GET /schemas/ids/{id}"), &Value::Null).await?;
    ensure!([200, 404].contains(&status), "{answer}");
    if !answer["schema"].as_str().is_some_and(|it| it.contains(&format!("\"{name}\""))) {
        stage
            .report(Kind::Lost, format!("the schema {name} had id {id}, which now gives {answer}"));
    }
    Ok(())
}

async fn turn(role: &Role) -> anyhow::Result<()> {
    let (stage, began) = (&role.stage, role.stage.now());
    let name = format!("at_{}", began.as_micros());
    let schema =
        Registered { id: register(stage, &name, &name).await?, name, may_be_deleted: false };
    stage.history.lock().schemas.push(schema.clone());
    read_back(stage, &schema).await?;
    stage.progressed(role.name, role.targets[0].log, began);
    let old = stage.history.lock().schemas.iter_mut().rev().nth(KEPT).map(|old| {
        old.may_be_deleted = true;
        old.name.clone()
    });
    for query in old.iter().flat_map(|name| [name.clone(), format!("{name}?permanent=true")]) {
        call(stage, &format!("DELETE /subjects/{query}"), &Value::Null).await?;
    }
    Ok(())
}

pub async fn run(role: Role) {
    while !role.stage.is_over() {
        let _ = turn(&role).await;
        sleep(Duration::from_millis(500)).await;
    }
}

/// Reads every schema that should be left.
pub async fn confirm(stage: &Stage) {
    let all = stage.history.lock().schemas.clone();
    for schema in all.iter().filter(|it| !it.may_be_deleted) {
        stage.insist(Kind::Unavailable, async || read_back(stage, schema).await).await;
    }
}
