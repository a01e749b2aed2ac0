//! CreateTopics 2–7. By the answer, every live broker knows the topic, and its partitions have
//! leaders unless the request's timeout came first.

use alluvion_config::TOPIC_KEYS;
use kafka_protocol::messages::{
    create_topics_request::CreatableTopic,
    create_topics_response::{CreatableTopicConfigs, CreatableTopicResult},
};

use super::{NewTopic, check_new_name};
use crate::api::prelude::*;

/// Kafka's limit on the partitions that one request creates.
const MAX_NEW_TOPICS: usize = 10_000;

impl Serve for CreateTopicsRequest {
    const BLOCKS: bool = true;

    fn check_counts(&self, _: &Context) -> anyhow::Result<()> {
        check_count(self.topics.len(), MAX_NEW_TOPICS, "topics")
    }

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = self
            .topics
            .extract_if(.., |it| context.demand_of_cluster_or(Create, &it.name).is_err());
        let denied: BTreeSet<_> = denied.map(|topic| topic.name).collect();
        amend(|context, response: &mut Self::Response| {
            for topic in response.topics.iter_mut().filter(|topic| topic.error_code == 0) {
                if !context.may(DescribeConfigs, (Kind::Topic, &topic.name)) {
                    (topic.num_partitions, topic.replication_factor) = (-1, -1);
                    (topic.configs, topic.topic_config_error_code) =
                        (Some(Vec::new()), TOPIC_DENIED);
                }
            }
            let refused = denied!(CreatableTopicResult::default()).with_error_code(TOPIC_DENIED);
            response.topics.extend(denied.into_iter().map(|name| refused.clone().with_name(name)));
        })
    }

    async fn serve(self, context @ Context { broker, .. }: &Context) -> Self::Response {
        let deadline = Instant::now() + patience(self.timeout_ms);
        let repeated = repeated(self.topics.iter().map(|topic| topic.name.clone()));
        let (mut results, mut created) = (Vec::new(), Vec::new());
        let mut fail = |name, failure: Failure| {
            let result = CreatableTopicResult::default().with_name(name);
            results.push(with_outcome!(result, Some(&failure)));
        };
        for name in &repeated {
            fail(name.clone(), invalid("the request names the topic twice"));
        }
        for topic in self.topics.iter().filter(|topic| !repeated.contains(&topic.name)) {
            match create(context, topic, self.validate_only, deadline).await {
                Ok(result) => created.push(result.with_name(topic.name.clone())),
                Err(failure) => fail(topic.name.clone(), failure),
            }
        }
        if !created.is_empty() && !self.validate_only {
            let names: Vec<_> = created.iter().map(|result| result.name.as_str()).collect();
            broker.await_topics(&names, deadline - Instant::now()).await;
        }
        results.extend(created);
        let order: BTreeMap<_, _> = self.topics.iter().map(|topic| &topic.name).zip(0..).collect();
        results.sort_by_key(|result| order[&result.name]);
        CreateTopicsResponse::default()
            .with_topics(results)
            .with_throttle_time_ms(context.throttle_ms(Traffic::Mutations, 0))
    }
}

fn parse(topic: &CreatableTopic) -> Result<NewTopic, Failure> {
    let mut new = NewTopic {
        name: topic.name.to_string(),
        partitions: Some(topic.num_partitions).filter(|count| *count != -1),
        replication_factor: Some(topic.replication_factor).filter(|count| *count != -1),
        ..Default::default()
    };
    for config in &topic.configs {
        let null = || Failure::new(InvalidConfig, format!("{} has no value", config.name));
        new.configs
            .insert(config.name.to_string(), config.value.as_ref().ok_or_else(null)?.to_string());
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    let Some(width) = assignments.first().map(|first| first.broker_ids.len()) else {
        return Ok(new);
    };
    if new.partitions.is_some() || new.replication_factor.is_some() {
        let message = "with assignments, the partitions and the replication factor must both be -1";
        return Err(invalid(message));
    }
    if !(0..)
        .zip(&assignments)
        .all(|(index, one)| one.partition_index == index && one.broker_ids.len() == width)
    {
        let message = "assignments must cover the partitions from 0 on, once each, with equally many replicas";
        return Err(Failure::new(InvalidReplicaAssignment, message));
    }
    new.replicas = Some(assignments.iter().map(|one| node_ids(&one.broker_ids)).collect());
    (new.partitions, new.replication_factor) = (Some(assignments.len() as i32), Some(width as i16));
    Ok(new)
}

async fn create(
    context @ Context { broker, .. }: &Context,
    topic: &CreatableTopic,
    validate_only: bool,
    deadline: Instant,
) -> Result<CreatableTopicResult, Failure> {
    // A fault in the name is reported before any other.
    check_new_name(&broker.controller.image(), &topic.name)?;
    broker.controller.image().check_new_topic(&topic.name, 0)?;
    let (descriptor, replicas) = broker.plan_topic(parse(topic)?)?;
    context.count_mutations(replicas.len(), context.version >= 6)?;
    let configs = TOPIC_KEYS.iter().map(|key| {
        let cluster = broker.controller.image();
        let (value, source) = cluster.layers(Some(&descriptor.configs)).value(key);
        let as_given =
            topic.configs.iter().rfind(|config| config.name.as_str() == key.setting.name);
        CreatableTopicConfigs::default()
            .with_name(text(key.setting.name))
            .with_value(as_given.map_or_else(|| Some(text(value)), |config| config.value.clone()))
            .with_config_source(source as i8)
    });
    let result = CreatableTopicResult::default()
        .with_error_message(None)
        .with_topic_id(descriptor.id.0)
        .with_num_partitions(descriptor.partitions)
        .with_replication_factor(replicas[0].len() as i16)
        .with_configs(Some(configs.collect()));
    if !validate_only {
        before(deadline, broker.create_topic(descriptor, replicas)).await?;
    }
    Ok(result)
}

register!(Api::plain::<CreateTopicsRequest>("CreateTopics"));
