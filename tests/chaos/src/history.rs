//! Every operation of a round, with its outcome.

mod restore;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::File,
    io::{self, BufWriter, Write},
    ops::{Index, IndexMut},
    path::Path,
    time::Duration,
};

use alluvion_harness::holds::Holds;
use alluvion_schema::{put_long, take_long};

pub use restore::Safe;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Lost,
    Doubled,
    TwoValues,
    Reordered,
    Skipped,
    Backwards,
    AbortedRead,
    Torn,
    LostCommit,
    /// A share group gave a record to two members at once, or again after it was done.
    Redelivered,
    /// A record that was not sent to the partition that it was read from.
    Foreign,
    /// A broker stopped, or a client got a fatal error, with no fault to account for it.
    Failure,
    Unavailable,
    Damage,
    Growth,
}

#[derive(Debug, Clone)]
pub struct Anomaly {
    pub kind: Kind,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Succeeded,
    Failed,
    #[default]
    Unknown,
}

pub type LogId = usize;

pub const SHARED_KEYS: u32 = 251;

/// A partition, in one life of its topic.
#[derive(Debug, Clone, Default)]
pub struct Log {
    pub topic: String,
    pub partition: i32,
    pub is_compacted: bool,
    pub expires: bool,
    /// All its records go through L0 or come from a mirror's source, so a restore loses none.
    pub is_never_inline: bool,
    /// Since the last calm before a restore, it may have been in `replicated` or `auto` mode, where a commit
    /// does not wait for the bucket.
    pub commits_early: bool,
    /// After a restore: the offset from which it may differ from what clients had seen.
    pub horizon: Option<i64>,
    /// The log whose committed records are copied here, exactly once.
    pub source: Option<LogId>,
    /// Its end is known to have reached this.
    pub known_end: i64,
    /// A `read_committed` consumer has come this far.
    pub known_committed: i64,
    /// The newest leader epoch that has been seen, and an offset that it has reached.
    pub epoch: (i32, i64),
    /// Where the earlier ones ended.
    pub epoch_ends: BTreeSet<i64>,
    /// What it held in the end, once that has been read.
    pub remains: Option<Remains>,
    /// The rows that its table had in the end.
    pub rows: Option<Vec<(i64, RecordId)>>,
    /// The records that its share group has processed or given up, once that has no lag.
    pub done: Option<BTreeSet<RecordId>>,
}

#[derive(Debug, Clone, Default)]
pub struct Remains {
    pub start: i64,
    pub all: Vec<(i64, RecordId)>,
    pub committed: Vec<(i64, RecordId)>,
}

impl fmt::Display for Log {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.topic, self.partition)
    }
}

/// A producer, in one life, and how many records it had sent before. That is also the record's value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId {
    pub writer: u32,
    pub number: u32,
}

impl fmt::Debug for RecordId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.writer, self.number)
    }
}

impl RecordId {
    /// Three records in four have a key that others have too.
    pub fn shared_key(self) -> Option<u32> {
        (!self.number.is_multiple_of(4)).then_some(self.number % SHARED_KEYS)
    }

    pub fn key(self) -> String {
        self.shared_key().map_or_else(|| format!("{self:?}"), |key| key.to_string())
    }

    pub fn value(self) -> String {
        format!("{self:?} ").repeat(1 + self.number as usize % 32)
    }

    /// As an Avro record of one string, which names the schema with this id.
    pub fn framed(self, schema: u32) -> Vec<u8> {
        let (text, mut bytes) = (self.value(), [&[0][..], &schema.to_be_bytes()].concat());
        put_long(&mut bytes, text.len() as i64);
        bytes.extend(text.as_bytes());
        bytes
    }

