//! What goes into a handler besides its request, and what comes out.

use std::time::Duration;

use alluvion_config::{GroupConfig, Overrides, Settings};
use alluvion_metadata::controller::{Cluster, Named};
use alluvion_protocol::{TopicId, envelope};
use kafka_protocol::{ResponseError, protocol::StrBytes};
use uuid::Uuid;

use crate::{
    Ending,
    records::{Key, Records, Value},
};

/// The cluster's topics, and the settings that it keeps for groups.
pub trait Topics {
    /// Grows whenever a topic is created, deleted or given partitions.
    fn version(&self) -> u64;
    /// A topic's id and its number of partitions.
    fn find(&self, name: &str) -> Option<(TopicId, i32)>;
    fn name(&self, id: TopicId) -> Option<&str>;
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;

    fn group_settings(&self, _group_id: &str) -> Option<&Overrides> {
        None
    }
}

impl Topics for Cluster {
    fn version(&self) -> u64 {
        self.reshaped
    }

    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        self.topic(name).map(|topic| (topic.descriptor.id, topic.groups.len() as i32))
    }

    fn name(&self, id: TopicId) -> Option<&str> {
        self.topics.get(&id).map(|topic| topic.descriptor.name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.names.keys().map(String::as_str))
    }

    fn group_settings(&self, group_id: &str) -> Option<&Overrides> {
        self.named.get(&Named::Group)?.get(group_id)
    }
}

#[derive(Clone, Copy)]
pub struct World<'a> {
    /// A clock that never jumps, for timeouts. It is not stored.
    pub steady_ms: i64,
    /// Time since the Unix epoch, for times that outlive this leader.
    pub wall_ms: i64,
    pub topics: &'a dyn Topics,
    pub settings: &'a Settings,
    /// Whether the state may grow.
    pub has_room: bool,
}

/// Who sent a request that may add a member.
#[derive(Debug, Clone, Default)]
pub struct Caller {
    pub client_id: String,
    pub host: String,
    pub version: i16,
    /// Random, for a new member's id.
    pub nonce: Uuid,
}

/// Where an answer goes, now or once other members have had their say.
pub type Reply<T> = Box<dyn FnOnce(T) + Send>;

#[derive(Default)]
pub struct Output {
    pub records: Records,
    /// To be called once the records, and all before them, are committed.
    pub replies: Vec<Box<dyn FnOnce() + Send>>,
    /// To be carried out from then on.
    pub endings: Vec<Ending>,
    /// Of all that was written, even if a later record has replaced it.
    pub written_bytes: usize,
    /// Whether a share group has been given its first place in a partition.
    pub places_share: bool,
}

impl Output {
    pub fn answer<T: Send + 'static>(&mut self, reply: Reply<T>, response: T) {
        self.replies.push(Box::new(move || reply(response)));
    }
}

/// One group's or transactional id's turn at the world and the output.
pub(crate) struct Turn<'a> {
    pub world: World<'a>,
    pub id: &'a str,
    pub output: &'a mut Output,
}

impl<'a> Turn<'a> {
    pub fn config(&self) -> GroupConfig<'a> {
        GroupConfig {
            own: self.world.topics.group_settings(self.id),
            settings: self.world.settings,
        }
    }

    pub fn write(&mut self, key: Key, value: Option<Value>) {
        let key = envelope::encode(&(self.id, key));
        let value = value.map(|value| envelope::encode(&value));
        self.output.written_bytes += key.len() + value.as_ref().map_or(0, |value| value.len());
        self.output.records.insert(key, value);
    }

    pub fn after(&self, timeout_ms: impl Into<i64>) -> i64 {
        self.world.steady_ms + timeout_ms.into().max(0)
    }

    pub fn is_past(&self, deadline: i64) -> bool {
        deadline <= self.world.steady_ms
    }
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis() as i64
}

pub(crate) fn interval_ms(duration: Duration) -> i32 {
    millis(duration).try_into().unwrap_or(i32::MAX)
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}

/// Who a request says that it is from. A tool gives no member id and an epoch of -1.
#[derive(Debug, Clone, Copy)]
pub struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// The generation, in the classic protocol.
    pub epoch: i32,
}

impl<'a> Identity<'a> {
    pub fn new(member_id: &'a str, instance_id: &'a Option<StrBytes>, epoch: i32) -> Self {
        Self { member_id, instance_id: instance_id.as_deref(), epoch }
    }

    pub(crate) fn is_nobody(&self) -> bool {
        self.epoch < 0 && self.member_id.is_empty() && self.instance_id.is_none()
    }
}
