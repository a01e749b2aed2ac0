//! DeleteTopics 1–6. The topic is gone by the answer; its objects follow in the background.

use std::{collections::BTreeSet, sync::Arc};

use alluvion_metadata::controller::Command;
use kafka_protocol::{
    ResponseError,
    messages::{
        DeleteTopicsRequest, DeleteTopicsResponse, delete_topics_response::DeletableTopicResult,
    },
};
use tokio::time::{Instant, timeout_at};

use super::{Failure, Handle, locate::TopicRef, patience, repeated, text};
use crate::Broker;

impl Handle for DeleteTopicsRequest {
    const BLOCKS: bool = true;

    async fn handle(self, broker: &Arc<Broker>, version: i16) -> DeleteTopicsResponse {
        let deadline = Instant::now() + patience(self.timeout_ms);
        let by_name = self.topic_names.into_iter().map(|name| (Some(name), uuid::Uuid::nil()));
        let mut asked: Vec<_> = by_name
            .chain(self.topics.into_iter().map(|topic| (topic.name, topic.topic_id)))
            .collect();
        let (repeated, mut seen) = (repeated(asked.iter().cloned()), BTreeSet::new());
        asked.retain(|topic| seen.insert(topic.clone()));
        // A topic that is given both by name and by id is answered once, and stays.
        let mut doubled = BTreeSet::new();
        for (name, _) in asked.iter().filter(|(_, id)| id.is_nil()) {
            let found = name.as_ref().and_then(|name| broker.locate(TopicRef::Name(name), 0).ok());
            doubled.extend(
                found.map(|(_, topic)| topic.id.0).filter(|id| seen.contains(&(None, *id))),
            );
        }
        asked.retain(|(name, id)| name.is_some() || !doubled.contains(id));
        let mut responses = Vec::new();
        for topic in asked {
            let mut result =
                DeletableTopicResult::default().with_name(topic.0.clone()).with_topic_id(topic.1);
            let deleted = async {
                let invalid = |message| Failure::new(ResponseError::InvalidRequest, message);
                let target = match &topic {
                    _ if !broker.services.settings.delete_topics => {
                        let error = if version < 3 {
                            ResponseError::InvalidRequest
                        } else {
                            ResponseError::TopicDeletionDisabled
                        };
                        return Err(Failure::new(error, "delete.topic.enable is false"));
                    }
                    _ if repeated.contains(&topic) => {
                        return Err(invalid("the request names the topic twice"));
                    }
                    (Some(name), id) if id.is_nil() => TopicRef::Name(name),
                    (None, id) if !id.is_nil() => TopicRef::Id(*id),
                    _ => return Err(invalid("give either a topic's name or its id")),
                };
                let (_, descriptor) = broker.locate(target, 0)?;
                if doubled.contains(&descriptor.id.0) {
                    result.topic_id = descriptor.id.0;
                    return Err(invalid("the request gives the topic by name and by id"));
                }
                if broker.services.topic_config(&descriptor).is_protected {
                    let message =
                        "the topic is protected; set its deletion.protection to false first";
                    return Err(Failure::new(ResponseError::PolicyViolation, message));
                }
                broker.services.control(&Command::DeleteTopic(descriptor.id)).await?;
                tracing::info!(topic = descriptor.name, "deleted a topic");
                (result.name, result.topic_id) =
                    (Some(text(&descriptor.name).into()), descriptor.id.0);
                Ok(())
            };
            let deleted = timeout_at(deadline, deleted)
                .await
                .unwrap_or(Err(ResponseError::RequestTimedOut.into()));
            (result.error_code, result.error_message) =
                Failure::fields(&deleted.map_err(Failure::explained));
            responses.push(result);
        }
        broker.spread_and_store().await;
        DeleteTopicsResponse::default().with_responses(responses)
    }
}
