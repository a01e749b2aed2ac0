//! Typed calls between the stages of two brokers. A request may arrive more than once.

use std::{sync::Arc, time::Duration};

use alluvion_protocol::{NodeId, RaftGroupId, envelope};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Node, Returns,
    group::CallError,
    network::{Call, Request},
};

/// The stages that answer calls. Their order is part of the peer protocol.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Service {
    Coordinator,
    Search,
    Inquiry,
    Recovery,
    Health,
    Writer,
    Compaction,
    Fragments,
    Shares,
    Mirror,
    Console,
}

/// The requests of one service. Each names its reply in a [`Returns`] field.
pub trait Rpc: Serialize + DeserializeOwned + 'static {
    const SERVICE: Service;
}

type Reply = BoxFuture<'static, Result<Bytes, CallError>>;
pub(super) type Provider = Box<dyn Fn(RaftGroupId, &[u8]) -> Option<Reply> + Send + Sync>;

fn address<R: Rpc, T>(request: impl FnOnce(Returns<T>) -> R) -> (Bytes, Returns<T>) {
    let (request, returns) = Returns::bind(request);
    (envelope::encode(&(R::SERVICE, request)), returns)
}

impl Node {
    /// Has `stage` answer a service's requests, for as long as it lives. It is told the group whose leader
    /// was asked, or group 0 if the request is for this broker.
    pub fn provide<S, R: Rpc, F>(&self, stage: &Arc<S>, answer: fn(Arc<S>, RaftGroupId, R) -> F)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<Bytes, CallError>> + Send + 'static,
    {
        let stage = Arc::downgrade(stage);
        let provider = move |group, request: &[u8]| {
            Some(answer(stage.upgrade()?, group, envelope::decode(request).ok()?).boxed())
        };
        self.providers.write().insert(R::SERVICE, Box::new(provider));
    }

    /// Asks the broker that leads `group`.
    pub async fn ask_leader<R: Rpc, T: Serialize + DeserializeOwned>(
        &self,
        group: RaftGroupId,
        request: impl FnOnce(Returns<T>) -> R,
    ) -> Result<T, CallError> {
        let (request, returns) = address(request);
        returns.read(&self.call(group, Call::Rpc(request)).await?.body)
    }

    /// Asks one broker, which may be this one. Its release must have cluster version 2.
    pub async fn ask_broker<R: Rpc, T: Serialize + DeserializeOwned>(
        &self,
        node: NodeId,
        limit: Duration,
        request: impl FnOnce(Returns<T>) -> R,
    ) -> Result<T, CallError> {
        let (request, returns) = address(request);
        returns.read(&match node == self.id {
            true => self.answer_rpc(RaftGroupId(0), request).await?,
            false => self.ask_peer::<Bytes>(node, &Request::Rpc(request), limit).await?,
        })
    }

    pub(super) async fn answer_rpc(
        &self,
        group: RaftGroupId,
        rpc: Bytes,
    ) -> Result<Bytes, CallError> {
        let begin = |(service, request): (Service, Bytes)| {
            self.providers.read().get(&service)?(group, &request)
        };
        envelope::decode(&rpc).ok().and_then(begin).ok_or(CallError::NoLeader)?.await
    }
}
