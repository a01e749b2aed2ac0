//! The one place where our errors become Kafka's codes.

use alluvion_cluster::ControlError;
use alluvion_metadata::controller::Refusal;
use alluvion_partition::{AppendError, ReadError, ShareError};
use alluvion_protocol::{records::RecordError, validate::BatchError};
use kafka_protocol::{
    ResponseError::{self, *},
    protocol::StrBytes,
};

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub error: ResponseError,
    pub message: Option<StrBytes>,
}

/// A message may quote the request, and a string in an old version holds 32 KiB.
const MAX_MESSAGE_CHARS: usize = 1000;

impl Failure {
    pub fn new(error: ResponseError, message: impl ToString) -> Self {
        let message: String = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self { error, message: Some(StrBytes::from_string(message)) }
    }

    pub fn code(&self) -> i16 {
        self.error.code()
    }

    /// For the requests in which Kafka gives every error a message.
    pub fn explained(self) -> Self {
        Self { message: self.message.or_else(|| Some(self.error.to_string().into())), ..self }
    }

    /// The error code and the message of a reply.
    pub fn fields(failure: Option<&Self>) -> (i16, Option<StrBytes>) {
        failure.map_or((0, None), |failure| (failure.code(), failure.message.clone()))
    }
}

pub(crate) fn invalid(message: impl ToString) -> Failure {
    Failure::new(InvalidRequest, message)
}

/// A reply, or a part of one, with the code and the message of a failure, if there is one.
/// With `or_empty`, the message is empty instead of null.
macro_rules! with_outcome {
    ($part:expr, $failure:expr, or_empty) => {{
        let mut part = with_outcome!($part, $failure);
        part.error_message.get_or_insert_default();
        part
    }};
    ($part:expr, $failure:expr) => {{
        let (code, message) = Failure::fields($failure);
        $part.with_error_code(code).with_error_message(message)
    }};
}
pub(crate) use with_outcome;

impl From<ResponseError> for Failure {
    fn from(error: ResponseError) -> Self {
        Self { error, message: None }
    }
}

impl From<BatchError> for Failure {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Unreadable(_) | BatchError::Corrupt(_) => CorruptMessage,
            BatchError::TooLarge { .. } | BatchError::Record(RecordError::TooLarge(_)) => {
                MessageTooLarge
            }
            BatchError::Framing(_)
            | BatchError::Invalid(_)
            | BatchError::Keys(_)
            | BatchError::Schema(..)
            | BatchError::Record(_) => InvalidRecord,
            BatchError::Zstd => UnsupportedCompressionType,
            BatchError::Timestamps(_) => InvalidTimestamp,
        };
        Self::new(code, error)
    }
}

impl From<AppendError> for Failure {
    fn from(error: AppendError) -> Self {
        use AppendError::*;
        let code = match error {
            OutOfOrder => OutOfOrderSequenceNumber,
            StaleProducerEpoch => InvalidProducerEpoch,
            OutsideTransaction => InvalidTxnState,
            NotLeader | AfterFailure | Early => NotLeaderOrFollower,
            Upload | Fenced | Backlog => KafkaStorageError,
            Unknown => RequestTimedOut,
        };
        Self::new(code, error)
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<ShareError> for Failure {
    fn from(ShareError(code, message): ShareError) -> Self {
        let error = ResponseError::try_from_code(code).unwrap_or(UnknownServerError);
        message.map_or(error.into(), |message| Self::new(error, message))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let code = match refusal {
            TopicExists => TopicAlreadyExists,
            NameCollides(_) | Internal => InvalidTopicException,
            UnknownTopic => UnknownTopicOrPartition,
            TooManyPartitions | TooManySecurityEntries | TooManyNamed => PolicyViolation,
            UnknownBroker(_) | BadReplicas => InvalidReplicaAssignment,
            Outdated => InvalidPartitions,
            NotReassigning => return NoReassignmentInProgress.into(),
            TooFewBrokers(_) | Retired | Version(..) | NotFounded => InvalidRequest,
        };
        Self::new(code, refusal)
    }
}

impl From<ControlError> for Failure {
    fn from(error: ControlError) -> Self {
        match error {
            ControlError::Refused(refusal) => refusal.into(),
            ControlError::Unavailable(_) => Self::new(RequestTimedOut, error),
        }
    }
}
