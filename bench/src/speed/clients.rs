//! The load: records of 1 KiB that do not compress, from librdkafka or from the Java producer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::{Duration, Instant, SystemTime},
};

use alluvion_harness::{
    PATIENCE,
    load::{assigned_consumer, client_config},
    repository, tool,
};
use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    consumer::Consumer,
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};

use crate::measure::{MIB, noise};

pub const RECORD_BYTES: usize = 1024;
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Topic {
    pub bootstrap: String,
    pub name: String,
    pub partitions: i32,
}

/// How a librdkafka producer differs from a stock one that sends as fast as it can.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub per_second: Option<u32>,
    pub is_idempotent: bool,
    /// Sends to each partition in turn, where the client would stay with one for 10 ms.
    pub is_spread: bool,
}

impl Pace {
    pub fn of(per_second: u32) -> Self {
        Self { per_second: Some(per_second), ..Default::default() }
    }
}

/// What a client has had acknowledged, or has read.
#[derive(Default)]
pub struct Tally {
    records: AtomicU64,
    /// Since each record was sent. Only those of a paced producer are timed.
    ages: Mutex<Vec<Duration>>,
    stop: AtomicBool,
}

impl Tally {
    fn count(&self, value: &[u8]) {
        self.records.fetch_add(1, Relaxed);
        if let sent @ 1.. = u64::from_be_bytes(*value.first_chunk().unwrap()) {
            self.ages.lock().push(now().saturating_sub(Duration::from_nanos(sent)));
        }
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

struct Acks(Arc<Tally>);

impl ClientContext for Acks {}

impl ProducerContext for Acks {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.count(result.as_ref().unwrap().payload().unwrap());
    }
}

/// A client on a thread of its own, which runs until it is stopped or dropped.
pub struct Client {
    tally: Arc<Tally>,
    thread: Option<JoinHandle<()>>,
}

impl Client {
    fn start(work: impl FnOnce(Arc<Tally>) + Send + 'static) -> Self {
        let tally = Arc::<Tally>::default();
        Self { tally: tally.clone(), thread: Some(std::thread::spawn(|| work(tally))) }
    }

    pub fn mib(&self) -> f64 {
        self.tally.records.load(Relaxed) as f64 * RECORD_BYTES as f64 / MIB
    }

    /// Those since the last call.
    pub fn ages(&self) -> Vec<Duration> {
        std::mem::take(&mut self.tally.ages.lock())
    }

    /// A producer first waits for its acknowledgements.
    pub async fn stop(&mut self) {
        self.tally.stop.store(true, Relaxed);
        let thread = self.thread.take().unwrap();
        tokio::task::spawn_blocking(|| thread.join().unwrap()).await.unwrap();
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.tally.stop.store(true, Relaxed);
    }
}

/// What the Java producer measured in one phase.
pub struct Phase {
    pub seconds: f64,
    pub mib_per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Topic {
    pub async fn create(
        bootstrap: String,
        name: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Self {
        let admin: AdminClient<_> = client_config(&bootstrap, &[]).create().unwrap();
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        topic.config = configs.to_vec();
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        Self { bootstrap, name: name.to_owned(), partitions }
    }

    pub fn produce(&self, pace: Pace) -> Client {
        let topic = self.clone();
        Client::start(move |tally| {
            let settings = [("enable.idempotence", &*pace.is_idempotent.to_string())];
            let producer: ThreadedProducer<_> = client_config(&topic.bootstrap, &settings)
                .create_with_context(Acks(tally.clone()))
                .unwrap();
            producer.client().fetch_metadata(Some(&topic.name), PATIENCE).unwrap();
            let (mut values, began) = (noise(RECORD_BYTES << 10), Instant::now());
            for number in (0..).take_while(|_| !tally.stop.load(Relaxed)) {
                let value = &mut values[number as usize % 1024 * RECORD_BYTES..][..RECORD_BYTES];
                let sent = pace.per_second.map_or(0, |per_second| {
                    // On whole milliseconds, or a fast producer would do little but sleep.
                    let due = Duration::from_millis(number * 1000 / u64::from(per_second));
                    std::thread::sleep(due.saturating_sub(began.elapsed()));
                    now().as_nanos() as u64
                });
                value[..8].copy_from_slice(&sent.to_be_bytes());
                let mut record = BaseRecord::<(), _>::to(&topic.name).payload(&*value);
                record.partition = pace.is_spread.then_some(number as i32 % topic.partitions);
                while let Err((_, again)) = producer.send(record) {
                    record = again;
                    std::thread::sleep(Duration::from_millis(5));
                }
            }
            producer.flush(PATIENCE).unwrap();
        })
    }

    /// Reads every partition from its start. With `again_after_mib`, it does so over and over.
    pub fn consume(&self, again_after_mib: Option<f64>) -> Client {
        let topic = self.clone();
        let lap = again_after_mib.map_or(u64::MAX, |mib| (mib * MIB) as u64 / RECORD_BYTES as u64);
        Client::start(move |tally| {
            let consumer =
                assigned_consumer(&topic.bootstrap, &topic.name, topic.partitions, false);
            let (all, mut left) = (consumer.assignment().unwrap(), lap);
            while !tally.stop.load(Relaxed) {
                if left == 0 {
                    consumer.assign(&all).unwrap();
                    left = lap;
                }
                if let Some(message) = consumer.poll(POLL) {
                    tally.count(message.unwrap().payload().unwrap());
                    left -= 1;
                }
            }
        })
    }

    /// Each phase is so many records, and so many a second; 0 is as fast as it can, and -1 waits for each.
    pub async fn java(&self, phases: &[(u32, i32)]) -> Vec<Phase> {
        let mut java = tokio::process::Command::new("java");
        java.arg("-cp").arg(tool("kafka").join("*"));
        java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
        java.arg(repository("tests/compat/java/Pace.java")).args([&self.bootstrap, &self.name]);
        java.args(phases.iter().map(|(records, per_second)| format!("{records}@{per_second}")));
        let output = java.kill_on_drop(true).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let phase = |(line, (records, _)): (&str, &(u32, i32))| {
            let numbers: Vec<f64> = line.split(' ').map(|it| it.parse().unwrap()).collect();
            let mib = f64::from(*records) * RECORD_BYTES as f64 / MIB;
            Phase {
                seconds: numbers[0],
                mib_per_second: mib / numbers[0],
                p50_ms: numbers[1],
                p99_ms: numbers[2],
            }
        };
        String::from_utf8(output.stdout).unwrap().lines().zip(phases).map(phase).collect()
    }
}
