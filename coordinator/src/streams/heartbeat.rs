//! StreamsGroupHeartbeat: joining, staying and leaving.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError::*,
    messages::{
        StreamsGroupHeartbeatRequest, StreamsGroupHeartbeatResponse,
        streams_group_heartbeat_response::{
            self as response, EndpointToPartitions, TaskIds, TopicPartition,
        },
    },
};

use super::{Streams, plan::Status};
use crate::{
    Caller, Refusal, Topics,
    records::{
        AWAY,
        streams::{Instance, InternalTopic, Role, StreamsHeader, StreamsMember, Task, Topology},
    },
    refusal::{fenced, no_room, refuse, unknown},
    turn::{Turn, interval_ms, millis, text},
};

/// How often members say how far their state has come, and the lag that counts as caught up. Kafka's defaults.
const POSITIONS_EVERY_MS: i32 = 60_000;
const ACCEPTABLE_LAG: i64 = 10_000;

impl StreamsMember {
    pub(super) fn roles(&self) -> impl Iterator<Item = (Task, Role)> + Clone {
        self.assigned.iter().map(|(task, (role, _))| (*task, *role))
    }
}

/// The partitions of the tasks that have `role`, by the place of their subtopology.
pub(super) fn by_part(
    tasks: impl Iterator<Item = (Task, Role)>,
    role: Role,
) -> BTreeMap<usize, Vec<i32>> {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for ((part, index), _) in tasks.filter(|(_, held)| *held == role) {
        parts.entry(part.into()).or_default().push(index);
    }
    parts
}

impl Streams {
    fn holder_of(&self, instance_id: &str) -> Option<&String> {
        let holds =
            |member: &StreamsMember| member.about.instance_id.as_deref() == Some(instance_id);
        self.members.iter().find(|(_, member)| holds(member)).map(|(id, _)| id)
    }

    fn member(&self, request: &StreamsGroupHeartbeatRequest) -> Result<&StreamsMember, Refusal> {
        let id = request.member_id.as_str();
        if let Some(instance_id) = &request.instance_id
            && self.holder_of(instance_id).ok_or(unknown(UnknownMemberId))? != id
        {
            return Err(unknown(FencedInstanceId));
        }
        self.members.get(id).ok_or(unknown(UnknownMemberId))
    }

    /// The id of the member that a joining one takes over from, which may be itself.
    fn predecessor(
        &self,
        request: &StreamsGroupHeartbeatRequest,
        turn: &Turn<'_>,
    ) -> Result<Option<String>, Refusal> {
        let (id, is_known) =
            (request.member_id.as_str(), self.members.contains_key(request.member_id.as_str()));
        match request.instance_id.as_deref().and_then(|instance_id| self.holder_of(instance_id)) {
            Some(holder) if holder != id && self.members[holder].epoch != AWAY => {
                refuse(UnreleasedInstanceId, "the member with this instance id has not left")
            }
            Some(holder) if holder != id && is_known => {
                refuse(InvalidRequest, "the member id and the instance id are of two members")
            }
            Some(holder) => Ok(Some(holder.clone())),
            None if is_known => Ok(Some(id.to_owned())),
            None if self.members.len() >= turn.world.settings.streams_max_size => {
                refuse(GroupMaxSizeReached, "the group has reached group.streams.max.size")
            }
            None => Ok(None),
        }
    }

    fn owned(
        &self,
        request: &StreamsGroupHeartbeatRequest,
    ) -> Result<Option<BTreeMap<Task, Role>>, Refusal> {
        let lists = [
            (&request.warmup_tasks, Role::Standby),
            (&request.standby_tasks, Role::Standby),
            (&request.active_tasks, Role::Active),
        ];
        let (plan, mut owned) = (self.plan(), BTreeMap::new());
        for (list, role) in lists {
            let Some(list) = list else { return Ok(None) };
            for (id, index) in list
                .iter()
                .flat_map(|it| it.partitions.iter().map(|index| (&it.subtopology_id, *index)))
            {
                let task = self.topology.place_of(id).map(|part| (part, index));
                if plan.hindrance.is_none() && !task.is_some_and(|task| plan.has(task)) {
                    return refuse(
                        InvalidRequest,
                        "the member runs a task that the topology does not have",
                    );
                }
                owned.extend(task.map(|task| (task, role)));
            }
        }
        Ok(Some(owned))
    }

