//! Searching. The broker that is asked has the metastore's leaders prune, scans what is left, and
//! has the partitions' leaders scan their tails. One state of the metastore divides each
//! partition's offsets between the two, so no record is missed or found twice.

mod catalog;
mod files;
mod filter;
mod log_scan;
mod page;
mod rpc;
mod scan;
mod tail;
mod verify;

use std::{
    cmp::Reverse,
    sync::{Arc, OnceLock},
    time::Duration,
};

use alluvion_cluster::{Controller, Hosted};
use alluvion_config::{SearchConfig, Settings};
use alluvion_metadata::metastore::Metastore;
use alluvion_partition::Partitions;
use alluvion_protocol::{
    RaftGroupId, Shard,
    search::{DEFAULT_TIMEOUT_MS, Found, MAX_TIMEOUT_MS, Query},
};
use alluvion_replication::Node;
use alluvion_runtime::{Budget, Pool, Reservation, Runtime};
use alluvion_storage::{Bucket, StoreError, l0::TopicDescriptor};
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use metrics::counter;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{Error, Result, inventory, stage::Demands};
use catalog::Pruned;
use filter::Filter;
use log_scan::Large;
use page::Page;
use rpc::Request;

const SHARDS_AT_ONCE: usize = 8;
const FRAGMENTS_AT_ONCE: usize = 8;
const TAILS_AT_ONCE: usize = 8;
/// Searches that run at once. Others wait.
const SEARCHES: usize = 4;
/// A fragment that is missing has most likely just been replaced.
const ATTEMPTS: u32 = 4;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SearchError {
    #[error("the topic does not exist")]
    UnknownTopic,
    #[error("the topic is not searchable; set search.enable=true on it")]
    NotEnabled,
    /// The query is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("the search did not end within {0:?}; narrow it, or allow it more time")]
    TimedOut(Duration),
    /// The cluster or the store is.
    #[error("{0}")]
    Failed(String),
}

impl From<Error> for SearchError {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Searches count against the share of Fetch's replies: half of it at most for their results, and
/// a quarter for what they scan. Whoever holds the one may so always get the other.
pub struct Searcher {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    pub shards: Arc<Hosted<Metastore>>,
    pub partitions: Arc<Partitions>,
    pub demands: Arc<Demands>,
    pub registry: Arc<alluvion_registry::Registry>,
    pub state: OnceLock<Shares>,
}

pub struct Shares {
    results: Pool,
    scans: Pool,
}

/// One attempt at a query.
struct Search<'a> {
    searcher: &'a Searcher,
    topic: &'a TopicDescriptor,
    filter: Arc<Filter>,
    page: Mutex<Page>,
}

impl Searcher {
    pub fn start(self) -> Arc<Self> {
        let this = Arc::new(self);
        this.node.provide(&this, Self::answer);
        this
    }

    fn shares(&self) -> &Shares {
        let bytes = self.budget.replies.capacity_bytes();
        self.state
            .get_or_init(|| Shares { results: Pool::new(bytes / 2), scans: Pool::new(bytes / 4) })
    }

    async fn reserve(&self, pool: &Pool, bytes: usize) -> Reservation {
        let bytes = bytes.min(pool.capacity_bytes());
        let own = pool.reserve(bytes).await;
        self.budget.replies.reserve(bytes).await.with(own)
    }

    async fn topic(&self, name: &str) -> Result<TopicDescriptor, SearchError> {
        self.controller.refresh().await.map_err(Error::from)?;
        let cluster = self.controller.image();
        let topic = &cluster.topic(name).ok_or(SearchError::UnknownTopic)?.descriptor;
        SearchConfig::of(&topic.configs).ok_or(SearchError::NotEnabled)?;
        Ok(TopicDescriptor::clone(topic))
    }

    /// The metastore's partitions that have any of the topic's.
    fn slices(&self, topic: &TopicDescriptor) -> Vec<(RaftGroupId, Vec<i32>)> {
        let shards = self.controller.image().shards.clone();
        let slices = (0..).zip(&shards).map(|(shard, group)| {
            (*group, inventory::partitions_in(topic, Shard(shard), shards.len()))
        });
        slices.filter(|(_, partitions)| !partitions.is_empty()).collect()
    }

