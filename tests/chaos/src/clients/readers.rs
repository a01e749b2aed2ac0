//! Consumers: at the tail, in groups, and replaying from anywhere.

use std::{collections::BTreeMap, time::Duration};

use alluvion_harness::PATIENCE;
use parking_lot::Mutex;
use rand::{RngExt, seq::IndexedRandom};
use rdkafka::{
    ClientContext, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, RDKafkaErrorCode},
};

use super::{Role, Target};
use crate::{
    history::{Kind, LogId, RecordId, Remains, Run},
    stage::REQUEST_LIMIT,
};

/// The run that each log's next record belongs to.
#[derive(Default)]
pub struct Runs(Mutex<BTreeMap<LogId, usize>>);

impl ClientContext for Runs {
    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Runs {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.0.lock().clear();
    }
}

pub struct Reader<'a> {
    pub consumer: BaseConsumer<Runs>,
    role: &'a Role,
    /// The model of its runs.
    run: Run,
    is_at_end: Mutex<bool>,
    /// When it last had a position in every partition, and when that was last looked at.
    placed: Mutex<(Duration, Duration)>,
}

pub struct Read {
    pub log: LogId,
    pub offset: i64,
    pub id: RecordId,
    pub sent_at: Duration,
}

impl<'a> Reader<'a> {
    fn new(role: &'a Role, settings: &[(&str, &str)], is_in_group: bool) -> Self {
        let common = [
            ("group.id", role.name),
            ("enable.auto.commit", if is_in_group { "true" } else { "false" }),
            // A consumer that is dropped polls until it has closed, and throws away what it gets.
            ("enable.auto.offset.store", "false"),
            ("auto.commit.interval.ms", "500"),
            ("auto.offset.reset", "earliest"),
            ("check.crcs", "true"),
            ("fetch.queue.backoff.ms", "10"),
        ];
        let config = role.config(&[&common, settings].concat());
        let is_committed = config.get("isolation.level").is_none();
        let run = Run { reader: role.name, is_committed, is_in_group, ..Default::default() };
        let consumer = config.create_with_context(Runs::default()).unwrap();
        let placed = Mutex::new((role.stage.now(), role.stage.now()));
        Self { consumer, role, run, is_at_end: Mutex::new(false), placed }
    }

    /// If its request for the committed offsets times out, librdkafka never starts those partitions.
    pub fn may_have_given_up(&self) -> bool {
        let (now, (placed, looked)) = (self.role.stage.now(), &mut *self.placed.lock());
        if now > *looked + Duration::from_secs(1) {
            *looked = now;
            let positions = self.consumer.position().unwrap();
            if positions.elements().iter().all(|it| it.offset() != Offset::Invalid) {
                *placed = now;
            }
        }
        now > *placed + REQUEST_LIMIT
    }

    pub fn assigned(
        role: &'a Role,
        settings: &[(&str, &str)],
        starts: &[(&Target, Offset)],
    ) -> Self {
        let (reader, mut list) = (Self::new(role, settings, false), TopicPartitionList::new());
        for (target, start) in starts {
            list.add_partition_offset(&target.topic, target.partition, *start).unwrap();
            match start {
                Offset::Beginning => _ = reader.run_of(target.log, Some(0)),
                Offset::Offset(from) => _ = reader.run_of(target.log, Some(*from)),
                _ => {}
            }
        }
        reader.consumer.assign(&list).unwrap();
        reader
    }

    fn run_of(&self, log: LogId, from: Option<i64>) -> usize {
        *self.consumer.context().0.lock().entry(log).or_insert_with(|| {
            let runs = &mut self.role.stage.history.lock().runs;
            runs.push(Run { log, from, ..self.run.clone() });
            runs.len() - 1
        })
    }

    /// Waits a moment for a record, and does not put it into the history.
    fn poll(&self) -> Option<Read> {
        let Role { stage, name, targets, .. } = self.role;
        let message = match self.consumer.poll(Duration::from_millis(50))? {
            Ok(message) => message,
            Err(error) => {
                *self.is_at_end.lock() |= matches!(error, KafkaError::PartitionEOF(_));
                use RDKafkaErrorCode::{BadMessage, InvalidMessage};
                if let Some(BadMessage | InvalidMessage) = error.rdkafka_error_code() {
                    stage.report(Kind::Damage, format!("{name}: {error}"));
                }
                return None;
            }
        };
        let is_source =
            |it: &&Target| it.topic == message.topic() && it.partition == message.partition();
        let (log, offset) = (targets.iter().find(is_source).unwrap().log, message.offset());
        if self.run.is_in_group {
            let _ = self.consumer.store_offset_from_message(&message);
        }
        // Records without a value are sent to a topic that is about to be deleted.
        let Some(id) = RecordId::parse(message.payload()?) else {
            stage.report(Kind::Foreign, format!("{name}: {message:?}"));
            return None;
        };
        let sent_at = stage.history.lock()[id].at;
        Some(Read { log, offset, id, sent_at })
    }

