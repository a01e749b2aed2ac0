//! A coordinator over a real store, with a clock and topics that the tests move.

mod assignors;
mod classic;
mod consumer;
mod offsets;
mod random;
mod transactions;

use std::{collections::BTreeMap, sync::mpsc};

use alluvion_config::Settings;
use alluvion_protocol::{TopicId, envelope};
use alluvion_replication::StateMachine;
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        ConsumerProtocolSubscription, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest,
        SyncGroupResponse, join_group_request::JoinGroupRequestProtocol,
        sync_group_request::SyncGroupRequestAssignment,
    },
    protocol::Encodable,
};
use uuid::Uuid;

use crate::{
    Caller, Command, Commit, Committed, Coordinator, Identity, Records, Reply, Store, Topics,
    World, partition_of, turn::text, *,
};

const GROUP: &str = "g";
const SESSION_MS: i64 = 10_000;
const REBALANCE_MS: i64 = 30_000;

#[derive(Default)]
struct Catalog {
    version: u64,
    topics: BTreeMap<String, (TopicId, i32)>,
}

impl Catalog {
    /// Creates a topic, or sets its partition count.
    fn set(&mut self, name: &str, partitions: i32) {
        self.version += 1;
        let id = TopicId(Uuid::from_u128(self.version.into()));
        self.topics.entry(name.to_owned()).or_insert((id, 0)).1 = partitions;
    }

    fn delete(&mut self, name: &str) {
        self.version += 1;
        self.topics.remove(name);
    }
}

impl Topics for Catalog {
    fn version(&self) -> u64 {
        self.version
    }

    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        self.topics.get(name).copied()
    }

    fn name(&self, id: TopicId) -> Option<&str> {
        self.topics.iter().find(|(_, topic)| topic.0 == id).map(|(name, _)| name.as_str())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.topics.keys().map(String::as_str))
    }
}

#[derive(Default)]
struct Rig {
    now_ms: i64,
    settings: Settings,
    catalog: Catalog,
    store: Store,
    coordinator: Coordinator,
    nonces: u128,
}

fn world<'a>(now_ms: i64, topics: &'a Catalog, settings: &'a Settings) -> World<'a> {
    World { steady_ms: now_ms, wall_ms: 1_000_000 + now_ms, topics, settings, has_room: true }
}

fn channel<T: Send + 'static>() -> (Reply<T>, mpsc::Receiver<T>) {
    let (sender, receiver) = mpsc::channel();
    (Box::new(move |response| drop(sender.send(response))), receiver)
}

fn join_request(member_id: &str, protocols: &[(&str, Bytes)]) -> JoinGroupRequest {
    let protocols = protocols.iter().map(|(name, metadata)| {
        JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(metadata.clone())
    });
    JoinGroupRequest::default()
        .with_group_id(text(GROUP).into())
        .with_member_id(text(member_id))
        .with_session_timeout_ms(SESSION_MS as i32)
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols.collect())
}

fn sender(joined: &JoinGroupResponse) -> Identity<'_> {
    Identity { member_id: &joined.member_id, instance_id: None, epoch: joined.generation_id }
}

impl Rig {
    fn new(settings: &[(&str, &str)]) -> Self {
        let mut rig = Self::default();
        settings.iter().for_each(|(key, value)| rig.settings.set(key, value).unwrap());
        rig
    }

