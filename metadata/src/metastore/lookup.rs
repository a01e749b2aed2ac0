//! Reading the metastore. A lookup sees one state of it.

use std::{io, ops::Range};

use alluvion_protocol::{LeaderEpoch, Offset, PartitionId, batch::NO_TIMESTAMP};
use alluvion_storage::l1::{Extent, L1Id};
use serde::{Deserialize, Serialize};

use super::{Cleaned, FileState, L1State, Loss, ResumeState, Transaction, keys::Key};
use crate::{
    metastore::Metastore,
    partition::{Aborted, Log},
};

const ABORTED_PER_LOOKUP: usize = 256;
const FILES_PER_LOOKUP: usize = 1000;
const LOSSES_PER_LOOKUP: usize = 1000;
/// Most scans end at their first few extents, so they begin with a small lookup.
const FIRST_PAGE: usize = 4;
const MAX_PAGE: usize = 1024;
const END: Offset = Offset(i64::MAX);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AbortedPage {
    pub l1: L1State,
    pub aborted: Vec<Aborted>,
    /// Where to ask for more.
    pub next: Option<Offset>,
}

/// What an object in the bucket is to the metastore.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Known,
    /// An upload that landed after it was given up, or that an earlier incarnation never committed.
    Forgotten,
    NeverRegistered,
}

