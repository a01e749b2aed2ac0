//! What has been compared, and what differed.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    allowed::{self, Allowance},
    compare::Mismatch,
    pair::{Served, name_of},
};

/// After one difference in a sequence, many follow from it.
const SHOWN_PER_CASE: usize = 6;

#[derive(Default)]
pub struct Report {
    pub exchanges: usize,
    /// API keys and versions.
    exercised: BTreeSet<(i16, i16)>,
    used: BTreeSet<&'static Allowance>,
    /// Each with its case and the rounds that showed it, in the order found.
    unlisted: Vec<(String, Mismatch, BTreeSet<u64>)>,
}

impl Report {
    pub fn note(&mut self, case: &str, round: u64, request: (i16, i16), found: Vec<Mismatch>) {
        self.exchanges += 1;
        self.exercised.insert(request);
        for mut mismatch in found {
            if let Some(allowance) = allowed::find(case, &mismatch) {
                self.used.insert(allowance);
                continue;
            }
            mismatch.path = mismatch.path.replace(&format!("~{round}"), "");
            match self.unlisted.iter_mut().find(|seen| seen.0 == case && seen.1 == mismatch) {
                Some((_, _, rounds)) => drop(rounds.insert(round)),
                None => self.unlisted.push((case.to_owned(), mismatch, [round].into())),
            }
        }
    }

    pub fn info(&self) -> String {
        let requests: BTreeSet<_> = self.exercised.iter().map(|(key, _)| key).collect();
        let (requests, versions) = (requests.len(), self.exercised.len());
        format!(
            "compared {} exchanges, of {requests} requests in {versions} versions",
            self.exchanges
        )
    }

    pub fn unlisted(&self) -> Vec<String> {
        let mut shown = BTreeMap::new();
        let lines = self.unlisted.iter().filter(|(case, ..)| {
            *shown.entry(case).and_modify(|count| *count += 1).or_insert(1) <= SHOWN_PER_CASE
        });
        let lines = lines.map(|(case, Mismatch { path, kafka, ours }, rounds)| {
            format!("{case} {rounds:?}: {path:.200}: Kafka {kafka:.200}, ours {ours:.200}")
        });
        lines.collect()
    }

    /// Versions that were never sent, and allowances that were never needed.
    pub fn gaps(&self, served: &Served) -> Vec<String> {
        let versions = served.iter().flat_map(|(key, all)| all.clone().map(|one| (*key, one)));
        let unsent = versions
            .filter(|request| !self.exercised.contains(request))
            .map(|(key, version)| format!("no scenario sends {} v{version}", name_of(key)));
        let unused = allowed::all()
            .filter(|allowance| !self.used.contains(allowance) && !allowance.is_by_chance())
            .map(|allowance| format!("nothing needs {allowance:?}"));
        unsent.chain(unused).collect()
    }
}
