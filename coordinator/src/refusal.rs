//! Errors that come with a reason.

use kafka_protocol::ResponseError;

/// An error for the responses that can explain one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub error: ResponseError,
    pub message: &'static str,
}

pub(crate) fn refuse<T>(error: ResponseError, message: &'static str) -> Result<T, Refusal> {
    Err(Refusal { error, message })
}

pub(crate) fn no_room<T>() -> Result<T, Refusal> {
    refuse(
        ResponseError::GroupMaxSizeReached,
        "groups have used up their share of the broker's memory",
    )
}

pub(crate) fn fenced<T>() -> Result<T, Refusal> {
    let message = "that is not the member's epoch; give up all partitions and join again";
    refuse(ResponseError::FencedMemberEpoch, message)
}

/// Explains why a request's member was not found.
pub(crate) fn unknown(error: ResponseError) -> Refusal {
    let message = match error {
        ResponseError::FencedInstanceId => "another member now has this instance id",
        _ => "the group has no such member",
    };
    Refusal { error, message }
}
