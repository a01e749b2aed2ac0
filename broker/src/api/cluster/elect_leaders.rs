//! ElectLeaders 0–2. An unclean election is never made: Raft has none.

use kafka_protocol::messages::{
    TopicName,
    elect_leaders_response::{PartitionResult, ReplicaElectionResult},
};

use crate::api::prelude::*;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;
const PARTITIONS_AT_ONCE: usize = 128;
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);

impl Serve for ElectLeadersRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Alter, |reply: Self::Response| {
            let topics = self.topic_partitions.iter().flatten().map(|topic| {
                let refused =
                    |index: &i32| denied!(PartitionResult::default()).with_partition_id(*index);
                let partitions = topic.partitions.iter().map(refused).collect();
                ReplicaElectionResult::default()
                    .with_topic(topic.topic.clone())
                    .with_partition_result(partitions)
            });
            reply
                .with_error_code(if context.version > 0 { CLUSTER_DENIED } else { 0 })
                .with_replica_election_results(topics.collect())
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let (deadline, all) =
            (Instant::now() + patience(self.timeout_ms), self.topic_partitions.is_none());
        let is_known = [PREFERRED, UNCLEAN].contains(&self.election_type);
        let asked: Vec<(TopicName, Vec<i32>)> = match self.topic_partitions {
            Some(topics) => {
                topics.into_iter().map(|topic| (topic.topic, topic.partitions)).collect()
            }
            None if !is_known => Vec::new(),
            None => {
                let cluster = broker.controller.image();
                let topics = cluster.topics.values().map(|topic| &topic.descriptor);
                topics
                    .map(|topic| (text(&topic.name).into(), (0..topic.partitions).collect()))
                    .collect()
            }
        };
        let mut response = ElectLeadersResponse::default();
        if !is_known && (all || !asked.is_empty()) {
            response.error_code = InvalidRequest.code();
        }
        for (topic, partitions) in asked {
            let elect = async |index| {
                let result =
                    before(deadline, elect(broker, &topic, index, self.election_type)).await;
                let failure = result.err().map(|error| Failure::from(error).explained());
                with_outcome!(PartitionResult::default().with_partition_id(index), failure.as_ref())
            };
            let mut results = each(partitions, PARTITIONS_AT_ONCE, elect).await;
            results.retain(|result| !all || result.error_code != ElectionNotNeeded.code());
            let result =
                ReplicaElectionResult::default().with_topic(topic).with_partition_result(results);
            response.replica_election_results.push(result);
        }
        response
    }
}

async fn elect(broker: &Broker, topic: &str, index: i32, kind: i8) -> Result<(), ResponseError> {
    if ![PREFERRED, UNCLEAN].contains(&kind) {
        return Err(InvalidRequest);
    }
    let (node, (group, _)) = (&broker.node, broker.locate(TopicRef::Name(topic), index)?);
    let preferred = broker.controller.image().placements.get(&group).map(|it| it.replicas[0].node);
    let preferred = preferred.ok_or(UnknownTopicOrPartition)?;
    let leader = || node.leader(group).map(|leader| leader.node);
    match (kind, leader()) {
        (UNCLEAN, Some(_)) => return Err(ElectionNotNeeded),
        (UNCLEAN, None) => return Err(EligibleLeadersNotAvailable),
        (_, Some(leader)) if leader == preferred => return Err(ElectionNotNeeded),
        (_, Some(_)) => {}
        (_, None) => return Err(PreferredLeaderNotAvailable),
    }
    let mut changes = node.leader_changes();
    if node.transfer(group, preferred).await == Ok(true) {
        let handed_over =
            async { while leader() != Some(preferred) && changes.changed().await.is_ok() {} };
        let _ = timeout(HANDOVER_TIMEOUT, handed_over).await;
    }
    (leader() == Some(preferred)).then_some(()).ok_or(PreferredLeaderNotAvailable)
}

register!(Api::plain::<ElectLeadersRequest>("ElectLeaders"));
