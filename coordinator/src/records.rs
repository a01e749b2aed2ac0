//! What is stored. A record's key is an id followed by a [`Key`], so a group's records are
//! adjacent, and its own comes first.

use std::collections::BTreeMap;

use alluvion_protocol::{ProducerId, TransactionNumber};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{classic, consumer, offsets::Committed, pending::Proposal, transactions::Transaction};

/// Encoded keys and values. A key without a value is deleted.
pub type Records = BTreeMap<Bytes, Option<Bytes>>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Key {
    Group,
    /// A classic group's members are in the group's record, since they change together.
    Member(String),
    Offset(String, i32),
    Pending(String, i32),
    /// Under a transactional id.
    Transaction,
    /// Under the empty id.
    Fence(ProducerId),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Value {
    Classic(classic::Stored),
    Consumer(consumer::Header),
    Member(consumer::Member),
    Offset(Committed),
    Pending(Vec<Proposal>),
    Transaction(Transaction),
    Fence(TransactionNumber, i64),
}
