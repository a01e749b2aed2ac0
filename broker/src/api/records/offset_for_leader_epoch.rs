//! OffsetForLeaderEpoch 2–4.

use alluvion_protocol::LeaderEpoch;
use futures::future::join_all;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};

use crate::api::prelude::*;

impl Handle for OffsetForLeaderEpochRequest {
    async fn handle(self, broker: &Arc<Broker>, _: i16) -> OffsetForLeaderEpochResponse {
        let mut response = OffsetForLeaderEpochResponse::default();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for chunk in topic.partitions.chunks(256) {
                let confirm = chunk.iter().map(|asked| {
                    broker.confirmed(&topic.topic, asked.partition, asked.current_leader_epoch)
                });
                partitions.extend(chunk.iter().zip(join_all(confirm).await).map(
                    |(asked, partition)| {
                        let answer = EpochEndOffset::default().with_partition(asked.partition);
                        match partition.map(|partition| {
                            partition.log().epoch_end(LeaderEpoch(asked.leader_epoch))
                        }) {
                            Ok(Some((epoch, end))) => {
                                answer.with_leader_epoch(epoch.0).with_end_offset(end.0)
                            }
                            Ok(None) => answer,
                            Err(error) => answer.with_error_code(error.code()),
                        }
                    },
                ));
            }
            response.topics.push(
                OffsetForLeaderTopicResult::default()
                    .with_topic(topic.topic)
                    .with_partitions(partitions),
            );
        }
        response
    }
}

impl Rule for OffsetForLeaderEpochRequest {
    fn screen(&mut self, context: &Context) -> Verdict<OffsetForLeaderEpochResponse> {
        if context.may(ClusterAction, THE_CLUSTER) {
            return Verdict::Pass;
        }
        let denied =
            withhold(context, &mut self.topics, (Describe, Kind::Topic), |topic| &topic.topic);
        amend(|_, response: &mut OffsetForLeaderEpochResponse| {
            response.topics.extend(denied.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    EpochEndOffset::default()
                        .with_partition(asked.partition)
                        .with_error_code(TOPIC_DENIED)
                });
                OffsetForLeaderTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_topic(topic.topic)
            }))
        })
    }
}

register!(Api::plain::<OffsetForLeaderEpochRequest>("OffsetForLeaderEpoch"));
