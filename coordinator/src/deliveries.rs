//! The records of one partition that a share group has under way: which are held, which are done, and how
//! often each has been delivered. The partition's leader runs it. Time is an argument, in milliseconds.

mod acquire;
mod saved;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use alluvion_config::GroupConfig;
use kafka_protocol::ResponseError::{InvalidRecordState, InvalidRequest};
use serde::{Deserialize, Serialize};

use crate::{Refusal, refusal::refuse};

pub use acquire::{Acquired, Ask};
pub use saved::Saved;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub lock_ms: i64,
    pub deliveries: u8,
    pub locks: i64,
    pub may_renew: bool,
    pub has_dead_letters: bool,
}

impl From<GroupConfig<'_>> for Limits {
    fn from(config: GroupConfig<'_>) -> Self {
        Self {
            lock_ms: config.lock_duration().as_millis() as i64,
            deliveries: config.delivery_limit(),
            locks: config.max_locks().into(),
            may_renew: config.may_renew(),
            has_dead_letters: config.dead_letter_topic().is_some(),
        }
    }
}

/// What a member says of a record that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acknowledgement {
    /// No record has this offset.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

impl Acknowledgement {
    /// In the order of Kafka's numbers for them.
    pub const ALL: [Self; 5] = [Self::Gap, Self::Accept, Self::Release, Self::Reject, Self::Renew];
}

/// Why a group has given up on a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Rejected,
    DeliveredTooOften,
}

/// Where a record stands, whoever may hold it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Fate {
    Open,
    /// Its dead letter has yet to be written.
    Dead(Cause),
    Done,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Lock {
    member: Arc<str>,
    until_ms: i64,
}

/// Adjacent offsets that are alike.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Run {
    end: i64,
    fate: Fate,
    lock: Option<Lock>,
    deliveries: u8,
    /// The offsets that were first handed out together with these.
    lot: Range<i64>,
}

impl Run {
    fn done(end: i64) -> Self {
        Self { end, fate: Fate::Done, lock: None, deliveries: 0, lot: 0..0 }
    }

    fn is_available(&self) -> bool {
        self.fate == Fate::Open && self.lock.is_none()
    }

    fn is_held_by(&self, member: &str) -> bool {
        self.lock.as_ref().is_some_and(|lock| *lock.member == *member)
    }

    fn give_up(&mut self, cause: Cause, limits: Limits) {
        match limits.has_dead_letters {
            true => (self.fate, self.lock) = (Fate::Dead(cause), None),
            false => *self = Self::done(self.end),
        }
    }

    fn release(&mut self, limits: Limits) {
        self.lock = None;
        if self.deliveries >= limits.deliveries {
            self.give_up(Cause::DeliveredTooOften, limits);
        }
    }
}

#[derive(Debug)]
pub struct Deliveries {
    /// All before this is done.
    start: i64,
    /// By first offset, from `start` on and with no gaps. Nothing after them has been handed out.
    runs: BTreeMap<i64, Run>,
}

/// Records that await their dead letters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dead {
    pub offsets: Range<i64>,
    pub cause: Cause,
    pub deliveries: u8,
}

impl Deliveries {
    fn end(&self) -> i64 {
        self.runs.last_key_value().map_or(self.start, |(_, run)| run.end)
    }

    /// The runs that cover just these offsets, once those at the edges have been split.
    fn cut(&mut self, offsets: Range<i64>) -> impl Iterator<Item = &mut Run> {
        for at in [offsets.start, offsets.end] {
            if let Some((_, run)) =
                self.runs.range_mut(..at).next_back().filter(|(_, run)| run.end > at)
            {
                let rest = run.clone();
                run.end = at;
                self.runs.insert(at, rest);
            }
        }
        self.runs.range_mut(offsets).map(|(_, run)| run)
    }

