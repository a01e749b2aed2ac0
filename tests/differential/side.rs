//! One of the two brokers, and the connections to it.

use std::{collections::BTreeMap, time::Duration};

use alluvion_client::{Connection, Credentials, Sasl};
use alluvion_harness::message::Null;
use alluvion_protocol::frame;
use alluvion_runtime::{Stream, Tcp};
use bytes::Bytes;
use kafka_protocol::{
    messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse, ResponseHeader},
    protocol::{Decodable, HeaderVersion, Request},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};

/// Only ends a wait for a reply that will never come.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const CORRELATION_ID: i32 = 0x0102_0304;
/// The connection for requests that are not compared.
const ASIDE: usize = usize::MAX;

/// The reply, or what came instead.
pub type Outcome<R> = Result<<R as Request>::Response, &'static str>;

pub struct Side {
    pub port: u16,
    is_kafka: bool,
    connections: BTreeMap<usize, Box<dyn Stream>>,
    /// By connection.
    pub logins: Vec<Sasl>,
    marks: u32,
}

/// A request without its size, or `None` if it has a field that the version lacks.
pub fn encode<R: Request>(version: i16, request: &R) -> Option<Bytes> {
    let header = message!(RequestHeader {
        request_api_key: R::KEY,
        request_api_version: version,
        correlation_id: CORRELATION_ID,
        client_id: "differential",
    });
    let frame = frame::encode(&header, R::header_version(version), request, version);
    Some(frame.ok()?.freeze().slice(4..))
}

impl Side {
    pub async fn new(port: u16, is_kafka: bool) -> Self {
        let mut side =
            Self { port, is_kafka, connections: BTreeMap::new(), logins: Vec::new(), marks: 0 };
        // A new Kafka cluster makes this change to itself, and every topic's configs show it.
        let default = message!(IncrementalAlterConfigsRequest { resources: [
            { resource_type: 4, configs: [{ name: "min.insync.replicas", value: "1" }] },
        ] });
        assert_eq!(side.ask(1, &default).await.responses[0].error_code, 0);
        side
    }

    pub fn disconnect(&mut self, connection: usize) {
        self.connections.remove(&connection);
    }

    pub async fn send(&mut self, connection: usize, request: &[u8]) {
        if !self.connections.contains_key(&connection) {
            let address = format!("127.0.0.1:{}", self.port).parse().unwrap();
            let credentials = Credentials { tls: None, sasl: self.logins.get(connection).cloned() };
            let opened = Connection::open_with(&Tcp, &address, &credentials).await.unwrap();
            self.connections.insert(connection, opened.stream);
        }
        let frame = [&(request.len() as u32).to_be_bytes(), request].concat();
        if let Ok(corpus) = std::env::var("FUZZ_CORPUS") {
            // One of each kind, version and rough size. The first byte has the fuzzer send the rest as it is.
            let kind = request.first_chunk().map_or(0, |it| u32::from_be_bytes(*it));
            let name = format!("{corpus}/sent-{kind:08x}-{}", frame.len().ilog2());
            std::fs::write(name, [&[0], &frame[..]].concat()).unwrap();
        }
        // If the connection has closed, the wait for the reply says so.
        let _ = self.connections.get_mut(&connection).unwrap().write_all(&frame).await;
    }

    pub async fn receive<R: Request>(&mut self, connection: usize, version: i16) -> Outcome<R> {
        let stream = self.connections.get_mut(&connection).ok_or("closed")?;
        let read = async {
            let mut frame = vec![0; stream.read_u32().await? as usize];
            stream.read_exact(&mut frame).await.map(|_| Bytes::from(frame))
        };
        let frame = timeout(REPLY_TIMEOUT, read).await.map_err(|_| "silence")?;
        let mut frame = frame.map_err(|_| "closed")?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        let is_ours = header.is_ok_and(|header| header.correlation_id == CORRELATION_ID);
        let response = R::Response::decode(&mut frame, version).ok();
        response.filter(|_| is_ours && frame.is_empty()).ok_or("malformed")
    }

    /// Sends a request until the reply is not one that `is_busy`, or patience is at an end.
    pub async fn insist<R: Request>(
        &mut self,
        connection: usize,
        (version, request): (i16, &[u8]),
        is_busy: impl Fn(&R::Response) -> bool,
    ) -> Outcome<R> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        loop {
            self.send(connection, request).await;
            let outcome = self.receive::<R>(connection, version).await;
            if !outcome.as_ref().is_ok_and(&is_busy) || Instant::now() > deadline {
                return outcome;
            }
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// Asks this broker alone.
    pub async fn ask<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(ASIDE, &encode(version, request).unwrap()).await;
        self.receive::<R>(ASIDE, version).await.unwrap()
    }

    /// Waits until Kafka's broker has acted on all that its controller has committed. It shows a
    /// change before it acts on it, but takes changes in order. So once a second mark shows, all
    /// before the first is done. The marks are quotas, which no compared request reports.
    pub async fn settle(&mut self) {
        for _ in 0..if self.is_kafka { 2 } else { 0 } {
            self.marks += 1;
            let mark = f64::from(self.marks);
            let alter = message!(AlterClientQuotasRequest { entries: [{
                entity: [{ entity_type: "client-id", entity_name: "mark" }],
                ops: [{ key: "producer_byte_rate", value: mark }],
            }] });
            assert_eq!(self.ask(1, &alter).await.entries[0].error_code, 0);
            let describe = encode(1, &message!(DescribeClientQuotasRequest {})).unwrap();
            let lags = |reply: &DescribeClientQuotasResponse| {
                !reply.entries.iter().flatten().any(|entry| entry.values[0].value == mark)
            };
            let reply = self.insist::<DescribeClientQuotasRequest>(ASIDE, (1, &describe), lags);
            assert!(!lags(&reply.await.unwrap()), "Kafka has not caught up with its controller");
        }
    }

    /// Kafka keeps the state of share groups in a topic that it makes when that is first wanted.
    pub async fn await_share_coordinator(&mut self) {
        let key = "any:AAAAAAAAAAAAAAAAAAAAFA:0";
        let find = message!(FindCoordinatorRequest { coordinator_keys: [key], key_type: 2 });
        alluvion_harness::eventually("Kafka has a share coordinator", async || {
            self.ask(6, &find).await.coordinators[0].error_code == 0
        })
        .await;
    }

    /// Closes the scenario's connections and deletes its topics.
    pub async fn clear(&mut self) {
        self.connections.retain(|connection, _| *connection == ASIDE);
        let topics = self.ask(12, &message!(MetadataRequest { topics: Null })).await.topics;
        let names = topics.into_iter().filter(|topic| !topic.is_internal);
        let names: Vec<_> = names.filter_map(|topic| topic.name).collect();
        if !names.is_empty() {
            self.ask(5, &message!(DeleteTopicsRequest { topic_names: names, timeout_ms: 30_000 }))
                .await;
            self.settle().await;
        }
    }
}
