//! ListPartitionReassignments 0. The cluster's own moves are listed too.

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};

use crate::api::prelude::*;

impl Serve for ListPartitionReassignmentsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Describe, |reply: Self::Response| denied!(reply))
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
        if broker.controller.refresh().await.is_err() {
            return response.with_error_code(RequestTimedOut.code());
        }
        let cluster = broker.controller.image();
        let asked: Vec<(_, Vec<i32>)> = match self.topics {
            Some(topics) => topics
                .into_iter()
                .filter_map(|topic| Some((cluster.topic(&topic.name)?, topic.partition_indexes)))
                .collect(),
            None => cluster
                .topics
                .values()
                .map(|topic| (topic, (0..topic.descriptor.partitions).collect()))
                .collect(),
        };
        let topics = asked.into_iter().filter_map(|(topic, indexes)| {
            let moving = indexes.into_iter().filter_map(|index| {
                let placement = &cluster.placements[&topic.group(index)?];
                let before = placement.moving_from.as_ref()?;
                let adding = placement.nodes().into_iter().filter(|node| !before.contains(node));
                let removing = placement.retiring.iter().map(|it| it.node);
                let ongoing = OngoingPartitionReassignment::default()
                    .with_partition_index(index)
                    .with_replicas(broker_ids(placement.replica_ids().map(|it| it.node)))
                    .with_adding_replicas(broker_ids(adding))
                    .with_removing_replicas(broker_ids(removing));
                Some(ongoing)
            });
            let moving = Some(moving.collect::<Vec<_>>()).filter(|moving| !moving.is_empty())?;
            let answer = OngoingTopicReassignment::default().with_partitions(moving);
            Some(answer.with_name(text(&topic.descriptor.name).into()))
        });
        response.with_topics(topics.collect())
    }
}

register!(Api::plain::<ListPartitionReassignmentsRequest>("ListPartitionReassignments"));
