//! Small helpers for Kafka's requests and replies.

use futures::StreamExt;

use std::{collections::BTreeSet, time::Duration};

use alluvion_protocol::NodeId;
use kafka_protocol::{ResponseError, messages::BrokerId, protocol::StrBytes};

pub(crate) fn text(text: impl ToString) -> StrBytes {
    StrBytes::from_string(text.to_string())
}

/// How long to work on a request, so that the answer arrives before its sender gives up. A request
/// that gives no time still has to wait for the store or for Raft, so it gets Kafka's usual 30 s.
pub(crate) fn patience(timeout_ms: i32) -> Duration {
    let timeout = Duration::from_millis(if timeout_ms > 0 { timeout_ms as u64 } else { 30_000 });
    timeout - (timeout / 10).min(Duration::from_secs(1))
}

/// The keys that occur more than once.
pub(crate) fn repeated<T: Ord + Clone>(keys: impl Iterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    keys.filter(|key| !seen.insert(key.clone())).collect()
}

pub(crate) fn broker_ids(nodes: impl IntoIterator<Item = NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(|node| BrokerId(node.0)).collect()
}

pub(crate) fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|id| NodeId(id.0)).collect()
}

pub(crate) fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}

/// The result of `work`, or REQUEST_TIMED_OUT if the deadline comes first.
pub(crate) async fn before<T, E: From<ResponseError>>(
    deadline: tokio::time::Instant,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout_at(deadline, work)
        .await
        .unwrap_or(Err(ResponseError::RequestTimedOut.into()))
}

/// Works on several items at once, and gives the results in the items' order.
pub(crate) fn each<T, F: Future>(
    items: Vec<T>,
    at_once: usize,
    work: impl FnMut(T) -> F,
) -> impl Future<Output = Vec<F::Output>> {
    futures::stream::iter(items).map(work).buffered(at_once).collect()
}
