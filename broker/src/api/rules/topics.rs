//! The rules for seeing, creating, growing and deleting topics.

use std::collections::BTreeSet;

use alluvion_security::acl::{Kind::*, Operation::*};
use kafka_protocol::messages::{
    create_partitions_response::CreatePartitionsTopicResult,
    create_topics_response::CreatableTopicResult, delete_topics_response::DeletableTopicResult,
    describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic,
    metadata_response::MetadataResponseTopic, *,
};

use super::*;
use crate::api::{access::THE_CLUSTER, text};

/// Kafka's limit on the partitions that one request creates.
const MAX_NEW_TOPICS: usize = 10_000;

impl Rule for MetadataRequest {
    fn screen(&mut self, context: &Context) -> Verdict<MetadataResponse> {
        let asks_all =
            self.topics.as_ref().is_none_or(|topics| topics.is_empty() && context.version == 0);
        let creates =
            self.allow_auto_topic_creation && context.broker.services.settings.auto_create_topics;
        let (mut denied, mut creates_any) = (BTreeSet::new(), false);
        if let Some(topics) =
            self.topics.as_mut().filter(|all| all.iter().all(|it| it.topic_id.is_nil()))
        {
            topics.retain(|topic| {
                let Some(name) = &topic.name else { return true };
                let is_new = creates && !context.has_topic(name);
                let is_allowed = context.demand(Describe, (Topic, name)).is_ok()
                    && (!is_new || context.demand_of_cluster_or(Create, name).is_ok());
                creates_any |= is_new && is_allowed;
                denied.extend((!is_allowed).then(|| name.clone()));
                is_allowed
            });
        }
        self.allow_auto_topic_creation = creates_any;
        // In version 0, that would ask for all.
        let asks_none = !asks_all && self.topics.as_ref().is_some_and(Vec::is_empty);
        amend(move |context, response: &mut MetadataResponse| {
            let refused = || MetadataResponseTopic::default().with_error_code(TOPIC_DENIED);
            response.topics.retain_mut(|topic| {
                let Some(name) = &topic.name else { return true };
                if context.sees_topic(name) {
                    context.narrow(&mut topic.topic_authorized_operations, (Topic, name));
                    return !asks_none;
                }
                if topic.error_code == 0 {
                    *topic = refused().with_name(None).with_topic_id(topic.topic_id);
                }
                !asks_all && !asks_none
            });
            response.topics.extend(denied.into_iter().map(|name| refused().with_name(Some(name))));
            narrow_on_cluster(context, &mut response.cluster_authorized_operations);
        })
    }
}

/// Without the right to describe the cluster, one is not told of any other.
pub(super) fn narrow_on_cluster(context: &Context, operations: &mut i32) {
    if *operations > 0 && !context.may(Describe, THE_CLUSTER) {
        *operations = 0;
    }
    context.narrow(operations, THE_CLUSTER);
}

impl Rule for DescribeTopicPartitionsRequest {
    /// The handler skips the topics that the sender does not see, since they take no room in a page.
    fn screen(&mut self, context: &Context) -> Verdict<DescribeTopicPartitionsResponse> {
        let names = self.topics.iter().map(|topic| &topic.name);
        let denied = names.filter(|name| context.demand(Describe, (Topic, name)).is_err());
        let mut denied: BTreeSet<_> = denied.cloned().collect();
        amend(move |context, response: &mut DescribeTopicPartitionsResponse| {
            for topic in &mut response.topics {
                let name = topic.name.clone().unwrap_or_default();
                context.narrow(&mut topic.topic_authorized_operations, (Topic, &name));
                denied.remove(&name);
            }
            response.topics.extend(denied.into_iter().map(|name| {
                DescribeTopicPartitionsResponseTopic::default()
                    .with_name(Some(name))
                    .with_error_code(TOPIC_DENIED)
            }));
        })
    }
}

impl Rule for CreateTopicsRequest {
    fn check_counts(&self, _: &Context) -> anyhow::Result<()> {
        check_count(self.topics.len(), MAX_NEW_TOPICS, "topics")
    }

    fn screen(&mut self, context: &Context) -> Verdict<CreateTopicsResponse> {
        let denied = self
            .topics
            .extract_if(.., |it| context.demand_of_cluster_or(Create, &it.name).is_err());
        let denied: BTreeSet<_> = denied.map(|topic| topic.name).collect();
        amend(|context, response: &mut CreateTopicsResponse| {
            for topic in response.topics.iter_mut().filter(|topic| topic.error_code == 0) {
                if !context.may(DescribeConfigs, (Topic, &topic.name)) {
                    (topic.num_partitions, topic.replication_factor) = (-1, -1);
                    (topic.configs, topic.topic_config_error_code) =
                        (Some(Vec::new()), TOPIC_DENIED);
                }
            }
            response.topics.extend(denied.into_iter().map(|name| {
                CreatableTopicResult::default()
                    .with_name(name)
                    .with_error_code(TOPIC_DENIED)
                    .with_error_message(denial())
            }));
        })
    }
}

impl Rule for CreatePartitionsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<CreatePartitionsResponse> {
        let denied = withhold(context, &mut self.topics, (Alter, Topic), |topic| &topic.name);
        amend(|_, response: &mut CreatePartitionsResponse| {
            response.results.extend(denied.into_iter().map(|topic| {
                CreatePartitionsTopicResult::default()
                    .with_name(topic.name)
                    .with_error_code(TOPIC_DENIED)
            }))
        })
    }
}

impl Rule for DeleteTopicsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<DeleteTopicsResponse> {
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
                true => ResponseError::UnknownTopicOrPartition.code(),
                false => TOPIC_DENIED,
            };
            let result = DeletableTopicResult::default().with_topic_id(id).with_error_code(error);
            let name = (is_seen || given.is_some()).then(|| text(name).into());
            refused.push(result.with_name(name).with_error_message(denial()));
            false
        };
        self.topic_names.retain(|name| allows(Some(name), uuid::Uuid::nil()));
        self.topics.retain(|topic| allows(topic.name.as_ref(), topic.topic_id));
        amend(|_, response: &mut DeleteTopicsResponse| response.responses.extend(refused))
    }
}
