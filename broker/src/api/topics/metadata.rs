//! Metadata 0–13. A topic that is created on the way is already in the answer, with its leaders.

use alluvion_metadata::controller::{self, Cluster, Topic};
use alluvion_protocol::{LeaderEpoch, NodeId, TopicId};
use alluvion_replication::Leader;
use kafka_protocol::messages::{
    BrokerId, TopicName,
    metadata_request::MetadataRequestTopic,
    metadata_response::{MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic},
};

use super::{NewTopic, check_name};
use crate::api::{prelude::*, zones};

/// Bit sets of Kafka's ACL operations: all that apply. The request's rule narrows them.
pub(crate) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub(crate) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
/// The two versions before it have the field, but may not use it.
const FIRST_VERSION_BY_ID: i16 = 12;
const AWAIT_LEADERS_FOR: Duration = Duration::from_secs(2);

impl Serve for MetadataRequest {
    const GUIDES: bool = true;
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let asks_all =
            self.topics.as_ref().is_none_or(|topics| topics.is_empty() && context.version == 0);
        let creates = self.allow_auto_topic_creation
            && context.broker.controller.settings().auto_create_topics;
        let (mut denied, mut creates_any) = (BTreeSet::new(), false);
        if let Some(topics) =
            self.topics.as_mut().filter(|all| all.iter().all(|it| it.topic_id.is_nil()))
        {
            topics.retain(|topic| {
                let Some(name) = &topic.name else { return true };
                let is_new = creates && !context.has_topic(name);
                let is_allowed = context.demand(Describe, (Kind::Topic, name)).is_ok()
                    && (!is_new || context.demand_of_cluster_or(Create, name).is_ok());
                creates_any |= is_new && is_allowed;
                denied.extend((!is_allowed).then(|| name.clone()));
                is_allowed
            });
        }
        self.allow_auto_topic_creation = creates_any;
        // In version 0, that would ask for all.
        let asks_none = !asks_all && self.topics.as_ref().is_some_and(Vec::is_empty);
        amend(move |context, response: &mut Self::Response| {
            let refused = || MetadataResponseTopic::default().with_error_code(TOPIC_DENIED);
            response.topics.retain_mut(|topic| {
                let Some(name) = &topic.name else { return true };
                if context.sees_topic(name) {
                    context.narrow(&mut topic.topic_authorized_operations, (Kind::Topic, name));
                    return !asks_none;
                }
                if topic.error_code == 0 {
                    *topic = refused().with_name(None).with_topic_id(topic.topic_id);
                }
                !asks_all && !asks_none
            });
            response.topics.extend(denied.into_iter().map(|name| refused().with_name(Some(name))));
            context.narrow_on_cluster(&mut response.cluster_authorized_operations);
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let (broker, version) = (&context.broker, context.version);
        let asked = self.topics.filter(|topics| version > 0 || !topics.is_empty());
        let is_named =
            |topic: &MetadataRequestTopic| topic.name.is_some() && topic.topic_id.is_nil();
        if version < FIRST_VERSION_BY_ID && !asked.iter().flatten().all(is_named) {
            let refused = asked.into_iter().flatten().map(|topic| {
                MetadataResponseTopic::default()
                    .with_error_code(InvalidRequest.code())
                    .with_name(Some(topic.name.unwrap_or_default()))
                    .with_topic_id(topic.topic_id)
            });
            return MetadataResponse::default().with_topics(refused.collect());
        }
        // As in Kafka, one id makes the whole request a lookup by id.
        let ids: BTreeSet<_> =
            asked.iter().flatten().map(|topic| topic.topic_id).filter(|id| !id.is_nil()).collect();
        let names = asked.iter().flatten().filter_map(|topic| topic.name.clone());
        let names: BTreeSet<_> = names.filter(|_| ids.is_empty()).collect();
        let creates =
            self.allow_auto_topic_creation && broker.controller.settings().auto_create_topics;
        // Then the others are more likely to be up than down, and clients must not forget them.
        let is_cut_off = broker.is_cut_off();
        let errors = create_missing(context, &names, creates && !is_cut_off).await;

        let (node, cluster) = (&broker.node, broker.controller.image());
        let with_operations = |mut described: MetadataResponseTopic| {
            if self.include_topic_authorized_operations {
                described.topic_authorized_operations = TOPIC_OPERATIONS;
            }
            described
        };
        let describe = |topic: &Topic| with_operations(describe(context, &cluster, topic));
        let unknown =
            |error: ResponseError| MetadataResponseTopic::default().with_error_code(error.code());
        let by_name =
            names.into_iter().zip(errors).map(|(name, error)| match cluster.topic(&name) {
                Some(topic) => describe(topic),
                None => with_operations(unknown(error).with_name(Some(name))),
            });
        let by_id = ids.into_iter().map(|id| {
            let unknown = || unknown(UnknownTopicId).with_name(None).with_topic_id(id);
            cluster.topics.get(&TopicId(id)).map_or_else(unknown, describe)
        });
        let all = cluster.names.values().filter(|_| asked.is_none());
        let all = all.map(|id| describe(&cluster.topics[id]));
        let members = cluster.members.values().map(|member| &member.broker);
        let live = members.filter(|member| is_cut_off || node.is_live(member.node));
        let brokers = live.filter_map(|it| endpoint!(context, MetadataResponseBroker.node_id, it));
        let mut response = MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(text(cluster.id.to_base64())))
            .with_controller_id(controller_id(broker))
            .with_topics(by_name.chain(by_id).chain(all).collect());
        if self.include_cluster_authorized_operations {
            response.cluster_authorized_operations = CLUSTER_OPERATIONS;
        }
        response
    }
}

