//! Clients that keep working through faults, and write down all that they are told.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use alluvion_client::{Connection, check};
use alluvion_harness::kafka::{self, PRODUCE, Requests};
use alluvion_partition::AppendError;
use anyhow::bail;
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::world::{World, pass};

pub const TOPIC: &str = "events";
/// A client gives up on a paused broker after this.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);

pub fn is_retriable(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<ResponseError>()
        .is_none_or(|error| error.is_retriable() || *error == ResponseError::ConcurrentTransactions)
}

/// Some producers wait for so long that the epoch of their upload may have been collected.
fn extra_patience(producer: i64) -> Duration {
    Duration::from_secs(if matches!(producer, 0 | 3 | 4 | 6) { 20 } else { 0 })
}

/// A record's value is `PRODUCER:NUMBER`.
#[derive(Default)]
pub struct Ledger {
    /// By partition and offset, all that was acknowledged or read.
    pub records: BTreeMap<(i32, i64), String>,
    /// The greatest end offset that each partition has shown.
    ends: BTreeMap<i32, i64>,
    /// By partition, the acknowledged records that were seen to have gone through L0.
    pub through_l0: Vec<(i32, String)>,
    /// Whether a restore has lost records that were inline.
    pub has_holes: bool,
}

impl Ledger {
    /// The last records may have other offsets after a restore.
    pub fn begin_incarnation(&mut self, has_holes: bool) {
        *self =
            Self { through_l0: std::mem::take(&mut self.through_l0), has_holes, ..Self::default() };
    }
}

#[derive(Clone)]
pub struct Workload {
    pub world: Arc<World>,
    pub ledger: Arc<Mutex<Ledger>>,
}

impl Workload {
    pub fn witness(&self, partition: i32, offset: i64, value: &str) {
        let mut ledger = self.ledger.lock();
        let end = ledger.ends.entry(partition).or_default();
        *end = (offset + 1).max(*end);
        if let Some(other) = ledger
            .records
            .insert((partition, offset), value.to_owned())
            .filter(|other| other != value)
        {
            self.world
                .violate(format!("one history: {partition}@{offset} was both {other} and {value}"));
        }
    }

    pub async fn leader(&self, partition: i32) -> anyhow::Result<Connection> {
        self.world.leader(TOPIC, partition).await
    }

    fn is_in_l0(&self, index: i32, offset: i64) -> bool {
        let mut replicas = (0..4).filter_map(|node| {
            let broker = self.world.broker(node)?;
            let group = broker.controller.image().topic(TOPIC)?.group(index)?;
            broker.partitions.get(group)
        });
        replicas.any(|it| {
            it.log().runs.iter().any(|run| {
                run.object().is_some()
                    && (run.base_offset().0..run.end_offset().0).contains(&offset)
            })
        })
    }

    /// Notes the records that came inline and have been copied to L0 since, as a restore must have them too.
    pub fn note_copies(&self) {
        let records = self.ledger.lock().records.clone().into_iter();
        let copied = records.filter(|((index, offset), _)| self.is_in_l0(*index, *offset));
        let copied = Vec::from_iter(copied.map(|((index, _), value)| (index, value)));
        self.ledger.lock().through_l0.extend(copied);
    }

    /// Any error that a client would not retry is a violation.
    fn check(&self, who: &str, code: i16) -> anyhow::Result<()> {
        if let Some(error) = ResponseError::try_from_code(code)
            .filter(|error| !error.is_retriable() || *error == ResponseError::CorruptMessage)
        {
            self.world.violate(format!("{who} got {error}"));
        }
        check(code, None)
    }

    /// Sends bursts, pipelined, while the world is faulty. It rests for long enough between some
    /// that the partition closes. An even `producer` is idempotent and retries; an odd one never
    /// sends a record twice. One that `is_hasty` sends many bursts with no pause, so that L0 holds it back.
    pub async fn produce(self, producer: i64, partition: i32, is_hasty: bool) {
        let (mut next, mut unacknowledged, mut connection) = (0, VecDeque::new(), None);
        while self.world.is_faulty() || !unacknowledged.is_empty() {
            if unacknowledged.is_empty() {
                let burst = if is_hasty { 1 } else { self.world.between(1..6) as i32 };
                unacknowledged.extend(next..next + burst);
                next += burst;
            }
            let burst =
                self.send_burst((producer, partition), &mut unacknowledged, &mut connection);
            if let Err(error) = timeout(REQUEST_TIMEOUT + extra_patience(producer), burst)
                .await
                .map_err(Into::into)
                .flatten()
            {
                self.world.note(format!("producer {producer}: {error}"));
                unacknowledged.retain(|_| producer % 2 == 0);
                connection = None;
            }
            if !(is_hasty && connection.is_some() && self.world.chance(0.97)) {
                let rests = unacknowledged.is_empty() && self.world.chance(0.5);
                pass(self.world.between(50..if rests { 5000 } else { 300 })).await;
            }
        }
    }

