//! What a history can no longer insist on once every disk has been lost.

use std::{collections::BTreeSet, time::Duration};

use super::{History, Outcome};

/// A transaction has ended, at the latest, this long after its last record.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(15);

/// An instant up to which a restore must bring everything back, and each log's end then.
pub struct Safe {
    at: Duration,
    ends: Vec<i64>,
}

impl History {
    pub fn safe_at(&self, at: Duration) -> Safe {
        Safe { at, ends: self.logs.iter().map(|log| log.known_end).collect() }
    }

    /// After `safe`, inline records may be lost, offsets may change, and transactions may be aborted. Records
    /// that went through L0 are still owed, and tables stay as they were seen.
    pub fn forget_after(&mut self, safe: &Safe) {
        let recent = self.sends().filter(|(_, sent)| sent.at + LONGEST_TRANSACTION > safe.at);
        let doubted = BTreeSet::from_iter(recent.filter_map(|(_, sent)| sent.transaction));
        let mut horizons = safe.ends.clone();
        horizons.resize(self.logs.len(), 0);
        let reads = self.runs.iter().flat_map(|run| &run.records);
        for (offset, id) in reads.chain(self.searches.iter().flat_map(|it| &it.found)) {
            if self[*id].transaction.is_some_and(|it| doubted.contains(&it)) {
                horizons[self[*id].log] = horizons[self[*id].log].min(*offset);
            }
        }
        for number in doubted {
            let outcome = &mut self.transactions[number as usize];
            if *outcome == Outcome::Succeeded {
                *outcome = Outcome::Unknown;
            }
        }
        for sent in self.writers.iter_mut().flatten().filter(|it| it.outcome == Outcome::Succeeded)
        {
            if sent
                .offset
                .is_none_or(|offset| offset >= safe.ends.get(sent.log).copied().unwrap_or(0))
            {
                sent.offset = None;
                if !self.logs[sent.log].is_never_inline {
                    (sent.outcome, sent.is_doubted) = (Outcome::Unknown, true);
                }
            }
        }
        for run in self.runs.iter_mut().filter(|run| !run.is_table) {
            run.records.retain(|(offset, _)| *offset < horizons[run.log]);
        }
        for search in &mut self.searches {
            search.found.retain(|(offset, _)| *offset < horizons[search.log]);
            search.known_before = search.known_before.min(horizons[search.log]);
        }
        self.logs
            .iter_mut()
            .zip(horizons)
            .for_each(|(log, horizon)| (log.horizon, log.known_end) = (Some(horizon), horizon));
    }
}
