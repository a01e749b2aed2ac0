//! One connection to one broker.

mod login;

use std::{path::PathBuf, time::Duration};

use alluvion_protocol::{Address, admin, frame};
use alluvion_runtime::{Network, Stream};
use alluvion_security::scram::Hash;
use alluvion_security::tls::Connector;
use anyhow::{Context, anyhow, ensure};
use bytes::{Buf, Bytes};
use kafka_protocol::{
    ResponseError,
    messages::{RequestHeader, ResponseHeader},
    protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes},
};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than any timeout that our requests carry.
const REPLY_TIMEOUT: Duration = Duration::from_secs(70);
const MAX_REPLY_BYTES: usize = 1 << 30;

/// Turns a response's error fields into an error that can be downcast to [`ResponseError`].
pub fn check(code: i16, message: Option<&StrBytes>) -> anyhow::Result<()> {
    let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
    Err(match message {
        Some(message) => anyhow!(error).context(message.to_string()),
        None => anyhow!(error),
    })
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub tls: Option<Connector>,
    pub sasl: Option<Sasl>,
}

#[derive(Clone)]
pub enum Sasl {
    /// Logs in by SCRAM with this hash, or else by PLAIN.
    Password { hash: Option<Hash>, user: String, password: String },
    /// The file is read at each login, so the token can be renewed.
    Token(PathBuf),
}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    pub client_id: String,
    sent: i32,
    is_answered: bool,
}

/// The broker's own words against a request of [`admin`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

impl Connection {
    pub async fn open(network: &dyn Network, address: &Address) -> anyhow::Result<Self> {
        Self::open_with(network, address, &Credentials::default()).await
    }

    pub async fn open_with(
        network: &dyn Network,
        address: &Address,
        credentials: &Credentials,
    ) -> anyhow::Result<Self> {
        let stream = async {
            let stream = timeout(CONNECT_TIMEOUT, network.connect(&address.to_string())).await??;
            let Some(tls) = &credentials.tls else { return Ok(stream) };
            timeout(REPLY_TIMEOUT, tls.connect(stream, &address.host)).await?.context("TLS failed")
        };
        let stream = stream.await.with_context(|| format!("cannot reach a broker at {address}"))?;
        let mut connection =
            Self { stream, client_id: "alluvion".to_owned(), sent: 0, is_answered: false };
        if let Some(sasl) = &credentials.sasl {
            connection.log_in(sasl).await.with_context(|| format!("cannot log in at {address}"))?;
        }
        Ok(connection)
    }

    async fn write(&mut self, frame: &[u8]) -> anyhow::Result<()> {
        timeout(REPLY_TIMEOUT, self.stream.write_all(frame)).await??;
        Ok(timeout(REPLY_TIMEOUT, self.stream.flush()).await??)
    }

    fn header(&mut self, key: i16, version: i16) -> RequestHeader {
        self.sent = self.sent.wrapping_add(1);
        RequestHeader::default()
            .with_request_api_key(key)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(self.client_id.clone().into()))
    }

    /// Replies come in the order of the requests, so several may be sent before any is received.
    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> anyhow::Result<()> {
        let frame = frame::encode(
            &self.header(R::KEY, version),
            R::header_version(version),
            request,
            version,
        )?;
        self.write(&frame).await
    }

    pub async fn receive<R: Request>(&mut self, version: i16) -> anyhow::Result<R::Response> {
        let mut frame = self.read_frame().await?;
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))?;
        let response = R::Response::decode(&mut frame, version)?;
        ensure!(frame.is_empty(), "the reply is longer than its fields");
        Ok(response)
    }

    pub async fn call<R: Request>(
        &mut self,
        version: i16,
        request: &R,
    ) -> anyhow::Result<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    pub async fn admin<T: DeserializeOwned>(
        &mut self,
        request: &admin::Request,
    ) -> anyhow::Result<T> {
        let mut body = Vec::new();
        self.header(admin::API_KEY, 0).encode(&mut body, 1)?;
        serde_json::to_writer(&mut body, request)?;
        self.write(&[&(body.len() as u32).to_be_bytes(), &body[..]].concat()).await?;
        let mut reply = self.read_frame().await?;
        reply.try_get_i32()?;
        serde_json::from_slice::<Result<T, String>>(&reply)?
            .map_err(|message| anyhow!(Refused(message)))
    }

    async fn read_frame(&mut self) -> anyhow::Result<Bytes> {
        let read = async {
            let size = self.stream.read_u32().await.context(match self.is_answered {
                true => "the broker closed the connection",
                false => "the broker closed the connection; it is still starting, or its listener may need --tls or a login",
            })? as usize;
            // The first bytes of a TLS alert.
            ensure!(self.is_answered || size >> 16 != 0x1503, "the listener needs --tls");
            self.is_answered = true;
            ensure!(size <= MAX_REPLY_BYTES, "that is not a Kafka port");
            let mut frame = vec![0; size];
            self.stream.read_exact(&mut frame).await.context("the broker closed the connection")?;
            Ok(frame.into())
        };
        timeout(REPLY_TIMEOUT, read).await.context("the broker did not answer")?
    }
}
