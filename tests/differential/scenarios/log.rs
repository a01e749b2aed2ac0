//! Requests that write and read partitions, for all scenarios to build on.

use alluvion_harness::kafka::batch_of;
use alluvion_protocol::{ProducerId, batch::Producer, compression::Codec, records::Record};
use bytes::Bytes;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, ProduceRequest};

use crate::differential::pair::Pair;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

pub fn record(timestamp: i64, value_bytes: usize) -> Record {
    let value = (0..value_bytes).map(|at| (at % 61) as u8 + b'0').collect();
    Record { timestamp, key: Some(b"key".into()), value: Some(value), ..Default::default() }
}

pub fn producer(id: i64, epoch: i16, base_sequence: i32) -> Option<Producer> {
    Some(Producer { id: ProducerId(id), epoch, base_sequence })
}

impl Pair {
    /// A record for each of `times`, which count from [`Pair::earlier_ms`].
    pub fn batch(&self, times: &[i64], codec: Codec, producer: Option<Producer>) -> Bytes {
        let records: Vec<_> =
            times.iter().map(|time| record(self.earlier_ms() + time, 20)).collect();
        batch_of(&records, codec, producer)
    }

    pub fn plain(&self, times: &[i64]) -> Bytes {
        self.batch(times, Codec::None, None)
    }

    pub fn produce(&self, batches: &[(&str, i32, Bytes)]) -> ProduceRequest {
        message!(ProduceRequest { acks: -1, timeout_ms: 30_000, topic_data: [
            for run in batches.chunk_by(|one, next| one.0 == next.0) => {
                name: run[0].0, topic_id: self.id(run[0].0),
                partition_data: [for one in run => { index: one.1, records: one.2.clone() }],
            }
        ] })
    }

    /// Produces in a version that allows every codec.
    pub async fn append(&mut self, topic: &str, partition: i32, batch: Bytes) {
        self.call_in(12, "set-up", &self.produce(&[(topic, partition, batch)])).await;
    }

    pub fn fetch(&self, offsets: &[(&str, i32, i64)]) -> FetchRequest {
        self.fetch_up_to(offsets, 4 << 20)
    }

    pub fn fetch_up_to(&self, offsets: &[(&str, i32, i64)], partition_bytes: i32) -> FetchRequest {
        message!(FetchRequest { topics: [for run in offsets.chunk_by(|one, next| one.0 == next.0) => {
            topic: run[0].0, topic_id: self.id(run[0].0),
            partitions: [for one in run => {
                partition: one.1, fetch_offset: one.2, partition_max_bytes: partition_bytes,
            }],
        }] })
    }

    /// Compares what a partition holds.
    pub async fn read_back(&mut self, case: &str, topic: &str, partition: i32) {
        self.call_in(12, case, &self.fetch(&[(topic, partition, 0)])).await;
    }
}

pub fn list_offsets(times: &[(&str, i32, i64)]) -> ListOffsetsRequest {
    message!(ListOffsetsRequest { replica_id: -1, timeout_ms: 30_000, topics: [
        for run in times.chunk_by(|one, next| one.0 == next.0) => {
            name: run[0].0,
            partitions: [for one in run => { partition_index: one.1, timestamp: one.2 }],
        }
    ] })
}