/// Any broker takes admin requests, so this one stands in while there is no leader.
pub(crate) fn controller_id(broker: &Broker) -> BrokerId {
    let node = &broker.node;
    BrokerId(node.leader(controller::GROUP).map_or(node.id, |leader| leader.node).0)
}

/// Returns, for each name, the error to give if it still has no topic.
async fn create_missing(
    context @ Context { broker, .. }: &Context,
    names: &BTreeSet<TopicName>,
    mut creates: bool,
) -> Vec<ResponseError> {
    let (mut errors, mut created) = (Vec::new(), Vec::new());
    for name in names {
        let mut result: Result<(), Failure> = check_name(name);
        if creates && name.as_str() == controller::OFFSETS_TOPIC {
            let _ = broker.controller.create_offsets_topic().await;
        } else if result.is_ok() && creates && broker.controller.image().topic(name).is_none() {
            created.push(name.as_str());
            let _ = context
                .count_mutations(broker.controller.settings().num_partitions as usize, false);
            result = broker
                .create_new_topic(NewTopic { name: name.to_string(), ..Default::default() })
                .await;
        }
        errors.push(match result.map_err(|failure| failure.error) {
            Ok(()) | Err(TopicAlreadyExists) => UnknownTopicOrPartition,
            Err(RequestTimedOut) => {
                creates = false;
                LeaderNotAvailable
            }
            Err(error) => error,
        });
    }
    if !created.is_empty() {
        broker.await_topics(&created, AWAIT_LEADERS_FOR).await;
    }
    errors
}

pub(crate) fn describe(
    context: &Context,
    cluster: &Cluster,
    topic: &Topic,
) -> MetadataResponseTopic {
    let node = &context.broker.node;
    let is_reachable = |node: NodeId| {
        let listener = &context.session.listener.name;
        cluster.members.get(&node).is_none_or(|member| member.broker.address(listener).is_some())
    };
    let zone = context.zone();
    let partitions = (0..).zip(&topic.groups).map(|(index, group)| {
        let replicas = || cluster.placements[group].replica_ids().map(|replica_id| replica_id.node);
        let partition = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_replica_nodes(broker_ids(replicas()))
            .with_offline_replicas(broker_ids(replicas().filter(|it| !node.is_live(*it))));
        let nearest =
            |it: Leader| Leader { node: zones::nearest(cluster, &it, zone.as_deref()), ..it };
        match node.leader(*group).map(nearest) {
            Some(leader) if !is_reachable(leader.node) => {
                let error = match context.version {
                    ..6 => LeaderNotAvailable,
                    _ => ListenerNotFound,
                };
                partition.with_leader_id(BrokerId(-1)).with_error_code(error.code())
            }
            Some(leader) => partition
                .with_leader_id(BrokerId(leader.node.0))
                .with_leader_epoch(LeaderEpoch::of_term(leader.term).0)
                .with_isr_nodes(broker_ids(
                    replicas().filter(|replica| leader.in_sync.contains(replica)),
                )),
            None => {
                partition.with_leader_id(BrokerId(-1)).with_error_code(LeaderNotAvailable.code())
            }
        }
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.descriptor.name).into()))
        .with_topic_id(topic.descriptor.id.0)
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}

register!(Api::plain::<MetadataRequest>("Metadata"));
