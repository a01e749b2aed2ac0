//! Ties a request to the type of its reply.

use std::marker::PhantomData;

use alluvion_protocol::envelope;
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::CallError;

/// A field of a request that says what it is answered with, and takes no bytes. The caller reads the
/// reply through it and the handler writes the reply through it, so the two cannot disagree.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Returns<T>(PhantomData<fn() -> T>);

impl<T> Returns<T> {
    /// Encodes a request, and gives the means to read its reply.
    pub fn bind<R: Serialize>(request: impl FnOnce(Self) -> R) -> (Bytes, Self) {
        (envelope::encode(&request(Self(PhantomData))), Self(PhantomData))
    }
}

impl<T: Serialize + DeserializeOwned> Returns<T> {
    pub fn with(self, reply: &T) -> Bytes {
        envelope::encode(reply)
    }

    pub fn read(self, reply: &[u8]) -> Result<T, CallError> {
        envelope::decode(reply).map_err(|_| CallError::Unknown)
    }
}
