//! Searching topics, for whoever has been authenticated.

use std::sync::Arc;

use alluvion_protocol::search::{Found, Listing, Query};
use alluvion_replication::CallError;
use alluvion_runtime::Reservation;
use alluvion_search::SearchError;
use alluvion_security::acl::{Caller, Kind, Operation};
use futures::FutureExt;
use metrics::counter;

use crate::Broker;

impl Broker {
    /// A page of the records that match, newest first. Hold the reservation until they, and a copy
    /// of them, have been sent or dropped.
    pub async fn search(
        &self,
        caller: Caller<'_>,
        query: &Query,
    ) -> Result<(Found, Reservation), SearchError> {
        self.demand_read(caller, &query.topic)?;
        self.searcher.search(query).await
    }

    /// A topic's live fragments.
    pub async fn search_files(
        &self,
        caller: Caller<'_>,
        topic: &str,
    ) -> Result<Listing, SearchError> {
        self.demand_read(caller, topic)?;
        self.searcher.files(topic).await
    }

    fn demand_read(&self, caller: Caller<'_>, topic: &str) -> Result<(), SearchError> {
        if self.judge(caller, |it, caller| it.acls.allow(caller, Operation::Read, Kind::Topic, topic)) {
            return Ok(());
        }
        counter!("alluvion_denied_total", "api" => "Search").increment(1);
        if self.security.may_log() {
            let (Caller { user, host }, resource) = (caller, format!("topic {topic:.256}"));
            tracing::warn!(user, client = %host, request = "Search", resource, "denied");
        }
        Err(SearchError::Denied)
    }
}

/// The offsets topic's errands are its coordinators', and those of all other groups are searches'.
pub(crate) fn serve_errands(broker: &Arc<Broker>) {
    let weak = Arc::downgrade(broker);
    broker.services.node.serve_errands(Box::new(move |group, errand| match weak.upgrade() {
        None => std::future::ready(Err(CallError::NoLeader)).boxed(),
        Some(broker) if broker.groups.partitions().contains(&group) => {
            broker.groups.clone().run_errand(group, errand).boxed()
        }
        Some(broker) => broker.searcher.clone().run_errand(group, errand),
    }));
}
