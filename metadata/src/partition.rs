//! A partition's log as Raft holds it: placeholders for what is still in L0, the producers'
//! sequences, the leader epochs, and the floor that fences late uploads.

mod producers;
mod repair;
mod run;

use std::{collections::VecDeque, sync::Arc};

use alluvion_protocol::{
    ClusterEpoch, LeaderEpoch, Offset, ProducerId,
    batch::{BatchInfo, NO_TIMESTAMP},
    transaction::Marker,
};
use alluvion_replication::Machine;
use alluvion_storage::l0::{L0Id, L0Object};
use serde::{Deserialize, Serialize};

pub use producers::{Open, Producers};
pub use run::{Contents, Placed, Run, Source};

/// Batches of one partition, each with its position in an L0 object or in the entry's own bytes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Placeholder {
    pub source: Source,
    /// The epoch that the batches were admitted in. Under any other they are rejected.
    pub leader_epoch: LeaderEpoch,
    pub batches: Vec<(u32, BatchInfo)>,
}

/// The controller's promise to keep L0 from `floor` on until it hears back under this ticket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub ticket: Ticket,
    pub floor: ClusterEpoch,
}

/// The index of the controller entry that made a grant.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    /// Answered with a verdict for each batch.
    Append { placeholders: Vec<Placeholder>, now_ms: i64, forget_before_ms: i64 },
    /// Lets the partition accept L0 objects from the granted epoch on.
    Open(Grant),
    /// Everything before `offset` is in L1, and nothing below `floor` is wanted any more.
    Reconciled { offset: Offset, l1_bytes: u64, floor: ClusterEpoch, forget_before_ms: i64 },
    /// Takes effect only if the log is drained.
    Close,
    /// Deletes the records before this offset.
    Start(Offset),
    /// Ends a transaction. Answered with one verdict.
    Mark { marker: Marker, now_ms: i64 },
    /// Records have left L1, which reached `offset` then.
    Rewritten { offset: Offset, l1_bytes: u64 },
    /// Gives up the batches in this object.
    Lose(L0Id),
    /// A restored log. Answered with one verdict, which has the end offset.
    Install(Box<Log>),
    /// From version 2: the inline runs that begin at these offsets have their batches in `object`, back to
    /// back from these positions. Answered with one verdict if the object is refused.
    Copied { object: L0Object, runs: Vec<(Offset, u32)> },
    /// From version 2: a mirror has written to L1, and this is the log at the end of that.
    Reach(Box<Log>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Appended(Offset),
    /// An idempotent retry, with the offset and max timestamp of its first arrival.
    Duplicate(Offset, i64),
    OutOfOrder,
    StaleProducerEpoch,
    /// The object is from below the floor, or the partition is closed.
    Fenced,
    StaleLeaderEpoch,
    /// Its transaction has ended, or it has none while its producer has one open.
    OutsideTransaction,
    /// A marker's offset, now or when it first came, and how many batches its transaction has here.
    Marked(Offset, u32),
}

/// An aborted transaction that has records in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    /// The offset of its marker.
    pub last: Offset,
    /// No transaction that is aborted later begins before this.
    pub stable: Offset,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    pub start_offset: Offset,
    /// Records before this are read from L1, and the rest through `runs`.
    pub reconciled_offset: Offset,
    pub end_offset: Offset,
    pub runs: VecDeque<Arc<Run>>,
    pub l0_bytes: u64,
    pub l1_bytes: u64,
    /// The memory that `runs` take, apart from their inline batches.
    pub backlog_bytes: usize,
    /// The memory that their inline batches take.
    pub inline_bytes: usize,
    pub has_inlined: bool,
    pub max_timestamp: i64,
    /// Each leader epoch and its first offset. Only the last may have no records.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub producers: Producers,
    /// The aborted transactions whose markers are among `runs`.
    pub aborted: VecDeque<Aborted>,
    /// The last offset of the last [`Aborted`] that there has been.
    pub last_abort: Option<Offset>,
    /// The ticket of the last grant that the partition has taken up.
    pub ticket: Ticket,
    /// `None` while closed, as every partition begins.
    pub floor: Option<ClusterEpoch>,
}

impl Machine for Log {
    type Command = Command;
    type Reply = Vec<Verdict>;
    type Query = ();
}

impl Default for Log {
    fn default() -> Self {
        Self {
            start_offset: Offset(0),
            reconciled_offset: Offset(0),
            end_offset: Offset(0),
            runs: VecDeque::new(),
            l0_bytes: 0,
            l1_bytes: 0,
            backlog_bytes: 0,
            inline_bytes: 0,
            has_inlined: false,
            max_timestamp: NO_TIMESTAMP,
            epochs: Vec::new(),
            producers: Producers::default(),
            aborted: VecDeque::new(),
            last_abort: None,
            ticket: Ticket(0),
            floor: None,
        }
    }
}

