//! The parts of a search that the leaders of Raft groups do, wherever they are.

use std::sync::Arc;

use alluvion_partition::Desk;
use alluvion_protocol::{GroupId, TopicId, envelope};
use alluvion_replication::CallError;
use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Searcher, filter::Filter, tail::TailScan};
use crate::{Error, Result};

/// None changes anything.
#[derive(Serialize, Deserialize)]
pub(super) enum Errand {
    /// For the metastore. Answered with `Pruned`.
    Prune { topic: TopicId, partitions: Vec<i32>, filter: Filter, uses_automata: bool },
    /// For the metastore. Answered with a `Listing`.
    List { topic: TopicId, partitions: Vec<i32> },
    /// For a partition. Answered with `Scanned`.
    Scan(TailScan),
}

/// A lead that has moved is the caller's to find again.
fn encode<T: Serialize>(result: Result<T>) -> Result<Bytes, CallError> {
    match result {
        Err(Error::Call(error)) => Err(error),
        result => Ok(envelope::encode(&result.map_err(|error| error.to_string()))),
    }
}

impl Searcher {
    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        group: GroupId,
        errand: &Errand,
    ) -> Result<T> {
        let answer = self.services.send_errand(group, Desk::Search, errand).await?;
        let result = envelope::decode::<Result<T, String>>(&answer);
        result.map_err(|_| CallError::Unknown)?.map_err(Error::Remote)
    }

    /// Answers what has been sent to a group that this broker leads.
    pub fn run_errand(
        self: Arc<Self>,
        group: GroupId,
        errand: Bytes,
    ) -> BoxFuture<'static, Result<Bytes, CallError>> {
        Box::pin(async move {
            match envelope::decode(&errand).map_err(|_| CallError::NoLeader)? {
                Errand::Prune { topic, partitions, filter, uses_automata } => {
                    encode(self.prune(group, (topic, partitions), filter, uses_automata).await)
                }
                Errand::List { topic, partitions } => {
                    encode(self.list(group, (topic, partitions)).await)
                }
                Errand::Scan(scan) => encode(self.scan_log(group, scan).await),
            }
        })
    }
}
