//! A streams group (KIP-1071): the coordinator knows the application's topology, and assigns its tasks. Each
//! member moves to its target through its heartbeats, as under the consumer protocol.

mod assignor;
mod describe;
mod heartbeat;
mod plan;
mod reconcile;
mod topology;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};

use crate::{
    Identity, Topics,
    records::{
        FIRST_EPOCH, Header, Key, Partition, Progress, Value,
        streams::{Role, StreamsHeader, StreamsMember, Task, Topology},
    },
    roster::Roster,
    turn::Turn,
};
use plan::Plan;

/// What an entry of [`Streams::positions`] takes of memory.
const POSITION_BYTES: usize = 32;

/// How far a member's state has come in each task's changelogs, and where those end.
type Positions = [BTreeMap<Task, i64>; 2];

pub(crate) struct Streams {
    pub header: StreamsHeader,
    pub topology: Topology,
    pub members: Roster<StreamsMember>,
    positions: BTreeMap<String, Positions>,
    /// What the topology comes to, with the version of the topics that it was worked out for.
    plan: Option<(u64, Plan)>,
    /// Until then, a group that was empty waits for more members.
    delayed_until: Option<i64>,
}

impl Streams {
    pub fn create(topology: Topology, turn: &mut Turn<'_>) -> Self {
        let (epochs, config) = (Header::new(FIRST_EPOCH), turn.config());
        let (standbys, rack_tags) = (config.standbys(), config.rack_tags());
        let header =
            StreamsHeader { epochs, standbys, rack_tags, endpoints_epoch: 0, stopped_by: None };
        turn.write(Key::Group, Some(Value::Streams(header.clone())));
        turn.write(Key::Topology, Some(Value::Topology(topology.clone())));
        Self { topology, ..Self::replay(header) }
    }

    pub fn replay(header: StreamsHeader) -> Self {
        let (topology, members, positions, plan, delayed_until) = Default::default();
        Self { header, topology, members, positions, plan, delayed_until }
    }

    pub fn replay_member(&mut self, id: &str, member: StreamsMember, turn: &Turn<'_>) {
        let revoke_by =
            (!member.revoking.is_empty()).then(|| turn.after(member.about.rebalance_timeout_ms));
        self.members.replay(id, member);
        self.members.keep_alive(id, turn.config().streams().session_timeout, turn);
        self.members.revoke_by(id, revoke_by);
    }

    fn write_header(&mut self, header: StreamsHeader, turn: &mut Turn<'_>) {
        if header != self.header {
            turn.write(Key::Group, Some(Value::Streams(header.clone())));
            self.header = header;
        }
    }

    pub fn follow_topics(&mut self, topics: &dyn Topics) {
        if self.plan.as_ref().is_none_or(|(version, _)| *version != topics.version()) {
            self.plan = Some((topics.version(), Plan::new(&self.topology, topics)));
        }
    }

    fn plan(&self) -> &Plan {
        &self.plan.as_ref().expect("a group follows the topics before it is used").1
    }

    pub fn state(&self) -> &'static str {
        let epochs = &self.header.epochs;
        let has_arrived = |it: &StreamsMember| {
            it.progress == Progress::Stable && it.epoch == epochs.assignment_epoch
        };
        if self.members.is_empty() {
            "Empty"
        } else if self.plan().hindrance.is_some() {
            "NotReady"
        } else if epochs.epoch > epochs.assignment_epoch {
            "Assigning"
        } else if self.members.values().all(has_arrived) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// The topics whose offsets are in use.
    pub fn subscriptions(&self) -> BTreeSet<String> {
        let parts = self.topology.parts.iter().filter(|_| !self.members.is_empty());
        parts.flat_map(|part| part.inputs()).cloned().collect()
    }

    pub fn unstored_bytes(&self) -> usize {
        self.positions.values().flatten().map(BTreeMap::len).sum::<usize>() * POSITION_BYTES
    }

    pub fn deadline(&self) -> Option<i64> {
        self.members.deadline().into_iter().chain(self.delayed_until).min()
    }

    pub fn time_out(&mut self, turn: &mut Turn<'_>) {
        if self.members.remove_late(turn) {
            self.after_departures(turn);
        }
        if self.delayed_until.take_if(|until| turn.is_past(*until)).is_some() {
            self.assign(turn);
        }
    }

