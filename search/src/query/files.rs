//! Listing a topic's fragments for readers that take every row in them to count. So the list is
//! given only once no fragment is stale, and all of L1 has been indexed.

use std::time::Duration;

use alluvion_config::SearchConfig;
use alluvion_protocol::search::{Field, Listing, MAX_TIMEOUT_MS};
use alluvion_storage::l0::TopicDescriptor;
use futures::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::{SearchError, Searcher, rpc::Request};
use crate::versions;

/// With the last round of questions, it is still within what a client waits for any search.
const WAIT_FOR: Duration = Duration::from_millis(MAX_TIMEOUT_MS - 10_000);
const ASK_EVERY: Duration = Duration::from_millis(250);

impl Searcher {
    /// The topic's live fragments. It checks no ACL.
    pub fn files<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<Listing, SearchError>> {
        Box::pin(async move {
            let (deadline, topic) = (Instant::now() + WAIT_FOR, self.topic(topic).await?);
            self.check_columns(&topic)?;
            let (mut all, mut waiting) = (Listing::empty(), self.slices(&topic));
            // Each slice is taken when it is ready. In a busy topic, they are never all so at once.
            loop {
                let mut behind = Listing::empty();
                for (group, partitions) in std::mem::take(&mut waiting) {
                    let list = |returns| Request::List(topic.id, partitions.clone(), returns);
                    let listing = self.send(group, list).await?;
                    if listing.check().is_ok() {
                        all.add(listing);
                    } else {
                        behind.add(listing);
                        waiting.push((group, partitions));
                    }
                }
                match behind.check() {
                    Ok(()) => return Ok(all),
                    Err(outdated) if Instant::now() >= deadline => {
                        let hint =
                            "the brokers go on with that, so try again; their logs say if it fails";
                        return Err(SearchError::Failed(format!("{outdated}; {hint}")));
                    }
                    Err(_) => sleep(ASK_EVERY).await,
                }
            }
        })
    }

    fn check_columns(&self, topic: &TopicDescriptor) -> Result<(), SearchError> {
        let mut columns =
            SearchConfig::of(&topic.configs).into_iter().flat_map(|it| it.layout.columns);
        match columns.find(Field::is_dotted) {
            Some(column) if !versions::is_upgraded(&self.controller.image()) => {
                Err(SearchError::Failed(format!(
                    "the column {column} lacks the members with dots in their names, until `alluvion cluster upgrade` has the topic indexed again"
                )))
            }
            _ => Ok(()),
        }
    }
}
