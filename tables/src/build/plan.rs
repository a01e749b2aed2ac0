//! Which of a partition's files are worth writing again. Files of one size are merged eight at a time, so a row
//! is rewritten only a few times.

use std::{collections::BTreeMap, sync::Arc};

use super::outputs::{FILE_BYTES, FILE_ROWS};
use crate::{contents::File, iceberg::spec::Partition};

const FAN_IN: usize = 8;
/// Files below eight times these are all of one size.
const LEAST_BYTES: u64 = 32 << 10;
const LEAST_DELETES: u64 = 1 << 10;
/// A partition that has had no file in so many commits has its small ones merged.
const SETTLED_AFTER: u64 = 60;
/// Those of one merge are in memory.
pub const MAX_DELETES: u64 = 4 << 20;

pub type Files = Vec<Arc<File>>;

pub fn by_partition<'a>(
    files: impl Iterator<Item = &'a Arc<File>>,
) -> BTreeMap<&'a Partition, Files> {
    let mut all = BTreeMap::<_, Files>::new();
    files.for_each(|file| all.entry(&file.partition).or_default().push(file.clone()));
    all.values_mut().for_each(|files| files.sort_by(|a, b| a.name.cmp(&b.name)));
    all
}

/// Takes the first files whose sizes stay within a limit, and at least one.
pub fn take_within(files: &mut Files, limit: u64, size: impl Fn(&File) -> u64) -> Files {
    let mut sum = 0;
    let fitting = files.iter().take_while(|it| {
        sum += size(it);
        sum <= limit
    });
    let count = fitting.count().max(1).min(files.len());
    files.drain(..count).collect()
}

/// The smallest files of which there are many of one size.
fn crowd(files: &Files, size: impl Fn(&File) -> u64) -> Option<Files> {
    let mut tiers = BTreeMap::<_, Files>::new();
    files.iter().for_each(|it| {
        tiers.entry(size(it).max(1).ilog(FAN_IN as u64)).or_default().push(it.clone())
    });
    tiers.into_values().find(|it| it.len() >= FAN_IN)
}

/// `files` are one partition's data files, the oldest first, and `version` is that of the next commit.
pub fn of_data(files: &Files, version: u64, deleted: impl Fn(&File) -> u64) -> Files {
    let small = Files::from_iter(
        files.iter().filter(|it| it.bytes < FILE_BYTES / 2 && it.rows < FILE_ROWS / 2).cloned(),
    );
    let is_settled =
        small.len() > 1 && files.last().is_some_and(|it| it.version() + SETTLED_AFTER < version);
    let merged = if is_settled {
        small
    } else {
        crowd(&small, |it| it.bytes / LEAST_BYTES).unwrap_or_default()
    };
    let is_merged =
        |file: &Arc<File>| merged.binary_search_by(|it| it.name.cmp(&file.name)).is_ok();
    let mut chosen = Files::from_iter(
        files.iter().filter(|it| is_merged(it) || 2 * deleted(it) >= it.rows).cloned(),
    );
    // Each counts for something, so that a job has a bounded number of them.
    take_within(&mut chosen, 2 * FILE_BYTES, |it| it.bytes.max(1 << 20))
}

/// `files` are one partition's delete files, the oldest first. Only so many of their rows are still `needed`;
/// the others name data files that have gone.
pub fn of_deletes(files: &Files, needed: u64) -> Files {
    let small = Files::from_iter(files.iter().filter(|it| it.rows <= MAX_DELETES / 2).cloned());
    let mut chosen = match files.iter().map(|it| it.rows).sum::<u64>() {
        _ if needed == 0 => return files.clone(),
        all if all > 2 * needed => files.clone(),
        _ => crowd(&small, |it| it.rows / LEAST_DELETES).unwrap_or_default(),
    };
    take_within(&mut chosen, MAX_DELETES, |it| it.rows)
}