    fn after_departures(&mut self, turn: &mut Turn<'_>) {
        self.positions.retain(|id, _| self.members.contains_key(id));
        self.review(true, turn);
        let stopped_by = self.header.stopped_by.clone().filter(|_| !self.members.is_empty());
        self.write_header(StreamsHeader { stopped_by, ..self.header.clone() }, turn);
        self.note_new_endpoints(turn);
    }

    fn note_new_endpoints(&mut self, turn: &mut Turn<'_>) {
        if self.members.values().any(|member| member.about.endpoint.is_some()) {
            let endpoints_epoch = self.header.endpoints_epoch.wrapping_add(1);
            self.write_header(StreamsHeader { endpoints_epoch, ..self.header.clone() }, turn);
        }
    }

    /// Starts a new epoch if the members have changed, or the topics, or the settings.
    fn review(&mut self, members_changed: bool, turn: &mut Turn<'_>) {
        let (config, header, topics) = (turn.config(), &self.header, &self.plan().topics);
        let (standbys, rack_tags) = (config.standbys(), config.rack_tags());
        if members_changed
            || (topics, standbys, &rack_tags)
                != (&header.epochs.topics, header.standbys, &header.rack_tags)
        {
            let epochs = header.epochs.next(topics.clone(), self.members.is_empty());
            self.write_header(
                StreamsHeader { epochs, standbys, rack_tags, ..header.clone() },
                turn,
            );
        }
    }

    /// Gives the members new targets, if the epoch calls for them and they need not wait.
    fn assign(&mut self, turn: &mut Turn<'_>) {
        let (wall_ms, interval) = (turn.world.wall_ms, turn.config().streams().assignment_interval);
        if self.delayed_until.is_some() || !self.header.epochs.is_due(wall_ms, interval) {
            return;
        }
        let (members, none) = (self.members.clone(), BTreeMap::new());
        let candidates = members.iter().map(|(id, member)| assignor::Candidate {
            process: &member.about.process_id,
            tags: self.header.rack_tags.iter().map(|tag| member.about.tags.get(tag)).collect(),
            target: &member.target,
            positions: self.positions.get(id).map_or(&none, |[positions, _]| positions),
        });
        let tasks = self.plan().tasks(&self.topology);
        let targets =
            assignor::assign(&tasks, &candidates.collect::<Vec<_>>(), self.header.standbys);
        for ((id, member), target) in members.into_iter().zip(targets) {
            self.members.write(&id, StreamsMember { target, ..member }, turn);
        }
        let epochs = self.header.epochs.assigned(wall_ms);
        self.write_header(StreamsHeader { epochs, ..self.header.clone() }, turn);
    }

    /// A member whose epoch has moved on may still commit for the tasks that it has run since the one it gives.
    pub fn admit_commit(
        &self,
        sender: Identity<'_>,
        version: i16,
        mut partitions: impl Iterator<Item = Partition>,
        topics: &dyn Topics,
    ) -> Result<(), ResponseError> {
        if sender.epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.members.get(sender.member_id).ok_or(UnknownMemberId)?;
        if version < 9 {
            return Err(UnsupportedVersion);
        }
        let has_run = |(topic, index): Partition| {
            let name = topics.name(topic);
            let reading = (0..).zip(&self.topology.parts);
            let mut reading =
                reading.filter(|(_, part)| part.inputs().any(|it| Some(it.as_str()) == name));
            reading.any(|(at, _)| {
                let held = member
                    .assigned
                    .get(&(at, index))
                    .into_iter()
                    .chain(member.revoking.get(&(at, index)));
                held.into_iter()
                    .any(|(role, since)| *role == Role::Active && *since <= sender.epoch)
            })
        };
        let is_admitted = sender.epoch == member.epoch
            || (sender.epoch < member.epoch && partitions.all(has_run));
        if is_admitted { Ok(()) } else { Err(StaleMemberEpoch) }
    }

    pub fn admit_fetch(&self, id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(id).ok_or(UnknownMemberId)?;
        if epoch == member.epoch { Ok(()) } else { Err(StaleMemberEpoch) }
    }
}
