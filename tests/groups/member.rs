//! A librdkafka consumer in a group, on a thread of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
    time::Duration,
};

use alluvion_harness::{eventually, load::client_config};
use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message,
    consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance},
};

pub type Settings = &'static [(&'static str, &'static str)];

pub const EAGER: Settings =
    &[("partition.assignment.strategy", "range"), ("heartbeat.interval.ms", "200")];
pub const COOPERATIVE: Settings =
    &[("partition.assignment.strategy", "cooperative-sticky"), ("heartbeat.interval.ms", "200")];
pub const UNIFORM: Settings = &[("group.protocol", "consumer")];
pub const RANGE: Settings = &[("group.protocol", "consumer"), ("group.remote.assignor", "range")];

type Partition = (String, i32);

#[derive(Default)]
struct Seen {
    /// How many members have each partition.
    owners: BTreeMap<Partition, u32>,
    was_shared: bool,
    /// In the order read.
    offsets: BTreeMap<Partition, Vec<i64>>,
}

/// The members of one group, and all that they have seen between them.
pub struct Group {
    bootstrap: String,
    pub id: String,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Own {
    partitions: BTreeSet<Partition>,
    revocations: usize,
}

struct Context {
    seen: Arc<Mutex<Seen>>,
    own: Arc<Mutex<Own>>,
}

impl ClientContext for Context {}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let (Rebalance::Assign(list) | Rebalance::Revoke(list)) = rebalance else { return };
        let (mut seen, mut own) = (self.seen.lock(), self.own.lock());
        for partition in list.elements().iter().map(|it| (it.topic().to_owned(), it.partition())) {
            let owners = seen.owners.entry(partition.clone()).or_default();
            if matches!(rebalance, Rebalance::Assign(_)) {
                *owners += u32::from(own.partitions.insert(partition));
                seen.was_shared |= *owners > 1;
            } else {
                *owners -= u32::from(own.partitions.remove(&partition));
                own.revocations += 1;
            }
        }
    }
}

pub struct Member {
    group: String,
    own: Arc<Mutex<Own>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Group {
    pub fn new(bootstrap: &str, id: &str) -> Self {
        Self { bootstrap: bootstrap.to_owned(), id: id.to_owned(), seen: Default::default() }
    }

    pub fn join(&self, topic: &str, settings: &[(&str, &str)]) -> Member {
        let common = [
            ("group.id", self.id.as_str()),
            ("auto.offset.reset", "earliest"),
            ("auto.commit.interval.ms", "500"),
            // A consumer that is dropped polls until it has closed, and throws away what it gets.
            // The offsets of those records must not be committed.
            ("enable.auto.offset.store", "false"),
            ("reconnect.backoff.max.ms", "500"),
        ];
        let (own, stop) = (Arc::new(Mutex::default()), Arc::new(AtomicBool::new(false)));
        let (seen, stopped) = (self.seen.clone(), stop.clone());
        let consumer: BaseConsumer<_> =
            client_config(&self.bootstrap, &[&common, settings].concat())
                .create_with_context(Context { seen: seen.clone(), own: own.clone() })
                .unwrap();
        consumer.subscribe(&[topic]).unwrap();
        let thread = std::thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                if let Some(Ok(message)) = consumer.poll(Duration::from_millis(50)) {
                    let partition = (message.topic().to_owned(), message.partition());
                    seen.lock().offsets.entry(partition).or_default().push(message.offset());
                    let _ = consumer.store_offset_from_message(&message);
                }
            }
        });
        Member { group: self.id.clone(), own, stop, thread: Some(thread) }
    }

    /// Waits until `records` different ones have been read, and checks that none was skipped and
    /// that no partition ever had two owners.
    pub async fn has_read(&self, records: usize) {
        let read = || {
            let seen = self.seen.lock();
            assert!(!seen.was_shared, "two members of {} had one partition", self.id);
            let read = seen.offsets.iter().map(|(partition, offsets)| {
                offsets.iter().fold(0, |next, offset| {
                    assert!(*offset <= next, "{} skipped {next} of {partition:?}", self.id);
                    next.max(offset + 1)
                })
            });
            read.sum::<i64>() as usize
        };
        eventually(&format!("{} has read everything", self.id), async || read() >= records).await;
    }

    /// Counting those that were read twice.
    pub fn deliveries(&self) -> usize {
        self.seen.lock().offsets.values().map(Vec::len).sum()
    }
}

impl Member {
    pub fn revocations(&self) -> usize {
        self.own.lock().revocations
    }

    pub async fn close(mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let thread = self.thread.take().unwrap();
        tokio::task::spawn_blocking(|| thread.join().unwrap()).await.unwrap();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

/// Waits until all of `members` have this many partitions at once.
pub async fn each_has(partitions: usize, members: &[&Member]) {
    let what = format!("each member of {} has {partitions} partitions", members[0].group);
    eventually(&what, async || {
        members.iter().all(|member| member.own.lock().partitions.len() == partitions)
    })
    .await;
}
