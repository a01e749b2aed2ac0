//! Runs this broker's part of each mirror.

mod promotion;
mod requests;
mod status;

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use alluvion_cluster::{Controller, Coordinators};
use alluvion_config::Stage;
use alluvion_metadata::controller::Command;
use alluvion_partition::{Lenders, Partitions};
use alluvion_protocol::mirror::{Definition, Login};
use alluvion_protocol::plural::counted_as;
use alluvion_replication::Node;
use alluvion_runtime::{Network, Pool, Runtime};
use alluvion_storage::{Bucket, ObjectReader};
use anyhow::Context;
use futures::future::join;

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use crate::{
    Importer, acls,
    bucket::OtherBucket,
    copier::Copier,
    groups::{Brought, Groups},
    kafka::{Bound, Kafka},
    mirror::{Mirror, compile, topics_of},
    progress::{Part, Progress},
    topics,
};

const SUPERVISE_EVERY: Duration = Duration::from_secs(3);
/// All offsets are sent again after so many rounds, since some may have expired or been deleted here.
const RESEND_ROUNDS: u32 = 60;
/// Following a large source takes at most one part in this many of the time.
const SUPERVISING_SHARE: u32 = 5;

/// Opens another cluster's store, given its URL and a login.
pub type OpenStore = Arc<
    dyn Fn(&str, &BTreeMap<String, String>) -> io::Result<alluvion_storage::Store> + Send + Sync,
>;

pub struct Mirrors {
    pub runtime: Runtime,
    pub network: Arc<dyn Network>,
    pub open_store: OpenStore,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub coordinators: Arc<Coordinators>,
    pub partitions: Arc<Partitions>,
    pub objects: Arc<ObjectReader>,
    pub lenders: Arc<Lenders>,
    pub importer: Importer,
    pub registry: Arc<alluvion_registry::Registry>,
    /// The memory for batches on their way in.
    pub requests: Pool,
    pub enforces_acls: bool,
    pub state: State,
}

/// Dropping it ends the mirror's task.
struct Running {
    started_with: (Definition, Login),
    progress: Arc<Progress>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
pub struct State(Mutex<BTreeMap<String, Running>>);

enum Source {
    Kafka(Box<Kafka>),
    Bucket(Arc<OtherBucket>),
}

impl Source {
    /// Asks for its cluster's id.
    async fn cluster(&mut self) -> anyhow::Result<String> {
        match self {
            Self::Kafka(kafka) => Ok(kafka.layout(None, Some(Vec::new())).await?.cluster),
            Self::Bucket(bucket) => bucket.refresh(Duration::ZERO).await.map(|()| bucket.cluster()),
        }
    }
}

impl Mirrors {
    pub fn start(self) -> Arc<Self> {
        let this = Arc::new(self);
        this.node.provide(&this, Self::report_here);
        this.runtime.spawn(this.clone().keep_running());
        this
    }

    async fn keep_running(self: Arc<Self>) {
        let mut changes = self.controller.pressing();
        while !self.controller.image().is_open() {
            sleep(Duration::from_millis(100)).await;
        }
        loop {
            let mirrors = Vec::from_iter(Mirror::all(&self.controller.image()));
            self.run_only(mirrors);
            let _ = changes.changed().await;
        }
    }

    fn run_only(self: &Arc<Self>, mirrors: Vec<Mirror>) {
        let mut running = self.state.0.lock();
        let mut before = std::mem::take(&mut *running);
        self.lenders.state.write().retain(|name, _| mirrors.iter().any(|it| it.name == *name));
        for mirror in mirrors {
            // The task itself sets that flag.
            let definition = Definition { lacks_schemas: false, ..mirror.definition.clone() };
            let (name, started_with) = (mirror.name.clone(), (definition, mirror.login.clone()));
            let last = before.remove(&name);
            let progress = Arc::new(Progress::default());
            last.iter()
                .for_each(|it| *progress.sources.lock() = it.progress.sources.lock().clone());
            let run = last.filter(|it| it.started_with == started_with).unwrap_or_else(|| {
                let ((_stop, stopped), work) =
                    (oneshot::channel(), self.clone().run(mirror, progress.clone()));
                self.runtime.spawn(async move {
                    tokio::select! {
                        biased;
                        _ = stopped => {}
                        () = work => {}
                    }
                });
                Running { started_with, progress, _stop }
            });
            running.insert(name, run);
        }
    }

