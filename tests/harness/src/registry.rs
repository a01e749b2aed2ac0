//! A client of the schema registry's REST API.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::Broker;

#[derive(Clone)]
pub struct Registry {
    address: String,
    headers: std::collections::BTreeMap<String, String>,
}

impl Registry {
    pub fn of(broker: &Broker) -> Self {
        let this = Self { address: broker.admin_port.to_string(), headers: Default::default() };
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
        let (body, headers) = (
            body.to_string(),
            String::from_iter(
                self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")),
            ),
        );
        let text = format!(
            "{} HTTP/1.0\r\n{headers}content-length: {}\r\n\r\n{body}",
            request.replacen(' ', " /registry", 1),
            body.len()
        );
        let (mut stream, mut reply) =
            (TcpStream::connect(&self.address).await.unwrap(), String::new());
        stream.write_all(text.as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        (
            reply[9..12].parse().unwrap(),
            serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).expect(&reply),
        )
    }
}
