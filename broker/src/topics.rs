//! Creating topics, for CreateTopics and for Metadata.

use std::{collections::BTreeMap, time::Duration};

use alluvion_metadata::controller::{self, Cluster, Command, Configured, planner::Planner};
use alluvion_protocol::{GroupId, NodeId, TopicId};
use alluvion_storage::l0::TopicDescriptor;
use kafka_protocol::ResponseError;
use tokio::time::timeout;

use crate::{Broker, api::Failure, configs};

/// What an idle replica takes of memory, rounded up.
const REPLICA_BYTES: u64 = 80 << 10;
const MAX_NAME_BYTES: usize = 249;
/// A broker that takes longer to hear of a change is about to lose its link.
const SPREAD_FOR: Duration = Duration::from_secs(5);
/// While the store is down, a user must still be easy to delete.
const STORE_FOR: Duration = Duration::from_secs(3);

/// What is left out takes the broker's default.
#[derive(Default)]
pub(crate) struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub replicas: Option<Vec<Vec<NodeId>>>,
    pub configs: BTreeMap<String, String>,
}

pub(crate) fn check_name(name: &str) -> Result<(), Failure> {
    let legal =
        name.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"._-".contains(&letter));
    if legal && !["", ".", ".."].contains(&name) && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    let rule = "a topic's name has 1 to 249 ASCII letters, digits, '.', '_' and '-', and is not '.' or '..'";
    Err(Failure::new(ResponseError::InvalidTopicException, rule))
}

/// The name of the controller's log in DescribeQuorum.
pub(crate) const METADATA_TOPIC: &str = "__cluster_metadata";

pub(crate) fn check_new_name(cluster: &Cluster, name: &str) -> Result<(), Failure> {
    if [METADATA_TOPIC, controller::OFFSETS_TOPIC].contains(&name) && cluster.topic(name).is_none()
    {
        return Err(Failure::new(ResponseError::InvalidRequest, "the name is reserved"));
    }
    check_name(name)
}

impl Broker {
    /// Checks a topic and places its replicas, without creating it.
    pub(crate) fn plan_topic(
        &self,
        topic: NewTopic,
    ) -> Result<(TopicDescriptor, Vec<Vec<NodeId>>), Failure> {
        let (services, name, configs) = (&self.services, topic.name, topic.configs);
        let (settings, cluster) = (&services.settings, services.controller.read());
        check_new_name(&cluster, &name)?;
        let partitions = topic.partitions.unwrap_or(settings.num_partitions);
        cluster.check_new_topic(&name, partitions.max(0) as usize)?;
        let configs = configs::check(Configured::Topic(TopicId::default()), configs)?;
        let (replication_factor, brokers) =
            (topic.replication_factor.or(settings.replication_factor), cluster.staying().count());
        let count =
            replication_factor.map_or(cluster.default_replicas(), |factor| factor.max(0) as usize);
        let replicas = match topic.replicas {
            Some(replicas) => replicas
                .iter()
                .try_for_each(|nodes| cluster.check_replicas(nodes))
                .map(|()| replicas)?,
            None if count == 0 || (count > brokers && partitions > 0) => {
                let message = format!(
                    "the replication factor must be from 1 to the number of brokers, {brokers}"
                );
                return Err(Failure::new(ResponseError::InvalidReplicationFactor, message));
            }
            None if partitions <= 0 => {
                return Err(Failure::new(
                    ResponseError::InvalidPartitions,
                    "a topic needs at least one partition",
                ));
            }
            None => Planner::new(&cluster, |node| services.node.is_live(node))
                .place(partitions as usize, count),
        };
        self.check_memory(&cluster, &replicas)?;
        let id = TopicId(
            uuid::Builder::from_random_bytes(services.runtime.random_u128().to_be_bytes())
                .into_uuid(),
        );
        Ok((TopicDescriptor { id, name, partitions, replication_factor, configs }, replicas))
    }

    /// A broker starts all its replicas at every start, so too many would keep it down for good.
    /// The others are taken to have as much memory as this one.
    pub(crate) fn check_memory(
        &self,
        cluster: &Cluster,
        new: &[Vec<NodeId>],
    ) -> Result<(), Failure> {
        let mut replicas = BTreeMap::<NodeId, u64>::new();
        new.iter().flatten().for_each(|node| *replicas.entry(*node).or_default() += 1);
        for seat in cluster.placements.values().flat_map(|placement| &placement.replicas) {
            replicas.entry(seat.node).and_modify(|count| *count += 1);
        }
        let limit = self.services.settings.memory_bytes() / REPLICA_BYTES;
        let Some((node, count)) = replicas.into_iter().find(|(_, count)| *count > limit) else {
            return Ok(());
        };
        let message = format!(
            "broker {node} would have {count} replicas, and memory.limit.bytes allows {limit}"
        );
        Err(Failure::new(ResponseError::PolicyViolation, message))
    }

    pub(crate) async fn create_topic(
        &self,
        descriptor: TopicDescriptor,
        replicas: Vec<Vec<NodeId>>,
    ) -> Result<(), Failure> {
        let (name, partitions) = (descriptor.name.clone(), descriptor.partitions);
        self.services.control(&Command::CreateTopic { descriptor, replicas }).await?;
        tracing::info!(topic = name, partitions, "created a topic");
        Ok(())
    }

    /// Does nothing if it exists. If this fails, clients are told to ask again.
    pub(crate) async fn create_offsets_topic(&self) {
        let (services, node) = (&self.services, &self.services.node);
        let replicas = {
            let cluster = services.controller.read();
            if !cluster.offsets.is_empty() {
                return;
            }
            let planner = Planner::new(&cluster, |other| node.is_live(other));
            planner.place(services.settings.offsets_partitions, cluster.default_replicas())
        };
        let _ = services.control(&Command::CreateOffsetsTopic(replicas)).await;
    }

    /// Waits until each group has had a leader, or has been deleted.
    pub(crate) async fn elected(&self, groups: Vec<GroupId>) {
        let (node, controller) = (&self.services.node, &self.services.controller);
        let mut changes = node.leader_changes();
        for group in groups {
            while node.leader(group).is_none() && controller.read().placements.contains_key(&group)
            {
                let _ = changes.changed().await;
            }
        }
    }

    /// As [`Self::spread`], and it waits for a while until a checkpoint has the last change that a restore
    /// must not undo.
    pub(crate) async fn spread_and_store(&self) {
        let (controller, pressing) =
            (&self.services.controller, *self.services.controller.pressing().borrow());
        let stored = async {
            while controller.read().checkpoints.index < pressing
                && self.services.bucket.failed_write().is_none()
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = futures::future::join(self.spread(), timeout(STORE_FOR, stored)).await;
    }

    /// Waits until every live broker knows what this one does of the cluster.
    pub(crate) async fn spread(&self) {
        let (nodes, index): (Vec<_>, _) = {
            let cluster = self.services.controller.read();
            (cluster.members.keys().copied().collect(), cluster.applied)
        };
        self.services.node.await_applied_on(&nodes, controller::GROUP, index, SPREAD_FOR).await;
    }

    /// Waits, for `limit` at most, until these topics can be written to.
    pub(crate) async fn await_topics(&self, names: &[&str], limit: Duration) {
        let groups: Vec<_> = {
            let cluster = self.services.controller.read();
            names
                .iter()
                .filter_map(|name| cluster.topic(name))
                .flat_map(|topic| topic.groups.clone())
                .collect()
        };
        let elected = async {
            self.elected(groups).await;
            self.replicas.caught_up().await;
        };
        self.spread().await;
        let _ = timeout(limit, elected).await;
    }
}
