//! OffsetCommit 2–10. The answer waits for Raft, and never for the object store.

use std::sync::Arc;

use alluvion_coordinator::{Commit, Committed, Identity};
use bytes::Bytes;
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse,
    offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
};

use super::{Handle, coordinated::code, locate::TopicRef};
use crate::Broker;

impl Handle for OffsetCommitRequest {
    async fn handle(mut self, broker: &Arc<Broker>, version: i16) -> OffsetCommitResponse {
        let committed_ms = broker.services.runtime.now_ms();
        let retention_ms = Some(self.retention_time_ms).filter(|retention| *retention != -1);
        let expires_ms = retention_ms.map(|retention| committed_ms.saturating_add(retention));
        // Each commit, and the place of its result in the response.
        let (mut topics, mut commits, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for topic in std::mem::take(&mut self.topics) {
            let named = if version >= 10 {
                TopicRef::Id(topic.topic_id)
            } else {
                TopicRef::Name(&topic.name)
            };
            let mut partitions = Vec::new();
            for partition in topic.partitions {
                let index = partition.partition_index;
                let located = broker.locate(named, index);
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
                    places.push((topics.len(), partitions.len()));
                }
                let answer = OffsetCommitResponsePartition::default().with_partition_index(index);
                partitions.push(answer.with_error_code(code(&located)));
            }
            let answer = OffsetCommitResponseTopic::default().with_partitions(partitions);
            topics.push(answer.with_name(topic.name).with_topic_id(topic.topic_id));
        }
        if !commits.is_empty() {
            let results = broker
                .ask_coordinator(&self.group_id.clone(), move |coordinator, world, group_id| {
                    let sender = Identity {
                        member_id: &self.member_id,
                        instance_id: self.group_instance_id.as_deref(),
                        epoch: self.generation_id_or_member_epoch,
                    };
                    coordinator.commit_offsets(world, group_id, (sender, version), commits)
                })
                .await;
            let results = results.unwrap_or_else(|error| vec![Err(error); places.len()]);
            for ((topic, partition), result) in places.into_iter().zip(results) {
                topics[topic].partitions[partition].error_code = code(&result);
            }
        }
        topics.retain(|topic| !topic.partitions.is_empty());
        OffsetCommitResponse::default().with_topics(topics)
    }
}
