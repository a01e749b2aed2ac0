//! `alluvion debug`.

use std::{
    fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf, time::Duration,
};

use alluvion_client::{Client, check};
use alluvion_protocol::{admin::Request, plural::counted};
use alluvion_runtime::Runtime;
use anyhow::Context;
use chrono::DateTime;
use clap::Subcommand;
use futures::future::join_all;
use kafka_protocol::{
    messages::{DescribeConfigsRequest, describe_configs_request::DescribeConfigsResource},
    protocol::StrBytes,
};
use regex::Regex;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use crate::output::{Output, print};

/// A broker that is stuck is what a bundle is often for.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);
const TOPICS_AT_ONCE: usize = 500;
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// Where a setting's value is from, as Kafka numbers it.
const SET_ON_THE_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

#[derive(Subcommand)]
pub enum Command {
    /// Write the cluster's status, settings and metrics to one JSON file. It has the names of topics,
    /// groups, users and hosts, but no secret and no record.
    Bundle {
        /// The file to create, or - for standard output [default: alluvion-debug-TIME.json]
        file: Option<PathBuf>,
    },
}

/// One part of the bundle, or else why it is missing.
async fn part(work: impl Future<Output = anyhow::Result<Value>>) -> Value {
    let result = timeout(ANSWER_WITHIN, work).await.context("there was no answer").flatten();
    result.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }))
}

fn count_errors(value: &Value) -> usize {
    let parts = value.as_object().into_iter().flat_map(Map::values);
    usize::from(value["error"].is_string()) + parts.map(count_errors).sum::<usize>()
}

/// By the name of each, the settings that these topics or this broker have been given.
async fn settings(
    mut connection: alluvion_client::Connection,
    kind: i8,
    names: &[String],
) -> anyhow::Result<Value> {
    let mut all = Map::new();
    for names in names.chunks(TOPICS_AT_ONCE) {
        let resources = names.iter().map(|name| {
            let resource = DescribeConfigsResource::default().with_resource_type(kind);
            resource
                .with_resource_name(StrBytes::from_string(name.clone()))
                .with_configuration_keys(None)
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.collect());
        for result in connection.call(4, &request).await?.results {
            let given = result.configs.iter().filter(|it| match kind {
                TOPIC => it.config_source == SET_ON_THE_TOPIC,
                _ => it.config_source != DEFAULT,
            });
            let given = given.map(|it| {
                (
                    it.name.to_string(),
                    if it.is_sensitive { json!("hidden") } else { json!(it.value.as_deref()) },
                )
            });
            let checked = check(result.error_code, result.error_message.as_ref());
            let given = part(async { checked.map(|()| given.collect()) }).await;
            all.insert(result.resource_name.to_string(), given);
        }
    }
    Ok(all.into())
}

async fn of_broker(client: &Client, id: i32) -> (String, Value) {
    let ask = |request| part(async move { client.to(id).await?.admin(&request).await });
    let name = id.to_string();
    let own = part(async {
        let all = settings(client.to(id).await?, BROKER, std::slice::from_ref(&name)).await?;
        Ok(all[&name].clone())
    });
    let (settings, partitions, producers, metrics) = tokio::join!(
        own,
        ask(Request::StorageStatus),
        ask(Request::Producers),
        ask(Request::Metrics)
    );
    let metrics = metrics.as_str().map_or(metrics.clone(), |text| {
        text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
    });
    (
        name,
        json!({ "settings": settings, "partitions": partitions, "producers": producers, "metrics": metrics }),
    )
}

/// A URL in a setting or in an error may have a login before its host, or a token in its query.
fn hide_logins(value: &mut Value, url: &Regex) {
    match value {
        Value::String(text) => *text = url.replace_all(text, "$scheme$place").into_owned(),
        Value::Array(items) => items.iter_mut().for_each(|it| hide_logins(it, url)),
        Value::Object(fields) => fields.values_mut().for_each(|it| hide_logins(it, url)),
        _ => {}
    }
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let Self::Bundle { file } = self;
        let topics = client.metadata(None, false).await?.topics.into_iter();
        let topics = Vec::from_iter(topics.filter_map(|topic| Some(topic.name?.to_string())));
        let now = DateTime::from_timestamp_millis(Runtime::system().now_ms()).unwrap_or_default();
        let (cluster, topics, brokers) = tokio::join!(
            part(async { client.any().await?.admin(&Request::ClusterStatus).await }),
            part(async { settings(client.any().await?, TOPIC, &topics).await }),
            join_all(client.brokers.keys().map(|id| of_broker(&client, *id))),
        );
        let mut bundle = json!({
            "taken": now.to_rfc3339(),
            "release": env!("CARGO_PKG_VERSION"),
            "cluster": cluster,
            "topics": topics,
            "brokers": Map::from_iter(brokers),
        });
        hide_logins(
            &mut bundle,
            &Regex::new(r"(?<scheme>\w://)([^\s?]*@)?(?<place>[^\s?]*)(\?\S*)?")?,
        );
        let (text, missing) =
            (serde_json::to_string_pretty(&bundle)? + "\n", count_errors(&bundle));

        let named = || format!("alluvion-debug-{}.json", now.format("%Y%m%d-%H%M%S")).into();
        let path: PathBuf = file.unwrap_or_else(named);
        if path.as_os_str() == "-" {
            return print(text);
        }
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot create {}", path.display()))?;
        output.show(&json!({ "file": path, "missing_parts": missing }), || match missing {
            0 => format!("wrote {}\n", path.display()),
            _ => format!(
                "wrote {}, which says why it lacks {}\n",
                path.display(),
                counted(missing, "part")
            ),
        })
    }
}
