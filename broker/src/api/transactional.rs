//! What the requests of a transactional producer share.

use alluvion_protocol::{ProducerId, transaction::Holder};
use kafka_protocol::{
    ResponseError::{self, *},
    messages,
};

pub(super) fn holder(id: messages::ProducerId, epoch: i16) -> Holder {
    Holder { id: ProducerId(id.0), epoch }
}

/// The error code for a request whose older versions do not know PRODUCER_FENCED.
pub(super) fn code<T>(result: &Result<T, ResponseError>, knows_fenced: bool) -> i16 {
    match result {
        Ok(_) => 0,
        Err(ProducerFenced) if !knows_fenced => InvalidProducerEpoch.code(),
        Err(error) => error.code(),
    }
}

/// How a client takes part in KIP-890, going by the version of its write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Manner {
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
