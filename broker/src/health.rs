//! What is wrong that only each broker knows: whether the store takes its writes, and which of its
//! partitions cannot go on.

use std::{sync::Arc, time::Duration};

use alluvion_partition::Desk;
use alluvion_protocol::admin::ClusterStatus;
use alluvion_storage::{Location, StoreError};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use crate::{Broker, status};

/// A little more than the store's requests are retried for.
const CHECK_WITHIN: Duration = Duration::from_secs(5);
const ANSWER_WITHIN: Duration = Duration::from_secs(6);
/// `cluster health --wait` asks five times a second.
const TRUST_CHECK_FOR: Duration = Duration::from_secs(1);
/// Of each kind, on each broker.
const MAX_NAMED: usize = 10;

const READ_EXPIRY_RULES_EVERY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct StoreCheck {
    /// When the last check of a write ended, and what it found wrong.
    write: Mutex<Option<(Instant, Option<String>)>>,
    /// The objection to the bucket's lifecycle rules.
    expiry: parking_lot::Mutex<Option<String>>,
}

/// A broker cannot stop a rule that deletes its objects, but it need not be the last to know. Rules that it
/// may not read are left to `alluvion doctor`, which says so.
pub(crate) async fn watch_expiry_rules(broker: Arc<Broker>, location: Location) {
    loop {
        let objection =
            location.expiry_rules().await.ok().and_then(|rules| objection_to_expiry(&rules));
        objection.iter().for_each(|objection| tracing::error!("{objection}"));
        // So that health recovers soon after the rules have been removed.
        let pause = READ_EXPIRY_RULES_EVERY / if objection.is_some() { 60 } else { 1 };
        *broker.store_check.expiry.lock() = objection;
        sleep(pause).await;
    }
}

pub(crate) fn objection_to_expiry(rules: &[String]) -> Option<String> {
    (!rules.is_empty()).then(|| {
        format!("the bucket's lifecycle rules {rules:?} delete or archive objects here, which would destroy records; remove them, and use topics' retention.ms")
    })
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Troubles {
    problems: Vec<String>,
    stranded: Vec<String>,
}

async fn of_store(broker: &Broker) -> Option<String> {
    let (services, node) = (&broker.services, broker.services.node.id);
    let refused =
        |error: &dyn std::fmt::Display| format!("broker {node} cannot write to the store: {error}");
    if let Some(error) = services.bucket.failed_write() {
        return Some(refused(&error));
    }
    let mut last = broker.store_check.write.lock().await;
    if last.as_ref().is_none_or(|(at, _)| at.elapsed() >= TRUST_CHECK_FOR) {
        let problem = match timeout(CHECK_WITHIN, alluvion_reconciler::check_store(services)).await
        {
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

fn first_few(mut lines: Vec<String>, what: &str) -> Vec<String> {
    if let more @ 1.. = lines.len().saturating_sub(MAX_NAMED) {
        lines.truncate(MAX_NAMED);
        lines.push(format!("{more} more partitions {what}"));
    }
    lines
}

pub(crate) async fn here(broker: &Broker) -> Troubles {
    let stuck = broker.replicas.led_partitions().into_iter().filter_map(|partition| {
        let error = partition.stuck.lock().clone().filter(|_| !partition.log().runs.is_empty())?;
        let cluster = broker.services.controller.read();
        let topic = &cluster.topics.get(&partition.id.topic)?.descriptor.name;
        let advice =
            if error.is_loss() { "; put it back, or run `alluvion storage repair`" } else { "" };
        Some(format!("{topic}-{} cannot be reconciled: {error}{advice}", partition.id.index))
    });
    let mut problems = first_few(stuck.collect(), "cannot be reconciled");
    problems.extend(of_store(broker).await);
    problems.extend(broker.store_check.expiry.lock().clone());
    let stranded = broker.replicas.stranded.lock().clone().into_values().map(|it| {
        format!(
            "{} has lost its quorum for good, and `alluvion storage repair` would rebuild it: {}",
            it.name, it.stake
        )
    });
    Troubles {
        problems,
        stranded: first_few(stranded.collect(), "have lost their quorum for good"),
    }
}

/// The cluster's status, with what each broker that is up adds to it. Those that run 0.1.0 add nothing.
pub(crate) async fn of_cluster(broker: &Broker) -> ClusterStatus {
    let asked =
        status::cluster(broker).brokers.into_iter().filter(|it| it.live && it.max_version >= 2);
    let ask = asked.map(|it| async move {
        let answer = broker.services.ask_broker(it.node_id, Desk::Health, &(), ANSWER_WITHIN).await;
        let problems = vec![format!("broker {} is starting, or does not answer", it.node_id)];
        answer.unwrap_or(Troubles { problems, ..Troubles::default() })
    });
    let (answers, mut status) = (join_all(ask).await, status::cluster(broker));
    for Troubles { problems, stranded } in answers {
        for problem in problems.into_iter().chain(stranded.clone()) {
            if !status.problems.contains(&problem) {
                status.problems.push(problem);
            }
        }
        status.stranded.extend(stranded);
    }
    status
}
