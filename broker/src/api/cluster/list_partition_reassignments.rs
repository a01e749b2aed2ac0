//! ListPartitionReassignments 0. The cluster's own moves are listed too.

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};

use crate::api::prelude::*;

impl Handle for ListPartitionReassignmentsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: i16) -> ListPartitionReassignmentsResponse {
        let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
        if broker.controller.refresh().await.is_err() {
            return response.with_error_code(ResponseError::RequestTimedOut.code());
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
                let ongoing = OngoingPartitionReassignment::default()
                    .with_partition_index(index)
                    .with_replicas(broker_ids(placement.seats().map(|seat| seat.node)))
                    .with_adding_replicas(broker_ids(
                        placement.nodes().into_iter().filter(|node| !before.contains(node)),
                    ))
                    .with_removing_replicas(broker_ids(
                        placement.retiring.iter().map(|seat| seat.node),
                    ));
                Some(ongoing)
            });
            let moving = Some(moving.collect::<Vec<_>>()).filter(|moving| !moving.is_empty())?;
            Some(
                OngoingTopicReassignment::default()
                    .with_name(text(&topic.descriptor.name).into())
                    .with_partitions(moving),
            )
        });
        response.with_topics(topics.collect())
    }
}

impl Rule for ListPartitionReassignmentsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Describe, |reply: Self::Response| denied!(reply))
    }
}

register!(Api::plain::<ListPartitionReassignmentsRequest>("ListPartitionReassignments"));
