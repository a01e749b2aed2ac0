//! What one broker asks of a coordinator on any other.

use std::sync::Arc;

use alluvion_coordinator::{Claim, Commit, Participants, deliveries::Saved};
use alluvion_protocol::{
    ProducerId, RaftGroupId, TransactionNumber,
    transaction::{Decision, ProducerIdAndEpoch},
};
use alluvion_replication::{CallError, Returns, Rpc, Service};
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Coordinators;

/// An error is one of Kafka's codes.
type Coded<T> = Returns<Result<T, i16>>;

/// Each is safe to send again.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Asks a transaction's coordinator whether a producer may write to some partitions or groups.
    CheckWrite {
        transactional_id: String,
        sender: ProducerIdAndEpoch,
        to: Participants,
        enlists: bool,
        returns: Coded<(TransactionNumber, Participants)>,
    },
    /// A transaction's marker, for a group's coordinator.
    EndOffsets { group: String, producer: ProducerId, decision: Decision, returns: Coded<()> },
    /// From version 2: a partition's leader takes over a share group's deliveries.
    Claim(Claim, Coded<Option<Saved>>),
    /// From version 2: it saves them, or only checks that its claim holds.
    Save(Claim, Option<(u64, Saved)>, Coded<()>),
    /// From version 2: a mirror brings a group's offsets.
    Follow { group: String, is_share: bool, offsets: Vec<Commit>, returns: Coded<usize> },
}

impl Rpc for Request {
    const SERVICE: Service = Service::Coordinator;
}

/// A coordinator that has moved is the caller's to find again, as any leader is.
fn reply<T: Serialize + DeserializeOwned>(
    returns: Coded<T>,
    result: Result<T, ResponseError>,
) -> Result<Bytes, CallError> {
    match result {
        Err(NotCoordinator) => Err(CallError::NoLeader),
        result => Ok(returns.with(&result.map_err(|error| error.code()))),
    }
}

impl Coordinators {
    /// Asks the coordinator of a group or a transactional id.
    pub(super) async fn send<T: Serialize + DeserializeOwned>(
        &self,
        id: &str,
        request: impl FnOnce(Coded<T>) -> Request,
    ) -> Result<T, ResponseError> {
        let partition = self.partition_of(id).ok_or(CoordinatorNotAvailable)?;
        let answer = self.node.ask_leader(partition, request).await;
        let error = |code| ResponseError::try_from_code(code).unwrap_or(UnknownServerError);
        answer.map_err(|_| CoordinatorNotAvailable)?.map_err(error)
    }

    pub(super) async fn answer(
        self: Arc<Self>,
        at: RaftGroupId,
        request: Request,
    ) -> Result<Bytes, CallError> {
        match request {
            Request::CheckWrite { transactional_id, sender, to, enlists, returns } => {
                let checked =
                    self.transact(&transactional_id, move |it, world, id| match enlists {
                        true => Ok((it.enlist(world, id, sender, &to)?, Default::default())),
                        false => it.verify(id, sender, &to),
                    });
                reply(returns, checked.await)
            }
            Request::EndOffsets { group, producer, decision, returns } => {
                let ended = self.ask(Some(at), move |it, world| {
                    it.end_offsets(world, &group, producer, decision)
                });
                reply(returns, ended.await.answer().await)
            }
            Request::Follow { group, is_share, offsets, returns } => {
                let followed = self
                    .ask(Some(at), move |it, world| it.follow(world, &group, is_share, offsets));
                reply(returns, followed.await.answer().await.flatten())
            }
            Request::Claim(claim, returns) => {
                let claimed = self
                    .ask(Some(at), move |it, world| it.claim(world, &claim).map_err(|it| it.error));
                reply(returns, claimed.await.answer().await.flatten())
            }
            Request::Save(claim, change, returns) => {
                let saved = self.ask(Some(at), move |it, world| {
                    it.save(world, &claim, change).map_err(|it| it.error)
                });
                reply(returns, saved.await.answer().await.flatten())
            }
        }
    }

    /// Returns what the last leader has saved of a share group's deliveries, and ends its right to save more.
    pub async fn claim(&self, claim: &Claim) -> Result<Option<Saved>, ResponseError> {
        self.send(&claim.group, |returns| Request::Claim(claim.clone(), returns)).await
    }

    /// Returns in how many partitions the group is further on here than these offsets.
    pub async fn follow(
        &self,
        group: &str,
        is_share: bool,
        offsets: Vec<Commit>,
    ) -> Result<usize, ResponseError> {
        self.send(group, |returns| Request::Follow {
            group: group.to_owned(),
            is_share,
            offsets,
            returns,
        })
        .await
    }

    /// Fails unless the claim still holds.
    pub async fn save(
        &self,
        claim: &Claim,
        change: Option<(u64, Saved)>,
    ) -> Result<(), ResponseError> {
        self.send(&claim.group, |returns| Request::Save(claim.clone(), change, returns)).await
    }

    /// Before a write: asks the transaction's coordinator for its number, and for those in `to` that
    /// are not part of it. With `enlists`, they are made part of it.
    pub async fn check_write(
        &self,
        id: &str,
        sender: ProducerIdAndEpoch,
        to: Participants,
        enlists: bool,
    ) -> Result<(TransactionNumber, Participants), ResponseError> {
        let transactional_id = id.to_owned();
        let check =
            |returns| Request::CheckWrite { transactional_id, sender, to, enlists, returns };
        let checked = self.send(id, check).await;
        checked.map_err(|error| if error == ProducerFenced { InvalidProducerEpoch } else { error })
    }
}
