//! A steady load from librdkafka's idempotent producer, and the check that all of it is there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    message::OwnedMessage,
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};

use crate::{PATIENCE, eventually};

/// An idempotent librdkafka producer sends nothing to a partition that has so many records without
/// an answer. If it is given more meanwhile, it spins, and takes a core from the brokers.
pub const MAX_WAITING_RECORDS: usize = 5;

pub fn client_config(bootstrap: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let pairs = [("bootstrap.servers", bootstrap)].into_iter().chain(settings.iter().copied());
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// A consumer of these partitions from their start, outside any group.
pub fn assigned_consumer(
    bootstrap: &str,
    topic: &str,
    partitions: i32,
    checks_crcs: bool,
) -> BaseConsumer {
    // librdkafka wants a group's name even for that.
    // By default it also rests for a second whenever its queue fills.
    let settings = [
        ("group.id", "unused"),
        ("enable.auto.commit", "false"),
        ("check.crcs", &checks_crcs.to_string()),
        ("fetch.queue.backoff.ms", "10"),
    ];
    let consumer: BaseConsumer = client_config(bootstrap, &settings).create().unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_range(topic, 0, partitions - 1);
    assignment.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();
    consumer
}

/// Every record of a topic, by partition. It blocks.
pub fn read_topic(bootstrap: &str, topic: &str, partitions: i32) -> Vec<Vec<OwnedMessage>> {
    let consumer = assigned_consumer(bootstrap, topic, partitions, true);
    let deadline = Instant::now() + PATIENCE;
    let end = |index| loop {
        match consumer.fetch_watermarks(topic, index, Duration::from_secs(5)) {
            Ok((_, end)) => return end as usize,
            Err(error) => assert!(Instant::now() < deadline, "{error}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    };
    let (ends, mut read): (Vec<_>, Vec<Vec<_>>) =
        (0..partitions).map(|index| (end(index), Vec::new())).unzip();
    while read.iter().zip(&ends).any(|(read, end)| read.len() < *end) {
        assert!(Instant::now() < deadline, "the consumer is stuck");
        if let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) {
            let read = &mut read[message.partition() as usize];
            assert_eq!(message.offset(), read.len() as i64, "offsets must be consecutive");
            read.push(message.detach());
        }
    }
    read
}

#[derive(Debug, Clone, Copy)]
pub struct Ack {
    pub number: usize,
    pub partition: i32,
    pub offset: i64,
    pub at: Instant,
    pub waited: Duration,
}

#[derive(Default)]
struct Delivered {
    acks: Vec<Ack>,
    by_partition: BTreeMap<i32, usize>,
    errors: Vec<String>,
}

#[derive(Clone, Default)]
struct Deliveries(Arc<Mutex<Delivered>>);

impl Deliveries {
    fn acknowledged(&self, partition: i32) -> usize {
        self.0.lock().by_partition.get(&partition).copied().unwrap_or(0)
    }
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Box<(usize, Instant)>;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: Box<(usize, Instant)>) {
        let (number, waited) = (sent.0, sent.1.elapsed());
        let Delivered { acks, by_partition, errors } = &mut *self.0.lock();
        match result {
            Ok(message) => {
                let (partition, offset) = (message.partition(), message.offset());
                *by_partition.entry(partition).or_default() += 1;
                acks.push(Ack { number, partition, offset, at: Instant::now(), waited });
            }
            Err((error, _)) => errors.push(format!("record {number}: {error}")),
        }
    }
}

/// Sends the numbers from 0 up, to each partition in turn, until it is finished.
pub struct Load {
    bootstrap: String,
    topic: String,
    partitions: i32,
    deliveries: Deliveries,
    stop: Arc<AtomicBool>,
    sender: Option<JoinHandle<usize>>,
}

impl Load {
    pub fn start(bootstrap: &str, topic: &str, partitions: i32, per_second: u32) -> Self {
        let settings = [("enable.idempotence", "true"), ("reconnect.backoff.max.ms", "500")];
        Self::with_settings(bootstrap, topic, partitions, per_second, &settings)
    }

    pub fn with_settings(
        bootstrap: &str,
        topic: &str,
        partitions: i32,
        per_second: u32,
        settings: &[(&str, &str)],
    ) -> Self {
        let (deliveries, stop) = (Deliveries::default(), Arc::new(AtomicBool::new(false)));
        let producer: ThreadedProducer<_> =
            client_config(bootstrap, settings).create_with_context(deliveries.clone()).unwrap();
        let (name, stopped) = (topic.to_owned(), stop.clone());
        let is_idempotent = settings.contains(&("enable.idempotence", "true"));
        let sender = std::thread::spawn(move || {
            let (began, step) = (Instant::now(), partitions as usize);
            let (mut next, mut is_last) = (Vec::from_iter(0..step), false);
            while !is_last {
                std::thread::sleep(Duration::from_millis(2));
                is_last = stopped.load(Ordering::Relaxed);
                let due = (began.elapsed().as_secs_f64() * f64::from(per_second)) as usize;
                for (partition, number) in (0..).zip(&mut next) {
                    let waiting = *number / step - producer.context().acknowledged(partition);
                    let holds_back = is_idempotent && waiting >= MAX_WAITING_RECORDS;
                    while *number <= due && (is_last || !holds_back) {
                        let (value, sent) =
                            (number.to_string(), Box::new((*number, Instant::now())));
                        let record = BaseRecord::<(), _, _>::with_opaque_to(&name, sent);
                        if producer.send(record.partition(partition).payload(&value)).is_err() {
                            break;
                        }
                        *number += step;
                    }
                }
            }
            let _ = producer.flush(PATIENCE);
            next.iter().map(|number| number / step).sum()
        });
        Self {
            bootstrap: bootstrap.to_owned(),
            topic: topic.to_owned(),
            partitions,
            deliveries,
            stop,
            sender: Some(sender),
        }
    }

    pub fn acks(&self) -> Vec<Ack> {
        self.deliveries.0.lock().acks.clone()
    }

    /// Waits until every partition has acknowledged another record.
    pub async fn progresses(&self) {
        let from = self.deliveries.0.lock().acks.len();
        eventually("every partition takes records", async || {
            let acks = &self.deliveries.0.lock().acks[from..];
            acks.iter().map(|ack| ack.partition).collect::<BTreeSet<_>>().len()
                == self.partitions as usize
        })
        .await;
    }

    /// Stops sending. Every record must be acknowledged without the application seeing an error.
    pub async fn finish(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let Some(sender) = self.sender.take() else { return };
        let sent = tokio::task::spawn_blocking(|| sender.join().unwrap()).await.unwrap();
        let Delivered { acks, errors, .. } = &*self.deliveries.0.lock();
        assert_eq!((acks.len(), errors.first()), (sent, None));
    }

    /// Finishes, and checks that each record is there once, in order, at the offset it was given.
    pub async fn verify(&mut self) {
        self.finish().await;
        let (bootstrap, topic, partitions) =
            (self.bootstrap.clone(), self.topic.clone(), self.partitions);
        let read = tokio::task::spawn_blocking(move || read_topic(&bootstrap, &topic, partitions))
            .await
            .unwrap();
        let acks = self.acks();
        assert_eq!(
            read.iter().map(Vec::len).sum::<usize>(),
            acks.len(),
            "records were lost or doubled"
        );
        for Ack { number, partition, offset, .. } in acks {
            let expected = number / partitions as usize;
            // librdkafka has no offset for a record whose batch it settled by a later one's answer.
            assert!(
                offset < 0 || offset == expected as i64,
                "record {number} was given offset {offset}"
            );
            assert_eq!(
                read[partition as usize][expected].payload(),
                Some(number.to_string().as_bytes())
            );
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
