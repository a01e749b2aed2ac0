//! Tables beside their topics, for the cluster under random faults. What readers are served must be whole at
//! any moment, and must come to equal what a `read_committed` consumer gets.

mod changes;
mod upkeep;

use std::{collections::BTreeMap, sync::Arc};

use alluvion_harness::iceberg::{Table, place_of};
use alluvion_harness::{kafka, transactor::read_committed};
use alluvion_metadata::controller::tables::Side;
use alluvion_protocol::{admin, records::Record, table::Request};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    changelogs::{BOUNDED, COMPACTED},
    transactors,
    workload::{REQUEST_TIMEOUT, TOPIC},
    world::{World, pass},
};

const TOPICS: [&str; 4] = [TOPIC, transactors::TOPIC, COMPACTED, BOUNDED];
const ENABLED: [(&str, &str); 3] = [
    ("iceberg.enable", "true"),
    ("iceberg.commit.interval.ms", "1500"),
    ("iceberg.snapshot.retention.ms", "20000"),
];

type Log = BTreeMap<(i32, i64), Record>;

async fn alter(world: &Arc<World>, topic: &str, configs: &[(&str, &str)]) {
    let alter = async || kafka::set(&mut world.client().any().await?, (2, topic), configs).await;
    let is_altered = async || matches!(timeout(REQUEST_TIMEOUT, alter()).await, Ok(Ok(())));
    world.until("the topic is altered", is_altered).await;
}

/// What the catalog of the broker that knows most would serve now.
fn served(
    world: &World,
    name: &str,
    side: Side,
) -> Option<Table<impl Fn(&str) -> Option<Bytes> + use<>>> {
    let images = (0..4).filter_map(|node| Some(world.broker(node)?.controller.image()));
    let cluster = images.max_by_key(|it| (it.incarnation, it.applied))?;
    let (table, _) = cluster.tables.named(name)?;
    let pointer = cluster.saved(table).sides[side as usize].as_ref()?;
    let objects = BTreeMap::from_iter(world.store.peek(&table.folder()));
    let (_, json) = objects.iter().find(|(key, _)| key.ends_with(&pointer.metadata))?;
    let metadata = serde_json::from_slice(json).unwrap();
    Some(Table {
        metadata,
        get: move |url: &str| objects.get(&url[url.find("tables/")?..]).cloned(),
    })
}

fn rows(world: &World, name: &str, side: Side) -> Vec<Value> {
    let rows = served(world, name, side).map_or(Ok(Vec::new()), |it| it.rows());
    rows.inspect_err(|error| world.violate(format!("tables: {name} cannot be read: {error}")))
        .unwrap_or_default()
}

async fn consume(world: &Arc<World>, topic: &str) -> anyhow::Result<Log> {
    let mut log = Log::new();
    for partition in 0..world.client().topic(topic, false).await?.partitions.len() as i32 {
        let records =
            read_committed(&mut world.leader(topic, partition).await?, (topic, partition), 1 << 20)
                .await?;
        log.extend(records.into_iter().map(|it| ((partition, it.offset.0), it)));
    }
    Ok(log)
}

/// Each key's last record, unless that is a tombstone. A key is in one partition.
fn latest(log: Log) -> Log {
    let by_key = BTreeMap::from_iter(log.into_iter().map(|it| (it.1.key.clone(), it)));
    by_key.into_values().filter(|(_, it)| it.value.is_some()).collect()
}

/// The record's row in a table with no schema, as the tests' reader gives it.
fn row_of((partition, offset): (i32, i64), record: &Record) -> Value {
    let text = |bytes: &Option<Vec<u8>>| json!(bytes.as_deref().map(String::from_utf8_lossy));
    let headers = record
        .headers
        .iter()
        .map(|(key, value)| json!({ "key": String::from_utf8_lossy(key), "value": text(value) }));
    let timestamp = (record.timestamp >= 0).then_some(record.timestamp * 1000);
    let mut kafka = json!({ "partition": partition, "offset": offset, "timestamp": timestamp, "key": text(&record.key), "headers": Vec::from_iter(headers) });
    kafka.as_object_mut().unwrap().retain(|_, it| !it.is_null());
    let mut row = json!({ "kafka": kafka, "value": text(&record.value) });
    row.as_object_mut().unwrap().retain(|_, it| !it.is_null());
    row
}

