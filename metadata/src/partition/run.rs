//! Batches that have their offsets, and are not in L1 yet.

use alluvion_protocol::{
    ClusterEpoch, LeaderEpoch, Offset,
    batch::{Batch, BatchInfo},
    builder,
    transaction::Marker,
};
use alluvion_storage::l0::{L0Id, L0Object};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub base_offset: Offset,
    pub position: u32,
    pub info: BatchInfo,
}

impl Placed {
    /// Places a batch that the log has built itself.
    pub(super) fn inline(base_offset: Offset, batch: &[u8]) -> Self {
        let info = Batch::first(batch).expect("we have just built the batch").info;
        Self { base_offset, position: 0, info }
    }
    pub fn end_offset(&self) -> Offset {
        self.base_offset + self.info.offsets
    }

    pub fn range(&self) -> std::ops::Range<usize> {
        self.position as usize..self.position as usize + self.info.size as usize
    }

    /// The part of one object that has all of these batches, in whatever order they come.
    pub fn span<'a>(batches: impl IntoIterator<Item = &'a Self>) -> Option<std::ops::Range<usize>> {
        batches.into_iter().map(Self::range).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    L0(L0Object),
    Inline(Bytes),
    /// With the floor that it met, which it holds: its outcome is in an object from then on.
    Marker(Marker, Option<ClusterEpoch>),
    /// An empty batch, in the place of records that are lost.
    Gap,
    /// From version 2: batches that came inline, and have been copied to this object since.
    Copied(L0Object),
}

/// Where the bytes are that a run's positions count in.
pub enum Contents {
    L0(L0Object),
    Inline(Bytes),
}

/// The accepted batches of one entry's source: at least one.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub source: Source,
    pub leader_epoch: LeaderEpoch,
    pub appended_at_ms: i64,
    pub batches: Vec<Placed>,
}

impl Run {
    /// The object that the batches were appended from. A copy does not count: it is written later, so its
    /// place among its writer's objects says nothing of the batches' place in the log.
    pub fn uploaded_in(&self) -> Option<L0Id> {
        if let Source::L0(object) = self.source { Some(object.id) } else { None }
    }

    pub fn is_inline(&self) -> bool {
        matches!(self.source, Source::Inline(_))
    }

    pub fn object(&self) -> Option<L0Object> {
        match self.source {
            Source::L0(object) | Source::Copied(object) => Some(object),
            Source::Inline(_) | Source::Marker(..) | Source::Gap => None,
        }
    }

    /// The oldest epoch of L0 that a restore needs for it.
    pub(super) fn holds(&self) -> Option<ClusterEpoch> {
        match self.source {
            Source::Marker(_, floor) => floor,
            _ => Some(self.object()?.id.epoch),
        }
    }

    pub fn contents(&self) -> Contents {
        match self.source {
            Source::L0(object) | Source::Copied(object) => Contents::L0(object),
            Source::Inline(ref bytes) => Contents::Inline(bytes.clone()),
            Source::Marker(marker, _) => Contents::Inline(marker.batch(self.appended_at_ms)),
            Source::Gap => Contents::Inline(builder::gap(self.batches[0].info.offsets)),
        }
    }

    pub fn base_offset(&self) -> Offset {
        self.batches[0].base_offset
    }

    pub fn end_offset(&self) -> Offset {
        self.batches[self.batches.len() - 1].end_offset()
    }

    /// Where its batches lie in its [`Contents`]. A restore may have put them in another order than that has.
    pub fn range(&self) -> std::ops::Range<usize> {
        Placed::span(&self.batches).unwrap_or_default()
    }

    /// Its batches at their offsets, given the bytes of [`Self::range`]. One that is damaged is `None`.
    pub fn checked<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = Option<Batch<'a>>> {
        let (start, leader_epoch) = (self.range().start, self.leader_epoch);
        self.batches.iter().map(move |placed| {
            let batch =
                Batch::first(&bytes[placed.range().start - start..placed.range().end - start])?;
            let is_sound =
                batch.info == BatchInfo { transaction: None, ..placed.info } && batch.crc_matches();
            is_sound.then_some(Batch { base_offset: placed.base_offset, leader_epoch, ..batch })
        })
    }

    pub fn size(&self) -> u64 {
        self.batches.iter().map(|batch| u64::from(batch.info.size)).sum()
    }

    pub(super) fn inline_bytes(&self) -> usize {
        if let Source::Inline(bytes) = &self.source { bytes.len() } else { 0 }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + 32 + self.batches.len() * size_of::<Placed>()
    }
}
