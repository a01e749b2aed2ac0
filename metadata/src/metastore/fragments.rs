//! The search fragments of this shard's partitions, by topic. Their files are registered, die and
//! are collected as L1's are.

mod values;

use std::{io, ops::Range};

use alluvion_protocol::{Incarnation, Offset, PartitionId, TopicId, envelope, search::Layout};
use alluvion_replication::Returns;
use alluvion_storage::{l0::WriterId, l1::L1Id};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{FileState, Transaction, keys::Key};

pub use values::{Catalog, Coverage, Footer, Fragment, Share, Stretch};

/// Keeps one entry's work, and one scan's memory, small.
const KEYS_AT_ONCE: usize = 256;

/// Each is safe to send again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Change {
    /// Names a fragment about to be uploaded.
    Register { incarnation: Incarnation, writer: WriterId, returns: Returns<L1Id> },
    /// Drops some of the topic's fragments, unless they have this layout. Answered with whether
    /// that was all.
    Define(TopicId, Option<Layout>, Returns<bool>),
    /// Answered with whether it was made just now.
    Edit(Edit, Returns<bool>),
}

/// It is made whole or not at all.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Edit {
    pub topic: TopicId,
    /// Of the catalog that it was planned on. Any other refuses it, which fences a stale leader.
    pub version: u64,
    pub added: Vec<Fragment>,
    pub removed: Vec<L1Id>,
    /// It goes one level down as it is.
    pub moved: Option<L1Id>,
    /// What has been indexed, by partition.
    pub covered: Vec<(i32, Stretch)>,
}

impl Transaction<'_> {
    pub fn catalog(&self, topic: TopicId) -> io::Result<Option<Catalog>> {
        self.get(Key::Catalog(topic))
    }

    pub fn catalogs(&self) -> io::Result<Vec<Catalog>> {
        let (first, last) = (TopicId::fixed(0), TopicId::fixed(u128::MAX));
        self.scan(Key::Catalog(first), Key::Catalog(last), usize::MAX)
    }

    pub fn coverage(&self, partition: PartitionId) -> io::Result<Coverage> {
        Ok(self.get(Key::Coverage(partition))?.unwrap_or_default())
    }

    /// Some of a topic's fragments, from a file's number on.
    pub fn fragments(&self, topic: TopicId, from: u64) -> io::Result<Vec<Fragment>> {
        self.scan(Key::Fragment(topic, from), Key::Fragment(topic, u64::MAX), KEYS_AT_ONCE)
    }

    pub fn fragment(&self, topic: TopicId, file: L1Id) -> io::Result<Option<Fragment>> {
        let found: Option<Fragment> = self.get(Key::Fragment(topic, file.number))?;
        Ok(found.filter(|fragment| fragment.file == file))
    }

    /// Versions come from the files' counter, so none recurs when a catalog is made anew.
    fn next_number(&mut self) -> io::Result<u64> {
        let number: u64 = self.get(Key::NextFile)?.unwrap_or(0);
        self.put(Key::NextFile, &(number + 1));
        Ok(number)
    }

    pub(super) fn change_fragments(
        &mut self,
        change: Change,
        dead: FileState,
    ) -> io::Result<Bytes> {
        Ok(match change {
            Change::Register { incarnation, writer, returns } => {
                let file = L1Id::of_fragment(incarnation, self.shard, self.next_number()?);
                self.set_file(file, FileState::Registered { writer });
                returns.with(&file)
            }
            Change::Define(topic, layout, returns) => {
                returns.with(&self.define(topic, layout, dead)?)
            }
            Change::Edit(edit, returns) => returns.with(&self.edit(edit, dead)?),
        })
    }

    pub(super) fn define(
        &mut self,
        topic: TopicId,
        layout: Option<Layout>,
        dead: FileState,
    ) -> io::Result<bool> {
        let (first, last) =
            (PartitionId { topic, index: 0 }, PartitionId { topic, index: i32::MAX });
        let layout = if self.is_dropped(first)? { None } else { layout };
        match self.catalog(topic)? {
            None if layout.is_none() => return Ok(true),
            Some(catalog) if layout.is_some() && catalog.layout == layout => return Ok(true),
            _ => {}
        }
        let fragments =
            self.drain(Key::Fragment(topic, 0), Key::Fragment(topic, u64::MAX), KEYS_AT_ONCE)?;
        for fragment in &fragments {
            self.set_file(envelope::decode::<Fragment>(fragment)?.file, dead);
        }
        let coverages = self.drain(Key::Coverage(first), Key::Coverage(last), KEYS_AT_ONCE)?;
        let is_empty = fragments.len().max(coverages.len()) < KEYS_AT_ONCE;
        if is_empty && layout.is_none() {
            self.delete(Key::Catalog(topic));
        } else {
            let (layout, version) = (layout.filter(|_| is_empty), self.next_number()?);
            self.put(Key::Catalog(topic), &Catalog { topic, layout, version });
        }
        Ok(is_empty)
    }

    fn edit(&mut self, edit: Edit, dead: FileState) -> io::Result<bool> {
        let Edit { topic, version, added, removed, moved, covered } = edit;
        let mut registered = Vec::new();
        for fragment in &added {
            if let Some(FileState::Registered { .. }) = self.file(fragment.file)? {
                registered.push(fragment.file);
            }
        }
        let is_current = |it: &Catalog| it.version == version && it.layout.is_some();
        let Some(catalog) =
            self.catalog(topic)?.filter(|it| is_current(it) && registered.len() == added.len())
        else {
            registered.into_iter().for_each(|file| self.set_file(file, dead));
            return Ok(false);
        };
        for file in removed {
            self.delete(Key::Fragment(topic, file.number));
            self.set_file(file, dead);
        }
        for fragment @ &Fragment { file, size, .. } in &added {
            self.put(Key::Fragment(topic, file.number), fragment);
            self.set_file(file, FileState::Live { extents: 1, bytes: size, size });
        }
        if let Some(file) = moved
            && let Some(fragment) = self.fragment(topic, file)?
        {
            let level = fragment.level.saturating_add(1);
            self.put(Key::Fragment(topic, file.number), &Fragment { level, ..fragment });
        }
        for (index, stretch) in covered {
            let partition = PartitionId { topic, index };
            let (l1, mut coverage) = (self.l1_state(partition)?, self.coverage(partition)?);
            // Otherwise records may have been removed since they were read, and its rows are void.
            if l1.generation == stretch.generation {
                coverage.add(stretch);
                coverage.remove(Offset(0)..l1.start_offset);
                self.put(Key::Coverage(partition), &coverage);
            }
        }
        let version = self.next_number()?;
        self.put(Key::Catalog(topic), &Catalog { version, ..catalog });
        Ok(true)
    }

    /// Records have left these offsets. So their rows are void, until they are indexed again.
    pub(super) fn uncover(
        &mut self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> io::Result<()> {
        if let Some(mut coverage) = self.get::<Coverage>(Key::Coverage(partition))? {
            coverage.remove(offsets);
            self.put(Key::Coverage(partition), &coverage);
        }
        Ok(())
    }
}
