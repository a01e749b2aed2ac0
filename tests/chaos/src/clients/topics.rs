//! A round's topics: making them, and clearing them away for the next.

use std::collections::BTreeSet;

use alluvion_harness::{kafka::Requests, message, message::Null};
use anyhow::ensure;
use rand::{rngs::StdRng, seq::IndexedRandom};

use super::{Settings, Target, outside, queue, schemas};
use crate::{
    history::{History, Kind, Log},
    stage::Stage,
};

/// A name, a number of partitions, and settings.
pub type Topic = (&'static str, i32, Settings);

/// The topics whose `storage.mode` the nemesis keeps changing.
pub const SWITCHING: [&str; 2] = ["switching", "compacted"];
const MODES: [&str; 4] = ["object", "object-first", "replicated", "auto"];
pub const QUEUE: &str = "queue";
/// Its values are Avro. It is searchable, and has a table.
pub const TYPED: &str = "typed";
pub const WITH_TABLES: [&str; 2] = [TYPED, "upserts"];
pub const COPIES: Topic = ("copies", 1, &[("storage.mode", "auto")]);

pub const OBJECT: (&str, &str) = ("storage.mode", "object");
const OBJECT_FIRST: (&str, &str) = ("storage.mode", "object-first");
const EXPIRING: Settings = &[("retention.bytes", "1000000"), ("segment.ms", "20000")];
const COMPACTED: Settings = &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.1")];
const TABLE: Settings = &[
    ("iceberg.enable", "true"),
    ("iceberg.commit.interval.ms", "2000"),
    ("iceberg.snapshot.retention.ms", "20000"),
];
const SEARCHABLE: Settings = &[
    ("search.enable", "true"),
    ("search.sort.by", "key"),
    ("search.columns", "value.text"),
    ("search.fragment.rows", "10000"),
];

pub fn of_every_release() -> [Topic; 6] {
    [
        ("object", 3, &[OBJECT]),
        ("replicated", 2, &[("storage.mode", "replicated")]),
        ("auto", 2, &[("storage.mode", "auto")]),
        ("switching", 2, &[]),
        ("compacted", 2, COMPACTED),
        ("expiring", 1, EXPIRING),
    ]
}

pub async fn create_new_kinds(stage: &Stage) -> Vec<Target> {
    let schema = schemas::register_typed(stage).await;
    let typed = [&[OBJECT_FIRST, ("schema.validation", "record")], TABLE, SEARCHABLE].concat();
    let upserts = [&[("iceberg.mode", "upsert")], TABLE, COMPACTED].concat();
    let mut targets = create(stage, (TYPED, 2, &typed)).await;
    targets.iter_mut().for_each(|target| target.schema = schema);
    targets.extend(create(stage, ("upserts", 1, &upserts)).await);
    targets.extend(create(stage, ("object-first", 2, &[OBJECT_FIRST])).await);
    targets.extend(create(stage, (QUEUE, 2, &[OBJECT_FIRST])).await);
    targets
}

/// In a steady run, every topic and table has retention.
pub fn complete<'a>(stage: &Stage, settings: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let mut settings = settings.to_vec();
    if stage.plan.faults.is_empty() && settings != EXPIRING {
        settings.extend(EXPIRING);
        settings.extend(settings.contains(&TABLE[0]).then_some(("iceberg.retention.ms", "180000")));
        settings.iter_mut().filter(|it| it.1 == "compact").for_each(|it| it.1 = "compact,delete");
    }
    settings
}

/// Adds a topic's partitions to the history.
pub fn register(
    stage: &Stage,
    topic: &str,
    partitions: i32,
    settings: &[(&str, &str)],
) -> Vec<Target> {
    let (logs, has) = (&mut stage.history.lock().logs, |key| settings.iter().any(|it| it.0 == key));
    let model = Log {
        topic: topic.into(),
        is_compacted: has("cleanup.policy"),
        expires: has("retention.bytes"),
        is_never_inline: settings.contains(&OBJECT),
        commits_early: settings.iter().any(|it| it.0 == "storage.mode" && commits_early(it.1)),
        ..Default::default()
    };
    let add = |partition| {
        logs.push(Log { partition, ..model.clone() });
        Target { log: logs.len() - 1, topic: topic.into(), partition, schema: None }
    };
    (0..partitions).map(add).collect()
}

fn commits_early(mode: &str) -> bool {
    matches!(mode, "replicated" | "auto")
}

/// The command that gives a topic a random mode. The history takes it that the old mode may still hold too.
pub fn switch_mode(stage: &Stage, topic: &str, random: &mut StdRng) -> String {
    let mode = MODES.choose(random).unwrap();
    for log in stage.history.lock().logs.iter_mut().filter(|log| log.topic == topic) {
        log.commits_early |= commits_early(mode);
    }
    format!("topic alter {topic} --config storage.mode={mode}")
}

/// Leaves each switching topic in a mode that the history knows, whatever became of the earlier commands.
pub async fn settle_modes(stage: &Stage, random: &mut StdRng) {
    for topic in SWITCHING {
        for log in stage.history.lock().logs.iter_mut().filter(|log| log.topic == topic) {
            log.commits_early = false;
        }
        let command = switch_mode(stage, topic, random);
        stage.insist(Kind::Unavailable, async || stage.cli(&command).await).await;
    }
}

pub async fn create(
    stage: &Stage,
    (topic, partitions, settings): (&str, i32, &[(&str, &str)]),
) -> Vec<Target> {
    let settings = complete(stage, settings);
    let mut connection = stage.connect(stage.any_member()).await.unwrap();
    connection.create_with(topic, partitions, &settings).await.unwrap();
    register(stage, topic, partitions, &settings)
}

/// Deletes all that the round with this history has made.
pub async fn clear(stage: &Stage, history: &History) {
    let mut topics = BTreeSet::from_iter(history.logs.iter().map(|log| &*log.topic));
    let mut commands = Vec::new();
    if topics.contains(QUEUE) {
        topics.insert(queue::DEAD_LETTERS);
        commands.push(format!("mirror delete {} --yes", outside::MIRROR));
    }
    commands.extend(topics.iter().map(|topic| format!("topic delete {topic} --yes")));
    let tables = WITH_TABLES.iter().filter(|it| topics.contains(*it));
    commands.extend(tables.map(|table| format!("table delete {table} --yes")));
    for command in commands {
        stage.insist(Kind::Failure, async || stage.cli(&command).await).await;
    }
    let nodes = Vec::from_iter(stage.members.lock().keys().copied());
    for node in nodes {
        let have_gone = async || {
            let request = message!(MetadataRequest { topics: Null });
            let left = stage.connect(node).await?.call(12, &request).await?.topics;
            ensure!(left.iter().all(|it| it.is_internal), "broker {node} still has {left:?}");
            Ok(())
        };
        stage.insist(Kind::Failure, have_gone).await;
    }
}