async fn delete(world: &Arc<World>, name: &str) {
    let request = admin::Request::Table(Request::Delete(name.to_owned()));
    let is_deleted = async || {
        let _ = timeout(REQUEST_TIMEOUT, async {
            world.client().any().await?.admin::<()>(&request).await
        })
        .await;
        served(world, name, Side::Rows).is_none()
    };
    world.until("the table is deleted", is_deleted).await;
}

/// Rows by their topic, partition and offset.
type RowsSeen = BTreeMap<(&'static str, (i32, i64)), Value>;

#[derive(Clone)]
pub struct Tables {
    world: Arc<World>,
    topics: &'static [&'static str],
    /// Every row that a reader has been served.
    seen: Arc<parking_lot::Mutex<RowsSeen>>,
}

impl Tables {
    pub async fn enable(world: &Arc<World>, are_wanted: bool) -> Self {
        let topics: &[_] = if are_wanted { &TOPICS } else { &[] };
        for topic in topics {
            let mode = ("iceberg.mode", if *topic == COMPACTED { "upsert" } else { "append" });
            alter(world, topic, &[&ENABLED[..], &[mode]].concat()).await;
        }
        Self { world: world.clone(), topics, seen: Default::default() }
    }

    pub async fn watch(self) {
        for topic in self.topics.iter().cycle().take_while(|_| self.world.is_faulty()) {
            let rows = rows(&self.world, topic, Side::Rows);
            if rows.windows(2).any(|pair| place_of(&pair[0]) == place_of(&pair[1])) {
                self.world.violate(format!("tables: {topic} has a record twice"));
            }
            self.seen.lock().extend(rows.into_iter().map(|row| ((*topic, place_of(&row)), row)));
            pass(self.world.between(500..4000)).await;
        }
    }

    /// A restore that has `lost_a_checkpoint` may not know that retention had been let go on, at least to
    /// `expired_before`.
    pub async fn check(&self, lost_a_checkpoint: bool, expired_before: i64) {
        for topic in self.topics {
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            let is_equal = async || {
                let Ok(log) = consume(&self.world, topic).await else { return false };
                let log = if *topic == COMPACTED { latest(log) } else { log };
                expected = Vec::from_iter(log.iter().map(|(place, it)| row_of(*place, it)));
                found = rows(&self.world, topic, Side::Rows);
                let is_whole = lost_a_checkpoint
                    || (0..).zip(&found).all(|(offset, row)| place_of(row).1 == offset);
                if *topic == BOUNDED && lost_a_checkpoint {
                    // What retention had deleted may be back, even at other offsets. A gap shows that it went further.
                    expected.retain(|row| place_of(row).1 >= expired_before);
                    let follows = |a: &Value, b: &Value| place_of(a).1 + 1 == place_of(b).1;
                    found.ends_with(expected.chunk_by(follows).next_back().unwrap_or_default())
                } else if *topic == BOUNDED {
                    found.ends_with(&expected) && is_whole
                } else {
                    found == expected
                }
            };
            if !self.world.until(&format!("table {topic} equals its topic"), is_equal).await {
                let odd = found.iter().zip(&expected).find(|(a, b)| a != b);
                self.world.note(format!(
                    "{} rows for {}, and {odd:?}; {}",
                    found.len(),
                    expected.len(),
                    self.world.problems().await
                ));
            }
            let is_undone = |((of, place), row): &(&(&str, _), &Value)| {
                of == topic
                    && found.binary_search_by_key(place, place_of).ok().map(|at| &found[at])
                        != Some(*row)
            };
            if let Some((_, row)) = self
                .seen
                .lock()
                .iter()
                .find(is_undone)
                .filter(|_| *topic != COMPACTED && !lost_a_checkpoint)
            {
                self.world.violate(format!("tables: {topic} has had {row}, and no longer does"));
            }
        }
    }

    /// Their topics have been deleted.
    pub async fn delete(&self) {
        for topic in self.topics {
            delete(&self.world, topic).await;
        }
        self.world
            .until("the tables' files have gone", async || {
                self.world.store.peek("tables").is_empty()
            })
            .await;
    }
}
