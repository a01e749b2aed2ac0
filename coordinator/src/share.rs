//! A share group (KIP-932). Its members may read the same partition, so each takes its target at once.
//! The partition's leader hands out the records, and saves here how far the group has come.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_protocol::TopicId;
use kafka_protocol::{
    ResponseError::*,
    messages::{
        ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
        share_group_heartbeat_response::{Assignment, TopicPartitions},
    },
};

use crate::{
    Caller, Refusal, Topics, embedded,
    records::{
        Key, LEAVING, Partition, Value,
        share::{Kept, ShareHeader, ShareMember},
    },
    refusal::{fenced, no_room, refuse, unknown},
    roster::Roster,
    turn::{Turn, interval_ms, text},
};

#[derive(Default)]
pub(crate) struct Share {
    pub header: ShareHeader,
    pub members: Roster<ShareMember>,
    pub partitions: BTreeMap<Partition, Kept>,
    /// The version of the topics that the header was last compared with.
    topics_version: Option<u64>,
}

fn resolve(member: &ShareMember, topics: &dyn Topics) -> BTreeMap<TopicId, i32> {
    member.topics.iter().filter_map(|name| topics.find(name)).collect()
}

impl Share {
    pub fn create(turn: &mut Turn<'_>) -> Self {
        turn.write(Key::Group, Some(Value::Share(ShareHeader::default())));
        Self::default()
    }

    pub fn replay(header: ShareHeader) -> Self {
        Self { header, ..Self::default() }
    }

    pub fn state(&self) -> &'static str {
        if self.members.is_empty() { "Empty" } else { "Stable" }
    }

    fn write_header(&mut self, header: ShareHeader, turn: &mut Turn<'_>) {
        if header != self.header {
            turn.write(Key::Group, Some(Value::Share(header.clone())));
            self.header = header;
        }
    }

    pub fn keep(&mut self, partition: Partition, kept: Kept, turn: &mut Turn<'_>) {
        turn.write(Key::Deliveries(partition), Some(Value::Deliveries(kept.clone())));
        let (has_place, before) = (kept.saved.is_some(), self.partitions.insert(partition, kept));
        turn.output.places_share |= has_place && before.is_none_or(|it| it.saved.is_none());
    }

    pub fn knows(&self, topic: TopicId) -> bool {
        self.header.known.contains_key(&topic)
            || self.partitions.range((topic, 0)..=(topic, i32::MAX)).next().is_some()
    }

    /// Forgets how far the group has come in some topics.
    pub fn forget(&mut self, goes: impl Fn(TopicId) -> bool, turn: &mut Turn<'_>) {
        for (partition, _) in self.partitions.extract_if(.., |(topic, _), _| goes(*topic)) {
            turn.write(Key::Deliveries(partition), None);
        }
        if self.header.known.keys().any(|topic| goes(*topic)) {
            let mut header = self.header.clone();
            header.known.retain(|topic, _| !goes(*topic));
            self.write_header(header, turn);
        }
    }

    pub fn heartbeat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        caller: &Caller,
        turn: &mut Turn<'_>,
    ) -> Result<ShareGroupHeartbeatResponse, Refusal> {
        let (id, epoch, timing) =
            (request.member_id.as_str(), request.member_epoch, turn.config().share());
        let response = ShareGroupHeartbeatResponse::default().with_member_id(Some(text(id)));
        let before = match self.members.get(id) {
            Some(_) if epoch == LEAVING => {
                self.members.remove(id, turn);
                self.review(true, turn);
                return Ok(response.with_member_epoch(LEAVING));
            }
            Some(it) if [0, it.epoch, it.previous_epoch].contains(&epoch) => it.clone(),
            Some(_) => return fenced(),
            None if epoch != 0 => return Err(unknown(UnknownMemberId)),
            None if self.members.len() >= turn.world.settings.share_max_size => {
                return refuse(GroupMaxSizeReached, "the group has reached group.share.max.size");
            }
            None => ShareMember::default(),
        };
        let (client_id, host) = (caller.client_id.clone(), caller.host.clone());
        let mut member = ShareMember { client_id, host, ..before.clone() };
        member.rack_id = request.rack_id.as_deref().map(str::to_owned).or(member.rack_id);
        if let Some(names) = &request.subscribed_topic_names {
            member.topics = names.iter().map(|name| name.to_string()).collect();
        }
        if !turn.world.has_room && !member.topics.is_subset(&before.topics) {
            return no_room();
        }
        let resubscribes = member.topics != before.topics;
        self.members.write(id, member, turn);
        self.members.keep_alive(id, timing.session_timeout, turn);
        self.review(resubscribes, turn);
        if self.header.epochs.is_due(turn.world.wall_ms, timing.assignment_interval) {
            self.assign(turn);
        }
        if resubscribes || before.epoch != self.header.epochs.assignment_epoch {
            self.reconcile(id, turn);
        }
        let member = &self.members[id];
        let tells = request.subscribed_topic_names.is_some()
            || epoch != member.epoch && epoch != before.epoch
            || member.assigned != before.assigned;
        let assignment = tells.then(|| {
            let topics =
                embedded::by_topic(&member.assigned).into_iter().map(|(topic, indexes)| {
                    TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
                });
            Assignment::default().with_topic_partitions(topics.collect())
        });
        Ok(response
            .with_member_epoch(member.epoch)
            .with_heartbeat_interval_ms(interval_ms(timing.heartbeat_interval))
            .with_assignment(assignment))
    }

    pub fn time_out(&mut self, turn: &mut Turn<'_>) {
        if self.members.remove_late(turn) {
            self.review(true, turn);
        }
    }

    /// Starts a new epoch if the members have changed, or the topics that they subscribe to.
    fn review(&mut self, members_changed: bool, turn: &mut Turn<'_>) {
        let version = Some(turn.world.topics.version());
        if std::mem::replace(&mut self.topics_version, version) == version && !members_changed {
            return;
        }
        let subscribed = self.members.values().flat_map(|it| resolve(it, turn.world.topics));
        let topics = BTreeMap::from_iter(subscribed);
        if members_changed || topics != self.header.epochs.topics {
            let known = self.header.known.clone().into_iter().chain(topics.clone()).collect();
            let epochs = self.header.epochs.next(topics, self.members.is_empty());
            self.write_header(ShareHeader { epochs, known }, turn);
        }
    }

    fn assign(&mut self, turn: &mut Turn<'_>) {
        let members = self.members.clone();
        let subscriptions =
            Vec::from_iter(members.values().map(|it| resolve(it, turn.world.topics)));
        for ((id, member), target) in members.into_iter().zip(spread(&subscriptions)) {
            self.members.write(&id, ShareMember { target, ..member }, turn);
        }
        let epochs = self.header.epochs.assigned(turn.world.wall_ms);
        self.write_header(ShareHeader { epochs, known: self.header.known.clone() }, turn);
    }

    fn reconcile(&mut self, id: &str, turn: &mut Turn<'_>) {
        let mut member = self.members[id].clone();
        // A target may be older than the subscription.
        let subscribed = resolve(&member, turn.world.topics);
        member.assigned = member
            .target
            .iter()
            .filter(|(topic, _)| subscribed.contains_key(topic))
            .copied()
            .collect();
        if member.epoch != self.header.epochs.assignment_epoch {
            (member.previous_epoch, member.epoch) =
                (member.epoch, self.header.epochs.assignment_epoch);
        }
        self.members.write(id, member, turn);
    }
}

