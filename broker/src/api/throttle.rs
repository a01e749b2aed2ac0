//! Quotas: how fast the sender of a request may go.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use alluvion_security::quota::{Quota, Traffic};
use kafka_protocol::{ResponseError, messages::*, protocol::Encodable};
use tokio::time::Instant;

use super::Context;
use crate::{Broker, failure::Failure, session::Session};

/// As in Kafka, a client that has used too much time waits no longer than this for each request.
const MAX_REQUEST_WAIT: Duration = Duration::from_secs(1);
/// The quota counts in percent of a thread.
const PERCENT: f64 = 100.0;

/// A reply that can say how long its client must hold off.
pub(super) trait Throttled: Encodable {
    fn throttle_time_ms(&mut self) -> Option<&mut i32> {
        None
    }
}

macro_rules! throttled {
    ($($response:ident)*) => {$(
        impl Throttled for $response {
            fn throttle_time_ms(&mut self) -> Option<&mut i32> {
                Some(&mut self.throttle_time_ms)
            }
        }
    )*};
}

throttled! {
    AddOffsetsToTxnResponse AddPartitionsToTxnResponse AlterClientQuotasResponse
    AlterConfigsResponse AlterPartitionReassignmentsResponse AlterShareGroupOffsetsResponse
    AlterUserScramCredentialsResponse ApiVersionsResponse ConsumerGroupDescribeResponse
    ConsumerGroupHeartbeatResponse CreateAclsResponse CreatePartitionsResponse CreateTopicsResponse
    DeleteAclsResponse DeleteGroupsResponse DeleteRecordsResponse DeleteShareGroupOffsetsResponse
    DeleteTopicsResponse DescribeAclsResponse DescribeClientQuotasResponse DescribeClusterResponse
    DescribeConfigsResponse DescribeGroupsResponse DescribeLogDirsResponse
    DescribeProducersResponse DescribeShareGroupOffsetsResponse DescribeTopicPartitionsResponse
    DescribeTransactionsResponse DescribeUserScramCredentialsResponse ElectLeadersResponse
    EndTxnResponse FetchResponse FindCoordinatorResponse GetTelemetrySubscriptionsResponse
    HeartbeatResponse IncrementalAlterConfigsResponse InitProducerIdResponse JoinGroupResponse
    LeaveGroupResponse ListConfigResourcesResponse ListGroupsResponse ListOffsetsResponse
    ListPartitionReassignmentsResponse ListTransactionsResponse MetadataResponse
    OffsetCommitResponse OffsetDeleteResponse OffsetFetchResponse OffsetForLeaderEpochResponse
    ProduceResponse PushTelemetryResponse ShareAcknowledgeResponse ShareFetchResponse
    ShareGroupDescribeResponse ShareGroupHeartbeatResponse StreamsGroupDescribeResponse
    StreamsGroupHeartbeatResponse SyncGroupResponse TxnOffsetCommitResponse
}
impl Throttled for DescribeQuorumResponse {}
impl Throttled for SaslAuthenticateResponse {}
impl Throttled for SaslHandshakeResponse {}

/// Charges a client's account. As in Kafka, the reply goes at once, and the connection is not read until the
/// time that this returns is over.
fn charge(
    broker: &Broker,
    session: &Session,
    quota: Quota,
    amount: f64,
    max_wait: Duration,
) -> Duration {
    let now = Instant::now();
    let wait = broker.state.meter.lock().charge(quota, amount, now).min(max_wait);
    let mut pace = session.pace.lock();
    pace.muted_until = pace.muted_until.max(now + wait);
    wait
}

/// Counts the time that a request keeps a thread busy, for a client with a quota on that.
#[derive(Clone)]
pub(super) struct Stopwatch(Arc<Broker>, Arc<Session>, Quota);

impl Stopwatch {
    pub async fn time<T>(self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|task| {
            let (began, polled) = (Instant::now(), work.as_mut().poll(task));
            charge(
                &self.0,
                &self.1,
                self.2,
                began.elapsed().as_secs_f64() * PERCENT,
                MAX_REQUEST_WAIT,
            );
            polled
        })
        .await
    }
}

impl Context {
    fn quota(&self, traffic: Traffic) -> Option<Quota> {
        let (user, client_id) =
            (self.session.user.get()?, self.client_id.as_deref().unwrap_or_default());
        self.broker.controller.image().security.quotas.find(user, client_id, traffic)
    }

    pub(super) fn stopwatch(&self) -> Option<Stopwatch> {
        let quota = self.quota(Traffic::Requests)?;
        Some(Stopwatch(self.broker.clone(), self.session.clone(), quota))
    }

    /// Counts `amount` against the client's quota, and returns its throttle time.
    pub(super) fn throttle_ms(&self, traffic: Traffic, amount: usize) -> i32 {
        let Some(quota) = self.quota(traffic) else { return 0 };
        let max_wait = if traffic == Traffic::Requests { MAX_REQUEST_WAIT } else { Duration::MAX };
        charge(&self.broker, &self.session, quota, amount as f64, max_wait).as_millis() as i32
    }

    /// Has a reply tell of the quota on request time, in the versions that can.
    pub(super) fn note_request_time(&self, response: &mut impl Throttled) {
        let wait_ms @ 1.. = self.throttle_ms(Traffic::Requests, 0) else { return };
        let Some(before) =
            response.throttle_time_ms().map(|ms| std::mem::replace(ms, wait_ms.max(*ms)))
        else {
            return;
        };
        if response.compute_size(self.version).is_err() {
            response.throttle_time_ms().into_iter().for_each(|ms| *ms = before);
        }
    }

    /// The most that the client's quota lets one fetch return; `None` while it is throttled.
    pub(super) fn fetch_allowance(&self) -> Option<usize> {
        let Some(quota) = self.quota(Traffic::Fetch) else { return Some(usize::MAX) };
        (self.throttle_ms(Traffic::Fetch, 0) == 0).then_some(quota.burst() as usize)
    }

    /// Counts partitions that are about to be created or deleted. If the request's version `can_refuse`, that
    /// fails while the client is over its quota.
    pub(super) fn count_mutations(
        &self,
        partitions: usize,
        can_refuse: bool,
    ) -> Result<(), Failure> {
        if can_refuse && self.throttle_ms(Traffic::Mutations, 0) > 0 {
            let message = "the client is over its controller_mutation_rate";
            return Err(Failure::new(ResponseError::ThrottlingQuotaExceeded, message));
        }
        self.throttle_ms(Traffic::Mutations, partitions);
        Ok(())
    }
}
