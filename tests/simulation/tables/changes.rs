//! A table whose schema, partitioning and keys keep changing, under random faults and through a restore. `SEED`
//! chooses the seeds.

use std::sync::Arc;

use alluvion_harness::kafka::{self, Requests};
use alluvion_metadata::controller::tables::Side;
use alluvion_protocol::{
    admin::{Part, Request},
    compression::Codec,
    records::Record,
    schema::{Bundle, Call, Framed, Side as Of},
};
use alluvion_schema::Schema;
use serde_json::{Value, json};
use tokio::{task::spawn_local, time::timeout};

use super::{ENABLED, Log, alter, consume, latest, row_of, rows, served};
use crate::simulation::{
    cluster::{SETTINGS, run_seeds},
    faults::{inflict, mend, unreliable_store},
    restores::lose_all_and_restore,
    workload::REQUEST_TIMEOUT,
    world::{World, pass},
};

const PARTITIONS: u64 = 3;
const KEYS: u64 = 150;
const PARTITIONINGS: [&str; 4] =
    ["", "bucket(3, n)", "hour(kafka.timestamp), inner.flag", "truncate(1, text)"];

/// Each widens, adds or drops something. Their ids count from 1.
fn schema(version: u64) -> String {
    let number = if version > 1 { "long" } else { "int" };
    let mut inner = vec![json!({ "name": "list", "type": { "type": "array", "items": number } })];
    inner.extend(
        (version > 0).then(|| json!({ "name": "flag", "type": "boolean", "default": false })),
    );
    let mut fields = vec![
        json!({ "name": "n", "type": number }),
        json!({ "name": "inner", "type": { "type": "record", "name": "I", "fields": inner } }),
    ];
    fields.extend((version < 3).then(|| json!({ "name": "text", "type": "string" })));
    json!({ "type": "record", "name": "R", "fields": fields }).to_string()
}

fn parsed(version: u64) -> Schema {
    Schema::parse(&Bundle { text: schema(version), ..Bundle::default() }).unwrap()
}

fn random_record(world: &World, partition: u64, schemas: &[Schema]) -> Record {
    let (version, n) = (world.between(0..schemas.len() as u64), world.between(0..1000));
    let mut value = json!({ "n": n, "inner": { "list": Vec::from_iter(0..n % 4) } });
    (version > 0).then(|| value["inner"]["flag"] = world.chance(0.5).into());
    (version < 3).then(|| value["text"] = format!("{}{n}", ["a", "é"][n as usize % 2]).into());
    let bytes = schemas[version as usize]
        .encode(version as i32 + 1, None, value.to_string().as_bytes())
        .unwrap();
    let value = match world.between(0..20) {
        0..3 => None,
        3 => Some(b"no schema".to_vec()),
        _ => Some(bytes),
    };
    let key =
        Some((world.between(0..KEYS / PARTITIONS) * PARTITIONS + partition).to_string().into());
    Record {
        key,
        value,
        timestamp: world.now_ms() - world.between(0..2) as i64 * 3_600_000,
        ..Record::default()
    }
}

async fn write(world: Arc<World>) {
    let schemas = [0, 1, 2, 3].map(parsed);
    for round in (0..).take_while(|_| world.is_faulty()) {
        let (partition, in_use) =
            (world.between(0..PARTITIONS), &schemas[..(1 + round / 15).min(4)]);
        let records = Vec::from_iter(
            (0..world.between(1..15)).map(|_| random_record(&world, partition, in_use)),
        );
        let produce = async {
            world
                .leader("t", partition as i32)
                .await?
                .produce("t", partition as i32, kafka::batch_of(&records, Codec::None, None))
                .await
        };
        let _ = timeout(REQUEST_TIMEOUT, produce).await;
        pass(world.between(0..400)).await;
    }
}

/// The rows and the rejects.
fn expected(log: Log, upserts: bool) -> [Vec<Value>; 2] {
    let (schemas, is_plain) =
        ([0, 1, 2, 3].map(parsed), |it: &Record| it.value.as_deref() == Some(b"no schema"));
    let (rejects, log): (Log, Log) = log.into_iter().partition(|(_, it)| is_plain(it));
    let rows = (if upserts { latest(log) } else { log }).into_iter().map(|(place, record)| {
        let decode = |bytes: &[u8]| {
            schemas[bytes[4] as usize - 1]
                .decode(Framed::of::<&[u8]>(Of::Value, bytes, &[]).unwrap())
                .unwrap()
        };
        let mut row = record
            .value
            .as_deref()
            .map_or(json!({}), |it| serde_json::from_slice(&decode(it)).unwrap());
        row["kafka"] = row_of(place, &record)["kafka"].take();
        row
    });
    let rejects = rejects.iter().map(|(place, it)| json!({ "kafka": row_of(*place, it)["kafka"], "value": "no schema", "cause": "it names no schema; iceberg.schema can give plain JSON one" }));
    [rows.collect(), rejects.collect()]
}

