//! One partition of the offsets topic: loading its groups and transactions, and their timers.

pub(crate) mod followed;
pub(crate) mod migration;
pub(crate) mod offsets;
mod pending;
pub(crate) mod shares;
pub(crate) mod transactions;

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::envelope::{self, FormatError};
use bytes::Bytes;

use crate::{
    Output, World,
    classic::Classic,
    consumer::Consumer,
    records::{Key, Value},
    share::Share,
    streams::Streams,
    turn::{Turn, millis},
};
use offsets::Offsets;
use pending::Fences;
use transactions::Transactions;

/// The partition that holds a group: the same as in Kafka, which hashes as Java does.
pub fn partition_of(group_id: &str, partitions: usize) -> usize {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    group_id.encode_utf16().fold(0, step).checked_abs().unwrap_or(0) as usize % partitions
}

pub(crate) enum Protocol {
    Classic(Classic),
    Consumer(Consumer),
    Share(Share),
    Streams(Streams),
}

impl Protocol {
    fn replay(&mut self, key: Key, value: Value, turn: &Turn<'_>) -> Result<(), FormatError> {
        match (self, key, value) {
            (Self::Consumer(it), Key::Member(id), Value::Member(member)) => {
                it.replay_member(&id, Some(member), turn)
            }
            (Self::Share(it), Key::Member(id), Value::ShareMember(member)) => {
                it.members.replay(&id, member);
                it.members.keep_alive(&id, turn.config().share().session_timeout, turn);
            }
            (Self::Share(it), Key::Deliveries(partition), Value::Deliveries(kept)) => {
                it.partitions.insert(partition, kept);
            }
            (Self::Streams(it), Key::Member(id), Value::StreamsMember(member)) => {
                it.replay_member(&id, member, turn)
            }
            (Self::Streams(it), Key::Topology, Value::Topology(topology)) => it.topology = topology,
            _ => return Err(FormatError::Malformed),
        }
        Ok(())
    }
}

pub(crate) struct Group {
    pub protocol: Protocol,
    pub offsets: Offsets,
}

impl Group {
    /// A group begins as a classic one with no members, which is all that offsets need.
    pub fn create(turn: &mut Turn<'_>) -> Self {
        Self::new(Protocol::Classic(Classic::create(turn)))
    }

    fn new(protocol: Protocol) -> Self {
        Self { protocol, offsets: Offsets::default() }
    }

    pub fn is_empty(&self) -> bool {
        match &self.protocol {
            Protocol::Classic(classic) => classic.is_empty(),
            Protocol::Consumer(consumer) => consumer.members.is_empty(),
            Protocol::Share(share) => share.members.is_empty(),
            Protocol::Streams(streams) => streams.members.is_empty(),
        }
    }

    /// Whether it has nothing that is worth keeping.
    fn is_spent(&self) -> bool {
        let has_read = |share: &Share| !share.partitions.is_empty();
        self.is_empty()
            && self.offsets.is_empty()
            && !matches!(&self.protocol, Protocol::Share(share) if has_read(share))
    }

    /// Deletes the records that an empty group has because of its protocol.
    pub fn leave_protocol(&mut self, turn: &mut Turn<'_>) {
        match &mut self.protocol {
            Protocol::Share(share) => share.forget(|_| true, turn),
            Protocol::Streams(_) => turn.write(Key::Topology, None),
            Protocol::Classic(_) | Protocol::Consumer(_) => {}
        }
    }

    fn follow_topics(&mut self, turn: &mut Turn<'_>) {
        let topics = turn.world.topics;
        self.offsets.drop_deleted_topics(turn);
        match &mut self.protocol {
            Protocol::Share(share) => share.forget(|topic| topics.name(topic).is_none(), turn),
            Protocol::Streams(streams) => streams.follow_topics(topics),
            Protocol::Classic(_) | Protocol::Consumer(_) => {}
        }
    }

    pub fn delete(mut self, turn: &mut Turn<'_>) {
        self.offsets.pending.delete_where(turn, |_| true);
        self.offsets.delete_where(turn, |_, _| true);
        self.leave_protocol(turn);
        turn.write(Key::Group, None);
    }

    fn deadline(&self) -> Option<i64> {
        match &self.protocol {
            Protocol::Classic(classic) => classic.deadline(),
            Protocol::Consumer(consumer) => consumer.deadline(),
            Protocol::Share(share) => share.members.deadline(),
            Protocol::Streams(streams) => streams.deadline(),
        }
    }

    fn unstored_bytes(&self) -> usize {
        match &self.protocol {
            Protocol::Classic(classic) => classic.weight(),
            Protocol::Streams(streams) => streams.unstored_bytes(),
            Protocol::Consumer(_) | Protocol::Share(_) => 0,
        }
    }

    fn time_out(&mut self, turn: &mut Turn<'_>) {
        match &mut self.protocol {
            Protocol::Classic(classic) => classic.time_out(turn),
            Protocol::Share(share) => share.time_out(turn),
            Protocol::Streams(streams) => streams.time_out(turn),
            Protocol::Consumer(consumer) => {
                consumer.time_out(turn);
                migration::downgrade(&mut self.protocol, turn);
            }
        }
    }
}

#[derive(Default)]
pub struct Coordinator {
    pub(crate) groups: BTreeMap<String, Group>,
    pub(crate) transactions: Transactions,
    pub(crate) fences: Fences,
    pub output: Output,
    /// Each group's earliest deadline.
    deadlines: BTreeSet<(i64, String)>,
    next_expiry: i64,
    next_transaction_check: i64,
    /// The topics against which offsets were last checked.
    topics_version: Option<u64>,
    unstored_bytes: usize,
}