    /// Joins runs that are alike, and moves the start past those that are done.
    fn tidy(&mut self) {
        let mut runs = Vec::<(i64, Run)>::with_capacity(self.runs.len());
        for (first, run) in std::mem::take(&mut self.runs) {
            match runs.last_mut() {
                None if run.fate == Fate::Done => self.start = run.end,
                Some((_, last)) if (Run { end: run.end, ..last.clone() }) == run => {
                    last.end = run.end
                }
                _ => runs.push((first, run)),
            }
        }
        self.runs = runs.into_iter().collect();
    }

    /// Takes all of a member's acknowledgements, or none. Their offsets must ascend.
    pub fn acknowledge(
        &mut self,
        member: &str,
        acknowledgements: &[(Range<i64>, Acknowledgement)],
        limits: Limits,
        now_ms: i64,
    ) -> Result<(), Refusal> {
        // What lies before the start is done, whoever did it.
        let start = self.start;
        let later = acknowledgements.iter().filter(|(offsets, _)| offsets.end > start);
        let later = later.map(|(offsets, kind)| (offsets.start.max(start)..offsets.end, *kind));
        for (offsets, kind) in later.clone() {
            if !self.runs.is_empty() && offsets.end > self.end() {
                return refuse(InvalidRequest, "those offsets have not been handed out");
            }
            let runs =
                self.runs.range(..offsets.end).rev().take_while(|(_, run)| run.end > offsets.start);
            if self.runs.is_empty() || !runs.into_iter().all(|(_, run)| run.is_held_by(member)) {
                return refuse(
                    InvalidRecordState,
                    "the member does not hold those records, or no longer",
                );
            }
            if kind == Acknowledgement::Renew && !limits.may_renew {
                return refuse(
                    InvalidRecordState,
                    "the group's share.renew.acknowledge.enable is false",
                );
            }
        }
        for (offsets, kind) in later {
            self.cut(offsets).for_each(|run| match kind {
                Acknowledgement::Gap | Acknowledgement::Accept => *run = Run::done(run.end),
                Acknowledgement::Release => run.release(limits),
                Acknowledgement::Reject => run.give_up(Cause::Rejected, limits),
                Acknowledgement::Renew => {
                    run.lock.iter_mut().for_each(|lock| lock.until_ms = now_ms + limits.lock_ms)
                }
            });
        }
        self.tidy();
        Ok(())
    }

    /// Returns whether any lock has ended.
    fn release_where(&mut self, limits: Limits, ends: impl Fn(&Lock) -> bool) -> bool {
        let runs = self.runs.values_mut().filter(|run| run.lock.as_ref().is_some_and(&ends));
        let has_any = runs.map(|run| run.release(limits)).count() > 0;
        has_any.then(|| self.tidy()).is_some()
    }

    /// Ends a member's locks. Returns whether it had any.
    pub fn release(&mut self, member: &str, limits: Limits) -> bool {
        self.release_where(limits, |lock| *lock.member == *member)
    }

    /// Ends the locks that have run out. Returns whether there were any.
    pub fn expire(&mut self, limits: Limits, now_ms: i64) -> bool {
        self.release_where(limits, |lock| lock.until_ms <= now_ms)
    }

    pub fn next_expiry_ms(&self) -> Option<i64> {
        self.runs.values().filter_map(|run| Some(run.lock.as_ref()?.until_ms)).min()
    }

    /// Counts these offsets as done: their dead letters have been written, or the partition has dropped them.
    pub fn finish(&mut self, offsets: Range<i64>) {
        self.cut(offsets).for_each(|run| *run = Run::done(run.end));
        self.tidy();
    }

    /// Follows the start of the partition's log. Returns whether that was ahead.
    pub fn trim(&mut self, log_start: i64) -> bool {
        let is_behind = self.start < log_start;
        if is_behind {
            self.finish(self.start..log_start);
            self.start = self.start.max(log_start);
        }
        is_behind
    }

    pub fn dead(&self) -> impl Iterator<Item = Dead> {
        self.runs.iter().filter_map(|(first, run)| match run.fate {
            Fate::Dead(cause) => {
                Some(Dead { offsets: *first..run.end, cause, deliveries: run.deliveries })
            }
            _ => None,
        })
    }
}