    fn open(&self, mirror: &Mirror) -> anyhow::Result<Source> {
        let from = &mirror.definition.from;
        if !mirror.definition.is_of_bucket() {
            return Ok(Source::Kafka(Box::new(Kafka::new(self.network.clone(), mirror)?)));
        }
        // The keys in lower case are the registry's.
        let variables = mirror
            .login()?
            .clone()
            .into_iter()
            .filter(|(key, _)| !key.contains(char::is_lowercase))
            .collect();
        let store = (self.open_store)(from, &variables)
            .with_context(|| format!("cannot use {from} as a bucket; give a Kafka cluster as HOST:PORT, and a folder as file://PATH"))?;
        let bucket = Arc::new(Bucket::new(store, self.runtime.clone()));
        Ok(Source::Bucket(Arc::new(OtherBucket::new(self.runtime.clone(), bucket, &self.objects))))
    }

    async fn run(self: Arc<Self>, mirror: Mirror, progress: Arc<Progress>) {
        let Self { runtime, partitions, importer, requests, .. } = &*self;
        let (name, Definition { is_paused, is_promoted, .. }) =
            (&mirror.name, mirror.definition.clone());
        let source = loop {
            match self.open(&mirror) {
                Ok(source) => break source,
                Err(_) if is_promoted => return,
                Err(error) => progress.set(name, Part::Records, Err(error)),
            }
            sleep(SUPERVISE_EVERY).await;
        };
        progress.set(name, Part::Records, Ok(()));
        match source {
            Source::Bucket(bucket) => {
                self.lenders.state.write().insert(name.clone(), bucket.clone());
                if is_paused {
                    // Its topics can still be read.
                    while bucket.refresh(Duration::ZERO).await.is_err() {
                        sleep(SUPERVISE_EVERY).await;
                    }
                    return;
                }
                let supervised = self.supervise(name, Source::Bucket(bucket.clone()), &progress);
                join(bucket.follow(name, partitions, importer, &progress), supervised).await;
            }
            _ if is_paused => {}
            source if is_promoted => self.supervise(name, source, &progress).await,
            Source::Kafka(kafka) => {
                let copier = Copier {
                    runtime,
                    partitions,
                    importer,
                    requests,
                    mirror: &mirror,
                    progress: &progress,
                };
                let Ok(second) = self.open(&mirror) else { return };
                join(copier.run(*kafka), self.supervise(name, second, &progress)).await;
            }
        }
    }

    /// Follows all but the records, while this broker leads the controller.
    async fn supervise(&self, name: &str, mut source: Source, progress: &Progress) {
        let (mut brought, mut round) = (Brought::new(), 0);
        while let Ok(mirror) = Mirror::named(&self.controller.image(), name) {
            round = (round + 1) % RESEND_ROUNDS;
            let (began, mut notes, mut result) = (Instant::now(), Vec::new(), Ok(()));
            if self.controller.is_led_here() {
                if !mirror.definition.is_promoted {
                    result = self.follow_topics(&mirror, &mut source, &mut notes).await;
                    result = result.and(self.follow_schemas(&mirror, round == 1).await.map(drop));
                }
                if let Source::Kafka(kafka) = &mut source {
                    if !mirror.definition.is_promoted {
                        let groups = Groups {
                            coordinators: &self.coordinators,
                            mirror: &mirror,
                            places: self.report(name).await.places,
                            is_final: false,
                        };
                        result = result.and(groups.follow(kafka, &mut brought, &mut notes).await);
                    }
                    // The source may well be gone by now.
                    notes.extend(late_writes(kafka, &mirror).await.unwrap_or_default());
                }
            }
            if round == 0 || !self.controller.is_led_here() {
                brought.clear();
            }
            *progress.notes.lock() = notes;
            progress.set(name, Part::Topics, result);
            let every = SUPERVISE_EVERY.min(self.controller.settings().reconciler_interval);
            sleep(every.max((began.elapsed() * SUPERVISING_SHARE).min(10 * SUPERVISE_EVERY))).await;
        }
    }

