//! The read path: L1 up to the reconciled offset; past it, the cache or else L0.

mod aborted;
pub(crate) mod borrowed;
mod offsets;
mod time;

use std::sync::Arc;

use alluvion_metadata::{
    metastore::{Metastore, Query},
    partition::{Contents, Run},
};
use alluvion_protocol::{
    Offset,
    batch::{self, PREFIX_BYTES},
    builder,
    chunks::Chunks,
};
use alluvion_replication::{CallError, Replicated};
use alluvion_runtime::Runtime;
use alluvion_storage::{Gather, ObjectReader, StoreError, Urgency, l1::Extent};
use bytes::Bytes;
use kafka_protocol::ResponseError;

use crate::Replica;

/// The most L0 objects that one read fetches, side by side.
const MAX_L0_FETCHES: usize = 16;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the metastore is unavailable: {0}")]
    Metastore(#[from] CallError),
    /// The topic has just been deleted.
    #[error("the metastore has no extent for offset {0}")]
    NoExtent(Offset),
    #[error("the mirror has not read its source's newest checkpoints")]
    NoLender,
}

impl ReadError {
    /// What a consumer is told. Clients retry a storage error in silence, and show the other to the application.
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Store(error) if error.is_loss() => ResponseError::CorruptMessage,
            _ => ResponseError::KafkaStorageError,
        }
    }
}

/// The runs from the one that holds `gather.next`, as far as the gather will reach.
fn runs_for<'a>(runs: impl Iterator<Item = &'a Arc<Run>>, gather: &Gather) -> Vec<Arc<Run>> {
    let mut pending = 0;
    let runs = runs.take_while(|run| {
        let wanted = run.batches.iter().filter(|batch| batch.end_offset() > gather.next);
        let mut wanted = wanted.peekable();
        let fits = wanted.peek().is_some_and(|it| gather.fits(pending, it.base_offset, &it.info));
        pending += wanted.map(|batch| batch.info.size as usize).sum::<usize>();
        fits
    });
    runs.cloned().collect()
}

/// Returns whether the whole run fitted.
fn take_run(run: &Run, object: &Bytes, gather: &mut Gather) -> bool {
    let first = run.batches.partition_point(|batch| batch.end_offset() <= gather.next);
    run.batches[first..].iter().all(|batch| {
        let fits = gather.fits(0, batch.base_offset, &batch.info);
        if fits && batch.info.is_empty() {
            gather.skip_to(batch.end_offset());
        } else if fits {
            let prefix = batch::prefix(batch.base_offset, batch.info.size, run.leader_epoch);
            gather.records.copy(&prefix);
            gather.records.share(object.slice(batch.range()).split_off(PREFIX_BYTES));
            gather.next = batch.end_offset();
        }
        fits
    })
}

/// Reads one partition.
pub struct Reader {
    pub(crate) replica: Arc<Replica>,
    pub(crate) runtime: Runtime,
    pub(crate) objects: Arc<ObjectReader>,
    pub(crate) metastore: Replicated<Metastore>,
    pub(crate) lenders: Arc<borrowed::Lenders>,
}

impl Reader {
    /// Gathers batches from `gather.next` on. It may stop short of both the size and the end, but
    /// goes on through offsets without records for as long as `urgency` lets it.
    pub async fn read(&self, gather: &mut Gather, urgency: Urgency) -> Result<(), ReadError> {
        self.read_from(true, gather, urgency).await
    }

    pub(crate) async fn read_from(
        &self,
        recent: bool,
        gather: &mut Gather,
        urgency: Urgency,
    ) -> Result<(), ReadError> {
        loop {
            let from = gather.next;
            let mut result = self.read_once(recent, gather, urgency).await;
            if gather.records.is_empty() && self.may_have_moved(&result).await? {
                result = self.read_once(recent, gather, urgency).await;
            }
            // An error that came after some records is met again by the next read.
            if !gather.records.is_empty() {
                return Ok(());
            }
            self.reported(result)?;
            if gather.next == from || gather.next >= gather.before {
                return Ok(());
            }
        }
    }

    /// An empty batch that takes a consumer to `end`, when no record is left before that.
    pub fn gap_before(&self, end: Offset) -> Chunks {
        let (last, gap, mut chunks) = (Offset(end.0 - 1), builder::gap(1), Chunks::default());
        chunks.copy(&batch::prefix(last, gap.len() as u32, self.replica.log().epoch_at(last)));
        chunks.copy(&gap[PREFIX_BYTES..]);
        chunks
    }

