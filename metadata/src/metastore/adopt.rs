//! Changes to a metastore in memory, which only a restore or a rebuild makes: it takes back the L1
//! files that its records do not have.

use std::{collections::BTreeMap, io};

use alluvion_protocol::{Offset, PartitionId};
use alluvion_storage::l1::{Extent, L1Id};
use bytes::Bytes;

use super::{FileState, Head, L1State, Metastore, ResumeState, Transaction, keys::Key};
use crate::{
    checkpoints::{Chain, Tracked},
    partition::Aborted,
};

/// A partition's L1, whole, in the place of what the metastore has of it.
pub struct Adopted {
    pub partition: PartitionId,
    /// Consecutive, and at least one.
    pub extents: Vec<Extent>,
    pub resume: ResumeState,
    pub aborted: Vec<Aborted>,
    /// Whether some of the extents that it had are replaced, perhaps by ones with fewer records.
    pub is_rewritten: bool,
}

#[derive(Default)]
pub struct Adoption {
    pub partitions: Vec<Adopted>,
    /// The bytes in the extents of each file that the metastore did not know.
    pub sizes: BTreeMap<L1Id, u64>,
    /// No file in the bucket has this number, or a greater one.
    pub next_file: u64,
}

const END: Offset = Offset(i64::MAX);

impl Transaction<'_> {
    fn adopt(&mut self, adopted: &Adopted) -> io::Result<()> {
        let Adopted { partition, ref extents, ref resume, ref aborted, is_rewritten } = *adopted;
        for (first, last) in [
            (Key::Extent(partition, Offset(0)), Key::Extent(partition, END)),
            (Key::Time(partition, i64::MIN), Key::Time(partition, i64::MAX)),
            (Key::Aborted(partition, Offset(0)), Key::Aborted(partition, END)),
        ] {
            self.drain(first, last, usize::MAX)?;
        }
        let (old, first) = (self.l1_state(partition)?, extents[0].base_offset);
        let mut l1 = L1State {
            start_offset: old.start_offset.max(first),
            trimmed_offset: old.trimmed_offset.max(first),
            next_offset: extents[extents.len() - 1].end_offset,
            bytes: 0,
            max_timestamp: None,
            generation: old.generation + u64::from(is_rewritten),
        };
        extents.iter().for_each(|extent| self.put_extent(extent, &mut l1));
        aborted.iter().for_each(|it| self.put(Key::Aborted(partition, it.last), it));
        self.put(Key::L1State(partition), &l1);
        self.put(Key::ResumeState(partition), resume);
        if is_rewritten {
            self.uncover(partition, Offset(0)..END)?;
        }
        Ok(())
    }

    /// Makes the live files of L1 those that have extents. The others are left to the sweep.
    fn recount(&mut self, mut sizes: BTreeMap<L1Id, u64>) -> io::Result<()> {
        for (file, state) in
            self.scan::<(L1Id, _)>(Key::File(0), Key::File(u64::MAX), usize::MAX)?
        {
            if let (false, FileState::Live { size, .. }) = (file.is_fragment(), state) {
                sizes.insert(file, size);
                self.delete(Key::File(file.number));
            }
        }
        let mut live = BTreeMap::<L1Id, (u32, u64)>::new();
        for partition in self.partitions()? {
            for extent in self.extents(partition, Offset(0), usize::MAX)? {
                let (extents, bytes) = live.entry(extent.file).or_default();
                (*extents, *bytes) = (*extents + 1, *bytes + extent.size);
            }
        }
        for (file, (extents, bytes)) in live {
            let size = sizes.get(&file).copied().unwrap_or(bytes);
            self.set_file(file, FileState::Live { extents, bytes, size });
        }
        Ok(())
    }

    pub fn next_file(&self) -> io::Result<u64> {
        Ok(self.get(Key::NextFile)?.unwrap_or(0))
    }
}

impl Metastore {
    fn change(
        &self,
        change: impl FnOnce(&mut Transaction<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        self.change_at(self.head().applied, |_, transaction| change(transaction))
    }

    pub fn adopt(&self, Adoption { partitions, sizes, next_file }: Adoption) -> io::Result<()> {
        self.change(|it| partitions.iter().try_for_each(|adopted| it.adopt(adopted)))?;
        self.change(|it| {
            it.put(Key::NextFile, &next_file.max(it.next_file()?));
            if partitions.is_empty() { Ok(()) } else { it.recount(sizes) }
        })
    }

    /// Sees to it that the file is never deleted.
    pub fn keep(&self, file: L1Id) -> io::Result<()> {
        self.change(|it| it.keep(file))
    }

    /// All that a checkpoint would hold.
    pub fn records(&self) -> io::Result<BTreeMap<Bytes, Bytes>> {
        self.look(|it| it.all_records().collect())
    }

    /// One with the same live records, for a group that is founded again at entry `index`. Its numbers
    /// go on from `margin` above these, since the lost replicas may have given out more.
    pub fn successor(&self, index: u64, checkpoints: Chain, margin: u64) -> io::Result<Self> {
        let successor = Self::of_records(self.shard, &BTreeMap::new())?;
        successor.state.write().head = Head { applied: index, changed: index, checkpoints };
        successor.change(|it| it.load(self.records()?.into_iter().collect()))?;
        successor.change(|it| {
            it.put(Key::NextFile, &(it.next_file()? + margin));
            for partition in it.partitions()? {
                let l1 = it.l1_state(partition)?;
                it.put(
                    Key::L1State(partition),
                    &L1State { generation: l1.generation + margin, ..l1 },
                );
            }
            Ok(())
        })?;
        Ok(successor)
    }
}
