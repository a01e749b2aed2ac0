//! What most requests' files need.

pub(super) use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub(super) use alluvion_security::{
    acl::{
        Kind,
        Operation::{self, *},
    },
    quota::Traffic,
};
pub(super) use bytes::Bytes;
pub(super) use inventory::submit as register;
pub(super) use kafka_protocol::{
    ResponseError::{self, *},
    messages::*,
    protocol::StrBytes,
};
pub(super) use tokio::time::{Instant, timeout, timeout_at};

pub(super) use super::{
    Api, Context, Serve,
    access::THE_CLUSTER,
    locate::{ANY_EPOCH, Hints, TopicRef, check_name, endpoint},
    rules::*,
};
pub(super) use crate::{
    Broker,
    failure::{Failure, invalid, with_outcome},
    fields::*,
};
