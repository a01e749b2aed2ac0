//! The cast of clients in a round.

mod churn;
mod copier;
mod outside;
mod probes;
mod queue;
mod readers;
mod role;
mod schemas;
mod searches;
mod tables;
mod topics;
mod writers;

use std::sync::Arc;

use alluvion_harness::{Minio, PATIENCE};
use anyhow::ensure;
use futures::future::join_all;
use object_store::aws::AmazonS3;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use outside::Outside;
use role::{Role, Settings, Target};
pub use topics::{SWITCHING, clear, settle_modes, switch_mode};

use crate::{
    history::Kind,
    site::Site,
    stage::{Phase, Stage},
};

/// These wait for work that brokers do in the background, so they are given longer after a storm.
pub const BACKGROUND: [&str; 2] = ["table", "mirror reader"];

const ZONE_0: (&str, &str) = ("client.id", "az=zone-0");
const ZONE_1: (&str, &str) = ("client.id", "az=zone-1");
const ZONE_2: (&str, &str) = ("client.id", "az=zone-2");
const UNCOMMITTED: (&str, &str) = ("isolation.level", "read_uncommitted");
const SESSION: (&str, &str) = ("session.timeout.ms", "8000");
/// A record at a time, so that L0 holds them back. After each fault they may return to it.
const HASTY: Settings = &[("batch.num.messages", "1"), ("client.id", "hasty")];

/// What a client does, on a thread of its own.
type Part = fn(Role);

pub struct Clients {
    stage: Arc<Stage>,
    tasks: Vec<JoinHandle<()>>,
    /// Every partition but those of the short-lived topic.
    targets: Vec<Target>,
    bucket: AmazonS3,
    /// There is none in the round of the upgrade, which has only what the last release can do.
    outside: Option<Outside>,
}

impl Clients {
    /// Returns once every client has been served.
    pub async fn start(stage: &Arc<Stage>, site: &Site) -> Self {
        let (mut targets, bucket) = (Vec::new(), Minio::client(&site.minio.port));
        for topic in topics::of_every_release() {
            targets.extend(topics::create(stage, topic).await);
        }
        if !site.is_upgrading {
            targets.extend(topics::create_new_kinds(stage).await);
        }
        let mut this =
            Self { stage: stage.clone(), tasks: Vec::new(), targets, bucket, outside: None };
        this.cast_kafka_clients().await;
        if !site.is_upgrading {
            this.cast_new_clients(&site.minio).await;
        }
        let are_served = async || {
            let unserved = stage.unserved(Default::default(), &[]);
            ensure!(unserved.is_empty(), "these are not served at the start: {unserved:?}");
            Ok(())
        };
        stage.insist(Kind::Unavailable, are_served).await;
        this
    }

    fn of(&self, topic: &str) -> Vec<Target> {
        self.targets.iter().filter(|it| it.topic == topic).cloned().collect()
    }

    fn role(&self, name: &'static str, settings: Settings, targets: &[Target]) -> Role {
        Role::new(&self.stage, name, settings, targets)
    }

    fn cast(&mut self, part: Part, role: Role) {
        self.tasks.push(spawn_blocking(move || part(role)));
    }

    async fn cast_kafka_clients(&mut self) {
        let (stage, all) = (self.stage.clone(), self.targets.clone());
        let copies = topics::create(&stage, topics::COPIES).await.remove(0);
        stage.history.lock().logs[copies.log].source = Some(all[0].log);
        self.targets.push(copies.clone());
        let classic: Settings = &[SESSION, ("client.rack", "zone-1")];
        let consumer: Settings = &[("group.protocol", "consumer"), UNCOMMITTED];
        let parts: [(Part, _, Settings); _] = [
            (writers::idempotent, "writer", &[]),
            (writers::idempotent, "zone writer", &[ZONE_1, ("compression.type", "lz4")]),
            (writers::transactional, "transactor", &[("compression.type", "zstd")]),
            (writers::transactional, "zone transactor", &[ZONE_2]),
            (readers::tail, "reader", &[UNCOMMITTED]),
            (readers::tail, "zone reader", &[ZONE_0]),
            (readers::member, "classic", classic),
            (readers::member, "classic", classic),
            (readers::member, "consumer", consumer),
            (readers::member, "consumer", consumer),
        ];
        for (part, name, settings) in parts {
            self.cast(part, self.role(name, settings, &all).watched());
        }
        self.cast(copier::run, self.role("copier", &[], &[all[0].clone(), copies]).watched());
        self.cast(readers::replay, self.role("replayer", &[], &all));
        self.tasks.push(tokio::spawn(probes::ends(self.role("ends", &[], &all).watched())));
        for group in ["offsets-a", "offsets-b", "offsets-c"] {
            let role = self.role(group, &[], &all[..1]).watched();
            self.tasks.push(tokio::spawn(probes::commits(role)));
        }
        self.tasks.push(tokio::spawn(churn::run(stage)));
    }

    async fn cast_new_clients(&mut self, minio: &Minio) {
        let (relieved, typed) = (self.of("object-first"), self.of(topics::TYPED));
        self.cast(writers::idempotent, self.role("hasty writer", HASTY, &relieved[..1]).watched());
        let hasty = self.role("hasty transactor", HASTY, &relieved[1..]).watched();
        self.cast(writers::transactional, hasty);

        let workers = self.role(queue::GROUP, &[], &self.of(topics::QUEUE)).watched();
        self.tasks.extend(queue::start(workers).await);
        self.tasks
            .push(tokio::spawn(schemas::run(self.role("schemas", &[], &typed[..1]).watched())));
        self.tasks.push(tokio::spawn(searches::run(self.role("search", &[], &typed).watched())));
        let table = tables::follow(self.role("table", &[], &typed).watched(), self.bucket.clone());
        self.tasks.push(tokio::spawn(table));

        let outside = Outside::start(&self.stage, minio).await;
        let (mirrored, shared) = (&outside.mirrored, self.of(outside::SHARED));
        self.cast(writers::idempotent, outside.role("outside writer", mirrored));
        self.cast(writers::transactional, outside.role("outside transactor", mirrored));
        self.cast(readers::tail, outside.role("bucket reader", &shared));
        self.cast(readers::tail, self.role("mirror reader", &[], mirrored).watched());
        self.targets.extend(mirrored.clone());
        self.outside = Some(outside);
    }

    pub async fn stop(&mut self) {
        self.stage.end(Phase::Over);
        match timeout(PATIENCE, join_all(self.tasks.drain(..))).await {
            Ok(results) => results.into_iter().for_each(Result::unwrap),
            Err(_) => self.stage.report(Kind::Unavailable, "a client cannot finish"),
        }
    }

    /// Writes one more record to each partition, and puts what everything then holds into the history.
    pub async fn finish(&self) {
        let role = |targets: &[Target]| self.role("last", &[], targets);
        if let Some(outside) = &self.outside {
            outside.promote().await;
        }
        let all = role(&self.targets);
        let write_and_read = move || {
            writers::once(&all);
            all.targets.iter().for_each(|target| readers::read_remains(&all, target, 0));
        };
        spawn_blocking(write_and_read).await.unwrap();
        if let Some(outside) = &self.outside {
            queue::drain(role(&self.of(topics::QUEUE))).await;
            schemas::confirm(&self.stage).await;
            for topic in topics::WITH_TABLES {
                tables::read_last(role(&self.of(topic)), &self.bucket).await;
            }
            outside.read_bucket(&self.of(outside::SHARED)).await;
        }
    }
}