    /// One turn, as the broker takes it.
    fn run<T>(&mut self, handler: impl FnOnce(&mut Coordinator, World<'_>) -> T) -> T {
        let world = world(self.now_ms, &self.catalog, &self.settings);
        self.coordinator.advance(world);
        let result = handler(&mut self.coordinator, world);
        let Output { records, replies, .. } = std::mem::take(&mut self.coordinator.output);
        let version = self.store.head().version;
        let command = Command::Write { version, topics_version: self.catalog.version, records };
        self.store.apply(version + 1, &envelope::encode(&command)).unwrap();
        replies.into_iter().for_each(|reply| reply());
        result
    }

    /// Wakes the coordinator only when it has asked to be.
    fn pass(&mut self, span_ms: i64) {
        let end = self.now_ms + span_ms;
        while let Some(deadline) = self.coordinator.deadline().filter(|at| *at <= end) {
            self.now_ms = self.now_ms.max(deadline);
            self.run(|_, _| ());
            assert!(self.coordinator.deadline().is_none_or(|at| at > self.now_ms), "it would spin");
        }
        self.now_ms = end;
    }

    /// A coordinator as a replica that was sent a snapshot would load it.
    fn reloaded(&self) -> Coordinator {
        let replica = Store::default();
        replica.restore(&self.store.snapshot().unwrap()).unwrap();
        replica.load(world(self.now_ms, &self.catalog, &self.settings)).unwrap().1
    }

    fn fail_over(&mut self) {
        self.coordinator = self.reloaded();
    }

    fn caller(&mut self, version: i16) -> Caller {
        self.nonces += 1;
        let nonce = Uuid::from_u128(self.nonces);
        Caller { client_id: "client".into(), host: "/host".into(), version, nonce }
    }

    fn join(
        &mut self,
        version: i16,
        request: &JoinGroupRequest,
    ) -> mpsc::Receiver<JoinGroupResponse> {
        let ((reply, answer), caller) = (channel(), self.caller(version));
        self.run(|coordinator, world| coordinator.join(world, request, &caller, reply));
        answer
    }

    fn sync(
        &mut self,
        sender: Identity<'_>,
        assignments: Vec<(&str, Bytes)>,
    ) -> mpsc::Receiver<SyncGroupResponse> {
        let to = |id| SyncGroupRequestAssignment::default().with_member_id(text(id));
        let assignments = assignments.into_iter().map(|(id, it)| to(id).with_assignment(it));
        let request = SyncGroupRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id(text(sender.member_id))
            .with_generation_id(sender.epoch)
            .with_assignments(assignments.collect());
        let (reply, answer) = channel();
        self.run(|coordinator, world| coordinator.sync(world, &request, reply));
        answer
    }

    fn heartbeat(&mut self, sender: Identity<'_>) -> Result<(), ResponseError> {
        self.run(|coordinator, world| coordinator.heartbeat(world, GROUP, sender))
    }

    fn commit(
        &mut self,
        sender: Identity<'_>,
        at: (&str, i32),
        offset: i64,
    ) -> Result<(), ResponseError> {
        self.run(|coordinator, world| {
            let commits = vec![commit_of(world, at, offset)];
            coordinator.commit_offsets(world, GROUP, sender, 9, commits)?[0]
        })
    }

    /// As `type state`.
    fn state(&self) -> Option<String> {
        self.coordinator.list().next().map(|it| format!("{} {}", it.group_type, it.group_state))
    }
}

fn commit_of(world: World<'_>, (topic, partition): (&str, i32), offset: i64) -> Commit {
    let committed = Committed {
        topic_id: world.topics.find(topic).unwrap().0,
        offset,
        leader_epoch: -1,
        metadata: Bytes::new(),
        committed_ms: world.wall_ms,
        expires_ms: None,
    };
    Commit { topic: topic.to_owned(), partition, committed }
}

/// A classic consumer's metadata.
fn subscription(topics: &[&str]) -> Bytes {
    let mut bytes = vec![0, 1];
    let topics = topics.iter().map(|topic| text(topic)).collect();
    ConsumerProtocolSubscription::default().with_topics(topics).encode(&mut bytes, 1).unwrap();
    bytes.into()
}

#[test]
fn groups_hash_as_in_java() {
    assert_eq!(partition_of("hello", 50), 99_162_322 % 50);
    // Its hash is the one number with no positive counterpart.
    assert_eq!(partition_of("polygenelubricants", 50), 0);
}

#[test]
fn a_write_from_a_coordinator_that_missed_another_is_refused() {
    let store = Store::default();
    let write = |index, version| {
        let records = Records::from([(Bytes::from("key"), Some(Bytes::from("value")))]);
        let command = envelope::encode(&Command::Write { version, topics_version: 0, records });
        envelope::decode::<bool>(&store.apply(index, &command).unwrap().reply).unwrap()
    };
    assert_eq!([write(5, 0), write(6, 0), write(7, 5)], [true, false, true]);
}
