//! Extents that a mirror has copied, and the seal that ends those before a promotion.

use std::io;

use alluvion_protocol::PartitionId;
use alluvion_storage::l1::Extent;

use super::{ResumeState, Transaction, keys::Key};
use crate::partition::Aborted;

impl Transaction<'_> {
    /// If the partition is sealed: no file from this number on has been written by its mirror.
    pub fn sealed_at(&self, partition: PartitionId) -> io::Result<Option<u64>> {
        self.get(Key::Sealed(partition))
    }

    pub(super) fn import(
        &mut self,
        extent: Extent,
        resume: &ResumeState,
        aborted: &[Aborted],
    ) -> io::Result<()> {
        if self.sealed_at(extent.partition)?.is_none() && self.append(extent, aborted)? {
            self.put(Key::ResumeState(extent.partition), resume);
        }
        Ok(())
    }

    pub(super) fn seal(&mut self, partition: PartitionId) -> io::Result<bool> {
        if self.sealed_at(partition)?.is_none() && !self.is_dropped(partition)? {
            if self.resume_state(partition)?.producers.first_unstable().is_some() {
                return Ok(false);
            }
            self.put(Key::Sealed(partition), &self.next_file()?);
        }
        Ok(true)
    }
}