impl Coordinator {
    /// Members get a whole session in which to find their new coordinator.
    pub(crate) fn load(
        values: &BTreeMap<Bytes, Bytes>,
        world: World<'_>,
    ) -> Result<Self, FormatError> {
        let next_expiry = world.steady_ms + millis(world.settings.offsets_retention_check_interval);
        let mut coordinator = Self { next_expiry, ..Self::default() };
        for (key, value) in values {
            let (group_id, key): (String, Key) = envelope::decode(key)?;
            let turn = &mut Turn { world, id: &group_id, output: &mut coordinator.output };
            let group = coordinator.groups.get_mut(&group_id);
            let protocol = match (key, envelope::decode(value)?, group) {
                (Key::Group, Value::Classic(stored), None) => {
                    Protocol::Classic(Classic::replay(stored, turn))
                }
                (Key::Group, Value::Consumer(header), None) => {
                    Protocol::Consumer(Consumer::replay(header))
                }
                (Key::Group, Value::Share(header), None) => Protocol::Share(Share::replay(header)),
                (Key::Group, Value::Streams(header), None) => {
                    Protocol::Streams(Streams::replay(header))
                }
                (
                    key @ (Key::Member(_) | Key::Deliveries(_) | Key::Topology),
                    value,
                    Some(group),
                ) => {
                    group.protocol.replay(key, value, turn)?;
                    continue;
                }
                (Key::Offset(topic, partition), Value::Offset(committed), Some(group)) => {
                    group.offsets.replay(&topic, partition, Some(committed));
                    continue;
                }
                (Key::Pending(topic, partition), Value::Pending(proposals), Some(group)) => {
                    group.offsets.pending.0.insert((topic, partition), proposals);
                    continue;
                }
                (Key::Transaction, Value::Transaction(stored), _) => {
                    coordinator.transactions.replay(stored, turn);
                    continue;
                }
                (Key::Fence(producer), Value::Fence(number, at_ms), _) => {
                    coordinator.fences.0.insert(producer, (number, at_ms));
                    continue;
                }
                _ => return Err(FormatError::Malformed),
            };
            coordinator.groups.insert(group_id, Group::new(protocol));
        }
        for (id, group) in &coordinator.groups {
            coordinator.deadlines.extend(group.deadline().map(|at| (at, id.clone())));
            coordinator.unstored_bytes += group.unstored_bytes();
        }
        Ok(coordinator)
    }

    /// Lets `change` make, change or delete a group.
    pub(crate) fn visit<T>(
        &mut self,
        group_id: &str,
        world: World<'_>,
        change: impl FnOnce(&mut Option<Group>, &mut Turn<'_>) -> T,
    ) -> T {
        let mut group = self.groups.remove(group_id);
        if let Some(group) = &group {
            group.deadline().inspect(|at| _ = self.deadlines.remove(&(*at, group_id.to_owned())));
            self.unstored_bytes -= group.unstored_bytes();
        }
        let result =
            change(&mut group, &mut Turn { world, id: group_id, output: &mut self.output });
        if let Some(group) = group {
            self.deadlines.extend(group.deadline().map(|at| (at, group_id.to_owned())));
            self.unstored_bytes += group.unstored_bytes();
            self.groups.insert(group_id.to_owned(), group);
        }
        result
    }

    fn visit_all(&mut self, world: World<'_>, change: fn(&mut Option<Group>, &mut Turn<'_>)) {
        for group_id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.visit(&group_id, world, change);
        }
    }

    /// When [`Self::advance`] next has work, on the steady clock.
    pub fn deadline(&self) -> Option<i64> {
        let expiry =
            (!self.groups.is_empty() || !self.fences.0.is_empty()).then_some(self.next_expiry);
        let check = (!self.transactions.is_empty()).then_some(self.next_transaction_check);
        [self.deadlines.first().map(|(at, _)| *at), expiry, check].into_iter().flatten().min()
    }

    /// Catches up with the clock and the topics. It must come before any request in a new `world`.
    pub fn advance(&mut self, world: World<'_>) {
        let version = Some(world.topics.version());
        if std::mem::replace(&mut self.topics_version, version) != version {
            self.visit_all(world, |group, turn| {
                group.iter_mut().for_each(|group| group.follow_topics(turn));
            });
        }
        let due = self.deadlines.iter().take_while(|(at, _)| *at <= world.steady_ms);
        for group_id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.visit(&group_id, world, |group, turn| {
                group.iter_mut().for_each(|group| group.time_out(turn));
            });
        }
        if self.next_transaction_check <= world.steady_ms {
            self.next_transaction_check =
                world.steady_ms + millis(world.settings.transaction_check_interval);
            self.time_out_transactions(world);
        }
        if self.next_expiry <= world.steady_ms {
            self.expire_fences(world);
            self.next_expiry =
                world.steady_ms + millis(world.settings.offsets_retention_check_interval);
            self.visit_all(world, |group, turn| {
                group.iter_mut().for_each(|group| group.expire_offsets(turn));
                if let Some(spent) = group.take_if(|it| it.is_spent()) {
                    spent.delete(turn);
                }
            });
        }
    }

    /// The memory that members take which may be in no record yet.
    pub fn unstored_bytes(&self) -> usize {
        self.unstored_bytes
    }
}
