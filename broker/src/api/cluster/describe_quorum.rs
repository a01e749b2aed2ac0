//! DescribeQuorum 0–2, of the controller's group, under the name of Kafka's metadata topic.

use alluvion_metadata::controller;
use alluvion_protocol::LeaderEpoch;
use kafka_protocol::messages::{
    BrokerId,
    describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData},
};
use uuid::Uuid;

use crate::api::{prelude::*, topics::METADATA_TOPIC};

impl Serve for DescribeQuorumRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Describe, |reply: Self::Response| denied!(reply))
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let (quorum, mut response) =
            (describe(broker, version).await, DescribeQuorumResponse::default());
        let failed = |error: ResponseError| PartitionData::default().with_error_code(error.code());
        // As in Kafka, the request must name that one partition and nothing else.
        let is_valid = matches!(&self.topics[..], [topic] if topic.topic_name.as_str() == METADATA_TOPIC
            && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
        for topic in self.topics {
            let partitions = topic.partitions.iter().map(|asked| {
                let data = match is_valid {
                    true => quorum.clone().unwrap_or_else(|| failed(NotLeaderOrFollower)),
                    false => failed(UnknownTopicOrPartition),
                };
                data.with_partition_index(asked.partition_index)
            });
            let partitions = partitions.collect();
            response.topics.push(
                TopicData::default().with_topic_name(topic.topic_name).with_partitions(partitions),
            );
        }
        if version >= 2 && is_valid {
            let cluster = broker.controller.image();
            let nodes = cluster.members.values().map(|member| {
                let address = &member.broker.peer_address;
                let listener = Listener::default()
                    .with_name(text("PEER"))
                    .with_host(text(&address.host))
                    .with_port(address.port);
                Node::default()
                    .with_node_id(BrokerId(member.broker.node.0))
                    .with_listeners(vec![listener])
            });
            response.nodes = nodes.collect();
        }
        response
    }
}

async fn describe(broker: &Broker, version: i16) -> Option<PartitionData> {
    let (node, now_ms) = (&broker.node, broker.runtime.now_ms());
    let answer = node.progress(controller::GROUP).await.ok()?;
    let leader = node.leader(controller::GROUP)?;
    let mut data = PartitionData::default()
        .with_leader_id(BrokerId(leader.node.0))
        .with_leader_epoch(LeaderEpoch::of_term(leader.term).0)
        .with_high_watermark(answer.index as i64 + 1);
    for member in answer.body {
        let since = if member.replica_id.node == leader.node {
            Some(Duration::ZERO)
        } else {
            member.since_reply
        };
        let heard_ms = since.map_or(-1, |since| now_ms - since.as_millis() as i64);
        let caught_up = member.matched >= Some(answer.index);
        let directory = if version >= 2 { member.replica_id.number.into() } else { 0 };
        let state = ReplicaState::default()
            .with_replica_id(BrokerId(member.replica_id.node.0))
            .with_replica_directory_id(Uuid::from_u128(directory))
            .with_log_end_offset(member.matched.map_or(-1, |index| index as i64 + 1))
            .with_last_fetch_timestamp(heard_ms)
            .with_last_caught_up_timestamp(if caught_up { heard_ms } else { -1 });
        if member.voter { &mut data.current_voters } else { &mut data.observers }.push(state);
    }
    Some(data)
}

register!(Api::plain::<DescribeQuorumRequest>("DescribeQuorum"));
