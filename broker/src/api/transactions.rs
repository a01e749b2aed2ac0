//! The requests for transactions, and what they share.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;
mod txn_offset_commit;

use alluvion_coordinator::Participants;
use alluvion_protocol::{ProducerId, transaction::ProducerIdAndEpoch};
use kafka_protocol::{ResponseError::*, messages};

use crate::api::prelude::*;

pub(crate) fn sender_of(id: messages::ProducerId, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: ProducerId(id.0), epoch }
}

/// The error code for a request whose older versions do not know PRODUCER_FENCED.
pub(crate) fn code<T>(result: &Result<T, ResponseError>, knows_fenced: bool) -> i16 {
    match result {
        Ok(_) => 0,
        Err(ProducerFenced) if !knows_fenced => InvalidProducerEpoch.code(),
        Err(error) => error.code(),
    }
}

/// How a client takes part in KIP-890, going by the version of its write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Manner {
    Classic,
    /// It knows TRANSACTION_ABORTABLE.
    Abortable,
    /// It leaves it to the broker to add what it writes to.
    Implicit,
}

impl Manner {
    pub fn of(version: i16, abortable_since: i16) -> Self {
        match version - abortable_since {
            ..0 => Self::Classic,
            0 => Self::Abortable,
            1.. => Self::Implicit,
        }
    }

    /// The error for a write to what was never added to the transaction.
    pub fn outside(self) -> ResponseError {
        if self == Self::Classic { InvalidTxnState } else { TransactionAbortable }
    }
}

fn demand_id(context: &Context, id: &str) -> Result<(), ResponseError> {
    context.demand(Write, (Kind::TransactionalId, id))
}

/// Adds partitions or a group to a transaction.
async fn enlist(
    broker: &Broker,
    id: &str,
    sender: ProducerIdAndEpoch,
    to: Participants,
) -> Result<(), ResponseError> {
    let added =
        broker.coordinators.transact(id, move |it, world, id| it.enlist(world, id, sender, &to));
    added.await.map(drop)
}