async fn scenario(world: Arc<World>) {
    let (mut members, upserts) = (vec![0, 1, 2], world.chance(0.75));
    world.start_cluster(3, SETTINGS).await;
    let mut broker = world.connect(0).await;
    for version in 0..4 {
        let (path, body) = (
            "/subjects/t-value/versions".to_owned(),
            json!({ "schema": schema(version) }).to_string(),
        );
        let (_, answer): (u16, Value) = broker
            .admin(&Request::Registry(Call { method: "POST".into(), path, body }))
            .await
            .unwrap();
        assert_eq!(answer["id"], version + 1, "{answer}");
    }
    let own = [
        ("iceberg.mode", if upserts { "upsert" } else { "append" }),
        ("iceberg.commit.interval.ms", "500"),
        ("iceberg.snapshot.retention.ms", "4000"),
    ];
    broker.create_with("t", PARTITIONS as i32, &[&ENABLED[..1], &own].concat()).await.unwrap();
    world.set_faulty(true);
    unreliable_store(&world);
    let writer = spawn_local(write(world.clone()));
    for _ in 0..6 {
        alter(
            &world,
            "t",
            &[("iceberg.partition.by", PARTITIONINGS[world.between(0..4) as usize])],
        )
        .await;
        pass(world.between(2000..12_000)).await;
        if world.chance(0.3) {
            let step = ["table-uploaded", "table-committed"][world.between(0..2) as usize];
            members.iter().filter_map(|node| world.machine(*node)).for_each(|it| it.crash_at(step));
        }
        inflict(&world, &mut members).await;
        pass(world.between(100..5000)).await;
        mend(&world, &members);
        let keys = Vec::from_iter(
            rows(&world, "t", Side::Rows).iter().map(|it| it["kafka"]["key"].to_string()),
        );
        if upserts && std::collections::BTreeSet::from_iter(&keys).len() < keys.len() {
            world.violate("tables: a key has two rows".to_owned());
        }
    }
    if world.chance(0.5) {
        lose_all_and_restore(&world, 3).await;
        members = vec![0, 1, 2];
        pass(5000).await;
    }
    world.set_faulty(false);
    writer.await.unwrap();
    let mut found = [Vec::new(), Vec::new()];
    let is_equal = async || {
        mend(&world, &members);
        let Ok(log) = consume(&world, "t").await else { return false };
        found = Side::BOTH.map(|side| rows(&world, "t", side));
        found == expected(log, upserts)
    };
    if !world.until("the table equals its topic", is_equal).await {
        return world.note(world.problems().await);
    }
    // Two wrong clocks in three are believed, and a snapshot that they have dated ahead expires that much later.
    let dated =
        served(&world, "t", Side::Rows).and_then(|it| it.current()?["timestamp-ms"].as_i64());
    mend(&world, &members);
    pass(dated.map_or(0, |it| (it - world.now_ms()).max(0) as u64)).await;
    let is_collected = async || {
        mend(&world, &members);
        let Some(table) = served(&world, "t", Side::Rows).filter(|it| it.snapshots().len() == 1)
        else {
            return false;
        };
        let Some((entries, manifests)) = table.current().and_then(|it| table.entries(it).ok())
        else {
            return false;
        };
        let id = table.current().unwrap()["snapshot-id"].as_u64().unwrap();
        let objects = world.store.peek("tables").into_iter().map(|(key, _)| key);
        // An upload that lands late, or is for a later commit, waits for the next sweep.
        let is_due = |key: &String| {
            key.contains("/rows/")
                && !key.ends_with(".json")
                && key.rsplit('/').next().unwrap()[..12].parse::<u64>().unwrap() <= id
        };
        objects.filter(is_due).count() <= entries.len() + manifests.len() + 2
    };
    world.until("only the current snapshot's files are left", is_collected).await;
    let is_sound = async || {
        mend(&world, &members);
        world
            .verify(members[0], Part::Tables { after: String::new() }, false)
            .await
            .is_ok_and(|it| it.is_empty())
    };
    world.until("the table is verified", is_sound).await;
    world.note(format!("{} rows and {} rejects", found[0].len(), found[1].len()));
}

#[test]
fn a_table_equals_its_topic_under_random_faults() {
    run_seeds(0..3, scenario);
}
