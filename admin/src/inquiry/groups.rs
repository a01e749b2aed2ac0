//! Consumer groups, and how far behind they are.

use std::collections::BTreeMap;

use alluvion_coordinator::{Coordinator, World};
use alluvion_protocol::{PartitionId, RaftGroupId};
use kafka_protocol::{messages::list_groups_response::ListedGroup, protocol::StrBytes};
use serde::{Deserialize, Serialize};

use super::Inquiry;

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub protocol: String,
    pub state: String,
    pub topics: BTreeMap<String, Vec<Position>>,
}

#[derive(Serialize, Deserialize)]
pub struct Position {
    partition: i32,
    offset: i64,
    /// This and the lag come from [`Inquiry::add_lag`], if the partition has a leader.
    end_offset: Option<i64>,
    /// Until then, it holds the later offsets that a share group has done, as a negative number.
    lag: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    id: String,
    client: String,
    host: String,
}

fn group(coordinator: &Coordinator, world: World<'_>, listed: ListedGroup) -> Group {
    let committed = coordinator.offsets(&listed.group_id, None).into_iter().flatten();
    let topics = committed.map(|(topic, partitions)| {
        let positions = partitions.iter().map(|(&partition, committed)| Position {
            partition,
            offset: committed.offset,
            end_offset: None,
            lag: None,
        });
        // Kafka takes a negative offset for none.
        (topic.clone(), positions.filter(|it| it.offset >= 0).collect())
    });
    let mut topics: BTreeMap<String, Vec<_>> = topics.collect();
    for (id, share) in coordinator.share_offsets(&listed.group_id) {
        let Some((topic, offset)) = world.topics.name(id.topic).zip(share.start) else { continue };
        let position =
            Position { partition: id.index, offset, end_offset: None, lag: Some(-share.done) };
        topics.entry(topic.to_owned()).or_default().push(position);
    }
    Group {
        name: listed.group_id.to_string(),
        protocol: listed.group_type.to_string(),
        state: listed.group_state.to_string(),
        topics,
    }
}

fn members(coordinator: &Coordinator, world: World<'_>, name: &str) -> Vec<Member> {
    let member = |id: StrBytes, client: StrBytes, host: StrBytes| Member {
        id: id.to_string(),
        client: client.to_string(),
        host: host.trim_start_matches('/').to_owned(),
    };
    let classic = coordinator.describe_classic(name).into_iter().flat_map(|it| it.members);
    let modern = coordinator.describe_consumer(world, name).into_iter().flat_map(|it| it.members);
    let share = coordinator.describe_share(world, name).into_iter().flat_map(|it| it.members);
    let streams = coordinator.describe_streams(name).into_iter().flat_map(|it| it.members);
    classic
        .map(|it| member(it.member_id, it.client_id, it.client_host))
        .chain(modern.map(|it| member(it.member_id, it.client_id, it.client_host)))
        .chain(share.map(|it| member(it.member_id, it.client_id, it.client_host)))
        .chain(streams.map(|it| member(it.member_id, it.client_id, it.client_host)))
        .collect()
}

impl Inquiry {
    /// The groups that this broker coordinates.
    pub(crate) async fn groups_here(&self) -> Result<Vec<Group>, String> {
        let all = self
            .coordinators
            .list(|it, world| it.list().map(|listed| group(it, world, listed)).collect());
        all.await.map_err(|error| error.to_string())
    }

    pub(super) async fn group(
        &self,
        at: RaftGroupId,
        name: String,
    ) -> Result<Option<(Group, Vec<Member>)>, String> {
        let described = self.coordinators.ask(Some(at), move |coordinator, world| {
            let listed = coordinator.list().find(|it| it.group_id.as_str() == name)?;
            Some((group(coordinator, world, listed), members(coordinator, world, &name)))
        });
        described.await.answer().await.map_err(|error| error.to_string())
    }

    pub(crate) async fn add_lag(&self, groups: &mut [Group]) {
        let names = &self.controller.image().names;
        let topics = groups.iter().flat_map(|group| group.topics.keys());
        let ids = BTreeMap::from_iter(topics.filter_map(|it| Some((it.clone(), *names.get(it)?))));
        let partitions = self.partitions(ids.values().copied().collect()).await;
        for group in groups {
            group.topics.retain(|name, positions| {
                let Some(&topic) = ids.get(name) else { return false };
                for position in positions.iter_mut() {
                    let found = partitions.get(&PartitionId { topic, index: position.partition });
                    position.end_offset = found.map(|it| it.end_offset.0);
                    position.lag = position
                        .end_offset
                        .map(|end| (end - position.offset + position.lag.unwrap_or(0)).max(0));
                }
                !positions.is_empty()
            });
        }
    }
}

/// `None` if any of them is not known.
pub fn total_lag<'a>(positions: impl IntoIterator<Item = &'a Position>) -> Option<i64> {
    positions.into_iter().try_fold(0i64, |sum, position| Some(sum.saturating_add(position.lag?)))
}
