//! OffsetForLeaderEpoch 2–4.

use alluvion_protocol::LeaderEpoch;
use futures::future::join_all;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};

use crate::api::prelude::*;

impl Serve for OffsetForLeaderEpochRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        if context.may(ClusterAction, THE_CLUSTER) {
            return Verdict::Pass;
        }
        let denied = context.withhold(&mut self.topics, Describe, Kind::Topic, |it| &it.topic);
        amend(|_, response: &mut Self::Response| {
            response.topics.extend(denied.map(|topic| {
                let refused = || EpochEndOffset::default().with_error_code(TOPIC_DENIED);
                let partitions =
                    topic.partitions.iter().map(|it| refused().with_partition(it.partition));
                OffsetForLeaderTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_topic(topic.topic)
            }))
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let mut response = OffsetForLeaderEpochResponse::default();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for chunk in topic.partitions.chunks(256) {
                let confirm = chunk.iter().map(|asked| {
                    broker.confirmed(&topic.topic, asked.partition, asked.current_leader_epoch)
                });
                for (asked, partition) in chunk.iter().zip(join_all(confirm).await) {
                    let answer = EpochEndOffset::default().with_partition(asked.partition);
                    let epoch = LeaderEpoch(asked.leader_epoch);
                    partitions.push(match partition.map(|it| it.log().epoch_end(epoch)) {
                        Ok(Some((at, end))) => {
                            answer.with_leader_epoch(at.0).with_end_offset(end.0)
                        }
                        Ok(None) => answer,
                        Err(error) => answer.with_error_code(error.code()),
                    });
                }
            }
            let answer = OffsetForLeaderTopicResult::default().with_topic(topic.topic);
            response.topics.push(answer.with_partitions(partitions));
        }
        response
    }
}

register!(Api::plain::<OffsetForLeaderEpochRequest>("OffsetForLeaderEpoch"));
