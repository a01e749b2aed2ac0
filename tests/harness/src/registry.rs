//! A client of the schema registry's REST API.

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{Broker, http};

#[derive(Clone)]
pub struct Registry {
    address: String,
    headers: std::collections::BTreeMap<String, String>,
}

impl Registry {
    pub fn of(broker: &Broker) -> Self {
        Self::at(broker.admin_port.to_string())
    }

    /// `address` is that of a broker's admin port.
    pub fn at(address: String) -> Self {
        let this = Self { address, headers: Default::default() };
        this.with_header("host", "localhost")
            .with_header("content-type", "application/vnd.schemaregistry.v1+json")
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn basic(user: &str, password: &str) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
    }

    /// `request` is a method and a path.
    pub async fn call(&self, request: &str, body: &Value) -> (u16, Value) {
        self.try_call(request, body).await.unwrap()
    }

    pub async fn try_call(&self, request: &str, body: &Value) -> anyhow::Result<(u16, Value)> {
        let headers = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let (request, headers) =
            (request.replacen(' ', " /registry", 1), String::from_iter(headers));
        let (status, reply) =
            http::exchange(&self.address, &request, &headers, &body.to_string()).await?;
        Ok((status, serde_json::from_str(&reply).context(reply)?))
    }
}
