//! The ways in which extents go: replaced, trimmed, or dropped with their topic.

use std::io;

use alluvion_protocol::{Offset, PartitionId, TopicId, envelope};
use alluvion_storage::l1::{Extent, L1Id};
use serde::{Deserialize, Serialize};

use super::{FileState, L1State, Transaction, keys::Key};

/// Keeps one entry's work small, however large the topic.
const KEYS_PER_DROP: usize = 2000;

/// One extent in the place of consecutive others, with the same span of offsets.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replacement {
    /// Each input's end offset and file.
    pub inputs: Vec<(Offset, L1Id)>,
    pub output: Extent,
    /// Whether records have been removed.
    pub drops_records: bool,
    /// The abort markers among them.
    pub forgets: Vec<Offset>,
}

impl Transaction<'_> {
    /// A file dies with its last extent.
    fn release(&mut self, extent: &Extent, dead: FileState) -> io::Result<()> {
        let state = match self.file(extent.file)? {
            Some(FileState::Live { extents: extents @ 2.., bytes, size }) => {
                FileState::Live { extents: extents - 1, bytes: bytes - extent.size, size }
            }
            _ if self.is_kept(extent.file)? => {
                self.delete(Key::File(extent.file.number));
                return Ok(());
            }
            _ => dead,
        };
        self.set_file(extent.file, state);
        Ok(())
    }

    /// Does nothing unless all the inputs are still there.
    pub(super) fn replace(&mut self, replacement: Replacement, dead: FileState) -> io::Result<()> {
        let Replacement { inputs: named, output, drops_records, forgets } = replacement;
        let (partition, mut next, mut inputs) = (output.partition, output.base_offset, Vec::new());
        for (end, file) in named {
            match self.get::<Extent>(Key::Extent(partition, Offset(end.0 - 1)))? {
                Some(input) if (input.base_offset, input.file) == (next, file) => {
                    inputs.push(input)
                }
                _ => return Ok(()),
            }
            next = end;
        }
        if next != output.end_offset || self.is_dropped(partition)? {
            return Ok(());
        }
        let (mut l1, mut indexed) = (self.l1_state(partition)?, None);
        for input in &inputs {
            self.delete(Key::of(input));
            self.release(input, dead)?;
            l1.bytes -= input.size;
            let time = Key::Time(partition, input.max_timestamp);
            if self.get(time)? == Some(input.base_offset) {
                self.delete(time);
                indexed = Some(time);
            }
        }
        // Even if that record has gone: the time may hide later extents from the index.
        indexed.inspect(|time| self.put(*time, &output.base_offset));
        forgets.into_iter().for_each(|marker| self.delete(Key::Aborted(partition, marker)));
        self.put(Key::of(&output), &output);
        l1.bytes += output.size;
        l1.generation += u64::from(drops_records);
        self.put(Key::L1State(partition), &l1);
        if drops_records {
            self.uncover(partition, output.base_offset..output.end_offset)?;
        }
        Ok(())
    }

    /// Removes up to [`KEYS_PER_DROP`] extents, and returns them.
    fn remove_extents(
        &mut self,
        first: Key,
        last: Key,
        dead: FileState,
    ) -> io::Result<Vec<Extent>> {
        let stored = self.drain(first, last, KEYS_PER_DROP)?;
        let extents =
            stored.iter().map(|it| envelope::decode(it)).collect::<Result<Vec<_>, _>>()?;
        extents.iter().try_for_each(|extent| self.release(extent, dead))?;
        Ok(extents)
    }

    pub(super) fn trim(
        &mut self,
        partition: PartitionId,
        start: Offset,
        dead: FileState,
    ) -> io::Result<Option<L1State>> {
        let mut l1 = self.l1_state(partition)?;
        if start.0 == 0 || self.is_dropped(partition)? {
            return Ok(Some(l1));
        }
        let (first, last) = (Offset(0), Offset(start.0 - 1));
        let removed =
            self.remove_extents(Key::Extent(partition, first), Key::Extent(partition, last), dead)?;
        let (first, last) = (Key::Aborted(partition, first), Key::Aborted(partition, last));
        let aborted = self.drain(first, last, KEYS_PER_DROP)?;
        l1.trimmed_offset = l1.trimmed_offset.max(start);
        l1.bytes -= removed.iter().map(|extent| extent.size).sum::<u64>();
        self.put(Key::L1State(partition), &l1);
        // The latest time of those removed stays in the index: it may hide later extents from it.
        if let Some(latest) =
            removed.iter().map(|it| it.max_timestamp).max().filter(|at| *at > i64::MIN)
        {
            let time = |timestamp| Key::Time(partition, timestamp);
            self.drain(time(i64::MIN), time(latest - 1), KEYS_PER_DROP)?;
        }
        Ok((removed.len().max(aborted.len()) < KEYS_PER_DROP).then_some(l1))
    }

    pub(super) fn drop_topic(&mut self, topic: TopicId, dead: FileState) -> io::Result<bool> {
        self.put(Key::Dropped(topic), &());
        let (first, last) =
            (PartitionId { topic, index: 0 }, PartitionId { topic, index: i32::MAX });
        let (start, end) = (Offset(0), Offset(i64::MAX));
        let mut most =
            self.remove_extents(Key::Extent(first, start), Key::Extent(last, end), dead)?.len();
        for (from, to) in [
            (Key::Time(first, i64::MIN), Key::Time(last, i64::MAX)),
            (Key::Aborted(first, start), Key::Aborted(last, end)),
            (Key::Loss(first, start), Key::Loss(last, end)),
            (Key::L1State(first), Key::L1State(last)),
            (Key::ResumeState(first), Key::ResumeState(last)),
            (Key::Cleaned(first), Key::Cleaned(last)),
            (Key::Sealed(first), Key::Sealed(last)),
        ] {
            most = most.max(self.drain(from, to, KEYS_PER_DROP)?.len());
        }
        Ok(self.define(topic, None, dead)? && most < KEYS_PER_DROP)
    }
}