    /// Also returns the internal topics that are to be created. A member that joins brings its `topology`.
    pub fn heartbeat(
        &mut self,
        request: &StreamsGroupHeartbeatRequest,
        topology: Option<&Topology>,
        caller: &Caller,
        turn: &mut Turn<'_>,
    ) -> Result<(StreamsGroupHeartbeatResponse, Vec<InternalTopic>), Refusal> {
        let (id, epoch, config) = (request.member_id.as_str(), request.member_epoch, turn.config());
        let owned = self.owned(request)?;
        let known_as = match epoch {
            0 => self.predecessor(request, turn)?,
            _ => check_epoch(self.member(request)?, epoch, owned.as_ref())
                .map(|()| Some(id.to_owned()))?,
        };
        if topology.is_some_and(|sent| sent.epoch >= self.topology.epoch && *sent != self.topology)
        {
            return refuse(
                InvalidRequest,
                "the topology is not the group's; as in Kafka, delete the group or use a new one",
            );
        }
        let before = known_as.as_ref().map(|id| self.members[id].clone()).unwrap_or_default();
        let mut member = StreamsMember {
            about: updated(before.about.clone(), request, caller),
            ..before.clone()
        };
        let has_changed = known_as.is_none() || affects_tasks(&before.about, &member.about);
        if has_changed && !turn.world.has_room {
            return no_room();
        }
        if let Some(replaced) = known_as.filter(|known_as| known_as != id || before.epoch == AWAY) {
            self.members.remove(&replaced, turn);
            self.positions.remove(&replaced);
            (member.epoch, member.previous_epoch) = (0, 0);
        } else if self.members.is_empty() && !config.initial_delay().is_zero() {
            self.delayed_until.get_or_insert(turn.after(millis(config.initial_delay())));
        }
        self.members.write(id, member, turn);
        self.members.keep_alive(id, config.streams().session_timeout, turn);
        self.note_positions(request, turn);
        self.review(has_changed, turn);
        self.assign(turn);
        self.reconcile(id, owned.as_ref(), turn);
        self.note_stop(request, turn);
        let member = &self.members[id];
        let has_moved = !member.roles().eq(before.roles());
        if before.about.endpoint != member.about.endpoint
            || (has_moved && member.about.endpoint.is_some())
        {
            self.note_new_endpoints(turn);
        }
        // A member that sends its last epoch again has lost an answer.
        let tells = has_moved || epoch != before.epoch || epoch == 0;
        Ok((self.answer(request, tells, caller.version, turn), self.plan().missing.clone()))
    }

    fn note_positions(&mut self, request: &StreamsGroupHeartbeatRequest, turn: &Turn<'_>) {
        for (at, sent) in [&request.task_offsets, &request.task_end_offsets].into_iter().enumerate()
        {
            let Some(sent) = sent.as_ref().filter(|_| turn.world.has_room) else { continue };
            let tasks = sent.iter().filter_map(|it| {
                Some(((self.topology.place_of(&it.subtopology_id)?, it.partition), it.offset))
            });
            let positions = tasks.filter(|(task, _)| self.plan().has(*task)).collect();
            self.positions.entry(request.member_id.to_string()).or_default()[at] = positions;
        }
    }

    fn note_stop(&mut self, request: &StreamsGroupHeartbeatRequest, turn: &mut Turn<'_>) {
        if request.shutdown_application && self.header.stopped_by.is_none() {
            let stopped_by = Some(request.member_id.to_string());
            self.write_header(StreamsHeader { stopped_by, ..self.header.clone() }, turn);
        }
    }

    fn answer(
        &self,
        request: &StreamsGroupHeartbeatRequest,
        tells_tasks: bool,
        version: i16,
        turn: &Turn<'_>,
    ) -> StreamsGroupHeartbeatResponse {
        let (member, header) = (&self.members[request.member_id.as_str()], &self.header);
        let tasks = |role| {
            let parts = by_part(member.roles(), role).into_iter().map(|(part, indexes)| {
                TaskIds::default()
                    .with_subtopology_id(text(&self.topology.parts[part].id))
                    .with_partitions(indexes)
            });
            tells_tasks.then(|| parts.collect())
        };
        let lacks_tag = header
            .rack_tags
            .iter()
            .find(|tag| version >= 1 && !member.about.tags.contains_key(*tag));
        let is_delayed = header.epochs.assignment_epoch != header.epochs.epoch;
        let statuses = [
            (member.about.topology_epoch < self.topology.epoch).then(|| {
                (
                    Status::StaleTopology,
                    "the member's topology is older than the group's".to_owned(),
                )
            }),
            is_delayed.then(|| {
                (Status::AssignmentDelayed, "the group waits a moment before it assigns".to_owned())
            }),
            self.plan().hindrance.clone(),
            header.stopped_by.as_ref().map(|id| {
                (Status::ShutdownApplication, format!("member {id} has asked all to stop"))
            }),
            lacks_tag.map(|tag| {
                (Status::MissingClientTags, format!("the member lacks the client tag {tag}"))
            }),
        ];
        let statuses = statuses.into_iter().flatten().map(|(status, detail)| {
            response::Status::default()
                .with_status_code(status as i8)
                .with_status_detail(detail.into())
        });
        let is_behind = request.endpoint_information_epoch != header.endpoints_epoch;
        StreamsGroupHeartbeatResponse::default()
            .with_member_id(request.member_id.clone())
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(interval_ms(turn.config().streams().heartbeat_interval))
            .with_task_offset_interval_ms(POSITIONS_EVERY_MS)
            .with_acceptable_recovery_lag(ACCEPTABLE_LAG)
            .with_status(Some(statuses.collect()))
            .with_active_tasks(tasks(Role::Active))
            .with_standby_tasks(tasks(Role::Standby))
            .with_warmup_tasks(tells_tasks.then(Vec::new))
            .with_endpoint_information_epoch(header.endpoints_epoch)
            .with_partitions_by_user_endpoint(is_behind.then(|| self.endpoints(turn.world.topics)))
    }

