//! Every operation of a campaign, with its outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    fs::File,
    io::{self, BufWriter, Write},
    ops::{Index, IndexMut},
    path::Path,
    time::Duration,
};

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

/// A partition, in one life of its topic.
#[derive(Debug, Clone, Default)]
pub struct Log {
    pub topic: String,
    pub partition: i32,
    pub is_compacted: bool,
    pub expires: bool,
    /// The log whose committed records are copied here, exactly once.
    pub source: Option<LogId>,
    /// Its end is known to have reached this.
    pub known_end: i64,
    /// The newest leader epoch that has been seen, and an offset that it has reached.
    pub epoch: (i32, i64),
    /// Where the earlier ones ended.
    pub epoch_ends: BTreeSet<i64>,
    /// What it held in the end, once that has been read.
    pub remains: Option<Remains>,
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
        (!self.number.is_multiple_of(4)).then_some(self.number % 251)
    }

    pub fn key(self) -> String {
        self.shared_key().map_or_else(|| format!("{self:?}"), |key| key.to_string())
    }

    pub fn value(self) -> String {
        format!("{self:?} ").repeat(1 + self.number as usize % 32)
    }

    /// `None` unless the whole value is as it was made.
    pub fn parse(value: &[u8]) -> Option<Self> {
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
}

/// What one consumer got from one log, with no seek or rebalance in between.
#[derive(Debug, Clone, Default)]
pub struct Run {
    pub reader: &'static str,
    pub log: LogId,
    pub is_committed: bool,
    /// The members of a group must between them leave nothing out.
    pub is_in_group: bool,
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
            "records: {:?}\ntransactions: {:?}\noffset commits: {:?}\n{} records read, {} end offsets asked for",
            tally(self.sends().map(|(_, sent)| sent.outcome)),
            tally(self.transactions.iter().copied()),
            tally(commits),
            self.runs.iter().map(|run| run.records.len()).sum::<usize>(),
            self.ends.len(),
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
        file.flush()
    }
}