    /// `None` unless the whole value is as it was made.
    pub fn parse(mut value: &[u8]) -> Option<Self> {
        if let [0, _, _, _, _, record @ ..] = value {
            value = record;
            take_long(&mut value).ok()?;
        }
        let (writer, number) = str::from_utf8(value).ok()?.split(' ').next()?.split_once(':')?;
        let id = Self { writer: writer.parse().ok()?, number: number.parse().ok()? };
        (id.value().as_bytes() == value).then_some(id)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Sent {
    pub log: LogId,
    pub at: Duration,
    pub outcome: Outcome,
    /// librdkafka has none for a batch that it settled by a later one's answer.
    pub offset: Option<i64>,
    pub transaction: Option<u32>,
    pub copy_of: Option<RecordId>,
    /// It is so recent that a restore need not have brought it back.
    pub is_doubted: bool,
}

/// What one consumer got from one log, with no seek or rebalance in between.
#[derive(Debug, Clone, Default)]
pub struct Run {
    pub reader: &'static str,
    pub log: LogId,
    pub is_committed: bool,
    /// The members of a group must between them leave nothing out.
    pub is_in_group: bool,
    /// They are the rows of a table's snapshot, which even a restore must not undo.
    pub is_table: bool,
    /// The offset that it asked for, if it did.
    pub from: Option<i64>,
    pub records: Vec<(i64, RecordId)>,
}

/// An answer to ListOffsets or to OffsetForLeaderEpoch.
#[derive(Debug, Clone)]
pub struct End {
    pub log: LogId,
    pub known_before: i64,
    pub answer: i64,
}

/// What a search for one key has found in one log.
#[derive(Debug, Clone)]
pub struct Search {
    pub log: LogId,
    pub key: u32,
    /// The records before this offset were committed when it began.
    pub known_before: i64,
    pub found: Vec<(i64, RecordId)>,
}

/// The answer to the registration of a schema that no other is like.
#[derive(Debug, Clone)]
pub struct Registered {
    pub id: u64,
    /// That of its subject and of its type.
    pub name: String,
    pub may_be_deleted: bool,
}

/// One client's requests for one group's offset, in order.
#[derive(Debug, Clone, Copy)]
pub enum OffsetOperation {
    Commit(i64, Outcome),
    Fetch(i64),
}

#[derive(Default)]
pub struct History {
    pub logs: Vec<Log>,
    pub writers: Vec<Vec<Sent>>,
    /// One has failed until its commit is asked for.
    pub transactions: Vec<Outcome>,
    pub runs: Vec<Run>,
    pub ends: Vec<End>,
    pub offsets: BTreeMap<String, Vec<OffsetOperation>>,
    pub searches: Vec<Search>,
    pub schemas: Vec<Registered>,
    pub holds: Holds,
    /// The records that a member of the share group has tried to accept.
    pub processed: BTreeSet<RecordId>,
    /// Those that needed no history to be seen.
    pub anomalies: Vec<Anomaly>,
}

impl Index<RecordId> for History {
    type Output = Sent;

    fn index(&self, id: RecordId) -> &Sent {
        &self.writers[id.writer as usize][id.number as usize]
    }
}

impl IndexMut<RecordId> for History {
    fn index_mut(&mut self, id: RecordId) -> &mut Sent {
        &mut self.writers[id.writer as usize][id.number as usize]
    }
}

fn tally(outcomes: impl Iterator<Item = Outcome>) -> BTreeMap<Outcome, usize> {
    outcomes.fold(BTreeMap::new(), |mut counts, outcome| {
        *counts.entry(outcome).or_default() += 1;
        counts
    })
}

impl History {
    pub fn new_writer(&mut self) -> u32 {
        self.writers.push(Vec::new());
        self.writers.len() as u32 - 1
    }

    pub fn new_transaction(&mut self) -> u32 {
        self.transactions.push(Outcome::Failed);
        self.transactions.len() as u32 - 1
    }

    pub fn send(&mut self, writer: u32, sent: Sent) -> RecordId {
        let all = &mut self.writers[writer as usize];
        all.push(sent);
        RecordId { writer, number: all.len() as u32 - 1 }
    }

    pub fn reached(&mut self, log: LogId, end: i64) {
        self.logs[log].known_end = end.max(self.logs[log].known_end);
    }

    pub fn sends(&self) -> impl Iterator<Item = (RecordId, &Sent)> {
        (0..).zip(&self.writers).flat_map(|(writer, all)| {
            (0..).zip(all).map(move |(number, sent)| (RecordId { writer, number }, sent))
        })
    }

    pub fn summary(&self) -> String {
        let commits = self.offsets.values().flatten().filter_map(|operation| match operation {
            OffsetOperation::Commit(_, outcome) => Some(*outcome),
            OffsetOperation::Fetch(_) => None,
        });
        format!(
            "records: {:?}\ntransactions: {:?}\noffset commits: {:?}\n{} records read, {} end offsets asked for\n{} share deliveries, {} searches, {} schemas, {} rows in tables",
            tally(self.sends().map(|(_, sent)| sent.outcome)),
            tally(self.transactions.iter().copied()),
            tally(commits),
            self.runs.iter().map(|run| run.records.len()).sum::<usize>(),
            self.ends.len(),
            self.holds.count(),
            self.searches.len(),
            self.schemas.len(),
            self.logs.iter().flat_map(|log| &log.rows).flatten().count(),
        )
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        self.sends().try_for_each(|(id, sent)| writeln!(file, "{id:?} {sent:?}"))?;
        (0..).zip(&self.logs).try_for_each(|(id, log)| writeln!(file, "log {id} {log:?}"))?;
        (0..)
            .zip(&self.transactions)
            .try_for_each(|(id, outcome)| writeln!(file, "transaction {id} {outcome:?}"))?;
        self.runs.iter().try_for_each(|run| writeln!(file, "{run:?}"))?;
        self.ends.iter().try_for_each(|end| writeln!(file, "{end:?}"))?;
        self.offsets.iter().try_for_each(|group| writeln!(file, "{group:?}"))?;
        self.searches.iter().try_for_each(|search| writeln!(file, "{search:?}"))?;
        writeln!(file, "{:?}\n{:?}", self.schemas, self.holds)?;
        file.flush()
    }
}
