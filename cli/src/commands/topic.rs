//! `alluvion topic`.

mod change;

use alluvion_client::only;
use alluvion_client::{Client, check};
use anyhow::Context;
use clap::Subcommand;
use kafka_protocol::{
    messages::{
        BrokerId, CreateTopicsRequest, DeleteTopicsRequest,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        create_topics_response::CreatableTopicResult,
    },
    protocol::StrBytes,
};
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    output::{Output, table},
    units::setting,
};

const TIMEOUT_MS: i32 = 60_000;

#[derive(Subcommand)]
pub enum Command {
    /// Create a topic.
    Create {
        /// The topic's name.
        topic: String,
        /// How many partitions it has [default: the broker's num.partitions]
        #[arg(long, short, value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// How many replicas each partition has [default: 3, or the number of brokers if fewer]
        #[arg(long, short, value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// A topic setting, such as retention.ms=7d. May be repeated.
        #[arg(long, short, value_name = "KEY=VALUE", value_parser = setting)]
        config: Vec<(String, String)>,
    },
    /// List the topics.
    List {
        /// Also the one that stands for the coordinators.
        #[arg(long)]
        internal: bool,
    },
    /// Change a topic's settings.
    Alter(change::Alter),
    /// Add partitions to a topic. Keys may then hash to other partitions than before.
    AddPartitions(change::AddPartitions),
    /// Delete the records before an offset.
    Trim(change::Trim),
    /// Show a topic's own settings, and its partitions with their leaders and replicas.
    Describe {
        /// The topic's name.
        topic: String,
    },
    /// Delete a topic and all its records.
    Delete {
        /// The topic's name.
        topic: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub async fn create(
    client: &Client,
    topic: &str,
    partitions: Option<i32>,
    replicas: Option<i16>,
    config: &[(String, String)],
) -> anyhow::Result<CreatableTopicResult> {
    let named = |key| CreatableTopicConfig::default().with_name(text(key));
    let configs = config.iter().map(|(key, it)| named(key).with_value(Some(text(it))));
    let new = CreatableTopic::default()
        .with_name(text(topic).into())
        .with_num_partitions(partitions.unwrap_or(-1))
        .with_replication_factor(replicas.unwrap_or(-1))
        .with_configs(configs.collect());
    let request = CreateTopicsRequest::default().with_topics(vec![new]).with_timeout_ms(TIMEOUT_MS);
    let result = only(client.call(7, &request).await?.topics, "topic")?;
    check(result.error_code, result.error_message.as_ref())
        .with_context(|| format!("cannot create {topic:?}"))?;
    Ok(result)
}

pub async fn delete(client: &Client, topic: &str) -> anyhow::Result<()> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![text(topic).into()])
        .with_timeout_ms(TIMEOUT_MS);
    let result = only(client.call(5, &request).await?.responses, "topic")?;
    check(result.error_code, result.error_message.as_ref())
        .with_context(|| format!("cannot delete {topic:?}"))
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Create { topic, partitions, replication_factor, config } => {
                let result =
                    create(&client, &topic, partitions, replication_factor, &config).await?;
                let (partitions, replicas) = (result.num_partitions, result.replication_factor);
                let value = json!({ "name": topic, "id": result.topic_id, "partitions": partitions, "replication_factor": replicas });
                output.show(&value, || {
                    format!("created {topic} (partitions: {partitions}, replicas: {replicas})\n")
                })
            }
            Self::Alter(alter) => alter.run(client, output).await,
            Self::AddPartitions(add) => add.run(client, output).await,
            Self::Trim(trim) => trim.run(client, output).await,
            Self::List { internal } => {
                let topics = client.metadata(None, false).await?.topics.into_iter();
                let topics = topics.filter(|topic| internal || !topic.is_internal).map(|topic| {
                    let replicas = topic.partitions.first().map(|partition| partition.replica_nodes.len());
                    let name = topic.name.unwrap_or_default();
                    json!({ "name": name.as_str(), "id": topic.topic_id, "partitions": topic.partitions.len(), "replication_factor": replicas })
                });
                let topics: Value = topics.collect();
                output
                    .show(&topics, || table(&topics, &["name", "partitions", "replication_factor"]))
            }
            Self::Describe { topic } => {
                let described = client.topic(&topic, false).await?;
                let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect::<Vec<_>>();
                let partitions = described.partitions.iter().map(|partition| {
                    json!({
                        "partition": partition.partition_index,
                        "leader": Some(partition.leader_id.0).filter(|leader| *leader >= 0),
                        "leader_epoch": Some(partition.leader_epoch).filter(|epoch| *epoch >= 0),
                        "replicas": ids(&partition.replica_nodes),
                        "in_sync": ids(&partition.isr_nodes),
                    })
                });
                let (partitions, settings) =
                    (partitions.collect::<Value>(), change::own_settings(&client, &topic).await?);
                let value = json!({ "name": topic, "id": described.topic_id, "settings": settings, "partitions": partitions });
                output.show(&value, || {
                    let settings =
                        settings.get(0).map(|_| table(&settings, &["setting", "value"]) + "\n");
                    let partitions = table(
                        &partitions,
                        &["partition", "leader", "leader_epoch", "replicas", "in_sync"],
                    );
                    let (id, settings) = (described.topic_id, settings.unwrap_or_default());
                    format!("{topic} ({id})\n\n{settings}{partitions}")
                })
            }
            Self::Delete { topic, confirm } => {
                client.topic(&topic, false).await?;
                confirm.ask(&format!("delete topic {topic:?} and all its records"))?;
                delete(&client, &topic).await?;
                output.show(&json!({ "name": topic, "deleted": true }), || {
                    format!("deleted {topic}\n")
                })
            }
        }
    }
}