impl Log {
    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.epochs.last().map_or(LeaderEpoch(-1), |(epoch, _)| *epoch)
    }

    /// Every transaction that has records before this has ended.
    pub fn stable_offset(&self) -> Offset {
        self.producers
            .first_unstable()
            .map_or(self.end_offset, |first| first.max(self.start_offset))
    }

    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        // A mirrored log may be ahead of its group's term, until the group has leapt past it.
        if epoch < self.leader_epoch() {
            return;
        }
        self.epochs.pop_if(|(_, start)| *start == self.end_offset);
        self.epochs.push((epoch, self.end_offset));
    }

    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        let found = self.epochs.iter().rfind(|(_, start)| *start <= offset);
        found.map_or(LeaderEpoch(-1), |(epoch, _)| *epoch)
    }

    /// Kafka's answer to OffsetForLeaderEpoch: the greatest epoch up to `asked`, and its end.
    pub fn epoch_end(&self, asked: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        if asked.0 == -1 {
            return None;
        }
        if asked == self.leader_epoch() {
            return Some((asked, self.end_offset));
        }
        let higher = self.epochs.partition_point(|(epoch, _)| *epoch <= asked);
        let epoch = higher.checked_sub(1).map_or(asked, |floor| self.epochs[floor].0);
        Some((epoch, self.epochs.get(higher)?.1))
    }

    /// The oldest epoch of L0 that this partition holds or would accept. Under one ticket it only
    /// rises, so even a stale replica may report it.
    pub fn holds(&self) -> Option<ClusterEpoch> {
        self.runs.iter().filter_map(|run| run.holds()).chain(self.floor).min()
    }

    /// Whether it may close: everything is in L1, and no marker is to come.
    pub fn is_drained(&self) -> bool {
        self.runs.is_empty() && self.producers.first_unstable().is_none()
    }

    pub fn apply(&mut self, command: Command) -> Vec<Verdict> {
        match command {
            Command::Append { placeholders, now_ms, forget_before_ms } => {
                return self.append_all(placeholders, now_ms, forget_before_ms);
            }
            Command::Mark { marker, now_ms } => return vec![self.mark(marker, now_ms)],
            Command::Install(restored) => return vec![self.install(*restored)],
            Command::Rewritten { offset, l1_bytes } => self.trim(offset, l1_bytes),
            Command::Lose(object) => self.lose(object),
            Command::Reach(log) => self.reach(*log),
            Command::Copied { object, .. } if self.fences(object) => return vec![Verdict::Fenced],
            Command::Copied { object, runs } => runs
                .into_iter()
                .for_each(|(offset, position)| self.point_at_copy(offset, object, position)),
            Command::Open(grant) if grant.ticket > self.ticket => {
                (self.ticket, self.floor) = (grant.ticket, self.floor.max(Some(grant.floor)));
            }
            Command::Reconciled { offset, l1_bytes, floor, forget_before_ms } => {
                self.floor = self.floor.map(|old| old.max(floor));
                self.producers.forget(forget_before_ms);
                self.trim(offset, l1_bytes);
            }
            Command::Close if self.is_drained() => self.floor = None,
            Command::Start(offset) => {
                self.start_offset = offset.clamp(self.start_offset, self.end_offset);
                let begun = self.epochs.partition_point(|(_, start)| *start <= self.start_offset);
                self.epochs.drain(..begun.saturating_sub(1));
                self.epochs
                    .iter_mut()
                    .take(1)
                    .for_each(|(_, start)| *start = self.start_offset.max(*start));
            }
            Command::Open(_) | Command::Close => {}
        }
        Vec::new()
    }

    fn append_all(
        &mut self,
        placeholders: Vec<Placeholder>,
        now_ms: i64,
        forget_before_ms: i64,
    ) -> Vec<Verdict> {
        let (mut verdicts, mut refusal) = (Vec::new(), None);
        for placeholder in placeholders {
            // What follows a refused placeholder is refused too, or it would land past a gap.
            refusal = refusal.or_else(|| self.refusal(&placeholder));
            match refusal {
                Some(verdict) => verdicts.extend(placeholder.batches.iter().map(|_| verdict)),
                None => self.append(placeholder, now_ms, forget_before_ms, &mut verdicts),
            }
        }
        verdicts
    }

    /// Whether the object may be collected without this partition's consent.
    fn fences(&self, object: L0Object) -> bool {
        self.floor.is_none_or(|floor| object.id.epoch < floor)
    }

    /// The place in `runs` of the first run that begins at `offset` or later.
    pub fn run_from(&self, offset: Offset) -> usize {
        self.runs.partition_point(|run| run.base_offset() < offset)
    }

    /// The run keeps its bounds, since a round of the reconciler that is under way may end at them.
    fn point_at_copy(&mut self, offset: Offset, object: L0Object, mut next: u32) {
        let at = self.run_from(offset);
        let Some(run) =
            self.runs.get_mut(at).filter(|it| it.is_inline() && it.base_offset() == offset)
        else {
            return;
        };
        self.inline_bytes -= run.inline_bytes();
        let moved = |batch: &Placed| {
            next += batch.info.size;
            Placed { position: next - batch.info.size, ..*batch }
        };
        let batches = run.batches.iter().map(moved).collect();
        *run = Arc::new(Run { source: Source::Copied(object), batches, ..**run });
    }

    fn refusal(&self, placeholder: &Placeholder) -> Option<Verdict> {
        if placeholder.leader_epoch != self.leader_epoch() {
            Some(Verdict::StaleLeaderEpoch)
        } else if matches!(placeholder.source, Source::L0(object) if self.fences(object)) {
            Some(Verdict::Fenced)
        } else {
            None
        }
    }

    fn append(
        &mut self,
        placeholder: Placeholder,
        now_ms: i64,
        forget_before_ms: i64,
        verdicts: &mut Vec<Verdict>,
    ) {
        let Placeholder { source, leader_epoch, batches } = placeholder;
        let mut accepted = Vec::with_capacity(batches.len());
        for (position, info) in batches {
            let verdict = self.producers.judge(&info, forget_before_ms);
            verdicts.push(verdict.unwrap_or(Verdict::Appended(self.end_offset)));
            if verdict.is_none() {
                let placed = Placed { base_offset: self.end_offset, position, info };
                self.producers.record(&placed, now_ms);
                self.end_offset = placed.end_offset();
                accepted.push(placed);
            }
        }
        if !accepted.is_empty() {
            self.push(Run { source, leader_epoch, appended_at_ms: now_ms, batches: accepted });
        }
    }

    fn mark(&mut self, marker: Marker, now_ms: i64) -> Verdict {
        if let Some(verdict) = self.producers.judge_marker(&marker) {
            return verdict;
        }
        let last = self.end_offset;
        self.push_inline(Source::Marker(marker, self.floor), &marker.batch(now_ms), now_ms);
        Verdict::Marked(last, self.end_transaction(marker, last, now_ms))
    }

    /// For a marker that has just been put at `last`. Returns how many batches its transaction has here.
    fn end_transaction(&mut self, marker: Marker, last: Offset, now_ms: i64) -> u32 {
        let open = self.producers.record_marker(marker, last, now_ms);
        if let Some(open) = open.filter(|_| !marker.decision.commits()) {
            let (producer, first) = (marker.producer.id, open.first_offset);
            let stable = self.producers.first_unstable().unwrap_or(self.end_offset);
            self.aborted.push_back(Aborted { producer, first, last, stable });
            self.last_abort = Some(last);
        }
        open.map_or(0, |open| open.batches)
    }

    fn push_inline(&mut self, source: Source, batch: &[u8], appended_at_ms: i64) {
        let batches = vec![Placed::inline(self.end_offset, batch)];
        self.push(Run { source, leader_epoch: self.leader_epoch(), appended_at_ms, batches });
    }

    fn push(&mut self, run: Run) {
        let timestamps = run.batches.iter().map(|batch| batch.info.max_timestamp);
        self.max_timestamp = timestamps.fold(self.max_timestamp, i64::max);
        self.end_offset = run.end_offset();
        self.count(Arc::new(run));
    }

    fn count(&mut self, run: Arc<Run>) {
        self.l0_bytes += run.size();
        self.backlog_bytes += run.memory_bytes();
        self.inline_bytes += run.inline_bytes();
        self.has_inlined |= run.inline_bytes() > 0;
        self.runs.push_back(run);
    }

    fn discount(&mut self, run: &Run) {
        self.l0_bytes -= run.size();
        self.backlog_bytes -= run.memory_bytes();
        self.inline_bytes -= run.inline_bytes();
    }

    fn trim(&mut self, offset: Offset, l1_bytes: u64) {
        if offset >= self.reconciled_offset {
            self.l1_bytes = l1_bytes;
        }
        while let Some(run) = self.runs.pop_front_if(|run| run.end_offset() <= offset) {
            self.reconciled_offset = run.end_offset();
            self.discount(&run);
        }
        self.runs.shrink_to_fit();
        self.aborted.retain(|aborted| aborted.last >= self.reconciled_offset);
        self.aborted.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests;
