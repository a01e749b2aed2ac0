//! What one broker asks of a coordinator on any other.

use std::sync::Arc;

use alluvion_coordinator::Participants;
use alluvion_partition::{Desk, Services};
use alluvion_protocol::{
    GroupId, ProducerId, TransactionNumber, envelope,
    transaction::{Decision, Holder},
};
use alluvion_replication::CallError;
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Groups;

/// Each is safe to send again.
#[derive(Serialize, Deserialize)]
pub(super) enum Errand {
    /// Answered as by [`Groups::check_write`].
    CheckWrite {
        transactional_id: String,
        sender: Holder,
        to: Participants,
        enlists: bool,
    },
    EndOffsets {
        group: String,
        producer: ProducerId,
        decision: Decision,
    },
}

pub(super) async fn send<T: DeserializeOwned>(
    services: &Services,
    partition: GroupId,
    errand: &Errand,
) -> Result<T, ResponseError> {
    let answer = services.send_errand(partition, Desk::Coordinator, errand).await;
    let result = answer.ok().and_then(|it| envelope::decode::<Result<T, i16>>(&it).ok());
    let error = |code| ResponseError::try_from_code(code).unwrap_or(UnknownServerError);
    result.ok_or(CoordinatorNotAvailable)?.map_err(error)
}

/// A coordinator that has moved is the caller's to find again, as any leader is.
fn encode<T: Serialize>(result: Result<T, ResponseError>) -> Result<Bytes, CallError> {
    match result {
        Err(NotCoordinator) => Err(CallError::NoLeader),
        result => Ok(envelope::encode(&result.map_err(|error| error.code()))),
    }
}

impl Groups {
    pub async fn run_errand(
        self: Arc<Self>,
        at: GroupId,
        errand: Bytes,
    ) -> Result<Bytes, CallError> {
        match envelope::decode(&errand).map_err(|_| CallError::NoLeader)? {
            Errand::CheckWrite { transactional_id, sender, to, enlists } => encode(
                self.transact(&transactional_id, move |coordinator, world, id| match enlists {
                    true => Ok((coordinator.enlist(world, (id, sender), &to)?, Default::default())),
                    false => coordinator.verify((id, sender), &to),
                })
                .await,
            ),
            Errand::EndOffsets { group, producer, decision } => {
                let ended = self.ask(Some(at), move |coordinator, world| {
                    coordinator.end_offsets(world, &group, producer, decision)
                });
                encode(ended.await.answer().await)
            }
        }
    }

    /// Before a write: asks the transaction's coordinator for its number, and for those in `to` that
    /// are not part of it. With `enlists`, they are made part of it.
    pub async fn check_write(
        &self,
        (transactional_id, sender): (&str, Holder),
        to: Participants,
        enlists: bool,
    ) -> Result<(TransactionNumber, Participants), ResponseError> {
        let partition = self.partition_of(transactional_id).ok_or(CoordinatorNotAvailable)?;
        let transactional_id = transactional_id.to_owned();
        let errand = Errand::CheckWrite { transactional_id, sender, to, enlists };
        let checked = send(&self.replicas.services, partition, &errand).await;
        checked.map_err(|error| if error == ProducerFenced { InvalidProducerEpoch } else { error })
    }
}
