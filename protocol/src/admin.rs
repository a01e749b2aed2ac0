//! Alluvion's own request, for what the CLI needs and Kafka's protocol cannot say.
//!
//! It travels on the Kafka port behind a version 1 request header. The body is a JSON [`Request`],
//! and the reply's is a JSON `Result` whose error is a message.

pub mod advice;

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::{ClusterEpoch, Incarnation, NodeId, Offset, Shard, TopicId, search};

/// Our own request's key. It is far above Kafka's, and left out of ApiVersions.
pub const API_KEY: i16 = 20_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    /// Answered with a [`PartitionStatus`] for each partition that the broker leads.
    StorageStatus,
    /// Answered with [`Verified`]. If it `accepts_loss`, what cannot be read is given up for good.
    Verify {
        part: Part,
        accepts_loss: bool,
    },
    /// Answered with the index of the object that has this key.
    Inspect(String),
    /// Answered with a [`search::Found`].
    Search(search::Query),
    /// Answered with this topic's [`search::Listing`].
    SearchFiles(String),
    /// Answered with the [`ClusterStatus`], as are the three changes below once they are made.
    ClusterStatus,
    /// Asks for the replicas to be spread evenly.
    Rebalance,
    /// Moves a broker's replicas away, and then removes it.
    Decommission(NodeId),
    /// Raises the cluster version to the newest that the answering broker supports.
    Upgrade,
    /// Answered with a [`ProducerStatus`] for each of the broker's busiest connections.
    Producers,
    /// Answered with the text of the broker's `/metrics`.
    Metrics,
    Mirror(crate::mirror::Request),
    Table(crate::table::Request),
    /// Answered with the status and the body that the registry's REST API gives.
    Registry(crate::schema::Call),
    /// Answered with the schema's id and its [`Bundle`](crate::schema::Bundle), if there is such a schema.
    Schema(crate::schema::Wanted),
    /// Answered with [`Imported`](crate::schema::Imported). If it `verifies`, versions that are here are compared.
    ImportSchemas {
        url: String,
        login: crate::mirror::Login,
        verifies: bool,
    },
}

/// Why a producer that the wait for L0 holds back does not go inline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Obstacle {
    Mode,
    Version,
    Replicas,
    Behind,
    Cap,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Mode => "its topic has storage.mode=object",
            Self::Version => "the cluster is at version 1",
            Self::Replicas => "its partition has fewer than three replicas",
            Self::Behind => "the store is not keeping up with what has gone inline",
            Self::Cap => "the broker has reached storage.inline.max.bytes.per.second",
        })
    }
}

/// One connection of a producer, over the last 5 to 10 seconds.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct ProducerStatus {
    pub broker: NodeId,
    pub client_id: String,
    pub user: String,
    pub host: String,
    /// What its library calls itself, if it has said.
    pub software: String,
    pub topics: BTreeSet<String>,
    pub bytes_per_second: u64,
    /// The part of that which went inline.
    pub inline_bytes_per_second: u64,
    /// The mean size of its requests.
    pub request_bytes: u64,
    /// The most requests that it had in flight.
    pub in_flight: u32,
    /// The mean time from a request to its answer.
    pub ack_ms: f64,
    /// Set while the wait for L0 holds it back.
    pub held_by: Option<Obstacle>,
    /// How many of its partitions' replicas are in other zones than this broker.
    pub zone_crossings: usize,
}

impl ProducerStatus {
    /// `inline`, `l0`, or `held` in L0.
    pub fn path(&self) -> &'static str {
        match self.held_by {
            Some(_) => "held",
            None if 2 * self.inline_bytes_per_second > self.bytes_per_second => "inline",
            None => "l0",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Part {
    /// A partition's L1, which its leader verifies.
    L1 { topic: String, partition: i32, from: Offset },
    /// For each broker: the objects that its partitions need, from a key on.
    L0 { after: String },
    /// For each broker: the search fragments in the metastore's partitions that it leads, from a
    /// shard, a topic and a file's number on.
    Fragments { from: (Shard, TopicId, u64) },
    /// Orphans, markers and checkpoints, which any broker verifies.
    Bucket,
    /// For each broker whose release has cluster version 2: the partitions that have lost their quorum
    /// for good. It counts how often the broker has been asked.
    Stranded { asked: u32 },
    /// The files of Iceberg tables after this key, which any broker that has cluster version 2 verifies.
    Tables { after: String },
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Verified {
    pub bytes: u64,
    pub findings: Vec<Finding>,
    /// What is left of the part.
    pub next: Option<Part>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Note,
    Repaired,
    Problem,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub cluster_id: String,
    /// What `--restore` would have to name.
    pub incarnation: Incarnation,
    pub version: u16,
    pub controller: Option<NodeId>,
    pub brokers: Vec<BrokerStatus>,
    /// This count and those below include the metastore's partitions.
    pub partitions: usize,
    pub leaderless: usize,
    pub under_replicated: usize,
    pub moving: usize,
    /// Whether moves are being planned or made.
    pub rebalancing: bool,
    /// Partitions that are not led by their preferred broker.
    pub unpreferred: usize,
    /// Why no broker should be taken down now. Empty if one may.
    pub problems: Vec<String>,
    /// Those of the problems that are partitions which only a repair rebuilds, with what is at stake.
    #[serde(default)]
    pub stranded: Vec<String>,
    /// What is wrong with tables and mirrors. It is no reason to keep a broker up.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BrokerStatus {
    pub node_id: NodeId,
    pub address: String,
    pub rack: Option<String>,
    pub live: bool,
    pub leaving: bool,
    /// The newest cluster version that its release supports.
    pub max_version: u16,
    /// The release that it runs, if it has answered.
    #[serde(default)]
    pub release: Option<String>,
    pub replicas: usize,
    pub leaders: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    pub leader: NodeId,
    pub start_offset: Offset,
    pub reconciled_offset: Offset,
    pub end_offset: Offset,
    pub l0_bytes: u64,
    pub l1_bytes: u64,
    /// The oldest epoch of L0 that the partition keeps from being collected.
    pub holds_epoch: Option<ClusterEpoch>,
    /// Whether that epoch is older than a healthy partition's would be.
    pub holds_collection_back: bool,
    /// The latest damaged or missing object that was met in this partition.
    pub error: Option<String>,
}
