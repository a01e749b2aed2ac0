//! A steady run of librdkafka's transactions, and the check that each is there wholly or not at all.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use alluvion_harness::{Broker, Cluster, PATIENCE, eventually, load::client_config};
use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::{KafkaError, KafkaResult},
    producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer},
};

/// The name of the topic, of the transactional id and of the group.
const NAME: &str = "ledger";
const PARTITIONS: i32 = 3;

type Writer = ThreadedProducer<DefaultProducerContext>;

/// Transaction `n` writes `n` to every partition. Every third is aborted, and after each of the
/// others a group commits `n` as its offset.
pub struct Transactions {
    committed: Arc<Mutex<Vec<i64>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// Returns whether it was committed.
fn transact(writer: &Writer, number: i64) -> KafkaResult<bool> {
    writer.begin_transaction()?;
    let value = number.to_string();
    for partition in 0..PARTITIONS {
        let record = BaseRecord::<(), _>::to(NAME).partition(partition).payload(&value);
        writer.send(record).map_err(|(error, _)| error)?;
    }
    writer.flush(PATIENCE)?;
    if number % 3 == 0 {
        return retried(|| writer.abort_transaction(PATIENCE)).map(|()| false);
    }
    retried(|| writer.commit_transaction(PATIENCE)).map(|()| true)
}

/// Not in the transaction, since librdkafka can hang in that call when a broker restarts.
fn commit_offset(group: &BaseConsumer, offset: i64) {
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset(NAME, 0, Offset::Offset(offset)).unwrap();
    let deadline = Instant::now() + PATIENCE;
    while let Err(error) = group.commit(&offsets, CommitMode::Sync) {
        assert!(Instant::now() < deadline, "{error}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// librdkafka leaves it to its caller to try again where a coordinator has moved.
fn retried(call: impl Fn() -> KafkaResult<()>) -> KafkaResult<()> {
    let is_retriable =
        |result: &_| matches!(result, Err(KafkaError::Transaction(it)) if it.is_retriable());
    (0..10).map(|_| call()).find(|result| !is_retriable(result)).unwrap_or_else(call)
}

impl Transactions {
    pub async fn start(cluster: &Cluster) -> Self {
        cluster.brokers[0].cli(&format!("topic create {NAME} --partitions {PARTITIONS}")).await;
        let config = |key| {
            client_config(&cluster.bootstrap(), &[(key, NAME), ("reconnect.backoff.max.ms", "500")])
        };
        let writer: Writer = config("transactional.id").create().unwrap();
        let group: BaseConsumer = config("group.id").create().unwrap();
        let (committed, stop) =
            (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
        let (noted, stopped) = (committed.clone(), stop.clone());
        let thread = std::thread::spawn(move || {
            retried(|| writer.init_transactions(PATIENCE)).unwrap();
            for number in (0..).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                if transact(&writer, number).unwrap() {
                    commit_offset(&group, number);
                    noted.lock().push(number);
                }
            }
        });
        Self { committed, stop, thread: Some(thread) }
    }

    /// Waits for three more commits, between which one transaction is aborted.
    pub async fn progress(&self) {
        let from = self.committed.lock().len();
        eventually("transactions are committed", async || {
            assert!(!self.thread.as_ref().unwrap().is_finished(), "a transaction has failed");
            self.committed.lock().len() >= from + 3
        })
        .await;
    }

    pub async fn verify(&mut self, broker: &Broker) {
        self.stop.store(true, Ordering::Relaxed);
        let thread = self.thread.take().unwrap();
        tokio::task::spawn_blocking(|| thread.join().unwrap()).await.unwrap();
        let committed = self.committed.lock().clone();
        let expected: String = committed.iter().map(|number| format!("{number}\n")).collect();
        // A commit may be answered before its markers are written.
        let has_ended = async || broker.cli_json("transaction list --open").await[0].is_null();
        eventually("the last transaction has ended", has_ended).await;
        for partition in 0..PARTITIONS {
            assert_eq!(
                broker.cli(&format!("consume {NAME} --partition {partition}")).await,
                expected
            );
        }
        let group = broker.cli_json(&format!("group describe {NAME}")).await;
        assert_eq!(group["partitions"][0]["offset"].as_i64(), committed.last().copied());
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
