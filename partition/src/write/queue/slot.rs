//! What waits in a partition's queue: batches that share an upload, or that go inline together.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use alluvion_metadata::partition::Source;
use alluvion_protocol::{LeaderEpoch, batch::BatchInfo};
use alluvion_replication::Wal;
use alluvion_runtime::Reservation;
use alluvion_storage::l0::{L0Id, L0Object};
use bytes::Bytes;
use tokio::sync::{SetOnce, oneshot};

use crate::{AppendError, Appended, SendOrder, write::lanes::Lanes};

pub(crate) struct Upload {
    pub id: L0Id,
    /// `None` if it failed.
    result: SetOnce<Option<L0Object>>,
    /// How many queues have this upload at their head.
    awaited_by: AtomicUsize,
}

impl Upload {
    pub fn new(id: L0Id) -> Self {
        Self { id, result: SetOnce::new(), awaited_by: AtomicUsize::new(0) }
    }

    pub fn finish(&self, object: Option<L0Object>, wal: &Wal) {
        if object.is_some() {
            wal.expect_appends(self.awaited_by.load(Ordering::Relaxed));
        }
        let _ = self.result.set(object);
    }

    pub async fn ended(&self) -> Option<L0Object> {
        *self.result.wait().await
    }

    /// Waits for the end, or for `interruption`. `appends_here` says that this broker's own log will get the
    /// placeholder as soon as it ends.
    pub(super) async fn await_end(&self, appends_here: bool, interruption: impl Future) {
        self.awaited_by.fetch_add(appends_here.into(), Ordering::Relaxed);
        tokio::select! {
            biased;
            _ = self.ended() => {}
            _ = interruption => {
                self.awaited_by.fetch_sub(appends_here.into(), Ordering::Relaxed);
            }
        }
    }
}

pub(crate) struct Waiter {
    pub position: u32,
    pub info: BatchInfo,
    /// Whether its producer answers each acknowledgement with another request to this partition alone.
    pub is_streaming: bool,
    pub order: Arc<SendOrder>,
    pub reply: oneshot::Sender<Result<Appended, AppendError>>,
}

pub(crate) enum Carrier {
    Upload(Arc<Upload>),
    /// Each batch, with its request's memory.
    Inline(Vec<(Bytes, Arc<Reservation>)>),
}

pub(crate) struct Slot {
    pub carrier: Carrier,
    pub leader_epoch: LeaderEpoch,
    pub waiters: Vec<Waiter>,
    pub lanes: Lanes,
}

impl Slot {
    pub(super) fn is_ready(&self) -> bool {
        match &self.carrier {
            Carrier::Upload(upload) => upload.result.initialized(),
            Carrier::Inline(_) => true,
        }
    }

    pub(super) fn streaming(&self) -> usize {
        self.waiters.iter().filter(|waiter| waiter.is_streaming).count()
    }

    pub(super) fn inline_bytes(&self) -> u32 {
        let last = self.waiters.last().filter(|_| matches!(self.carrier, Carrier::Inline(_)));
        last.map_or(0, |last| last.position + last.info.size)
    }

    /// Takes in the next slot if both are inline, and gives it back if not.
    pub(super) fn absorb(&mut self, next: Self) -> Option<Self> {
        let start = self.inline_bytes();
        match (&mut self.carrier, next) {
            (
                Carrier::Inline(batches),
                Self { carrier: Carrier::Inline(more), leader_epoch, waiters, lanes },
            ) if leader_epoch == self.leader_epoch => {
                batches.extend(more);
                self.lanes.add(lanes);
                self.waiters.extend(
                    waiters.into_iter().map(|it| Waiter { position: start + it.position, ..it }),
                );
                None
            }
            (_, next) => Some(next),
        }
    }
}

impl Carrier {
    /// `None` if the upload has failed.
    pub(super) fn source(&self) -> Option<Source> {
        match self {
            Self::Upload(upload) => upload.result.get().copied().flatten().map(Source::L0),
            Self::Inline(batches) if batches.len() == 1 => {
                Some(Source::Inline(batches[0].0.clone()))
            }
            Self::Inline(batches) => Some(Source::Inline(
                Vec::from_iter(batches.iter().map(|(batch, _)| &batch[..])).concat().into(),
            )),
        }
    }
}
