//! DeleteTopics 1–6. The topic is gone by the answer; its objects follow in the background.

use alluvion_metadata::controller::Command;
use kafka_protocol::messages::{TopicName, delete_topics_response::DeletableTopicResult};

use crate::api::prelude::*;

impl Serve for DeleteTopicsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let mut refused = Vec::new();
        let mut allows = |given: Option<&TopicName>, id: uuid::Uuid| {
            // The handler refuses a topic with both a name and an id, or with an unknown id.
            let name = match given {
                Some(name) => id.is_nil().then(|| name.to_string()),
                None => context.name_of(id),
            };
            let Some(name) =
                name.filter(|name| context.demand_of_cluster_or(Delete, name).is_err())
            else {
                return true;
            };
            let is_seen = context.sees_topic(&name);
            let error = match is_seen && !context.has_topic(&name) {
                true => UnknownTopicOrPartition.code(),
                false => TOPIC_DENIED,
            };
            let result = DeletableTopicResult::default().with_topic_id(id).with_error_code(error);
            let name = (is_seen || given.is_some()).then(|| text(name).into());
            refused.push(result.with_name(name).with_error_message(denial()));
            false
        };
        self.topic_names.retain(|name| allows(Some(name), uuid::Uuid::nil()));
        self.topics.retain(|topic| allows(topic.name.as_ref(), topic.topic_id));
        amend(|_, response: &mut Self::Response| response.responses.extend(refused))
    }

    async fn serve(
        self,
        context @ &Context { ref broker, version, .. }: &Context,
    ) -> Self::Response {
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
                let target = match &topic {
                    _ if !broker.controller.settings().delete_topics => {
                        let error =
                            if version < 3 { InvalidRequest } else { TopicDeletionDisabled };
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
                if broker.controller.image().config(descriptor.id).is_some_and(|it| it.is_protected)
                {
                    let message =
                        "the topic is protected; set its deletion.protection to false first";
                    return Err(Failure::new(PolicyViolation, message));
                }
                context.count_mutations(descriptor.partitions as usize, version >= 5)?;
                broker.controller.change(&Command::DeleteTopic(descriptor.id)).await?;
                tracing::info!(topic = descriptor.name, "deleted a topic");
                (result.name, result.topic_id) =
                    (Some(text(&descriptor.name).into()), descriptor.id.0);
                Ok(())
            };
            let failure = before(deadline, deleted).await.err().map(Failure::explained);
            responses.push(with_outcome!(result, failure.as_ref()));
        }
        broker.spread_and_store().await;
        DeleteTopicsResponse::default()
            .with_responses(responses)
            .with_throttle_time_ms(context.throttle_ms(Traffic::Mutations, 0))
    }
}

register!(Api::plain::<DeleteTopicsRequest>("DeleteTopics"));