    /// Returns whether all are here. If it `verifies`, those that were here already are compared.
    async fn follow_schemas(&self, mirror: &Mirror, verifies: bool) -> anyhow::Result<bool> {
        let Some(source) = mirror.registry()? else { return Ok(true) };
        let lacked = mirror.definition.lacks_schemas;
        let imported = self.registry.import(&source, SUPERVISE_EVERY, verifies || lacked).await;
        let imported = imported.context("cannot follow the registry")?;
        let lacks = !imported.problems.is_empty() || (lacked && imported.has_more);
        if lacks != lacked {
            let note = |mut mirror: Option<Mirror>| {
                mirror.iter_mut().for_each(|it| it.definition.lacks_schemas = lacks);
                Ok(mirror)
            };
            Mirror::alter(&self.controller, &mirror.name, note).await?;
        }
        match imported.problems.first() {
            Some(problem) => Err(anyhow::anyhow!("a schema cannot be brought over: {problem}")),
            None => Ok(!imported.has_more),
        }
    }

    /// A borrowed topic has no records once its source has been deleted.
    async fn remove_deleted(&self, mirror: &str, bucket: &OtherBucket) -> anyhow::Result<()> {
        let cluster = self.controller.image();
        let deleted = || {
            let all = topics_of(&cluster, mirror)
                .filter(|(_, it)| it.stage == Stage::Borrowed && bucket.has_deleted(it.source));
            Vec::from_iter(all.map(|(topic, _)| topic.descriptor.id))
        };
        if !deleted().is_empty() {
            // Another broker may have added them, from a newer checkpoint than this one has read.
            bucket.refresh(Duration::ZERO).await?;
            for topic in deleted() {
                self.controller.change(&Command::DeleteTopic(topic)).await?;
            }
        }
        Ok(())
    }

    /// With their settings, and the ACLs before them.
    async fn follow_topics(
        &self,
        mirror: &Mirror,
        source: &mut Source,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        let pattern = compile(&mirror.definition.topics)?;
        let (topics, rest) = match source {
            Source::Kafka(kafka) => {
                if mirror.definition.follows_acls {
                    acls::follow(kafka, &self.controller).await?;
                }
                kafka.topics(&pattern).await?
            }
            Source::Bucket(bucket) => {
                self.remove_deleted(&mirror.name, bucket).await?;
                (bucket.topics(&pattern).into_iter().map(|(it, _)| it).collect(), Ok(()))
            }
        };
        // It may have been promoted or deleted while the source was asked.
        let mirror = Mirror::named(&self.controller.image(), &mirror.name)?;
        match mirror.definition.is_promoted {
            true => Ok(()),
            false => topics::follow(&self.runtime, &self.controller, &mirror, &topics, notes)
                .await
                .and(rest),
        }
    }
}

/// A line for each promoted topic that a producer has since written to at the source.
async fn late_writes(kafka: &mut Kafka, mirror: &Mirror) -> anyhow::Result<Vec<String>> {
    if mirror.promoted.is_empty() {
        return Ok(Vec::new());
    }
    let layout =
        kafka.layout(None, Some(mirror.promoted.keys().map(String::as_str).collect())).await?;
    let mut more =
        BTreeMap::from_iter(mirror.promoted.iter().map(|(topic, end)| (topic.clone(), -end)));
    for ((topic, _), end) in kafka.bounds(&layout.leads, Bound::End).await? {
        more.entry(topic).and_modify(|it| *it += end.0);
    }
    let late = more.into_iter().filter(|(_, count)| *count > 0);
    Ok(late
        .map(|(topic, count)| {
            format!(
                "{topic} is promoted, and the source has {} not here",
                counted_as(count, "offset of it that is", "offsets of it that are")
            )
        })
        .collect())
}
