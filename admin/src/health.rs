//! What is wrong that only each broker knows: whether the store takes its writes, and which of its
//! partitions cannot go on.

use std::{sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_partition::Partitions;
use alluvion_protocol::admin::ClusterStatus;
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

#[derive(Default, Serialize, Deserialize)]
struct Troubles {
    problems: Vec<String>,
    stranded: Vec<String>,
    release: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Request(Returns<Troubles>);

impl Rpc for Request {
    const SERVICE: Service = Service::Health;
}

fn first_few(mut lines: Vec<String>, what: &str) -> Vec<String> {
    if let more @ 1.. = lines.len().saturating_sub(MAX_NAMED) {
        lines.truncate(MAX_NAMED);
        lines.push(format!("{more} more partitions {what}"));
    }
    lines
}

impl Health {
    pub fn start(self) -> Arc<Self> {
        let this = Arc::new(self);
        let answer =
            |this: Arc<Self>, _, Request(to)| async move { Ok(to.with(&this.here().await)) };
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

    async fn of_store(&self) -> Option<String> {
        let node = self.node.id;
        let refused = |error: &dyn std::fmt::Display| {
            format!("broker {node} cannot write to the store: {error}")
        };
        if let Some(error) = self.bucket.failed_write() {
            return Some(refused(&error));
        }
        let mut last = self.state.write.lock().await;
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= TRUST_CHECK_FOR) {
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

    async fn here(&self) -> Troubles {
        let stuck = self.partitions.led().into_iter().filter_map(|partition| {
            let error =
                partition.stuck.lock().clone().filter(|_| !partition.log().runs.is_empty())?;
            let cluster = self.controller.image();
            let topic = &cluster.topics.get(&partition.id.topic)?.descriptor.name;
            let advice = "; put it back, or run `alluvion storage repair`";
            let advice = if error.is_loss() { advice } else { "" };
            Some(format!("{topic}-{} cannot be reconciled: {error}{advice}", partition.id.index))
        });
        let mut problems = first_few(stuck.collect(), "cannot be reconciled");
        problems.extend(first_few(self.mirrors.problems(), "of mirrors cannot go on"));
        let tables =
            alluvion_tables::status(&self.controller.image()).into_iter().flat_map(|status| {
                status
                    .problems
                    .into_iter()
                    .map(move |problem| format!("table {}: {problem}", status.table))
            });
        problems.extend(tables.take(MAX_NAMED));
        problems.extend(self.of_store().await);
        problems.extend(self.state.expiry.lock().clone());
        let stranded = self.stranded.lock().clone().into_values().map(|it| {
        format!(
            "{} has lost its quorum for good, and `alluvion storage repair` would rebuild it: {}",
            it.name, it.stake
        )
    });
        Troubles {
            problems,
            stranded: first_few(stranded.collect(), "have lost their quorum for good"),
            release: Some(env!("CARGO_PKG_VERSION").to_owned()),
        }
    }

    /// The cluster's status, with what each broker that is up adds to it. Those that run 0.1.0 add nothing.
    pub async fn of_cluster(&self) -> ClusterStatus {
        let asked =
            self.status.cluster().brokers.into_iter().filter(|it| it.live && it.max_version >= 2);
        let ask = asked.map(|it| async move {
            let answer = self.node.ask_broker(it.node_id, ANSWER_WITHIN, Request).await;
            let problems = vec![format!("broker {} is starting, or does not answer", it.node_id)];
            (it.node_id, answer.unwrap_or(Troubles { problems, ..Troubles::default() }))
        });
        let (answers, mut status) = (join_all(ask).await, self.status.cluster());
        for (node, Troubles { problems, stranded, release }) in answers {
            if let Some(broker) = status.brokers.iter_mut().find(|it| it.node_id == node) {
                broker.release = release;
            }
            for problem in problems.into_iter().chain(stranded.clone()) {
                if !status.problems.contains(&problem) {
                    status.problems.push(problem);
                }
            }
            status.stranded.extend(stranded);
        }
        status
    }
}
