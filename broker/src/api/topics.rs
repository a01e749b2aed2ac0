//! The requests for topics, and how topics are created.

mod create_partitions;
mod create_topics;
mod delete_topics;

mod describe_topic_partitions;

pub(super) mod metadata;

use alluvion_metadata::controller::{self, Cluster, Command};
use alluvion_protocol::{NodeId, RaftGroupId, TopicId};
use alluvion_storage::l0::TopicDescriptor;

use crate::api::{configs, prelude::*};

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

/// The name of the controller's log in DescribeQuorum.
pub(crate) const METADATA_TOPIC: &str = "__cluster_metadata";

pub(crate) fn check_new_name(cluster: &Cluster, name: &str) -> Result<(), Failure> {
    if [METADATA_TOPIC, controller::OFFSETS_TOPIC].contains(&name) && cluster.topic(name).is_none()
    {
        return Err(invalid("the name is reserved"));
    }
    check_name(name)
}

impl Broker {
    /// Checks a topic and places its replicas, without creating it.
    pub(crate) fn plan_topic(
        &self,
        topic: NewTopic,
    ) -> Result<(TopicDescriptor, Vec<Vec<NodeId>>), Failure> {
        let (name, configs) = (topic.name, topic.configs);
        let (settings, cluster) = (self.controller.settings(), self.controller.image());
        check_new_name(&cluster, &name)?;
        let partitions = topic.partitions.unwrap_or(settings.num_partitions);
        cluster.check_new_topic(&name, partitions.max(0) as usize)?;
        let configs = configs::check_topic(configs)?;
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
                return Err(Failure::new(InvalidReplicationFactor, message));
            }
            None if partitions <= 0 => {
                let message = "a topic needs at least one partition";
                return Err(Failure::new(InvalidPartitions, message));
            }
            None => self.controller.planner(&cluster).place(partitions as usize, count),
        };
        cluster.check_memory(&replicas).map_err(|reason| Failure::new(PolicyViolation, reason))?;
        let id = TopicId::drawn(self.runtime.random_u128());
        Ok((TopicDescriptor { id, name, partitions, replication_factor, configs }, replicas))
    }

    pub(crate) async fn create_topic(
        &self,
        descriptor: TopicDescriptor,
        replicas: Vec<Vec<NodeId>>,
    ) -> Result<(), Failure> {
        let (name, partitions) = (descriptor.name.clone(), descriptor.partitions);
        self.controller.change(&Command::CreateTopic { descriptor, replicas }).await?;
        tracing::info!(topic = name, partitions, "created a topic");
        Ok(())
    }

    /// For a topic that a client has not asked for in so many words.
    pub(crate) async fn create_new_topic(&self, topic: NewTopic) -> Result<(), Failure> {
        let (descriptor, replicas) = self.plan_topic(topic)?;
        self.create_topic(descriptor, replicas).await
    }

    /// Waits until each group has had a leader, or has been deleted.
    pub(crate) async fn elected(&self, groups: Vec<RaftGroupId>) {
        let (node, controller) = (&self.node, &self.controller);
        let mut changes = node.leader_changes();
        for group in groups {
            while node.leader(group).is_none() && controller.image().placements.contains_key(&group)
            {
                let _ = changes.changed().await;
            }
        }
    }

    /// Waits until every live broker knows what this one does of the cluster. It also waits, for a while,
    /// until a checkpoint has the last change that a restore must not undo.
    pub(crate) async fn spread_and_store(&self) {
        let (controller, pressing) = (&self.controller, *self.controller.pressing().borrow());
        let stored = async {
            while controller.image().checkpoints.index < pressing
                && self.bucket.failed_write().is_none()
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = futures::future::join(self.controller.spread(), timeout(STORE_FOR, stored)).await;
    }

    /// Waits, for `limit` at most, until these topics can be written to.
    pub(crate) async fn await_topics(&self, names: &[&str], limit: Duration) {
        let cluster = self.controller.image();
        let topics = names.iter().filter_map(|name| cluster.topic(name));
        let groups = Vec::from_iter(topics.flat_map(|topic| topic.groups.clone()));
        let elected = async {
            self.elected(groups).await;
            self.replicas.caught_up().await;
        };
        self.controller.spread().await;
        let _ = timeout(limit, elected).await;
    }
}