    /// A page of results, with the memory that covers it and one copy. It checks no ACL.
    pub fn search<'a>(
        &'a self,
        query: &'a Query,
    ) -> BoxFuture<'a, Result<(Found, Reservation), SearchError>> {
        // Boxed, so that all of it is compiled here.
        Box::pin(async move {
            let timeout_ms = query.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS);
            if !(1..=MAX_TIMEOUT_MS).contains(&timeout_ms) {
                let message = format!("a timeout must be from 1 to {MAX_TIMEOUT_MS} ms");
                return Err(SearchError::Invalid(message));
            }
            let (limit, filter) = (Duration::from_millis(timeout_ms), Filter::new(query)?);
            counter!("alluvion_searches_total").increment(1);
            let found = timeout(limit, self.attempts(query, filter)).await;
            found.unwrap_or(Err(SearchError::TimedOut(limit)))
        })
    }

    async fn attempts(
        &self,
        query: &Query,
        mut filter: Filter,
    ) -> Result<(Found, Reservation), SearchError> {
        let topic = self.topic(&query.topic).await?;
        if crate::versions::is_upgraded(&self.controller.image()) {
            filter.predicates.iter_mut().for_each(|it| it.field.decode());
        }
        let filter = Arc::new(filter);
        // Rounded down, since a pool rounds up.
        let bytes = self.shares().results.capacity_bytes() / SEARCHES / 1024 * 1024;
        let (memory, mut attempts) = (self.reserve(&self.shares().results, bytes).await, 1);
        loop {
            let page = Mutex::new(Page::new(query.limit, bytes / 2));
            let search = Search { searcher: self, topic: &topic, filter: filter.clone(), page };
            match search.run(!query.ignores_automata).await {
                Ok(()) => return Ok((search.page.into_inner().finish(), memory)),
                Err(Error::Store(StoreError::Missing { .. })) if attempts < ATTEMPTS => {
                    attempts += 1
                }
                Err(Error::Store(error)) if error.is_loss() => {
                    counter!("alluvion_damaged_reads_total").increment(1);
                    let hint = "`alluvion storage repair --accept-loss` has it built again";
                    return Err(SearchError::Failed(format!("{error}; {hint}")));
                }
                Err(error @ Error::TooLarge(_)) => {
                    return Err(SearchError::Invalid(error.to_string()));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Search<'_> {
    async fn run(&self, uses_automata: bool) -> Result<()> {
        let prune = |(group, partitions)| async move {
            let (topic, filter) = (self.topic.id, self.filter.only(|it| it.prunes()));
            let prune =
                |returns| Request::Prune { topic, partitions, filter, uses_automata, returns };
            self.searcher.send(group, prune).await
        };
        let slices = stream::iter(self.searcher.slices(self.topic)).map(prune);
        let slices: Vec<_> = slices.buffered(SHARDS_AT_ONCE).try_collect().await?;
        let (mut fragments, mut tails) = (Vec::new(), Vec::new());
        for Pruned { layout, sources, tails: more, explanation } in slices {
            self.page.lock().add_pruning(&explanation);
            if let Some(layout) = layout.map(Arc::new) {
                fragments.extend(sources.into_iter().map(|source| (layout.clone(), source)));
            }
            tails.extend(more);
        }
        // The newest first: once they have filled the page, older ones need not be read.
        fragments.sort_by_key(|(_, source)| Reverse(source.times.1));
        let fragments = each(fragments, FRAGMENTS_AT_ONCE, |(layout, source)| {
            self.scan_fragment(layout, source)
        });
        let generations = tails.iter().map(|(index, tail)| (*index, tail.generation)).collect();
        let tails =
            each(tails, TAILS_AT_ONCE, |(index, tail)| self.scan_tail(index, tail, Large::Report));
        tokio::try_join!(biased; tails, fragments)?;
        self.scan_large(&generations).await
    }
}

/// Boxed, or the compiler cannot prove its callers `Send`.
fn each<'a, T: Send + 'a, F: Future<Output = Result<()>> + Send + 'a>(
    items: Vec<T>,
    at_once: usize,
    work: impl FnMut(T) -> F + Send + 'a,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(stream::iter(items).map(Ok).try_for_each_concurrent(at_once, work))
}
