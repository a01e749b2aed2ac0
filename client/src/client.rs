//! Finds brokers and leaders.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_protocol::Address;
use alluvion_runtime::Network;
use anyhow::{Context, anyhow};
use kafka_protocol::{
    ResponseError,
    messages::{
        MetadataRequest, MetadataResponse, metadata_request::MetadataRequestTopic,
        metadata_response::MetadataResponseTopic,
    },
    protocol::{Request, StrBytes},
};

use crate::{Connection, Credentials, check};

/// The answer about the one `thing` that a request has named.
pub fn only<T>(answers: impl IntoIterator<Item = T>, thing: &str) -> anyhow::Result<T> {
    answers.into_iter().next().with_context(|| format!("the broker left the {thing} out"))
}

pub struct Client {
    network: Arc<dyn Network>,
    bootstrap: Vec<Address>,
    credentials: Credentials,
    /// The brokers that the last metadata listed.
    pub brokers: BTreeMap<i32, Address>,
    pub zone: Option<String>,
}

impl Client {
    pub fn new(network: Arc<dyn Network>, bootstrap: Vec<Address>) -> Self {
        let (credentials, brokers) = Default::default();
        Self { network, bootstrap, credentials, brokers, zone: None }
    }

    async fn open(&self, address: &Address) -> anyhow::Result<Connection> {
        let mut connection =
            Connection::open_with(&*self.network, address, &self.credentials).await?;
        connection.client_id.extend(self.zone.iter().map(|zone| format!(",az={zone}")));
        Ok(connection)
    }

    pub fn in_zone(self, zone: Option<String>) -> Self {
        Self { zone, ..self }
    }

    pub fn with_credentials(self, credentials: Credentials) -> Self {
        Self { credentials, ..self }
    }

    /// Connects to the first broker that will have it.
    pub async fn any(&self) -> anyhow::Result<Connection> {
        let mut result = Err(anyhow!("no bootstrap server was given"));
        for address in self.bootstrap.iter().chain(self.brokers.values()) {
            result = self.open(address).await;
            // A login that one broker refuses, all do.
            if !result.as_ref().is_err_and(|error| !error.is::<ResponseError>()) {
                break;
            }
        }
        result
    }

    pub async fn to(&self, node: i32) -> anyhow::Result<Connection> {
        self.open(self.brokers.get(&node).ok_or(ResponseError::LeaderNotAvailable)?).await
    }

    pub async fn call<R: Request>(&self, version: i16, request: &R) -> anyhow::Result<R::Response> {
        self.any().await?.call(version, request).await
    }

    /// Fetches the metadata of the topics named, or else of all.
    pub async fn metadata(
        &mut self,
        topics: Option<&[&str]>,
        create: bool,
    ) -> anyhow::Result<MetadataResponse> {
        let named = |name: &&str| {
            MetadataRequestTopic::default()
                .with_name(Some(StrBytes::from_string(name.to_string()).into()))
        };
        let topics = topics.map(|names| names.iter().map(named).collect());
        let request = MetadataRequest::default().with_topics(topics);
        let response = self.call(12, &request.with_allow_auto_topic_creation(create)).await?;
        self.note_brokers(&response);
        Ok(response)
    }

    pub fn note_brokers(&mut self, metadata: &MetadataResponse) {
        let address = |host: &str, port| Address { host: host.to_owned(), port: port as u16 };
        self.brokers =
            metadata.brokers.iter().map(|it| (it.node_id.0, address(&it.host, it.port))).collect();
    }

    pub async fn topic(
        &mut self,
        name: &str,
        create: bool,
    ) -> anyhow::Result<MetadataResponseTopic> {
        let topic = only(self.metadata(Some(&[name]), create).await?.topics, "topic")?;
        let message = match ResponseError::try_from_code(topic.error_code) {
            Some(ResponseError::UnknownTopicOrPartition) => {
                format!("topic {name:?} does not exist")
            }
            _ => format!("topic {name:?}"),
        };
        check(topic.error_code, None).context(message)?;
        Ok(topic)
    }
}
