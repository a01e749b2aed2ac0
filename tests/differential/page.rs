//! Holds `docs/compatibility.md` to what is served and what is allowed to differ.

use std::{collections::BTreeSet, fs};

use alluvion_harness::repository;

use super::{
    allowed::DIFFERENCES,
    pair::{Served, name_of},
};

const PAGE: &str = "docs/compatibility.md";

/// The cells of the table under a heading.
fn table(heading: &str) -> Vec<Vec<String>> {
    let page = fs::read_to_string(repository(PAGE)).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix('|')).skip(2);
    rows.map(|row| row.split('|').map(|cell| cell.trim().to_owned()).collect()).collect()
}

pub fn faults(served: &Served) -> Vec<String> {
    let served = served.iter().map(|(key, versions)| match (versions.start(), versions.end()) {
        (oldest, newest) if oldest == newest => format!("{} {oldest}", name_of(*key)),
        (oldest, newest) => format!("{} {oldest}–{newest}", name_of(*key)),
    });
    let listed = table("Requests");
    let listed = listed.iter().flat_map(|row| row[1].split(", ")).map(str::to_owned);
    let (served, listed): (BTreeSet<_>, BTreeSet<_>) = (served.collect(), listed.collect());
    let missing = served.difference(&listed).map(|request| format!("{PAGE} lacks {request}"));
    let extra = listed.difference(&served).map(|request| format!("{PAGE} claims {request}"));
    missing.chain(extra).collect()
}

#[test]
fn the_page_lists_exactly_the_allowed_differences() {
    let listed: Vec<_> = table("Differences").into_iter().map(|mut row| row.remove(0)).collect();
    assert_eq!(listed, DIFFERENCES.iter().map(|(name, _)| *name).collect::<Vec<_>>());
}
