//! TxnOffsetCommit 0–6.

use alluvion_coordinator::{Commit, Identity, Participants};
use kafka_protocol::{
    ResponseError::*,
    messages::txn_offset_commit_response::{
        TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
    },
};

use super::{Manner, demand_id, sender_of};
use crate::api::{
    groups::{check_named, offset_commit::commit_of},
    prelude::*,
};

const ABORTABLE_SINCE: i16 = 4;
const FIRST_VERSION_BY_ID: i16 = 6;

impl Serve for TxnOffsetCommitRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let whole = demand_id(context, &self.transactional_id)
            .and_then(|()| context.demand(Read, (Kind::Group, &self.group_id)));
        let (permit, mut refused) = (Permit { whole, on_topics: Read }, Vec::new());
        self.topics.retain(|topic| {
            let named =
                TopicRef::of(context.version >= FIRST_VERSION_BY_ID, &topic.name, topic.topic_id);
            let demanded = permit.demand(context, named);
            refused.extend(demanded.is_err().then(|| {
                let partitions = topic.partitions.iter().map(|asked| {
                    TxnOffsetCommitResponsePartition::default()
                        .with_partition_index(asked.partition_index)
                        .with_error_code(code(&demanded))
                });
                TxnOffsetCommitResponseTopic::default()
                    .with_name(topic.name.clone())
                    .with_topic_id(topic.topic_id)
                    .with_partitions(partitions.collect())
            }));
            demanded.is_ok()
        });
        amend(|_, response: &mut Self::Response| response.topics.extend(refused))
    }

    async fn serve(mut self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let (mut topics, mut commits) = (Vec::new(), Vec::new());
        for topic in self.topics.drain(..).filter(|topic| !topic.partitions.is_empty()) {
            let named = TopicRef::of(version >= FIRST_VERSION_BY_ID, &topic.name, topic.topic_id);
            let partitions = topic.partitions.into_iter().map(|it| {
                let (index, offset, epoch) =
                    (it.partition_index, it.committed_offset, it.committed_leader_epoch);
                let commit = commit_of(broker, named, index, offset, epoch, it.committed_metadata);
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code(&commit.map(|commit| commits.push(commit))))
            });
            let answer =
                TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect());
            topics.push(answer.with_name(topic.name).with_topic_id(topic.topic_id));
        }
        if let count @ 1.. = commits.len() {
            let results = commit(broker, self, version, commits).await;
            let results = results.unwrap_or_else(|error| vec![Err(error); count]);
            let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            for (partition, result) in partitions.filter(|it| it.error_code == 0).zip(results) {
                partition.error_code = code(&result);
            }
        }
        TxnOffsetCommitResponse::default().with_topics(topics)
    }
}

async fn commit(
    broker: &Broker,
    request: TxnOffsetCommitRequest,
    version: i16,
    commits: Vec<Commit>,
) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
    let (group_id, manner) = (request.group_id.clone(), Manner::of(version, ABORTABLE_SINCE));
    check_named(&group_id)?;
    // Only the group's coordinator may add it to a transaction.
    broker.ask_coordinator(&group_id, |_, _, _| Ok::<_, ResponseError>(())).await?;
    let producer = sender_of(request.producer_id, request.producer_epoch);
    let to = Participants { groups: [group_id.to_string()].into(), ..Default::default() };
    let id = request.transactional_id.as_str();
    let number =
        match broker.coordinators.check_write(id, producer, to, manner == Manner::Implicit).await {
            Ok((number, outside)) if outside.is_empty() => number,
            Ok(_) => return Err(manner.outside()),
            Err(ConcurrentTransactions | CoordinatorNotAvailable) => {
                return Err(CoordinatorLoadInProgress);
            }
            Err(error) => return Err(error),
        };
    let committed = broker.ask_coordinator(&group_id, move |coordinator, world, group_id| {
        let epoch = request.generation_id_or_member_epoch;
        let sender = Identity::new(&request.member_id, &request.group_instance_id, epoch);
        coordinator.propose_offsets(world, group_id, sender, (producer.id, number), commits)
    });
    committed.await.map_err(|error| match error {
        GroupIdNotFound | StaleMemberEpoch if version < FIRST_VERSION_BY_ID => IllegalGeneration,
        error => error,
    })
}

register!(Api::plain::<TxnOffsetCommitRequest>("TxnOffsetCommit"));
