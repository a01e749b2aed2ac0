//! The metastore's rules. A file goes from registered to live to dead, or straight to dead.

use std::io;

use alluvion_protocol::PartitionId;
use alluvion_storage::{
    l0::WriterId,
    l1::{Extent, L1Id},
};
use bytes::Bytes;

use super::{Command, FileState, Head, L1State, ResumeState, Transaction, keys::Key};
use crate::{checkpoints::Tracked, partition::Aborted};

impl Transaction<'_> {
    pub(super) fn apply(
        &mut self,
        head: &mut Head,
        index: u64,
        command: Command,
    ) -> io::Result<Bytes> {
        let dead = FileState::Dead { index };
        match command {
            Command::Register { incarnation, writer, count, returns } => {
                let first: u64 = self.get(Key::NextFile)?.unwrap_or(0);
                let numbers = first..first + u64::from(count);
                self.put(Key::NextFile, &numbers.end);
                let files: Vec<_> =
                    numbers.map(|number| L1Id { incarnation, shard: self.shard, number }).collect();
                files
                    .iter()
                    .for_each(|file| self.set_file(*file, FileState::Registered { writer }));
                return Ok(returns.with(&files));
            }
            Command::Commit { file, extents, forget_before_ms, returns } => {
                let offered: Vec<_> = extents.iter().map(|(extent, ..)| *extent).collect();
                if let Some(FileState::Registered { .. }) = self.file(file)? {
                    for (extent, resume, aborted) in extents {
                        self.take_extent(extent, resume, &aborted, forget_before_ms)?;
                    }
                    self.settle(file, &offered, dead)?;
                }
                let l1_states = offered.iter().map(|extent| self.l1_state(extent.partition));
                return Ok(returns.with(&l1_states.collect::<io::Result<Vec<L1State>>>()?));
            }
            Command::Import { file, extents, returns } => {
                let offered: Vec<_> = extents.iter().map(|(extent, ..)| *extent).collect();
                if let Some(FileState::Registered { .. }) = self.file(file)? {
                    for (extent, resume, aborted) in extents {
                        self.import(extent, &resume, &aborted)?;
                    }
                    self.settle(file, &offered, dead)?;
                }
                let taken = offered
                    .iter()
                    .map(|it| Ok(self.is_live(it)?.then_some(self.l1_state(it.partition)?)));
                return Ok(returns.with(&taken.collect::<io::Result<_>>()?));
            }
            Command::Seal(partition, returns) => return Ok(returns.with(&self.seal(partition)?)),
            Command::Swap { file, replacements, returns } => {
                let offered: Vec<_> = replacements.iter().map(|it| it.output).collect();
                if let Some(FileState::Registered { .. }) = self.file(file)? {
                    for replacement in replacements {
                        self.replace(replacement, dead)?;
                    }
                    self.settle(file, &offered, dead)?;
                }
                let taken = offered.iter().map(|extent| self.is_live(extent));
                return Ok(returns.with(&taken.collect::<io::Result<Vec<bool>>>()?));
            }
            Command::Abandon { files } => {
                for file in files {
                    if let Some(FileState::Registered { .. }) = self.file(file)? {
                        self.set_file(file, dead);
                    }
                }
            }
            Command::Restarted { writer: new } => {
                let is_earlier = |writer: WriterId| writer.node == new.node && writer != new;
                let files = self.scan(Key::Unsettled(0), Key::Unsettled(u64::MAX), usize::MAX)?;
                for (file, state) in files {
                    if matches!(state, FileState::Registered { writer } if is_earlier(writer)) {
                        self.set_file(file, dead);
                    }
                }
            }
            Command::Purge(files) => {
                for file in files {
                    if let Some(FileState::Dead { .. }) = self.file(file)? {
                        self.delete(Key::Unsettled(file.number));
                    }
                }
            }
            Command::DropTopic { topic, returns } => {
                return Ok(returns.with(&self.drop_topic(topic, dead)?));
            }
            Command::Start(partition, start) if !self.is_dropped(partition)? => {
                let l1 = self.l1_state(partition)?;
                self.put(
                    Key::L1State(partition),
                    &L1State { start_offset: l1.start_offset.max(start), ..l1 },
                );
            }
            Command::Trim { partition, start, returns } => {
                return Ok(returns.with(&self.trim(partition, start, dead)?));
            }
            Command::Cleaned(partition, cleaned) if !self.is_dropped(partition)? => {
                if cleaned.offset >= self.cleaned(partition)?.offset {
                    self.put(Key::Cleaned(partition), &cleaned);
                }
            }
            Command::Lost(loss) if !self.is_dropped(loss.partition)? => {
                self.put(Key::Loss(loss.partition, loss.offsets.start), &loss);
            }
            Command::Start(..) | Command::Cleaned(..) | Command::Lost(_) => {}
            Command::Fragments(change) => return self.change_fragments(change, dead),
            Command::Keep(file) => self.keep(file)?,
            Command::Load(records) => self.load(records)?,
            Command::Checkpointed(written) => {
                if head.checkpoints.extend(written) {
                    self.mark_checkpointed(head.checkpoints)?;
                }
            }
        }
        Ok(Bytes::new())
    }

    pub fn is_dropped(&self, partition: PartitionId) -> io::Result<bool> {
        Ok(self.get::<()>(Key::Dropped(partition.topic))?.is_some())
    }

    pub(super) fn keep(&mut self, file: L1Id) -> io::Result<()> {
        self.put(Key::Kept(file), &());
        if let Some(FileState::Registered { .. } | FileState::Dead { .. }) = self.file(file)? {
            self.delete(Key::Unsettled(file.number));
        }
        Ok(())
    }

    pub(super) fn set_file(&mut self, file: L1Id, state: FileState) {
        let (live, unsettled) = (Key::File(file.number), Key::Unsettled(file.number));
        let (key, other) =
            if let FileState::Live { .. } = state { (live, unsettled) } else { (unsettled, live) };
        self.put(key, &(file, state));
        self.delete(other);
    }

    /// A registered file lives if any of its extents has just been taken.
    fn settle(&mut self, file: L1Id, offered: &[Extent], dead: FileState) -> io::Result<()> {
        let (mut extents, mut bytes) = (0, 0);
        for extent in offered {
            if self.is_live(extent)? {
                (extents, bytes) = (extents + 1, bytes + extent.size);
            }
        }
        let size = offered.iter().map(|extent| extent.size).sum();
        let live = FileState::Live { extents, bytes, size };
        self.set_file(file, if extents > 0 { live } else { dead });
        Ok(())
    }

    /// Behind all the partition's others.
    pub(super) fn put_extent(&mut self, extent: &Extent, l1: &mut L1State) {
        self.put(Key::of(extent), extent);
        if Some(extent.max_timestamp) > l1.max_timestamp {
            self.put(Key::Time(extent.partition, extent.max_timestamp), &extent.base_offset);
            l1.max_timestamp = Some(extent.max_timestamp);
        }
        l1.bytes += extent.size;
    }

    /// Takes an extent that continues its partition, in a topic that still exists. Returns whether it has.
    pub(super) fn append(&mut self, extent: Extent, aborted: &[Aborted]) -> io::Result<bool> {
        let (partition, l1) = (extent.partition, self.l1_state(extent.partition)?);
        if extent.base_offset != l1.next_offset || self.is_dropped(partition)? {
            return Ok(false);
        }
        let mut l1 = L1State { next_offset: extent.end_offset, ..l1 };
        if extent.end_offset > l1.trimmed_offset {
            aborted.iter().for_each(|it| self.put(Key::Aborted(partition, it.last), it));
            self.put_extent(&extent, &mut l1);
        }
        self.put(Key::L1State(partition), &l1);
        Ok(true)
    }

    fn take_extent(
        &mut self,
        extent: Extent,
        new: ResumeState,
        aborted: &[Aborted],
        forget_before_ms: i64,
    ) -> io::Result<()> {
        let partition = extent.partition;
        if !self.append(extent, aborted)? {
            return Ok(());
        }

        let mut resume = self.resume_state(partition)?;
        resume.epochs = new.epochs;
        resume.producers.merge(new.producers);
        resume.producers.forget(forget_before_ms);
        new.sources.into_iter().for_each(|source| resume.add_source(source));
        self.put(Key::ResumeState(partition), &resume);
        Ok(())
    }
}
