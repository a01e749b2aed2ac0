//! Makes one page of several partitions' records. They are ordered by time, except that each partition's keep their own
//! order. So a page has an unbroken stretch of each, and paging neither skips nor repeats a record.

use std::collections::BTreeMap;

use super::cursor::Cursor;
use crate::inquiry::records::{PAGE_RECORDS, Stretch, shown::Record};

pub struct Merge {
    /// Whether the page has the last of the records that it is given, or the first.
    keeps_last: bool,
    stretches: BTreeMap<i32, Stretch>,
}

impl Merge {
    pub fn new(keeps_last: bool) -> Self {
        Self { keeps_last, stretches: BTreeMap::new() }
    }

    /// The records that it has, each with its partition.
    pub fn in_order(&self, newest_first: bool) -> Vec<(i32, &Record)> {
        let lists = self.stretches.iter().map(|(index, stretch)| {
            let mut list = Vec::from_iter(stretch.records.iter().map(|it| (*index, it)));
            // The next record of each is its last.
            if !newest_first {
                list.reverse();
            }
            list
        });
        let mut lists = Vec::from_iter(lists);
        let rank =
            |list: &&mut Vec<(i32, &Record)>| list.last().map(|(index, it)| (it.timestamp, *index));
        let next = || {
            let left = lists.iter_mut().filter(|list| !list.is_empty());
            if newest_first { left.max_by_key(rank) } else { left.min_by_key(rank) }?.pop()
        };
        std::iter::from_fn(next).collect()
    }

    pub fn add(&mut self, partition: i32, stretch: Stretch) {
        self.stretches.insert(partition, stretch);
        let beyond = self.in_order(self.keeps_last).into_iter().skip(PAGE_RECORDS);
        for index in Vec::from_iter(beyond.map(|(index, _)| index)) {
            let Some(Stretch { offsets, records, .. }) = self.stretches.get_mut(&index) else {
                continue;
            };
            match self.keeps_last {
                true => {
                    offsets.start = records.pop_front().map_or(offsets.start, |it| it.offset.0 + 1)
                }
                false => offsets.end = records.pop_back().map_or(offsets.end, |it| it.offset.0),
            }
        }
    }

    /// Whether a partition whose newest record has this time could still change the page.
    pub fn wants_time(&self, newest_ms: i64) -> bool {
        let kept = self.stretches.values().flat_map(|it| &it.records);
        !self.keeps_last
            || kept.clone().count() < PAGE_RECORDS
            || kept.clone().any(|it| it.timestamp <= newest_ms)
    }

    pub fn is_cut_short(&self) -> bool {
        self.stretches.values().any(|it| it.is_cut_short)
    }

    pub fn cursor(&self) -> Cursor {
        Cursor(self.stretches.iter().map(|(index, it)| (*index, it.offsets.clone())).collect())
    }
}