    async fn send_burst(
        &self,
        (producer, partition): (i64, i32),
        numbers: &mut VecDeque<i32>,
        connection: &mut Option<Connection>,
    ) -> anyhow::Result<()> {
        let connection = match connection {
            Some(connection) => connection,
            None => connection.insert(self.leader(partition).await?),
        };
        let timeout_ms = 5000 + extra_patience(producer).as_millis() as i32;
        for number in numbers.iter() {
            let value = format!("{producer}:{number}");
            let batch = if producer % 2 == 0 {
                kafka::sequenced(producer, *number, &value)
            } else {
                kafka::batch(&value)
            };
            connection
                .send(
                    PRODUCE,
                    &kafka::produce_request(TOPIC, [(partition, batch)])
                        .with_timeout_ms(timeout_ms),
                )
                .await?;
            pass(self.world.between(0..if numbers.len() > 1 { 60 } else { 1 })).await;
        }
        while let Some(number) = numbers.front() {
            let answer = connection.produced().await?;
            if answer.error_code == ResponseError::KafkaStorageError.code() {
                self.check_later_batches_fail(producer, connection, numbers.len() - 1).await;
            }
            if answer.error_message.as_deref() == Some(&*AppendError::Early.to_string()) {
                self.world.violate(format!("{producer}:{number} was out of sequence"));
            }
            self.check(&format!("producer {producer}"), answer.error_code)?;
            self.world
                .note(format!("{producer}:{number} is at {partition}@{}", answer.base_offset));
            self.witness(partition, answer.base_offset, &format!("{producer}:{number}"));
            if self.is_in_l0(partition, answer.base_offset) {
                self.ledger.lock().through_l0.push((partition, format!("{producer}:{number}")));
            }
            numbers.pop_front();
        }
        Ok(())
    }

    /// Those that follow a failed upload on its connection must not overtake its retry.
    async fn check_later_batches_fail(
        &self,
        producer: i64,
        connection: &mut Connection,
        count: usize,
    ) {
        for _ in 0..count {
            let Ok(answer) = connection.produced().await else { return };
            if self.check(&format!("producer {producer}"), answer.error_code).is_ok() {
                self.world.violate(format!(
                    "ordered, once: producer {producer} got {} past a failed batch",
                    answer.base_offset
                ));
            }
        }
    }

    /// Reads from the tail or from anywhere before it, and asks for the end, while the world is faulty.
    pub async fn consume(self, partition: i32) {
        while self.world.is_faulty() {
            let read = async {
                let mut connection = self.leader(partition).await?;
                while self.world.is_faulty() {
                    timeout(REQUEST_TIMEOUT, self.read_once(&mut connection, partition)).await??;
                    pass(self.world.between(100..1500)).await;
                }
                anyhow::Ok(())
            };
            let _ = read.await;
            pass(300).await;
        }
    }

    async fn read_once(&self, connection: &mut Connection, partition: i32) -> anyhow::Result<()> {
        let known_end = self.ledger.lock().ends.get(&partition).copied().unwrap_or(0);
        let from = if self.world.chance(0.5) {
            known_end
        } else {
            self.world.between(0..known_end as u64 + 1) as i64
        };
        let data = connection.fetch(TOPIC, partition, from).await?;
        self.check("a consumer", data.error_code)?;
        let records = kafka::records(&data);
        for ((record, value), expected) in records.iter().zip(kafka::values(&records)).zip(from..) {
            if record.offset.0 != expected {
                self.world.violate(format!("one history: a fetch skipped {partition}@{expected}"));
                bail!("skipped");
            }
            self.witness(partition, expected, &value);
        }
        let end = connection.offset_at(TOPIC, partition, -1).await?;
        self.check("a consumer", end.error_code)?;
        if end.offset < known_end {
            self.world.violate(format!(
                "the end of {partition} went back from {known_end} to {}",
                end.offset
            ));
        }
        Ok(())
    }
}
