//! Which records a member gets next: first those that have come back, and then new ones.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Deliveries, Fate, Limits, Lock, Run};

/// A larger batch is handed out in parts. This bounds the runs that acknowledgements can split it into.
const MAX_LOT: i64 = 10_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ask {
    pub member: Arc<str>,
    pub max_records: i64,
    /// Whether `max_records` holds even in the middle of a batch (KIP-1206).
    pub is_exact: bool,
    /// New records are handed out in lots of about this many.
    pub lot_size: i64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acquired {
    pub offsets: Range<i64>,
    pub deliveries: u8,
}

fn length(offsets: &Range<i64>) -> i64 {
    offsets.end - offsets.start
}

fn count(acquired: &[Acquired]) -> i64 {
    acquired.iter().map(|it| length(&it.offsets)).sum()
}

impl Deliveries {
    /// How many records the member may get, and whether new ones may be among them.
    fn allowance(&self, ask: &Ask, limits: Limits) -> (i64, bool) {
        let room = limits.locks - (self.end() - self.start);
        (if room > 0 { ask.max_records.min(room) } else { ask.max_records }, room > 0)
    }

    /// The first offset that a member could get.
    pub fn next_available(&self, limits: Limits) -> Option<i64> {
        let back = self.runs.iter().find(|(_, run)| run.is_available()).map(|(first, _)| *first);
        back.or((self.end() - self.start < limits.locks).then(|| self.end()))
    }

    /// The offsets to read for a member, if it could get any.
    pub fn wanted(&self, ask: &Ask, limits: Limits) -> Option<Range<i64>> {
        if ask.max_records <= 0 {
            return None;
        }
        let ((mut left, has_room), mut wanted) = (self.allowance(ask, limits), None::<Range<i64>>);
        for (first, run) in self.runs.iter().filter(|(_, run)| run.is_available()) {
            wanted.get_or_insert(*first..0).end = run.lot.end;
            left -= run.end - first;
            if left <= 0 {
                return wanted;
            }
        }
        if has_room && left > 0 {
            wanted.get_or_insert(self.end()..0).end = self.end().saturating_add(left);
        }
        wanted
    }

    /// Locks records for a member. The offsets `read` have these `batches`, and nothing else to deliver.
    pub fn acquire(
        &mut self,
        ask: &Ask,
        read: Range<i64>,
        batches: &[Range<i64>],
        limits: Limits,
        now_ms: i64,
    ) -> Vec<Acquired> {
        let (allowed, has_room) = self.allowance(ask, limits);
        let (known_end, mut holes) = (self.end(), Vec::new());
        let mut next = read.start;
        for batch in batches.iter().chain([&(read.end..read.end)]) {
            holes.extend(Some(next..batch.start).filter(|hole| !hole.is_empty()));
            next = next.max(batch.end);
        }
        for hole in holes {
            self.cut(hole)
                .filter(|run| run.is_available())
                .for_each(|run| *run = Run::done(run.end));
        }
        let (lock, mut acquired) =
            (Lock { member: ask.member.clone(), until_ms: now_ms + limits.lock_ms }, Vec::new());
        let goes_on = self.take(&read, allowed, ask.is_exact, &lock, limits, &mut acquired);
        // Records before those that were read may have come back meanwhile, but no offset is ever skipped.
        if goes_on && has_room && read.start <= known_end {
            self.extend(read.end, batches, allowed - count(&acquired), ask);
            self.take(
                &(known_end..read.end.max(known_end)),
                allowed,
                ask.is_exact,
                &lock,
                limits,
                &mut acquired,
            );
        }
        self.tidy();
        acquired
    }

    /// Adds lots of whole batches, until they have `wanted` records.
    fn extend(&mut self, read_end: i64, batches: &[Range<i64>], mut wanted: i64, ask: &Ask) {
        let mut lots = Vec::<Range<i64>>::new();
        let (mut end, mut is_all) = (self.end(), true);
        for batch in batches.iter().filter(|batch| batch.end > self.end()) {
            let first = batch.start.max(end);
            end = batch.end.min(first + MAX_LOT);
            match lots.last_mut() {
                _ if wanted <= 0 => {}
                Some(lot) if lot.end == first && (ask.is_exact || length(lot) < ask.lot_size) => {
                    lot.end = end
                }
                _ => lots.push(first..end),
            }
            is_all = wanted > 0 && end == batch.end;
            wanted -= end - first;
            if !is_all {
                break;
            }
        }
        for lot in lots.into_iter().chain(is_all.then_some(read_end..read_end)) {
            if lot.start > self.end() {
                self.runs.insert(self.end(), Run::done(lot.start));
            }
            if !lot.is_empty() {
                self.runs.insert(
                    lot.start,
                    Run { fate: Fate::Open, lot: lot.clone(), ..Run::done(lot.end) },
                );
            }
        }
    }

    /// Locks the available records `within` some offsets, lot by lot. Returns whether more may follow.
    ///
    /// A lot that keeps coming back may hold a record that crashes its readers. So it goes out by itself, in
    /// ever smaller parts, and a record's last delivery is made alone.
    fn take(
        &mut self,
        within: &Range<i64>,
        allowed: i64,
        is_exact: bool,
        lock: &Lock,
        limits: Limits,
        acquired: &mut Vec<Acquired>,
    ) -> bool {
        self.cut(within.clone()).for_each(drop);
        let runs = self.runs.range(within.clone()).filter(|(_, run)| run.is_available());
        let runs = Vec::from_iter(runs.map(|(first, run)| (*first, run.clone())));
        let (suspect_from, mut total) = (limits.deliveries.div_ceil(2).max(2), count(acquired));
        for lot in runs.chunk_by(|(_, a), (_, b)| a.lot == b.lot) {
            let is_suspect = lot.iter().any(|(_, run)| run.deliveries >= suspect_from);
            if total >= allowed || (is_suspect && total > 0) {
                return false;
            }
            let (mut most, before) = (if is_exact { allowed } else { i64::MAX }, total);
            for (first, run) in lot {
                if limits.deliveries > 2 && run.deliveries + 1 >= limits.deliveries {
                    most = most.min(1);
                } else if let Some(rounds) = run.deliveries.checked_sub(suspect_from) {
                    most = most.min((length(&run.lot) >> (rounds + 1)).max(1));
                }
                let offsets = *first..run.end.min(first.saturating_add(most - total));
                if offsets.is_empty() {
                    break;
                }
                let deliveries = run.deliveries + 1;
                self.cut(offsets.clone())
                    .for_each(|run| (run.lock, run.deliveries) = (Some(lock.clone()), deliveries));
                let joins = total > before;
                total += length(&offsets);
                match acquired.last_mut() {
                    Some(last)
                        if joins && (last.offsets.end, last.deliveries) == (*first, deliveries) =>
                    {
                        last.offsets.end = offsets.end
                    }
                    _ => acquired.push(Acquired { offsets, deliveries }),
                }
            }
            if is_suspect {
                return false;
            }
        }
        total < allowed
    }
}
