//! Schemas are registered through every broker under random faults, and then every disk is lost. Any id that
//! a client has been told must keep its schema. `SEED` chooses the seeds.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_protocol::{admin::Request, schema::Call};
use serde_json::{Value, json};
use tokio::{task::spawn_local, time::timeout};

use super::{
    cluster::{SETTINGS, run_seeds},
    faults::{inflict, mend, unreliable_store},
    restores::lose_all_and_restore,
    workload::REQUEST_TIMEOUT,
    world::{World, pass},
};

/// `None` unless a broker has answered.
async fn call(world: &Arc<World>, method: &str, path: String, body: Value) -> Option<(u16, Value)> {
    let request =
        Request::Registry(Call { method: method.to_owned(), path, body: body.to_string() });
    let ask = async {
        let mut client = world.client_of(0);
        client.metadata(Some(&[]), false).await?;
        client.to(world.between(0..3) as i32).await?.admin(&request).await
    };
    timeout(2 * REQUEST_TIMEOUT, ask).await.ok()?.ok()
}

fn schema(size: u64) -> String {
    json!({ "name": "F", "size": size, "type": "fixed" }).to_string()
}

/// Returns the ids that it has been told, with their schemas. Other clients bring some of the same.
async fn register(world: Arc<World>) -> Vec<(u64, String)> {
    let (mut told, mut round) = (Vec::new(), 0);
    while world.is_faulty() {
        round += 1;
        let (size, path) =
            (round + world.between(0..4), ["/versions", ""][world.between(0..2) as usize]);
        if let Some((200, answer)) = call(
            &world,
            "POST",
            format!("/subjects/s{size}{path}"),
            json!({ "schema": schema(size) }),
        )
        .await
        {
            let id = answer["id"].as_u64().unwrap();
            told.push((id, schema(size)));
            if let Some((404, _)) =
                call(&world, "GET", format!("/schemas/ids/{id}"), Value::Null).await
            {
                world.violate(format!("schemas: a broker does not know id {id}"));
            }
        }
        pass(world.between(0..300)).await;
    }
    told
}

async fn scenario(world: Arc<World>) {
    let mut members = vec![0, 1, 2];
    world.start_cluster(3, SETTINGS).await;
    world.set_faulty(true);
    unreliable_store(&world);
    let clients = [(); 3].map(|()| spawn_local(register(world.clone())));
    for _ in 0..3 {
        pass(world.between(0..3000)).await;
        inflict(&world, &mut members).await;
        pass(world.between(100..5000)).await;
        mend(&world, &members);
    }
    pass(world.between(0..6000)).await;
    lose_all_and_restore(&world, 3).await;
    pass(3000).await;
    world.set_faulty(false);
    mend(&world, &[0, 1, 2]);
    let mut all = BTreeMap::new();
    for client in clients {
        for (id, schema) in client.await.unwrap() {
            if all.insert(id, schema.clone()).is_some_and(|other| other != schema) {
                world.violate(format!("schemas: id {id} was given twice"));
            }
        }
    }
    for (id, schema) in &all {
        let is_there = async || {
            (0..3).for_each(|node| world.start(node));
            call(&world, "GET", format!("/schemas/ids/{id}"), Value::Null)
                .await
                .is_some_and(|it| it.1["schema"] == *schema)
        };
        if !world.until(&format!("id {id} has its schema"), is_there).await {
            break;
        }
    }
    world.note(format!("{} schemas, and no records", all.len()));
}

#[test]
fn an_id_keeps_its_schema_under_random_faults() {
    run_seeds(0..3, scenario);
}
