//! What is wrong that only each broker knows: whether the store takes its writes, and which of its
//! partitions cannot go on.

use std::{sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_partition::Partitions;
use alluvion_protocol::{NodeId, admin::ClusterStatus};
use alluvion_recovery::{Auditor, StrandedGroups};
use alluvion_replication::{Node, Returns, Rpc, Service};
use alluvion_storage::{Bucket, Location, StoreError};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use crate::Status;

/// A little more than the store's requests are retried for.
const CHECK_WITHIN: Duration = Duration::from_secs(5);
const ANSWER_WITHIN: Duration = Duration::from_secs(6);
/// How long the result of a check of the store is used again, if it was bad or the asker wants it fresh.
/// `cluster health --wait` asks five times a second.
const TRUST_CHECK_FOR: Duration = Duration::from_secs(1);
/// How many partitions a broker names for each kind of problem.
const MAX_NAMED: usize = 10;

const READ_EXPIRY_RULES_EVERY: Duration = Duration::from_secs(3600);

pub struct Health {
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    pub partitions: Arc<Partitions>,
    pub status: Status,
    pub auditor: Auditor,
    pub stranded: StrandedGroups,
    pub mirrors: Arc<alluvion_mirror::Mirrors>,
    pub state: StoreCheck,
}

#[derive(Default)]
pub struct StoreCheck {
    /// When the last check of a write ended, and what it found wrong.
    write: Mutex<Option<(Instant, Option<String>)>>,
    /// The objection to the bucket's lifecycle rules.
    expiry: parking_lot::Mutex<Option<String>>,
}

pub fn objection_to_expiry(rules: &[String]) -> Option<String> {
    (!rules.is_empty()).then(|| {
        format!("the bucket's lifecycle rules {rules:?} delete or archive objects here, which would destroy records; remove them, and use topics' retention.ms")
    })
}

/// What a trouble is with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Subject {
    /// It does not answer.
    Broker,
    Store,
    /// A partition of this topic cannot be reconciled.
    Topic(String),
    Mirror(String),
    Table(String),
    /// A partition has lost it for good.
    Quorum,
}

