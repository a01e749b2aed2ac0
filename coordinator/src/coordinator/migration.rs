//! A live group's moves between the protocols. It runs the consumer protocol for as long as one
//! member speaks that.

use crate::records::Member;
use alluvion_config::MigrationPolicy::{Bidirectional, Downgrade, Upgrade};
use kafka_protocol::ResponseError::{GroupIdNotFound, GroupMaxSizeReached, RebalanceInProgress};

use crate::{
    Refusal,
    classic::Classic,
    consumer::Consumer,
    coordinator::Protocol,
    embedded::{self, CONSUMER},
    records::{ClassicTerms, FIRST_EPOCH, Key, Profile, Stored},
    refusal::refuse,
    turn::Turn,
};

/// Members keep their partitions, and their generation becomes their epoch.
pub(crate) fn upgrade(classic: &mut Classic, turn: &mut Turn<'_>) -> Result<Consumer, Refusal> {
    if classic.is_empty() {
        return Ok(Consumer::create(FIRST_EPOCH, turn));
    }
    let settings = turn.world.settings;
    if !matches!(settings.consumer_migration_policy, Bidirectional | Upgrade) {
        return refuse(
            GroupIdNotFound,
            "it is a classic group, and group.consumer.migration.policy forbids upgrades",
        );
    }
    if !classic.has_consumers() {
        return refuse(GroupIdNotFound, "it is a classic group whose members are not consumers");
    }
    if classic.members.len() > settings.consumer_max_size {
        return refuse(
            GroupIdNotFound,
            "it is a classic group larger than group.consumer.max.size",
        );
    }
    if classic.members.len() == settings.consumer_max_size {
        return refuse(GroupMaxSizeReached, "the group has reached group.consumer.max.size");
    }
    let (epoch, mut members) = (classic.generation, Vec::new());
    for (id, member) in &classic.members {
        let profile = member.profile.clone();
        let metadata = classic.metadata(member).unwrap_or_else(|| profile.protocols.preferred().1);
        let (Some(subscription), Some(assignment)) =
            (embedded::subscription(&metadata), embedded::assignment(&profile.assignment))
        else {
            return refuse(
                GroupIdNotFound,
                "it is a classic group whose members' data cannot be read",
            );
        };
        if assignment.user_data.is_some_and(|data| !data.is_empty()) {
            return refuse(
                GroupIdNotFound,
                "it is a classic group whose assignor's own data would be lost",
            );
        }
        let named =
            assignment.assigned_partitions.iter().map(|it| (it.topic.as_str(), &it.partitions));
        let target = embedded::partitions(named, turn.world.topics);
        let Profile { session_timeout_ms, protocols, .. } = profile;
        let member = Member {
            instance_id: profile.instance_id,
            rack_id: subscription.rack_id.filter(|rack| !rack.is_empty()).map(|it| it.to_string()),
            client_id: profile.client_id,
            host: profile.host,
            rebalance_timeout_ms: profile.rebalance_timeout_ms,
            topics: subscription.topics.iter().map(|topic| topic.to_string()).collect(),
            classic: Some(ClassicTerms { session_timeout_ms, protocols }),
            epoch,
            previous_epoch: epoch,
            assigned: target.iter().map(|partition| (*partition, epoch)).collect(),
            target,
            ..Member::default()
        };
        members.push((id.clone(), member));
    }
    let is_settled = !classic.is_rebalancing();
    classic.end_waits(RebalanceInProgress, turn);
    let mut consumer = Consumer::create(epoch.max(FIRST_EPOCH), turn);
    members.into_iter().for_each(|(id, member)| consumer.write_member(&id, Some(member), turn));
    consumer.adopt(is_settled, turn);
    Ok(consumer)
}

/// Makes a classic group of one that has only classic members left, if the settings allow.
pub(crate) fn downgrade(protocol: &mut Protocol, turn: &mut Turn<'_>) {
    let (Protocol::Consumer(consumer), settings) = (&*protocol, turn.world.settings) else {
        return;
    };
    if !matches!(settings.consumer_migration_policy, Bidirectional | Downgrade)
        || !(1..=settings.group_max_size).contains(&consumer.members.len())
        || consumer.members.values().any(|member| member.classic.is_none())
    {
        return;
    }
    let members = consumer.members.iter().filter_map(|(id, member)| {
        let ClassicTerms { session_timeout_ms, protocols } = member.classic.clone()?;
        let subscription = protocols.preferred().1;
        let topics = turn.world.topics;
        let profile = Profile {
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            host: member.host.clone(),
            session_timeout_ms,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            protocols,
            assignment: embedded::encode_assignment(member.held(), &subscription, topics),
        };
        Some((id.clone(), profile))
    });
    let stored = Stored {
        protocol_type: Some(CONSUMER.to_owned()),
        // The epoch that members which are up to date have, so that they can still commit.
        generation: consumer.header.assignment_epoch,
        leader: consumer.members.keys().next().cloned(),
        members: members.collect(),
        rebalancing: consumer.state() != "Stable",
        ..Stored::default()
    };
    consumer.members.keys().for_each(|id| turn.write(Key::Member(id.clone()), None));
    let mut classic = Classic::replay(stored, turn);
    classic.protocol = classic.vote();
    classic.store(turn);
    *protocol = Protocol::Classic(classic);
}
