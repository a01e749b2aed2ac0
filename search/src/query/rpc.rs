//! The parts of a search that the leaders of Raft groups do, wherever they are.

use std::sync::Arc;

use alluvion_protocol::{RaftGroupId, TopicId, search::Listing};
use alluvion_replication::{CallError, Returns, Rpc, Service};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    catalog::Pruned,
    filter::Filter,
    log_scan::{Large, Scanned, TailScan},
    page::Unjudged,
};
use crate::{Error, Result, Searcher};

/// An error is in the words of the broker that has met it.
type Worded<T> = Returns<Result<T, String>>;

/// None changes anything.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Asks the metastore which fragments may have matches.
    Prune {
        topic: TopicId,
        partitions: Vec<i32>,
        filter: Filter,
        uses_automata: bool,
        returns: Worded<Pruned>,
    },
    /// Asks the metastore for all the fragments of a topic.
    List(TopicId, Vec<i32>, Worded<Listing>),
    /// Has a partition search the records that no fragment covers.
    Scan(TailScan, Worded<Scanned>),
    /// From version 2: the same, which also tells of the records that it could not judge.
    ScanAndTell(TailScan, Large, Worded<(Unjudged, Scanned)>),
}

impl Rpc for Request {
    const SERVICE: Service = Service::Search;
}

/// A lead that has moved is the caller's to find again.
fn reply<T: Serialize + DeserializeOwned>(
    returns: Worded<T>,
    result: Result<T>,
) -> Result<Bytes, CallError> {
    match result {
        Err(Error::Call(error)) => Err(error),
        result => Ok(returns.with(&result.map_err(|error| error.to_string()))),
    }
}

impl Searcher {
    pub(super) async fn send<T: Serialize + DeserializeOwned>(
        &self,
        group: RaftGroupId,
        request: impl FnOnce(Worded<T>) -> Request,
    ) -> Result<T> {
        self.node.ask_leader(group, request).await?.map_err(Error::Remote)
    }

    /// Answers what has been sent to a group that this broker leads.
    pub(super) async fn answer(
        self: Arc<Self>,
        group: RaftGroupId,
        request: Request,
    ) -> Result<Bytes, CallError> {
        match request {
            Request::Prune { topic, partitions, filter, uses_automata, returns } => {
                reply(returns, self.prune(group, topic, partitions, filter, uses_automata).await)
            }
            Request::List(topic, partitions, returns) => {
                reply(returns, self.list(group, topic, partitions).await)
            }
            Request::ScanAndTell(scan, large, returns) => {
                let scanned = self.scan_log(group, scan, large).await;
                reply(returns, scanned.map(|mut it| (std::mem::take(&mut it.unjudged), it)))
            }
            Request::Scan(scan, returns) => {
                reply(returns, self.scan_log(group, scan, Large::Empty).await)
            }
        }
    }
}