/// A target for each member. Topics with the same subscribers are pooled. Each partition of a pool gets
/// equally many of those, and as few as give each of them something to read.
pub(crate) fn spread(subscriptions: &[BTreeMap<TopicId, i32>]) -> Vec<BTreeSet<Partition>> {
    let mut subscribers = BTreeMap::<(&TopicId, &i32), Vec<usize>>::new();
    for (member, topics) in subscriptions.iter().enumerate() {
        topics.iter().for_each(|topic| subscribers.entry(topic).or_default().push(member));
    }
    let mut pools = BTreeMap::<Vec<usize>, Vec<Partition>>::new();
    for ((topic, count), members) in subscribers {
        pools.entry(members).or_default().extend((0..*count).map(|index| (*topic, index)));
    }
    let mut targets = vec![BTreeSet::new(); subscriptions.len()];
    for (mut members, partitions) in pools {
        members.sort_by_key(|member| targets[*member].len());
        let places = members.len().next_multiple_of(partitions.len());
        for (member, partition) in
            members.iter().cycle().zip(partitions.iter().cycle()).take(places)
        {
            targets[*member].insert(*partition);
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn every_partition_has_a_member_and_every_subscriber_a_partition() {
        for mut random in (0..300).map(StdRng::seed_from_u64) {
            let topics =
                [1, 2, 3].map(|id| (TopicId(uuid::Uuid::from_u128(id)), random.random_range(1..9)));
            let subscriptions = Vec::from_iter((0..random.random_range(1..12)).map(|_| {
                BTreeMap::from_iter(topics.into_iter().filter(|_| random.random_bool(0.6)))
            }));
            let targets = spread(&subscriptions);
            for (topics, target) in subscriptions.iter().zip(&targets) {
                assert_eq!(topics.is_empty(), target.is_empty());
                assert!(target.iter().all(|(topic, index)| index < &topics[topic]));
                let mut partitions =
                    topics.iter().flat_map(|(id, count)| (0..*count).map(|at| (*id, at)));
                assert!(partitions.all(|it| targets.iter().any(|target| target.contains(&it))));
            }
        }
    }
}
