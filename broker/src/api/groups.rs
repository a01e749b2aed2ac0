//! The requests for consumer groups and their offsets, and what they share on the way to a coordinator.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
pub(super) mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;

use alluvion_cluster::Pending;
use alluvion_coordinator::{Caller, Coordinator, Refusal, Reply, World};
use kafka_protocol::{ResponseError::*, protocol::Encodable};

use crate::api::prelude::*;

/// Newer versions can carry longer strings, which older ones could then not list or describe.
pub(crate) const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// The largest size of a member's protocols or subscription.
pub(crate) const MAX_MEMBER_BYTES: usize = 1 << 20;
/// A small request can name a large group many times.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The bit set of Kafka's ACL operations that apply to a group. The request's rule narrows it.
pub(crate) const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

/// Offsets may be kept under the empty id, but no member can join it.
pub(crate) fn check_named(group_id: &GroupId) -> Result<(), ResponseError> {
    if group_id.is_empty() { Err(InvalidGroupId) } else { Ok(()) }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.error, refusal.message)
    }
}

#[derive(Default)]
pub(crate) struct ReplySize(usize);

impl ReplySize {
    /// Refuses a part that would make the reply too large.
    pub fn admit<T: Encodable>(&mut self, part: T, version: i16) -> Result<T, ResponseError> {
        self.0 += part.compute_size(version).unwrap_or(0);
        if self.0 <= MAX_REPLY_BYTES { Ok(part) } else { Err(PolicyViolation) }
    }
}

impl Context {
    pub(crate) fn caller(&self) -> Caller {
        let random = self.broker.runtime.random_u128();
        Caller {
            client_id: self.client_id.as_deref().unwrap_or_default().to_owned(),
            // Tools expect it as Java prints an address.
            host: format!("/{}", self.session.client.ip().to_canonical()),
            version: self.version,
            nonce: uuid::Builder::from_random_bytes(random.to_be_bytes()).into_uuid(),
        }
    }
}

/// The error of a handler that runs at a coordinator.
pub(crate) trait Refused: From<ResponseError> + Send + 'static {}
impl<E: From<ResponseError> + Send + 'static> Refused for E {}

impl Broker {
    pub(crate) async fn queue_at_coordinator<T: Send + 'static, E: Refused>(
        &self,
        group_id: &GroupId,
        handler: impl FnOnce(&mut Coordinator, World<'_>, &str) -> Result<T, E> + Send + 'static,
    ) -> Pending<Result<T, E>> {
        let (partition, id) = (self.coordinators.partition_of(group_id), group_id.clone());
        let checked = move |coordinator: &mut Coordinator, world: World<'_>| match id.len() {
            ..=MAX_STRING_BYTES => handler(coordinator, world, &id),
            _ => Err(InvalidGroupId.into()),
        };
        self.coordinators.ask(partition, checked).await
    }

    pub(crate) async fn ask_coordinator<T: Send + 'static, E: Refused>(
        &self,
        group_id: &GroupId,
        handler: impl FnOnce(&mut Coordinator, World<'_>, &str) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.queue_at_coordinator(group_id, handler).await.answer().await?
    }

    /// For an answer that may wait on other members, which a broker that is stopping does not.
    pub(crate) async fn await_coordinator<T: Send + 'static>(
        &self,
        group_id: &GroupId,
        handler: impl FnOnce(&mut Coordinator, World<'_>, Reply<T>) + Send + 'static,
    ) -> Result<T, ResponseError> {
        let pending =
            self.coordinators.submit(self.coordinators.partition_of(group_id), handler).await;
        let mut stopping = self.state.stopping.subscribe();
        tokio::select! {
            biased;
            answer = pending.answer() => answer,
            _ = stopping.wait_for(|stopping| *stopping) => Err(NotCoordinator),
        }
    }
}
