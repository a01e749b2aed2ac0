//! One state of a topic in one partition of the metastore: its fragments, which of their rows
//! count, and what has yet to be indexed.

use std::{collections::BTreeMap, io, ops::Range};

use alluvion_metadata::metastore::{
    L1State, Metastore, Transaction,
    fragments::{Catalog, Coverage, Footer, Fragment},
};
use alluvion_protocol::{Offset, PartitionId, Shard, TopicId, search::Layout};
use alluvion_storage::{l0::TopicDescriptor, l1::L1Id};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// What it takes to read a fragment.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Source {
    pub file: L1Id,
    pub size: u64,
    pub footer: Footer,
    pub times: (i64, i64),
    /// The offsets whose rows do not count, by partition and in order.
    pub void: Vec<(i32, Range<Offset>)>,
}

/// What compaction goes by.
#[derive(Debug, Clone)]
pub struct Entry {
    pub source: Source,
    pub level: u8,
    pub rows: u64,
    pub plain_bytes: u64,
    pub written_ms: i64,
    pub indexed_ms: i64,
    pub row_keys: (Bytes, Bytes),
    /// Whether some of its rows may not count, and whether none does.
    pub is_stale: bool,
    pub is_void: bool,
}

pub struct State {
    pub l1: L1State,
    coverage: Coverage,
    /// Every transaction before this has its end in L1.
    stable: Offset,
}

pub struct Inventory {
    pub catalog: Option<Catalog>,
    pub partitions: BTreeMap<i32, State>,
}

/// The topic's partitions that belong to a shard.
pub fn partitions_in(topic: &TopicDescriptor, shard: Shard, shards: usize) -> Vec<i32> {
    let is_here = |index| PartitionId { topic: topic.id, index }.shard(shards as u32) == shard;
    (0..topic.partitions).filter(|index| is_here(*index)).collect()
}

impl Source {
    pub fn of(fragment: &Fragment) -> Self {
        let Fragment { file, size, footer, times, .. } = *fragment;
        Self { file, size, footer, times, void: Vec::new() }
    }

    pub fn counts(&self, partition: i32, offset: Offset) -> bool {
        let at = self.void.partition_point(|(index, it)| (*index, it.end) <= (partition, offset));
        self.void.get(at).is_none_or(|(index, it)| *index != partition || offset < it.start)
    }
}

impl State {
    /// Takes it that nothing has been indexed.
    pub fn uncover(&mut self) {
        self.coverage = Coverage::default();
    }

    /// All that no fragment has, including what has yet to be produced.
    pub fn tail(&self) -> Vec<Range<Offset>> {
        self.coverage.gaps(self.l1.start_offset..Offset(i64::MAX), u64::MAX)
    }

    /// The part of the tail that can be indexed now.
    pub fn backlog(&self) -> Vec<Range<Offset>> {
        self.coverage.gaps(self.l1.start_offset..self.stable, u64::MAX)
    }
}

impl Inventory {
    /// Shows each fragment to `visit`, with its automata. Blocks.
    pub fn take(
        metastore: &Metastore,
        topic: TopicId,
        partitions: &[i32],
        mut visit: impl FnMut(&Layout, Entry, &[Option<String>]),
    ) -> io::Result<Self> {
        metastore.look(|view| {
            let mut inventory = Self { catalog: view.catalog(topic)?, partitions: BTreeMap::new() };
            for index in partitions {
                inventory.state(view, PartitionId { topic, index: *index })?;
            }
            let (Some(layout), mut from) = (inventory.layout().cloned(), 0) else {
                return Ok(inventory);
            };
            while let page @ [.., last] = &view.fragments(topic, from)?[..] {
                from = last.file.number + 1;
                for fragment in page {
                    visit(&layout, inventory.entry(view, topic, fragment)?, &fragment.automata);
                }
            }
            Ok(inventory)
        })
    }

    pub fn with_entries(
        metastore: &Metastore,
        topic: TopicId,
        partitions: &[i32],
    ) -> io::Result<(Self, Vec<Entry>)> {
        let mut entries = Vec::new();
        Ok((Self::take(metastore, topic, partitions, |_, entry, _| entries.push(entry))?, entries))
    }

    pub fn layout(&self) -> Option<&Layout> {
        self.catalog.as_ref()?.layout.as_ref()
    }

    fn state(&mut self, view: &Transaction<'_>, id: PartitionId) -> io::Result<&State> {
        if !self.partitions.contains_key(&id.index) {
            let l1 = view.l1_state(id)?;
            let stable = view.stable(id)?.end;
            let coverage =
                if self.layout().is_some() { view.coverage(id)? } else { Coverage::default() };
            self.partitions.insert(id.index, State { l1, coverage, stable });
        }
        Ok(&self.partitions[&id.index])
    }

    fn entry(
        &mut self,
        view: &Transaction<'_>,
        topic: TopicId,
        fragment: &Fragment,
    ) -> io::Result<Entry> {
        let (mut source, mut is_stale, mut is_void) = (Source::of(fragment), false, true);
        for share in &fragment.shares {
            let State { l1, coverage, .. } =
                self.state(view, PartitionId { topic, index: share.partition })?;
            let Range { start: first, end } = share.offsets;
            let start = l1.start_offset.clamp(first, end);
            let gaps = coverage.gaps(start..end, share.generation);
            // It has no rows in a gap that was there when it was written.
            is_stale |= first < start || (!gaps.is_empty() && share.generation < l1.generation);
            is_void &= start == end || gaps.first() == Some(&(start..end));
            let void = [first..start].into_iter().chain(gaps).filter(|it| !it.is_empty());
            source.void.extend(void.map(|offsets| (share.partition, offsets)));
        }
        let Fragment { level, rows, plain_bytes, written_ms, indexed_ms, .. } = *fragment;
        let row_keys = fragment.row_keys.clone();
        Ok(Entry {
            source,
            level,
            rows,
            plain_bytes,
            written_ms,
            indexed_ms,
            row_keys,
            is_stale,
            is_void,
        })
    }
}
