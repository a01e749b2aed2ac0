//! A Kafka cluster as a source. It is only read, in versions that every release from 2.8 on serves.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_client::{Client, Connection, Credentials, Sasl, check};
use alluvion_protocol::{Offset, pattern::Regex};
use alluvion_runtime::Network;
use alluvion_security::{scram::Hash, tls::Keys};
use anyhow::{Context, anyhow};
use kafka_protocol::{
    messages::{
        describe_configs_request::DescribeConfigsResource,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        metadata_request::MetadataRequestTopic,
        *,
    },
    protocol::{Request, StrBytes},
};
use tokio::time::timeout;

use crate::{
    mirror::Mirror,
    topics::{SourceTopic, may_be_mirrored, source_of},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const TOPICS_AT_ONCE: usize = 200;
/// Kafka's numbers for a topic as a resource, and for a setting that a topic has of its own.
const TOPIC: i8 = 2;
const SET_ON_TOPIC: i8 = 1;

#[derive(Clone, Copy)]
pub(crate) enum Bound {
    Start,
    /// Before any open transaction.
    Stable,
    End,
}

/// A partition at the source, by its topic's name.
pub(crate) type Name = (String, i32);

#[derive(Clone, Copy)]
pub(crate) struct Lead {
    pub broker: i32,
    pub epoch: i32,
}

/// What one broker's metadata says of the topics that it knows.
#[derive(Default)]
pub(crate) struct Layout {
    pub cluster: String,
    /// For each topic, [`source_of`] it and its number of partitions.
    pub topics: BTreeMap<String, (String, i32)>,
    /// The partitions that have a leader.
    pub leads: BTreeMap<Name, Lead>,
}

pub(crate) struct Kafka {
    client: Client,
    /// By broker. `None` is any.
    connections: BTreeMap<Option<i32>, Connection>,
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn credentials(login: &BTreeMap<String, String>) -> anyhow::Result<Credentials> {
    // A request must not have a broker read its own files.
    let get = |key: &str| login.get(key).filter(|_| !key.ends_with(".location")).cloned();
    let tls = get("tls").map(|_| Keys::from_settings(get)?.connector()).transpose()?;
    let hash = [Hash::Sha256, Hash::Sha512]
        .into_iter()
        .find(|it| get("mechanism").as_deref() == Some(it.mechanism()));
    let sasl = get("user").zip(get("password")).map(|(user, password)| Sasl::Password {
        hash,
        user,
        password,
    });
    Ok(Credentials { tls, sasl })
}

impl Kafka {
    pub fn new(network: Arc<dyn Network>, mirror: &Mirror) -> anyhow::Result<Self> {
        let seeds = mirror
            .definition
            .from
            .split(',')
            .map(|it| it.trim().parse().map_err(|error| anyhow!("{it:?}: {error}")));
        let client = Client::new(network, seeds.collect::<Result<_, _>>()?)
            .with_credentials(credentials(mirror.login()?)?);
        Ok(Self { client, connections: BTreeMap::new() })
    }

    pub fn brokers(&self) -> Vec<i32> {
        self.client.brokers.keys().copied().collect()
    }

    pub async fn call<R: Request>(
        &mut self,
        broker: Option<i32>,
        version: i16,
        request: &R,
    ) -> anyhow::Result<R::Response> {
        loop {
            let kept = self.connections.remove(&broker);
            let is_new = kept.is_none();
            let mut connection = match (kept, broker) {
                (Some(connection), _) => connection,
                (None, Some(broker)) => self.client.to(broker).await?,
                (None, None) => self.client.any().await?,
            };
            connection.client_id = "alluvion-mirror".to_owned();
            match timeout(ANSWER_WITHIN, connection.call(version, request))
                .await
                .context("the source does not answer")?
            {
                Ok(response) => {
                    self.connections.insert(broker, connection);
                    return Ok(response);
                }
                Err(error) if is_new => return Err(error),
                // It may have been idle for too long, or its login may have run out.
                Err(_) => {}
            }
        }
    }

    /// Of the topics named, or else of all but the internal ones.
    pub async fn layout(
        &mut self,
        broker: Option<i32>,
        names: Option<Vec<&str>>,
    ) -> anyhow::Result<Layout> {
        let named = |name| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request = MetadataRequest::default()
            .with_topics(names.map(|it| it.into_iter().map(named).collect()));
        let metadata =
            self.call(broker, 11, &request.with_allow_auto_topic_creation(false)).await?;
        self.client.note_brokers(&metadata);
        let (cluster, mut layout) = (metadata.cluster_id.unwrap_or_default(), Layout::default());
        for topic in metadata
            .topics
            .into_iter()
            .filter(|it| it.error_code == 0 && !it.is_internal && !it.partitions.is_empty())
        {
            let name = topic.name.unwrap_or_default().to_string();
            layout.leads.extend(topic.partitions.iter().filter(|it| it.leader_id.0 >= 0).map(
                |it| {
                    (
                        (name.clone(), it.partition_index),
                        Lead { broker: it.leader_id.0, epoch: it.leader_epoch },
                    )
                },
            ));
            layout
                .topics
                .insert(name, (source_of(&cluster, topic.topic_id), topic.partitions.len() as i32));
        }
        Ok(Layout { cluster: cluster.to_string(), ..layout })
    }

    /// Also returns what is wrong with a topic that is left out, since its settings cannot be read.
    pub async fn topics(
        &mut self,
        pattern: &Regex,
    ) -> anyhow::Result<(Vec<SourceTopic>, anyhow::Result<()>)> {
        let (mut known, mut topics, mut rest) =
            (self.layout(None, None).await?.topics, Vec::new(), Ok(()));
        let names = Vec::from_iter(
            known.keys().filter(|name| pattern.is_match(name) && may_be_mirrored(name)).cloned(),
        );
        for names in names.chunks(TOPICS_AT_ONCE) {
            let resource = DescribeConfigsResource::default()
                .with_resource_type(TOPIC)
                .with_configuration_keys(None);
            let resources =
                names.iter().map(|name| resource.clone().with_resource_name(text(name)));
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            for result in self.call(None, 4, &request).await?.results {
                let name = result.resource_name.to_string();
                let checked = check(result.error_code, None)
                    .with_context(|| format!("cannot read the settings of {name}"));
                let Some((source, partitions)) = known.remove(&name).filter(|_| checked.is_ok())
                else {
                    rest = rest.and(checked);
                    continue;
                };
                let settings = result.configs.into_iter().filter_map(|it| {
                    Some((
                        it.name.to_string(),
                        it.value?.to_string(),
                        it.config_source == SET_ON_TOPIC,
                    ))
                });
                topics.push(SourceTopic { name, source, partitions, settings: settings.collect() });
            }
        }
        Ok((topics, rest))
    }

    /// It fails unless every partition's leader answers.
    pub async fn bounds(
        &mut self,
        partitions: &BTreeMap<Name, Lead>,
        bound: Bound,
    ) -> anyhow::Result<BTreeMap<Name, Offset>> {
        let (timestamp, isolation) = match bound {
            Bound::Start => (-2, 0),
            Bound::Stable => (-1, 1),
            Bound::End => (-1, 0),
        };
        let (mut by_broker, mut found) =
            (BTreeMap::<_, BTreeMap<_, Vec<_>>>::new(), BTreeMap::new());
        for ((topic, index), lead) in partitions {
            let asked = ListOffsetsPartition::default()
                .with_partition_index(*index)
                .with_timestamp(timestamp);
            by_broker
                .entry(lead.broker)
                .or_default()
                .entry(topic)
                .or_default()
                .push(asked.with_current_leader_epoch(lead.epoch));
        }
        for (broker, topics) in by_broker {
            let topics = topics.into_iter().map(|(name, it)| {
                ListOffsetsTopic::default().with_name(text(name).into()).with_partitions(it)
            });
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level(isolation)
                .with_topics(topics.collect());
            for topic in self.call(Some(broker), 6, &request).await?.topics {
                for it in topic.partitions {
                    check(it.error_code, None).with_context(|| {
                        format!("{}-{} at the source", topic.name.as_str(), it.partition_index)
                    })?;
                    found.insert((topic.name.to_string(), it.partition_index), Offset(it.offset));
                }
            }
        }
        anyhow::ensure!(found.keys().eq(partitions.keys()), "the source has left partitions out");
        Ok(found)
    }

    /// The bytes in one replica of each topic.
    pub async fn sizes(&mut self) -> anyhow::Result<BTreeMap<String, u64>> {
        let (mut partitions, mut topics) = (BTreeMap::<Name, i64>::new(), BTreeMap::new());
        for broker in self.brokers() {
            let folders = self
                .call(Some(broker), 2, &DescribeLogDirsRequest::default().with_topics(None))
                .await?
                .results;
            for topic in folders.into_iter().flat_map(|it| it.topics) {
                for it in topic.partitions {
                    let size =
                        partitions.entry((topic.name.to_string(), it.partition_index)).or_default();
                    *size = it.partition_size.max(*size);
                }
            }
        }
        partitions
            .into_iter()
            .for_each(|((name, _), size)| *topics.entry(name).or_default() += size as u64);
        Ok(topics)
    }
}
