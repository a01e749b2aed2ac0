//! Spreads jobs over all brokers. A job is planned where the metastore is led, and its bytes are moved by
//! whichever broker has the fewest jobs from there.

use std::{collections::BTreeMap, fmt::Display, sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_protocol::NodeId;
use alluvion_replication::{CallError, Node, Returns, Rpc};
use alluvion_runtime::Runtime;
use bytes::Bytes;
use metrics::counter;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use crate::Error;

/// A broker that dies ends its jobs at once, so this only bounds the wait for one that is stuck. A job that
/// is planned again meanwhile is harmless.
const JOB_TIMEOUT: Duration = Duration::from_secs(3600);

/// A broker that fails its jobs at once would always have the fewest, and so be given all of them.
const SHUN_FOR: Duration = Duration::from_secs(60);

/// What a job is answered with. An error is in the words of the broker that has met it.
pub type Outcome<T> = Returns<Result<T, String>>;

#[derive(Clone)]
pub struct Workers {
    pub runtime: Runtime,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub state: Arc<Mutex<BTreeMap<NodeId, Record>>>,
}

/// What this broker knows of one worker.
#[derive(Default, Clone, Copy)]
pub struct Record {
    /// How many jobs it has from here.
    jobs: usize,
    failed_at: Option<Instant>,
}

impl Workers {
    /// Release 0.1.0 takes no jobs from others.
    fn candidates(&self) -> Vec<NodeId> {
        let (cluster, own) = (self.controller.image(), self.node.id);
        let others = cluster.staying().map(|member| member.broker.node);
        let others =
            others.filter(|it| *it != own && cluster.version >= 2 && self.node.is_live(*it));
        let records = self.state.lock();
        let failed_at = |node: &NodeId| records.get(node)?.failed_at;
        others
            .filter(|it| failed_at(it).is_none_or(|at| at.elapsed() >= SHUN_FOR))
            .chain([own])
            .collect()
    }

    /// How many jobs are worth running at once.
    pub fn count(&self) -> usize {
        self.candidates().len()
    }

    pub async fn run<R: Rpc, T: Serialize + DeserializeOwned>(
        &self,
        job: impl FnOnce(Outcome<T>) -> R,
    ) -> Result<T, Error> {
        let worker = {
            let (mut candidates, mut given) = (self.candidates(), self.state.lock());
            let first = self.runtime.random() as usize % candidates.len();
            candidates.rotate_left(first);
            candidates.sort_by_key(|node| given.get(node).map_or(0, |it| it.jobs));
            given.entry(candidates[0]).or_default().jobs += 1;
            candidates[0]
        };
        let outcome = self.node.ask_broker(worker, JOB_TIMEOUT, job).await;

        let outcome = outcome.unwrap_or_else(|_| Err("it has not answered".to_owned()));
        self.state.lock().entry(worker).and_modify(|record| {
            record.jobs -= 1;
            record.failed_at = outcome.is_err().then(Instant::now).or(record.failed_at);
        });
        outcome.map_err(|words| Error::Job(worker, words))
    }

    /// A worker's answer to a job.
    pub fn answer<T: Serialize + DeserializeOwned>(
        outcome: Outcome<T>,
        result: Result<T, impl Display>,
    ) -> Result<Bytes, CallError> {
        counter!("alluvion_jobs_total").increment(1);
        Ok(outcome.with(&result.map_err(|error| error.to_string())))
    }
}
