//! What most requests' files need.

pub(super) use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub(super) use alluvion_security::acl::{
    Kind,
    Operation::{self, *},
};
pub(super) use bytes::Bytes;
pub(super) use inventory::submit as register;
pub(super) use kafka_protocol::{ResponseError, messages::*, protocol::StrBytes};
pub(super) use tokio::time::{Instant, timeout, timeout_at};

pub(super) use super::{
    Api, Context, Handle, Serve,
    access::THE_CLUSTER,
    locate::{ANY_EPOCH, Hints, TopicRef, with_address},
    rules::*,
};
pub(super) use crate::{Broker, failure::Failure, fields::*};
