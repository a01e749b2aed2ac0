//! Judges tables, the share group, searches and schemas by what their topics held in the end.

use std::collections::{BTreeMap, HashMap};

use super::{Checker, remaining};
use crate::history::{Anomaly, Kind, LogId, Search};

impl Checker<'_> {
    /// A table has each committed record. That of a compacted topic has each key's last.
    pub(super) fn table(&mut self, log: LogId) {
        let about = &self.history.logs[log];
        let Some(rows) = &about.rows else { return };
        let mut owed = remaining(about, true).to_vec();
        if about.is_compacted {
            let newest = HashMap::<_, _>::from_iter(owed.iter().map(|(at, id)| (id.key(), *at)));
            owed.retain(|(at, id)| newest[&id.key()] == *at);
        }
        // The topic and the table drop their old records at different times.
        let (rows, owed) = match about.expires {
            true => (&rows[rows.len().saturating_sub(1)..], &owed[owed.len().saturating_sub(1)..]),
            false => (&rows[..], &owed[..]),
        };
        if let Some(at) = (0..rows.len().max(owed.len())).find(|at| rows.get(*at) != owed.get(*at))
        {
            let is_missing = owed.get(at).is_some_and(|it| !rows.contains(it));
            let detail = format!("the table has {:?} in place of {:?}", rows.get(at), owed.get(at));
            self.report(if is_missing { Kind::Lost } else { Kind::Doubled }, log, detail);
        }
    }

    pub(super) fn queue(&mut self, log: LogId) {
        let about = &self.history.logs[log];
        let Some(done) = &about.done else { return };
        for (offset, id) in remaining(about, true).iter().filter(|(_, id)| !done.contains(id)) {
            self.report(
                Kind::Skipped,
                log,
                format!("the share group went past {id:?} at {offset}"),
            );
        }
    }

    pub(super) fn deliveries(&mut self) {
        let found = self.history.holds.violations().into_iter();
        self.anomalies.extend(found.map(|detail| Anomaly { kind: Kind::Redelivered, detail }));
    }

    /// What it has found also counts as read by a `read_committed` consumer.
    pub(super) fn search(&mut self, Search { log, key, known_before, found }: &Search) {
        let by_offset = BTreeMap::from_iter(found.iter().copied());
        if by_offset.len() < found.len() {
            self.report(Kind::Doubled, *log, format!("a search for {key} found {found:?}"));
        }
        if let Some(other) = found.iter().find(|(_, id)| id.shared_key() != Some(*key)) {
            self.report(Kind::Foreign, *log, format!("a search for {key} found {other:?}"));
        }
        let left = remaining(&self.history.logs[*log], true).iter();
        let mut owed = left.filter(|(at, id)| at < known_before && id.shared_key() == Some(*key));
        if let Some(missed) = owed.find(|(at, _)| !by_offset.contains_key(at)) {
            self.report(Kind::Skipped, *log, format!("a search for {key} missed {missed:?}"));
        }
    }

    pub(super) fn schemas(&mut self) {
        let mut names = BTreeMap::new();
        for schema in &self.history.schemas {
            if let Some(other) = names.insert(schema.id, &schema.name) {
                let detail =
                    format!("the schemas {other} and {} have id {}", schema.name, schema.id);
                self.anomalies.push(Anomaly { kind: Kind::TwoValues, detail });
            }
        }
    }
}