    pub fn next(&self) -> Option<Read> {
        let read = self.poll()?;
        let run = self.run_of(read.log, None);
        let mut history = self.role.stage.history.lock();
        history.runs[run].records.push((read.offset, read.id));
        history.reached(read.log, read.offset + 1);
        if self.run.is_committed {
            let known = &mut history.logs[read.log].known_committed;
            *known = (read.offset + 1).max(*known);
        }
        Some(read)
    }

    fn follow(&self, until: Duration) {
        let stage = &self.role.stage;
        let has_given_up = || self.run.is_in_group && self.may_have_given_up();
        while stage.now() < until && !stage.is_over() && !has_given_up() {
            if let Some(read) = self.next() {
                stage.progressed(self.role.name, read.log, read.sent_at);
            }
        }
    }
}

pub fn tail(role: Role) {
    let starts: Vec<_> = role.targets.iter().map(|target| (target, Offset::Beginning)).collect();
    Reader::assigned(&role, &[], &starts).follow(Duration::MAX);
}

/// It leaves its group now and then, and a new one joins.
pub fn member(role: Role) {
    let mut topics: Vec<_> = role.targets.iter().map(|target| target.topic.as_str()).collect();
    topics.dedup();
    let mut random = role.stage.generator();
    while !role.stage.is_over() {
        let reader = Reader::new(&role, &[], true);
        reader.consumer.subscribe(&topics).unwrap();
        reader.follow(role.stage.now() + Duration::from_secs(random.random_range(30..240)));
    }
}

/// Reads a little from random places, while compaction and collection work there.
pub fn replay(role: Role) {
    let (stage, mut random) = (&role.stage, role.stage.generator());
    while !stage.is_over() {
        let target = role.targets.choose(&mut random).unwrap();
        let from = random.random_range(0..=stage.history.lock().logs[target.log].known_end);
        let settings = [
            ("queued.min.messages", "2000"),
            *[("isolation.level", "read_uncommitted"), ("client.id", "az=zone-2")]
                .choose(&mut random)
                .unwrap(),
        ];
        let reader = Reader::assigned(&role, &settings, &[(target, Offset::Offset(from))]);
        let (end, mut left) = (stage.now() + Duration::from_secs(3), 3000);
        while stage.now() < end && left > 0 {
            left -= u32::from(reader.next().is_some());
        }
        std::thread::sleep(end.saturating_sub(stage.now()));
    }
}

/// A broker that has been cut off may put the end too early, so it goes on at least until `end`.
fn read_whole<'a>(
    role: &'a Role,
    target: &Target,
    settings: &[(&str, &str)],
    end: i64,
) -> (Reader<'a>, Vec<(i64, RecordId)>) {
    let (stage, deadline) = (&role.stage, role.stage.now() + PATIENCE);
    let settings =
        [settings, &[("enable.partition.eof", "true"), ("fetch.wait.max.ms", "50")]].concat();
    let reader = Reader::assigned(role, &settings, &[(target, Offset::Beginning)]);
    let mut records = Vec::<(i64, _)>::new();
    while !*reader.is_at_end.lock() || records.last().map_or(0, |last| last.0 + 1) < end {
        records.extend(reader.poll().map(|read| (read.offset, read.id)));
        if stage.now() > deadline {
            let Target { topic, partition, .. } = target;
            stage.report(
                Kind::Unavailable,
                format!("{topic}/{partition} is stuck after {:?}", records.last()),
            );
            break;
        }
    }
    (reader, records)
}

/// Reads a log from its start to its known end, as one run.
pub fn read_through(role: &Role, target: &Target) {
    let end = role.stage.history.lock().logs[target.log].known_end;
    let (reader, records) = read_whole(role, target, &[], end);
    let run = reader.run_of(target.log, None);
    role.stage.history.lock().runs[run].records = records;
}

/// Reads the whole of a log into the history, as what remains of it.
pub fn read_remains(role: &Role, target: &Target, end: i64) {
    let stage = &role.stage;
    let (_, all) = read_whole(role, target, &[("isolation.level", "read_uncommitted")], end);
    let (reader, committed) = read_whole(role, target, &[], end);
    let ask =
        || reader.consumer.fetch_watermarks(&target.topic, target.partition, PATIENCE / 20).ok();
    let expires = stage.history.lock().logs[target.log].expires;
    let start = if expires { (0..20).find_map(|_| ask()).unwrap_or_default().0 } else { 0 };
    stage.history.lock().logs[target.log].remains = Some(Remains { start, all, committed });
}
