//! The commands that change a topic which exists.

use alluvion_client::only;
use alluvion_client::{Client, check};
use alluvion_protocol::plural::counted;
use anyhow::Context;
use clap::{ArgGroup, Args};
use kafka_protocol::messages::{
    CreatePartitionsRequest, DeleteRecordsRequest, DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
    create_partitions_request::CreatePartitionsTopic,
    delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
    describe_configs_request::DescribeConfigsResource,
    incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
};
use serde_json::{Value, json};

use super::{TIMEOUT_MS, text};
use crate::{
    confirm::Confirm,
    offsets::check_partitions,
    output::{Output, table},
    units::setting,
};

const TOPIC_RESOURCE: i8 = 2;
const SET_ON_THE_TOPIC: i8 = 1;
const DELETE: i8 = 1;

/// The settings that a topic has of its own, as rows.
pub async fn own_settings(client: &Client, topic: &str) -> anyhow::Result<Value> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(text(topic));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let result = only(client.call(4, &request).await?.results, "topic")?;
    check(result.error_code, result.error_message.as_ref())?;
    let own = result.configs.iter().filter(|config| config.config_source == SET_ON_THE_TOPIC);
    Ok(own
        .map(|config| json!({ "setting": config.name.as_str(), "value": config.value.as_deref() }))
        .collect())
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct Alter {
    /// The topic's name.
    topic: String,
    /// A setting to give the topic. May be repeated.
    #[arg(long, short, value_name = "KEY=VALUE", group = "change", value_parser = setting)]
    config: Vec<(String, String)>,
    /// A setting to put back to its default. May be repeated.
    #[arg(long, value_name = "KEY", group = "change")]
    reset: Vec<String>,
}

impl Alter {
    pub async fn run(self, client: Client, output: Output) -> anyhow::Result<()> {
        let named = |key: &str| AlterableConfig::default().with_name(text(key));
        let sets = self.config.iter().map(|(key, value)| named(key).with_value(Some(text(value))));
        let changes =
            sets.chain(self.reset.iter().map(|key| named(key).with_config_operation(DELETE)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(&self.topic));
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(changes.collect())]);
        let result = only(client.call(1, &request).await?.responses, "topic")?;
        check(result.error_code, result.error_message.as_ref())
            .with_context(|| format!("cannot alter {:?}", self.topic))?;
        let settings = own_settings(&client, &self.topic).await?;
        output.show(&settings, || table(&settings, &["setting", "value"]))
    }
}

#[derive(Args)]
pub struct AddPartitions {
    /// The topic's name.
    topic: String,
    /// How many to add.
    #[arg(long, short = 'n', value_parser = clap::value_parser!(i32).range(1..))]
    count: i32,
}

impl AddPartitions {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let total = self
            .count
            .saturating_add(client.topic(&self.topic, false).await?.partitions.len() as i32);
        let topic = CreatePartitionsTopic::default()
            .with_name(text(&self.topic).into())
            .with_count(total)
            .with_assignments(None);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let result = only(client.call(3, &request).await?.results, "topic")?;
        check(result.error_code, result.error_message.as_ref())?;
        output.show(&json!({ "name": self.topic, "partitions": total }), || {
            format!("{} has {total} partitions\n", self.topic)
        })
    }
}

#[derive(Args)]
pub struct Trim {
    /// The topic's name.
    topic: String,
    /// The first offset to keep, or end to delete all records.
    #[arg(long, value_parser = first_kept)]
    offset: i64,
    /// Trim only this partition. May be repeated.
    #[arg(long, short)]
    partition: Vec<u32>,
    #[command(flatten)]
    confirm: Confirm,
}

fn first_kept(text: &str) -> Result<i64, &'static str> {
    let offset = text.parse().ok().filter(|offset| *offset >= 0);
    offset.or(text.eq_ignore_ascii_case("end").then_some(-1)).ok_or("expected an offset, or end")
}

impl Trim {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let mut partitions = client.topic(&self.topic, false).await?.partitions;
        let count = partitions.len() as u32;
        check_partitions(&self.topic, &self.partition, count)?;
        partitions.retain(|one| {
            self.partition.is_empty() || self.partition.contains(&(one.partition_index as u32))
        });
        let records = match self.offset {
            ..0 => "all records".to_owned(),
            offset => format!("the records before offset {offset}"),
        };
        let (count, topic) = (partitions.len(), &self.topic);
        self.confirm
            .ask(&format!("delete {records} in {} of {topic:?}", counted(count, "partition")))?;
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        for partition in partitions {
            let index = partition.partition_index;
            let trim = async {
                let asked = DeleteRecordsPartition::default()
                    .with_partition_index(index)
                    .with_offset(self.offset);
                let topic = DeleteRecordsTopic::default()
                    .with_name(text(&self.topic).into())
                    .with_partitions(vec![asked]);
                let request = DeleteRecordsRequest::default()
                    .with_topics(vec![topic])
                    .with_timeout_ms(TIMEOUT_MS);
                let topics =
                    client.to(partition.leader_id.0).await?.call(2, &request).await?.topics;
                let result = only(topics.into_iter().flat_map(|it| it.partitions), "partition")?;
                check(result.error_code, None).map(|()| {
                    rows.push(json!({ "partition": index, "start_offset": result.low_watermark }))
                })
            };
            outcome = outcome
                .and(trim.await.with_context(|| format!("cannot trim {}-{index}", self.topic)));
        }
        let rows = Value::from(rows);
        output.show(&rows, || table(&rows, &["partition", "start_offset"])).and(outcome)
    }
}
