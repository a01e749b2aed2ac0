//! OffsetCommit 2–10. The answer waits for Raft, and never for the object store. A commit is queued
//! as soon as it is read, so those that a client sends without waiting share a Raft entry.

use alluvion_coordinator::{Commit, Committed, Identity};
use futures::FutureExt;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};

use crate::api::{Reply, prelude::*, ready};

async fn admit(context: Context, body: Bytes) -> anyhow::Result<Reply> {
    let (mut request, version): (OffsetCommitRequest, _) = (context.decode(body)?, context.version);
    let (mut response, commits) = locate(&context, &mut request);
    if commits.is_empty() {
        return Ok(ready(context.frame(response)));
    }
    let (group_id, count) = (request.group_id.clone(), commits.len());
    let pending =
        context.broker.queue_at_coordinator(&group_id, move |coordinator, world, group_id| {
            let epoch = request.generation_id_or_member_epoch;
            let sender = Identity::new(&request.member_id, &request.group_instance_id, epoch);
            coordinator.commit_offsets(world, group_id, sender, version, commits)
        });
    let pending = pending.await;
    let reply = async move {
        let results =
            pending.answer().await.flatten().unwrap_or_else(|error| vec![Err(error); count]);
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (partition, result) in partitions.filter(|it| it.error_code == 0).zip(results) {
            partition.error_code = code(&result);
        }
        context.frame(response)
    };
    Ok(reply.boxed())
}

pub(crate) fn commit_of(
    broker: &Broker,
    topic: TopicRef<'_>,
    partition: i32,
    offset: i64,
    leader_epoch: i32,
    metadata: Option<StrBytes>,
) -> Result<Commit, ResponseError> {
    let (_, topic) = broker.locate(topic, partition)?;
    let committed = Committed {
        topic_id: topic.id,
        offset,
        leader_epoch: leader_epoch.max(-1),
        metadata: Bytes::copy_from_slice(metadata.unwrap_or_default().as_bytes()),
        committed_ms: broker.clock.now_ms(),
        expires_ms: None,
    };
    Ok(Commit { topic: topic.name.clone(), partition, committed })
}

/// A response with an error for each partition that does not exist, and a commit for each other.
fn locate(
    context: &Context,
    request: &mut OffsetCommitRequest,
) -> (OffsetCommitResponse, Vec<Commit>) {
    let committed_ms = context.broker.clock.now_ms();
    let retention_ms = Some(request.retention_time_ms).filter(|retention| *retention != -1);
    let expires_ms = retention_ms.map(|retention| committed_ms.saturating_add(retention));
    let (mut topics, mut commits, permit) = (Vec::new(), Vec::new(), request.permit(context));
    for topic in request.topics.drain(..).filter(|topic| !topic.partitions.is_empty()) {
        let named = TopicRef::of(context.version >= 10, &topic.name, topic.topic_id);
        let (demanded, mut partitions) = (permit.demand(context, named), Vec::new());
        for it in topic.partitions {
            let (index, offset, epoch) =
                (it.partition_index, it.committed_offset, it.committed_leader_epoch);
            let located = demanded.and_then(|()| {
                let mut commit =
                    commit_of(&context.broker, named, index, offset, epoch, it.committed_metadata)?;
                commit.committed.expires_ms = expires_ms;
                commits.push(commit);
                Ok(())
            });
            let answer = OffsetCommitResponsePartition::default().with_partition_index(index);
            partitions.push(answer.with_error_code(code(&located)));
        }
        let answer = OffsetCommitResponseTopic::default().with_partitions(partitions);
        topics.push(answer.with_name(topic.name).with_topic_id(topic.topic_id));
    }
    (OffsetCommitResponse::default().with_topics(topics), commits)
}

impl PartitionRule for OffsetCommitRequest {
    fn permit(&self, context: &Context) -> Permit {
        Permit { whole: context.demand(Read, (Kind::Group, &self.group_id)), on_topics: Read }
    }
}

register!(
    Api::of::<OffsetCommitRequest>("OffsetCommit", |context, body| admit(context, body).boxed())
);
