//! The topics, and the cast of clients that use them.

mod churn;
mod copier;
mod probes;
pub mod readers;
mod writers;

use std::sync::Arc;

use alluvion_harness::{PATIENCE, eventually, kafka::Requests, load::client_config};
use futures::future::join_all;
use rdkafka::ClientConfig;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use crate::{
    history::{Kind, Log, LogId},
    stage::Stage,
};

/// The topics whose `storage.mode` the nemesis keeps changing.
pub const SWITCHING: [&str; 2] = ["switching", "compacted"];

type Settings = &'static [(&'static str, &'static str)];

const EXPIRING: Settings = &[("retention.bytes", "1000000"), ("segment.ms", "20000")];
const COMPACTED: Settings = &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0.1")];
const TOPICS: [(&str, i32, Settings); 7] = [
    ("object", 3, &[("storage.mode", "object")]),
    ("object-first", 2, &[("storage.mode", "object-first")]),
    ("replicated", 2, &[("storage.mode", "replicated")]),
    ("auto", 2, &[("storage.mode", "auto")]),
    ("switching", 2, &[]),
    ("compacted", 2, COMPACTED),
    ("expiring", 1, EXPIRING),
];

/// A partition, as its clients need it.
#[derive(Clone)]
pub struct Target {
    pub log: LogId,
    pub topic: String,
    pub partition: i32,
}

/// One client, through all its lives.
#[derive(Clone)]
pub struct Role {
    pub stage: Arc<Stage>,
    pub name: &'static str,
    pub settings: Settings,
    pub targets: Vec<Target>,
}

impl Role {
    fn config(&self, more: &[(&str, &str)]) -> ClientConfig {
        // The defaults would have clients sleep through much of a recovery.
        let common = [
            ("socket.timeout.ms", "10000"),
            ("socket.connection.setup.timeout.ms", "5000"),
            ("reconnect.backoff.max.ms", "500"),
            ("topic.metadata.refresh.interval.ms", "10000"),
        ];
        client_config(&self.stage.bootstrap(), &[&common, more, self.settings].concat())
    }
}

/// Adds a topic's partitions to the history.
fn register(stage: &Stage, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> Vec<Target> {
    let (logs, has) = (&mut stage.history.lock().logs, |key| settings.iter().any(|it| it.0 == key));
    let (is_compacted, expires) = (has("cleanup.policy"), has("retention.bytes"));
    let add = |partition| {
        logs.push(Log {
            topic: topic.into(),
            partition,
            is_compacted,
            expires,
            ..Default::default()
        });
        Target { log: logs.len() - 1, topic: topic.into(), partition }
    };
    (0..partitions).map(add).collect()
}

async fn create(
    stage: &Stage,
    (topic, partitions, settings): (&str, i32, Settings),
) -> Vec<Target> {
    let mut settings = settings.to_vec();
    if stage.plan.faults.is_empty() && settings != EXPIRING {
        settings.extend(EXPIRING);
        settings.iter_mut().filter(|it| it.1 == "compact").for_each(|it| it.1 = "compact,delete");
    }
    stage.connect(0).await.unwrap().create_with(topic, partitions, &settings).await.unwrap();
    register(stage, topic, partitions, &settings)
}

pub struct Clients {
    stage: Arc<Stage>,
    tasks: Vec<JoinHandle<()>>,
}

impl Clients {
    /// Returns once every client has been served.
    pub async fn start(stage: &Arc<Stage>) -> Self {
        let mut targets = Vec::new();
        for topic in TOPICS {
            targets.extend(create(stage, topic).await);
        }
        let copies = create(stage, ("copies", 1, &[("storage.mode", "auto")])).await.remove(0);
        stage.history.lock().logs[copies.log].source = Some(targets[0].log);
        let role = |name, settings, targets: &[Target]| {
            targets
                .iter()
                .for_each(|target| stage.progressed(name, target.log, Default::default()));
            Role { stage: stage.clone(), name, settings, targets: targets.to_vec() }
        };
        let mut tasks = Vec::new();
        let mut cast = |part: fn(Role), name, settings, targets: &[Target]| {
            let role = role(name, settings, targets);
            tasks.push(spawn_blocking(move || part(role)));
        };
        const ZONE_0: (&str, &str) = ("client.id", "az=zone-0");
        const ZONE_1: (&str, &str) = ("client.id", "az=zone-1");
        const ZONE_2: (&str, &str) = ("client.id", "az=zone-2");
        const UNCOMMITTED: (&str, &str) = ("isolation.level", "read_uncommitted");
        const SESSION: (&str, &str) = ("session.timeout.ms", "8000");
        cast(writers::idempotent, "writer", &[], &targets);
        cast(writers::idempotent, "zone writer", &[ZONE_1, ("compression.type", "lz4")], &targets);
        // A record at a time, so that L0 holds them back. After each fault they may return to it.
        const HASTY: Settings = &[("batch.num.messages", "1"), ("client.id", "hasty")];
        let relieved =
            Vec::from_iter(targets.iter().filter(|it| it.topic == "object-first").cloned());
        cast(writers::idempotent, "hasty writer", HASTY, &relieved[..1]);
        cast(writers::transactional, "hasty transactor", HASTY, &relieved[1..2]);
        cast(writers::transactional, "transactor", &[("compression.type", "zstd")], &targets);
        cast(writers::transactional, "zone transactor", &[ZONE_2], &targets);
        cast(copier::run, "copier", &[], &[targets[0].clone(), copies]);
        cast(readers::tail, "reader", &[UNCOMMITTED], &targets);
        cast(readers::tail, "zone reader", &[ZONE_0], &targets);
        for _ in 0..2 {
            cast(readers::member, "classic", &[SESSION, ("client.rack", "zone-1")], &targets);
            cast(
                readers::member,
                "consumer",
                &[("group.protocol", "consumer"), UNCOMMITTED],
                &targets,
            );
        }
        let unwatched = |name, settings| Role {
            name,
            settings,
            targets: targets.clone(),
            ..role("", &[], &[])
        };
        let replayer = unwatched("replayer", &[]);
        tasks.push(spawn_blocking(|| readers::replay(replayer)));
        tasks.push(tokio::spawn(probes::ends(role("ends", &[], &targets))));
        for group in ["offsets-a", "offsets-b", "offsets-c"] {
            tasks.push(tokio::spawn(probes::commits(role(group, &[], &targets[..1]))));
        }
        tasks.push(tokio::spawn(churn::run(stage.clone())));
        let is_served = async || stage.unserved(Default::default()).is_empty();
        eventually("every client is served", is_served).await;
        Self { stage: stage.clone(), tasks }
    }

    pub async fn stop(self) {
        self.stage.end();
        match timeout(PATIENCE, join_all(self.tasks)).await {
            Ok(results) => results.into_iter().for_each(Result::unwrap),
            Err(_) => self.stage.report(Kind::Unavailable, "a client cannot finish"),
        }
    }
}