    /// Where interactive queries find each partition's state.
    fn endpoints(&self, topics: &dyn Topics) -> Vec<EndpointToPartitions> {
        let partitions = |member: &StreamsMember, role| {
            let parts = by_part(member.roles(), role).into_iter();
            let inputs = parts.flat_map(|(part, indexes)| {
                self.topology.parts[part].inputs().filter_map(move |name| {
                    let count = topics.find(name)?.1;
                    let indexes =
                        Vec::from_iter(indexes.iter().copied().filter(|index| *index < count));
                    let topic = TopicPartition::default().with_topic(text(name).into());
                    (!indexes.is_empty()).then(|| topic.with_partitions(indexes))
                })
            });
            inputs.collect()
        };
        let members = self.members.values().filter_map(|member| {
            let (host, port) = member.about.endpoint.as_ref()?;
            let endpoint = response::Endpoint::default().with_host(text(host)).with_port(*port);
            let found = EndpointToPartitions::default().with_user_endpoint(endpoint);
            let found = found.with_active_partitions(partitions(member, Role::Active));
            Some(found.with_standby_partitions(partitions(member, Role::Standby)))
        });
        members.collect()
    }

    pub fn leave(
        &mut self,
        request: &StreamsGroupHeartbeatRequest,
        turn: &mut Turn<'_>,
    ) -> Result<StreamsGroupHeartbeatResponse, Refusal> {
        let (id, mut member) = (request.member_id.as_str(), self.member(request)?.clone());
        self.note_stop(request, turn);
        if request.member_epoch == AWAY {
            // Its successor starts from epoch 0, and may commit for all of these.
            member.assigned.values_mut().for_each(|(_, since)| *since = 0);
            self.members.write(
                id,
                StreamsMember { epoch: AWAY, revoking: BTreeMap::new(), ..member },
                turn,
            );
            self.members.revoke_by(id, None);
        } else {
            self.members.remove(id, turn);
            self.after_departures(turn);
        }
        Ok(StreamsGroupHeartbeatResponse::default()
            .with_member_id(request.member_id.clone())
            .with_member_epoch(request.member_epoch)
            .with_status(Some(Vec::new())))
    }
}

/// The epoch before is good too, if all that the member can have missed is our last answer.
fn check_epoch(
    member: &StreamsMember,
    epoch: i32,
    owned: Option<&BTreeMap<Task, Role>>,
) -> Result<(), Refusal> {
    let missed_an_answer = epoch < member.epoch
        && epoch == member.previous_epoch
        && owned.is_some_and(|owned| owned.keys().all(|task| member.assigned.contains_key(task)));
    if epoch == member.epoch || missed_an_answer { Ok(()) } else { fenced() }
}

/// As in Kafka, any change to a dynamic member begins an epoch. A static one may restart without that.
fn affects_tasks(before: &Instance, after: &Instance) -> bool {
    let placement = |it: &Instance| {
        (it.topology_epoch, it.rack_id.clone(), it.tags.clone(), it.process_id.clone())
    };
    before != after && (after.instance_id.is_none() || placement(before) != placement(after))
}

/// A field that is left out has not changed.
fn updated(
    mut about: Instance,
    request: &StreamsGroupHeartbeatRequest,
    caller: &Caller,
) -> Instance {
    about.instance_id = request.instance_id.as_deref().map(str::to_owned).or(about.instance_id);
    about.rack_id = request.rack_id.as_deref().map(str::to_owned).or(about.rack_id);
    about.process_id = request.process_id.as_deref().map_or(about.process_id, str::to_owned);
    about.topology_epoch =
        request.topology.as_ref().map_or(about.topology_epoch, |sent| sent.epoch);
    if request.rebalance_timeout_ms != -1 {
        about.rebalance_timeout_ms = request.rebalance_timeout_ms;
    }
    if let Some(tags) = &request.client_tags {
        about.tags = tags.iter().map(|tag| (tag.key.to_string(), tag.value.to_string())).collect();
    }
    let endpoint = request.user_endpoint.as_ref().map(|it| (it.host.to_string(), it.port));
    about.endpoint = endpoint.or(about.endpoint.filter(|_| request.member_epoch != 0));
    Instance { client_id: caller.client_id.clone(), host: caller.host.clone(), ..about }
}