impl Subject {
    /// Whether it makes the cluster unhealthy. One user's mistake, or another system's outage, must not hold up an upgrade.
    pub fn is_fault(&self) -> bool {
        !matches!(self, Self::Table(_) | Self::Mirror(_))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trouble {
    pub subject: Subject,
    pub text: String,
}

/// A check of the store that went well is not repeated within this time.
#[derive(Serialize, Deserialize)]
struct Request(Duration, Returns<Answer>);

#[derive(Serialize, Deserialize)]
struct Answer {
    release: Option<String>,
    troubles: Vec<Trouble>,
}

impl Rpc for Request {
    const SERVICE: Service = Service::Health;
}

fn first_few(troubles: impl Iterator<Item = Trouble>, what: &str) -> Vec<Trouble> {
    let mut troubles = Vec::from_iter(troubles);
    if let more @ 1.. = troubles.len().saturating_sub(MAX_NAMED) {
        troubles.truncate(MAX_NAMED + 1);
        troubles[MAX_NAMED].text =
            format!("of the partitions that {what}, {more} more are not named here");
    }
    troubles
}

fn each_once(answers: Vec<(NodeId, Answer)>) -> Vec<Trouble> {
    let mut all = Vec::new();
    for trouble in answers.into_iter().flat_map(|(_, it)| it.troubles) {
        if !all.contains(&trouble) {
            all.push(trouble);
        }
    }
    all
}

impl Health {
    pub fn start(self) -> Arc<Self> {
        let this = Arc::new(self);
        let answer = |this: Arc<Self>, _, Request(trust, to)| async move {
            let release = Some(env!("CARGO_PKG_VERSION").to_owned());
            Ok(to.with(&Answer { release, troubles: this.here(trust).await }))
        };
        this.node.provide(&this, answer);
        this
    }

    /// A broker cannot stop a rule that deletes its objects, but it need not be the last to know. Rules that
    /// it may not read are left to `alluvion doctor`, which says so.
    pub async fn watch_expiry_rules(self: Arc<Self>, location: Location) {
        loop {
            let objection =
                location.expiry_rules().await.ok().and_then(|it| objection_to_expiry(&it));
            objection.iter().for_each(|objection| tracing::error!("{objection}"));
            // It looks more often while there is an objection, so that health soon recovers.
            let pause = READ_EXPIRY_RULES_EVERY / if objection.is_some() { 60 } else { 1 };
            *self.state.expiry.lock() = objection;
            sleep(pause).await;
        }
    }

    async fn of_store(&self, trust: Duration) -> Option<String> {
        let node = self.node.id;
        let refused = |error: &dyn std::fmt::Display| {
            format!("broker {node} cannot write to the store: {error}")
        };
        if let Some(error) = self.bucket.failed_write() {
            return Some(refused(&error));
        }
        let mut last = self.state.write.lock().await;
        let is_old = |(at, problem): &(Instant, Option<String>)| {
            at.elapsed() >= if problem.is_some() { TRUST_CHECK_FOR } else { trust }
        };
        if last.as_ref().is_none_or(is_old) {
            let problem = match timeout(CHECK_WITHIN, self.auditor.check_store()).await {
                Ok(Ok(())) => None,
                Ok(Err(StoreError::Missing { key })) => Some(format!(
                    "the marker {key:?} is missing; `alluvion storage repair` writes it again"
                )),
                Ok(Err(error)) => Some(refused(&error)),
                Err(_) => Some(refused(&"it does not answer")),
            };
            *last = Some((Instant::now(), problem));
        }
        last.clone()?.1
    }

    async fn here(&self, trust: Duration) -> Vec<Trouble> {
        let cluster = self.controller.image();
        let stuck = self.partitions.led().into_iter().filter_map(|partition| {
            let error =
                partition.stuck.lock().clone().filter(|_| !partition.log().runs.is_empty())?;
            let topic = &cluster.topics.get(&partition.id.topic)?.descriptor.name;
            let advice = "; put it back, or run `alluvion storage repair`";
            let advice = if error.is_loss() { advice } else { "" };
            let text =
                format!("{topic}-{} cannot be reconciled: {error}{advice}", partition.id.index);
            Some(Trouble { subject: Subject::Topic(topic.clone()), text })
        });
        let mut troubles = first_few(stuck, "cannot be reconciled");
        let mirrors = self.mirrors.problems().into_iter().map(|(name, problem)| Trouble {
            text: format!("mirror {name}: {problem}"),
            subject: Subject::Mirror(name),
        });
        troubles.extend(first_few(mirrors, "mirrors cannot copy"));
        let tables = alluvion_tables::status(&cluster).into_iter().flat_map(|status| {
            status.problems.into_iter().map(move |problem| Trouble {
                subject: Subject::Table(status.table.clone()),
                text: format!("table {}: {problem}", status.table),
            })
        });
        troubles.extend(tables.take(MAX_NAMED));
        let store = [self.of_store(trust).await, self.state.expiry.lock().clone()];
        let store = store.into_iter().flatten();
        troubles.extend(store.map(|text| Trouble { subject: Subject::Store, text }));
        let stranded = self.stranded.lock().clone().into_values().map(|it| {
            let remedy = "`alluvion storage repair` would rebuild it";
            let text =
                format!("{} has lost its quorum for good, and {remedy}: {}", it.name, it.stake);
            Trouble { subject: Subject::Quorum, text }
        });
        troubles.extend(first_few(stranded, "have lost their quorum for good"));
        troubles
    }

    /// Asks the brokers that are up, but not those that run 0.1.0. A good check of the store is trusted for
    /// `trust`, since each is billed.
    async fn ask_all(&self, trust: Duration) -> Vec<(NodeId, Answer)> {
        let cluster = self.controller.image();
        let asked = cluster
            .members
            .iter()
            .filter(|(id, member)| self.node.is_live(**id) && *member.broker.versions.end() >= 2);
        let ask = async |id: NodeId| {
            let answer = self.node.ask_broker(id, ANSWER_WITHIN, |to| Request(trust, to)).await;
            let text = format!("broker {id} is starting, or does not answer");
            let troubles = vec![Trouble { subject: Subject::Broker, text }];
            (id, answer.unwrap_or(Answer { release: None, troubles }))
        };
        join_all(Vec::from_iter(asked.map(|(id, _)| ask(*id)))).await
    }

    /// What the brokers that are up know.
    pub(crate) async fn troubles(&self, trust: Duration) -> Vec<Trouble> {
        each_once(self.ask_all(trust).await)
    }

    /// The cluster's status, with what each broker that is up adds to it.
    pub async fn of_cluster(&self) -> ClusterStatus {
        let (answers, mut status) = (self.ask_all(TRUST_CHECK_FOR).await, self.status.cluster());
        for broker in &mut status.brokers {
            let answer = answers.iter().find(|(id, _)| *id == broker.node_id);
            answer.inspect(|(_, it)| broker.release.clone_from(&it.release));
        }
        for Trouble { subject, text } in each_once(answers) {
            status.stranded.extend((subject == Subject::Quorum).then(|| text.clone()));
            match subject.is_fault() {
                true => status.problems.push(text),
                false => status.warnings.push(text),
            }
        }
        status
    }
}
