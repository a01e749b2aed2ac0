//! Typed calls to a Raft group, wherever it is led.

use std::{marker::PhantomData, sync::Arc};

use alluvion_protocol::{RaftGroupId, envelope};
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Node, Returns,
    group::{Answer, CallError, Group},
    network::Call,
};

/// What can be asked of a replicated state. A query, and any command that has a reply of its own,
/// names that reply in a [`Returns`] field.
pub trait Machine {
    type Command: Serialize + Sync;
    /// The reply to the other commands.
    type Reply: Serialize + DeserializeOwned;
    type Query: Serialize;
}

/// A Raft group whose state is an `M`.
pub struct Replicated<M> {
    pub id: RaftGroupId,
    node: Arc<Node>,
    machine: PhantomData<fn() -> M>,
}

impl<M: Machine> Replicated<M> {
    pub fn new(node: &Arc<Node>, id: RaftGroupId) -> Self {
        Self { id, node: node.clone(), machine: PhantomData }
    }

    /// This broker's replica of the group.
    pub fn local(&self) -> Result<Arc<Group>, CallError> {
        self.node.group(self.id).ok_or(CallError::NoLeader)
    }

    /// A command is never sent again after it may have been carried out.
    pub async fn propose(&self, command: &M::Command) -> Result<Answer<M::Reply>, CallError> {
        self.node.call(self.id, Call::Propose(envelope::encode(command))).await?.decode()
    }

    pub async fn propose_for<T: Serialize + DeserializeOwned>(
        &self,
        command: impl FnOnce(Returns<T>) -> M::Command,
    ) -> Result<T, CallError> {
        let (command, returns) = Returns::bind(command);
        returns.read(&self.node.call(self.id, Call::Propose(command)).await?.body)
    }

    pub async fn query<T: Serialize + DeserializeOwned>(
        &self,
        query: impl FnOnce(Returns<T>) -> M::Query,
    ) -> Result<T, CallError> {
        let (query, returns) = Returns::bind(query);
        returns.read(&self.node.call(self.id, Call::Query(query)).await?.body)
    }

    /// The index of all that was committed before the call. The machine is given an empty query.
    pub async fn read_index(&self) -> Result<u64, CallError> {
        Ok(self.node.call(self.id, Call::Query(Bytes::new())).await?.index)
    }
}

impl Group {
    /// As [`Replicated::propose`], but only if this replica leads.
    pub async fn propose_here<M: Machine>(
        &self,
        command: &M::Command,
    ) -> Result<Answer<M::Reply>, CallError> {
        self.propose(envelope::encode(command)).await?.decode()
    }
}