impl Transaction<'_> {
    pub fn l1_state(&self, partition: PartitionId) -> io::Result<L1State> {
        Ok(self.get(Key::L1State(partition))?.unwrap_or_default())
    }

    /// The partitions that have an [`L1State`].
    pub fn partitions(&self) -> io::Result<Vec<PartitionId>> {
        let keys = self.keys_tagged(super::keys::L1_STATE_TAG)?;
        Ok(keys.iter().filter_map(|key| Key::partition_in(key)).collect())
    }

    pub fn resume_state(&self, partition: PartitionId) -> io::Result<ResumeState> {
        Ok(self.get(Key::ResumeState(partition))?.unwrap_or_default())
    }

    pub fn cleaned(&self, partition: PartitionId) -> io::Result<Cleaned> {
        Ok(self.get(Key::Cleaned(partition))?.unwrap_or_default())
    }

    pub fn losses(&self, partition: PartitionId) -> io::Result<Vec<Loss>> {
        self.scan(Key::Loss(partition, Offset(0)), Key::Loss(partition, END), LOSSES_PER_LOOKUP)
    }

    /// A partition's extents, beginning with the one that holds `from`.
    pub fn extents(
        &self,
        partition: PartitionId,
        from: Offset,
        limit: usize,
    ) -> io::Result<Vec<Extent>> {
        self.scan(Key::Extent(partition, from), Key::Extent(partition, END), limit)
    }

    pub fn is_live(&self, extent: &Extent) -> io::Result<bool> {
        Ok(self.get(Key::of(extent))? == Some(*extent))
    }

    /// From an offset on, the first extent with a record at or after a time.
    pub fn extent_at_time(
        &self,
        partition: PartitionId,
        timestamp: i64,
        from: Offset,
    ) -> io::Result<Option<Extent>> {
        let (first, last) = (Key::Time(partition, timestamp), Key::Time(partition, i64::MAX));
        let indexed = self.scan::<Offset>(first, last, 1)?;
        let Some(mut from) = indexed.first().map(|indexed| from.max(*indexed)) else {
            return Ok(None);
        };
        // It is the first of these, unless the index points at records that have been deleted.
        while let Some(extent) = self.extents(partition, from, 1)?.pop() {
            if extent.max_timestamp >= timestamp {
                return Ok(Some(extent));
            }
            from = extent.end_offset;
        }
        Ok(None)
    }

    /// The aborted transactions that end at or after `from`, and begin before `before`.
    pub fn aborted(
        &self,
        partition: PartitionId,
        from: Offset,
        before: Offset,
    ) -> io::Result<AbortedPage> {
        let (first, last) = (Key::Aborted(partition, from), Key::Aborted(partition, END));
        let mut aborted: Vec<Aborted> = self.scan(first, last, ABORTED_PER_LOOKUP)?;
        let next = aborted.get(ABORTED_PER_LOOKUP - 1).filter(|last| last.stable < before);
        let next = next.map(|last| last.last + 1);
        aborted.retain(|aborted| aborted.first < before);
        Ok(AbortedPage { l1: self.l1_state(partition)?, aborted, next })
    }

    /// The partition's log as it was where its L1 ends, and its [`ResumeState`] there.
    pub fn end(&self, partition: PartitionId) -> io::Result<(Log, ResumeState)> {
        let has_aborts = !self.aborted(partition, Offset(0), END)?.aborted.is_empty();
        let (l1, resume) = (self.l1_state(partition)?, self.resume_state(partition)?);
        let mut log = Log {
            reconciled_offset: l1.next_offset,
            end_offset: l1.next_offset,
            l1_bytes: l1.bytes,
            max_timestamp: l1.max_timestamp.unwrap_or(NO_TIMESTAMP),
            epochs: resume.epochs.clone(),
            producers: resume.producers.clone(),
            last_abort: has_aborts.then_some(l1.next_offset),
            ..Log::default()
        };
        log.reach_epoch(LeaderEpoch(0));
        Ok((log, resume))
    }

    /// The offsets in L1 whose transactions have also ended in L1.
    pub fn stable(&self, partition: PartitionId) -> io::Result<std::ops::Range<Offset>> {
        let (l1, resume) = (self.l1_state(partition)?, self.resume_state(partition)?);
        Ok(l1.start_offset..resume.producers.first_unstable().unwrap_or(l1.next_offset))
    }

    /// The first of a file's extents that reaches beyond its partition's L1, in a topic that is not dropped.
    pub fn first_unaccounted(&self, extents: &[Extent]) -> io::Result<Option<Extent>> {
        for extent in extents {
            let partition = extent.partition;
            if extent.end_offset > self.l1_state(partition)?.next_offset
                && !self.is_dropped(partition)?
            {
                return Ok(Some(*extent));
            }
        }
        Ok(None)
    }

    pub fn is_kept(&self, file: L1Id) -> io::Result<bool> {
        Ok(self.get::<()>(Key::Kept(file))?.is_some())
    }

    pub fn file(&self, file: L1Id) -> io::Result<Option<FileState>> {
        let live: Option<(L1Id, FileState)> = self.get(Key::File(file.number))?;
        let record = live.or(self.get(Key::Unsettled(file.number))?);
        Ok(record.filter(|(id, _)| *id == file).map(|(_, state)| state))
    }

    /// Some of the live files, from a number on.
    pub fn live_files(&self, from: u64) -> io::Result<Vec<(L1Id, FileState)>> {
        self.scan(Key::File(from), Key::File(u64::MAX), FILES_PER_LOOKUP)
    }

    /// Some of the files that are registered or dead, from a number on.
    pub fn unsettled_files(&self, from: u64) -> io::Result<Vec<(L1Id, FileState)>> {
        self.scan(Key::Unsettled(from), Key::Unsettled(u64::MAX), FILES_PER_LOOKUP)
    }

    /// `is_earlier` says that the file is of an earlier incarnation, and so was not registered here.
    pub fn standing(&self, file: L1Id, is_earlier: bool) -> io::Result<Standing> {
        Ok(match self.file(file)? {
            Some(_) => Standing::Known,
            None if self.is_kept(file)? => Standing::NeverRegistered,
            None if is_earlier || file.serial() < self.get(Key::NextFile)?.unwrap_or(0) => {
                Standing::Forgotten
            }
            None => Standing::NeverRegistered,
        })
    }
}

impl Metastore {
    /// A partition's extents, oldest first, for as long as `wanted` says. Blocks.
    pub fn extents_while(
        &self,
        partition: PartitionId,
        mut wanted: impl FnMut(&Extent) -> bool,
    ) -> io::Result<Vec<Extent>> {
        let (mut all, mut size) = (Vec::<Extent>::new(), FIRST_PAGE);
        loop {
            let (from, before) = (all.last().map_or(Offset(0), |last| last.end_offset), all.len());
            let page = self.look(|it| it.extents(partition, from, size))?;
            all.extend(page.into_iter().take_while(&mut wanted));
            if all.len() - before < size {
                return Ok(all);
            }
            size = MAX_PAGE.min(4 * size);
        }
    }

    /// The aborted transactions that overlap `offsets`. Blocks.
    pub fn aborted_in(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> io::Result<Vec<Aborted>> {
        let (mut all, mut next) = (Vec::new(), Some(offsets.start));
        while let Some(from) = next {
            let page = self.look(|it| it.aborted(partition, from, offsets.end))?;
            all.extend(page.aborted);
            next = page.next;
        }
        Ok(all)
    }
}
