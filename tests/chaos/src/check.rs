//! Judges a history. It does no I/O.

mod features;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Range,
};

use crate::history::{Anomaly, History, Kind, Log, LogId, OffsetOperation, Outcome, RecordId, Run};

pub fn check(history: &History) -> Vec<Anomaly> {
    let mut checker = Checker { history, shown: BTreeSet::new(), anomalies: Vec::new() };
    checker.committed_reads();
    checker.excuse_early_commits();
    for (id, log) in history.logs.iter().enumerate() {
        let offsets = checker.one_history(id);
        checker.durability(id, &offsets);
        history.runs.iter().filter(|run| run.log == id).for_each(|run| checker.run(run));
        checker.groups(id);
        log.source.inspect(|source| checker.copies(*source, id));
        checker.table(id);
        checker.queue(id);
    }
    history.searches.iter().for_each(|search| checker.search(search));
    checker.schemas();
    checker.deliveries();
    checker.ends();
    checker.offset_commits();
    checker.anomalies
}

struct Checker<'a> {
    history: &'a History,
    /// The transactions of which a `read_committed` consumer has been given a record.
    shown: BTreeSet<u32>,
    anomalies: Vec<Anomaly>,
}

fn remaining(log: &Log, is_committed: bool) -> &[(i64, RecordId)] {
    log.remains.as_ref().map_or(&[], |it| if is_committed { &it.committed } else { &it.all })
}

impl<'a> Checker<'a> {
    fn report(&mut self, kind: Kind, log: LogId, detail: String) {
        self.anomalies
            .push(Anomaly { kind, detail: format!("{}: {detail}", self.history.logs[log]) });
    }