    /// A missing object may just have been replaced, or this replica be behind. So the offset is looked
    /// up afresh, before a consumer is told of a loss.
    async fn may_have_moved<T>(&self, result: &Result<T, ReadError>) -> Result<bool, ReadError> {
        let missing = matches!(result, Err(ReadError::Store(StoreError::Missing { .. })));
        if missing {
            self.catch_up_with_lender().await?;
            self.replica.machine.extents.lock().clear();
            self.replica.confirm().await?;
        }
        Ok(missing)
    }

    fn reported<T>(&self, result: Result<T, ReadError>) -> Result<T, ReadError> {
        result.inspect_err(|error| match error {
            ReadError::Store(error) if error.is_loss() => self.replica.report_loss(error),
            error => tracing::warn!(%error, "a read failed"),
        })
    }

    /// With `recent`, runs that have just been reconciled are still read from the tail cache.
    async fn read_once(
        &self,
        recent: bool,
        gather: &mut Gather,
        urgency: Urgency,
    ) -> Result<(), ReadError> {
        if let Some(store) = self.replica.machine.offsets.get() {
            offsets::read(store, gather);
            return Ok(());
        }
        let reader = &self.objects;
        let recent = {
            let runs = &self.replica.machine.state.lock().recent;
            let from = runs.partition_point(|run| run.end_offset() <= gather.next);
            let holds_it =
                recent && runs.get(from).is_some_and(|run| run.base_offset() <= gather.next);
            if holds_it { runs_for(runs[from..].iter(), gather) } else { Vec::new() }
        };
        for run in recent {
            let cached = match run.contents() {
                Contents::L0(object) => reader.cached_l0(object.id),
                Contents::Inline(bytes) => Some(bytes),
            };
            match cached {
                Some(object) if take_run(&run, &object, gather) => {}
                None if gather.records.is_empty() => break,
                _ => return Ok(()),
            }
        }
        let runs = {
            let log = self.replica.log();
            let from = log.runs.partition_point(|run| run.end_offset() <= gather.next);
            (gather.next >= log.reconciled_offset).then(|| runs_for(log.runs.range(from..), gather))
        };
        match runs {
            Some(runs) => self.read_l0(runs, gather, urgency).await,
            None if !gather.records.is_empty() => Ok(()),
            None => {
                let extents = self.extents_from(gather.next).await?;
                Ok(self.l1_objects()?.read_l1(&extents, gather, urgency).await?)
            }
        }
    }

    async fn read_l0(
        &self,
        runs: Vec<Arc<Run>>,
        gather: &mut Gather,
        urgency: Urgency,
    ) -> Result<(), ReadError> {
        let reader = &self.objects;
        let mut fetches = 0;
        let runs = runs.iter().take_while(|run| {
            if let Some(object) =
                run.object().filter(|object| reader.cached_l0(object.id).is_none())
            {
                fetches += 1;
                reader.read_l0_ahead(object);
            }
            fetches <= MAX_L0_FETCHES
        });
        for run in runs.collect::<Vec<_>>() {
            match self.bytes_of(run, urgency.given_first(gather.records.is_empty())).await? {
                Some(object) if take_run(run, &object, gather) => {}
                _ => break,
            }
        }
        Ok(())
    }

    async fn bytes_of(&self, run: &Run, urgency: Urgency) -> Result<Option<Bytes>, StoreError> {
        match run.contents() {
            Contents::L0(object) => self.objects.l0(object, urgency).await,
            Contents::Inline(bytes) => Ok(Some(bytes)),
        }
    }

    async fn extents_from(&self, offset: Offset) -> Result<Vec<Extent>, ReadError> {
        let cached = self.replica.machine.extents.lock().from(offset);
        if !cached.is_empty() {
            return Ok(cached);
        }
        let (l1, extents) = self.look_up(|id, to| Query::Extents(id, offset, to)).await?;
        if extents.first().is_none_or(|first| first.base_offset > offset) {
            return Err(ReadError::NoExtent(offset));
        }
        self.replica.machine.extents.lock().add(l1.generation, &extents);
        Ok(extents)
    }
}
