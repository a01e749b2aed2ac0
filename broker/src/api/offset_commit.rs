//! OffsetCommit 2–10. The answer waits for Raft, and never for the object store. A commit is queued
//! as soon as it is read, so those that a client sends without waiting share a Raft entry.

use alluvion_coordinator::{Commit, Committed, Identity};
use bytes::Bytes;
use futures::FutureExt;
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse,
    offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
};

use super::{Context, Reply, coordinated::code, locate::TopicRef, ready};

pub(super) async fn admit(context: Context, body: Bytes) -> anyhow::Result<Reply> {
    let (mut request, version): (OffsetCommitRequest, _) = (context.decode(body)?, context.version);
    let (mut response, commits) = locate(&context, &mut request);
    if commits.is_empty() {
        return Ok(ready(context.frame(&response)));
    }
    let (group_id, count) = (request.group_id.clone(), commits.len());
    let pending =
        context.broker.queue_at_coordinator(&group_id, move |coordinator, world, group_id| {
            let sender = Identity {
                member_id: &request.member_id,
                instance_id: request.group_instance_id.as_deref(),
                epoch: request.generation_id_or_member_epoch,
            };
            coordinator.commit_offsets(world, group_id, (sender, version), commits)
        });
    let pending = pending.await;
    let reply = async move {
        let results =
            pending.answer().await.flatten().unwrap_or_else(|error| vec![Err(error); count]);
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for (partition, result) in partitions.filter(|it| it.error_code == 0).zip(results) {
            partition.error_code = code(&result);
        }
        context.frame(&response)
    };
    Ok(reply.boxed())
}

/// A response with an error for each partition that does not exist, and a commit for each other.
fn locate(
    context: &Context,
    request: &mut OffsetCommitRequest,
) -> (OffsetCommitResponse, Vec<Commit>) {
    let committed_ms = context.broker.services.runtime.now_ms();
    let retention_ms = Some(request.retention_time_ms).filter(|retention| *retention != -1);
    let expires_ms = retention_ms.map(|retention| committed_ms.saturating_add(retention));
    let (mut topics, mut commits) = (Vec::new(), Vec::new());
    for topic in request.topics.drain(..).filter(|topic| !topic.partitions.is_empty()) {
        let named = match context.version {
            ..10 => TopicRef::Name(&topic.name),
            _ => TopicRef::Id(topic.topic_id),
        };
        let mut partitions = Vec::new();
        for partition in topic.partitions {
            let index = partition.partition_index;
            let located = context.broker.locate(named, index);
            if let Ok((_, descriptor)) = &located {
                let metadata = partition.committed_metadata.unwrap_or_default();
                let committed = Committed {
                    topic_id: descriptor.id,
                    offset: partition.committed_offset,
                    leader_epoch: partition.committed_leader_epoch.max(-1),
                    metadata: Bytes::copy_from_slice(metadata.as_bytes()),
                    committed_ms,
                    expires_ms,
                };
                commits.push(Commit {
                    topic: descriptor.name.clone(),
                    partition: index,
                    committed,
                });
            }
            let answer = OffsetCommitResponsePartition::default().with_partition_index(index);
            partitions.push(answer.with_error_code(code(&located)));
        }
        let answer = OffsetCommitResponseTopic::default().with_partitions(partitions);
        topics.push(answer.with_name(topic.name).with_topic_id(topic.topic_id));
    }
    (OffsetCommitResponse::default().with_topics(topics), commits)
}