    /// All that anyone has read from a log.
    fn reads(
        &self,
        id: LogId,
        is_committed: bool,
    ) -> impl Iterator<Item = (i64, RecordId)> + use<'a> {
        let runs = self.history.runs.iter();
        let runs = runs.filter(move |run| (run.log, run.is_committed) == (id, is_committed));
        let last = remaining(&self.history.logs[id], is_committed);
        let searches = self.history.searches.iter().filter(move |it| is_committed && it.log == id);
        runs.flat_map(|run| &run.records)
            .chain(searches.flat_map(|it| &it.found))
            .chain(last)
            .copied()
    }

    fn committed_reads(&mut self) {
        for log in 0..self.history.logs.len() {
            for (offset, id) in self.reads(log, true) {
                let Some(transaction) = self.history[id].transaction else { continue };
                if self.history.transactions[transaction as usize] == Outcome::Failed {
                    let detail = format!("{id:?} at {offset}, of transaction {transaction}");
                    self.report(Kind::AbortedRead, log, detail);
                } else {
                    self.shown.insert(transaction);
                }
            }
        }
    }

    /// A restore may tear a transaction only if it has lost a record for which the commit did not wait.
    fn excuse_early_commits(&mut self) {
        let history = self.history;
        for (log, about) in history.logs.iter().enumerate().filter(|(_, it)| it.commits_early) {
            let kept: HashSet<_> = remaining(about, false).iter().map(|(_, id)| *id).collect();
            let committed = remaining(about, true).iter().filter(|_| about.is_compacted);
            let newest: HashMap<_, _> =
                committed.filter_map(|(_, id)| Some((id.shared_key()?, history[*id].at))).collect();
            for (id, sent) in history.sends().filter(|(_, it)| it.log == log && it.is_doubted) {
                // Its offset no longer counts, so the times of sending say whether compaction may have removed it.
                let is_replaced = id.shared_key().and_then(|key| newest.get(&key)) > Some(&sent.at);
                if let Some(transaction) = sent.transaction
                    && !kept.contains(&id)
                    && !is_replaced
                {
                    self.shown.remove(&transaction);
                }
            }
        }
    }

    /// Acknowledgements and reads must all agree on one order. Returns each record's offset.
    fn one_history(&mut self, log: LogId) -> HashMap<RecordId, i64> {
        let sends = self.history.sends().filter(|(_, sent)| sent.log == log);
        let acks = sends.filter_map(|(id, sent)| Some((sent.offset?, id)));
        let mut claims: Vec<_> =
            acks.chain(self.reads(log, true)).chain(self.reads(log, false)).collect();
        claims.sort_unstable();
        claims.dedup();
        let (mut offsets, mut last_numbers, mut last) = (HashMap::new(), HashMap::new(), None);
        for (offset, id) in claims {
            if let Some((_, other)) = last.replace((offset, id)).filter(|last| last.0 == offset) {
                self.report(Kind::TwoValues, log, format!("{other:?} and {id:?} at {offset}"));
            }
            if self.history[id].log != log || self.history[id].outcome == Outcome::Failed {
                self.report(Kind::Foreign, log, format!("{id:?} at {offset}"));
            } else if let Some(first) = offsets.insert(id, offset) {
                self.report(Kind::Doubled, log, format!("{id:?} at {first} and {offset}"));
            } else if last_numbers.insert(id.writer, id.number) > Some(id.number) {
                self.report(Kind::Reordered, log, format!("{id:?} at {offset}"));
            }
        }
        offsets
    }

    /// What was acknowledged or seen must be there in the end, unless it has expired or been replaced.
    fn durability(&mut self, log: LogId, offsets: &HashMap<RecordId, i64>) {
        let (history, about) = (self.history, &self.history.logs[log]);
        let Some(remains) = &about.remains else { return };
        let present: HashSet<_> = remains.committed.iter().map(|(_, id)| *id).collect();
        let newest: HashMap<_, _> =
            remains.committed.iter().filter_map(|(at, id)| Some((id.shared_key()?, *at))).collect();
        for (id, sent) in history.sends().filter(|(_, sent)| sent.log == log) {
            let offset = offsets.get(&id).copied();
            let is_owed = sent.transaction.map_or(
                sent.outcome == Outcome::Succeeded || offset.is_some(),
                |it| {
                    history.transactions[it as usize] == Outcome::Succeeded
                        || self.shown.contains(&it)
                },
            );
            let has_expired = about.expires && offset.unwrap_or(0) < remains.start;
            let newer = id.shared_key().and_then(|key| newest.get(&key).copied());
            let is_replaced = about.is_compacted && newer > offset;
            if is_owed && !present.contains(&id) && !has_expired && !is_replaced {
                let is_torn = sent.transaction.is_some_and(|it| self.shown.contains(&it));
                let kind = if is_torn { Kind::Torn } else { Kind::Lost };
                self.report(kind, log, format!("{id:?} at {offset:?}, sent at {:.1?}", sent.at));
            }
        }
    }

    /// Records only ever leave a log. So any that is left was there when the reader went by.
    fn run(&mut self, run: &Run) {
        let log = &self.history.logs[run.log];
        let (left, mut next) = (remaining(log, run.is_committed), run.from);
        let first_in = |offsets: Range<i64>| {
            let first = left.get(left.partition_point(|it| it.0 < offsets.start));
            first.map(|it| it.0).filter(|it| offsets.contains(it))
        };
        for &(offset, _) in &run.records {
            let Some(next) = next.replace(offset + 1) else { continue };
            if offset < next {
                // If a fetch is answered while librdkafka asks where an epoch has ended, it holds its new
                // position against the old epoch, and goes back. The probes check such answers.
                let epoch_end = log.epoch_ends.range(..=offset).next_back();
                if run.is_table || epoch_end.is_none_or(|end| first_in(*end..offset).is_some()) {
                    let detail = format!("{} got {offset} after {}", run.reader, next - 1);
                    self.report(Kind::Backwards, run.log, detail);
                }
            } else if offset > next
                && let Some(missed) = first_in(next..offset)
            {
                let detail = format!("{} went from {next} to {offset}, past {missed}", run.reader);
                self.report(Kind::Skipped, run.log, detail);
            }
        }
    }

    fn groups(&mut self, log: LogId) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for run in self.history.runs.iter().filter(|run| run.log == log && run.is_in_group) {
            groups.entry((run.reader, run.is_committed)).or_default().extend(&run.records);
        }
        for ((reader, is_committed), mut records) in groups {
            records.sort_unstable();
            records.dedup_by_key(|(offset, _)| *offset);
            self.run(&Run { reader, log, is_committed, from: Some(0), records, ..Run::default() });
        }
    }

    /// The copier commits its position in its transactions, so a lost commit doubles a copy.
    fn copies(&mut self, source: LogId, log: LogId) {
        let history = self.history;
        let horizon = history.logs[log].horizon.unwrap_or(i64::MAX);
        let copies = remaining(&history.logs[log], true).iter().filter(|it| it.0 < horizon);
        let copies: Vec<_> =
            copies.filter_map(|(at, id)| Some((*at, history[*id].copy_of?))).collect();
        let originals = remaining(&history.logs[source], true);
        let places: HashMap<_, _> =
            originals.iter().zip(0..).map(|((_, id), at)| (*id, at)).collect();
        let mut next = (!history.logs[log].expires).then_some(0);
        for (offset, original) in copies {
            let Some(&place) = places.get(&original) else { continue };
            if let Some(next) = next.replace(place + 1).filter(|next| *next != place) {
                let kind = if place < next { Kind::LostCommit } else { Kind::Skipped };
                self.report(kind, log, format!("{offset} copies record {place}, and not {next}"));
            }
        }
    }

    fn ends(&mut self) {
        for end in self.history.ends.iter().filter(|end| end.answer < end.known_before) {
            let detail = format!("the end was {}, and then {}", end.known_before, end.answer);
            self.report(Kind::Backwards, end.log, detail);
        }
    }

    /// A commit with no answer may take effect at any later time.
    fn offset_commits(&mut self) {
        for (group, operations) in &self.history.offsets {
            let (mut current, mut unknown) = (-1, BTreeSet::new());
            for operation in operations {
                match *operation {
                    OffsetOperation::Commit(offset, Outcome::Succeeded) => current = offset,
                    OffsetOperation::Commit(offset, Outcome::Unknown) => _ = unknown.insert(offset),
                    OffsetOperation::Commit(_, Outcome::Failed) => {}
                    OffsetOperation::Fetch(offset) => {
                        if offset != current && !unknown.remove(&offset) {
                            let detail = format!("{group} had {current}, and then {offset}");
                            self.anomalies.push(Anomaly { kind: Kind::LostCommit, detail });
                        }
                        current = offset;
                    }
                }
            }
        }
    }
}
