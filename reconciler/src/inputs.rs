//! Holds a round's L0 objects, each fetched once at most: in memory while they fit, and then on disk. Of an
//! object that is mostly for other leaders, only this one's part is fetched.

use std::{collections::BTreeMap, io, ops::Range, sync::Arc};

use alluvion_maintenance::Error;
use alluvion_metadata::partition::{Placed, Run};
use alluvion_protocol::envelope::FormatError;
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::{
    ObjectReader, Parked, Scratch, StoreError,
    l0::{L0Id, L0Object, WriterId},
};
use bytes::Bytes;
use futures::{StreamExt, stream};

use crate::plan::Stretch;

const FETCHES_AT_ONCE: usize = 16;

pub(crate) struct RoundInputs {
    /// Each with the position in its object at which it begins.
    places: BTreeMap<L0Id, (usize, Parked)>,
    /// Objects that are damaged or missing, or that the store did not serve.
    pub lost: BTreeMap<L0Id, StoreError>,
}

#[derive(Clone)]
pub struct InputLoader {
    pub runtime: Runtime,
    pub budget: Budget,
    pub objects: Arc<ObjectReader>,
    pub scratch: Arc<Scratch>,
    pub writer_id: WriterId,
}

impl InputLoader {
    /// `backlog` has the runs that are wanted of `objects`.
    pub(crate) async fn load(
        &self,
        mut objects: Vec<L0Object>,
        backlog: &[Stretch],
    ) -> Result<RoundInputs, Error> {
        let own = objects.iter().map(|it| it.id).filter(|id| id.writer == self.writer_id);
        let kept = self.scratch.take(own.max()).into_iter().map(|(id, parked)| (id, (0, parked)));
        let mut inputs = RoundInputs { places: kept.collect(), lost: BTreeMap::new() };
        objects.retain(|object| !inputs.places.contains_key(&object.id));
        // Cached objects come first, since they would be evicted while the rest are fetched.
        objects.sort_by_cached_key(|object| self.objects.cached_l0(object.id).is_none());
        let (mut memory_bytes, mut wanted) = (0, BTreeMap::<_, Vec<_>>::new());
        for run in backlog.iter().flat_map(|stretch| &stretch.runs) {
            if let Some(object) = run.object().filter(|it| !inputs.places.contains_key(&it.id)) {
                wanted.entry(object.id).or_default().push(run.clone());
            }
        }
        let start = |object: L0Object| {
            memory_bytes += object.size as usize;
            let runs = wanted.remove(&object.id).unwrap_or_default();
            let parked =
                self.clone().park(object, runs, memory_bytes <= self.budget.round_inputs_bytes);
            self.runtime.start(async move { (object.id, parked.await) })
        };
        let mut parked = stream::iter(objects).map(start).buffer_unordered(FETCHES_AT_ONCE);
        let (mut result, mut unserved) = (Ok(()), 0);
        while result.is_ok()
            && let Some((id, place)) = parked.next().await
        {
            match place {
                Ok(place) => drop(inputs.places.insert(id, place)),
                // A few objects hold up only their own partitions. More mean that the store is down.
                Err(Error::Store(error)) if error.is_loss() || unserved < FETCHES_AT_ONCE => {
                    unserved += usize::from(!error.is_loss());
                    inputs.lost.insert(id, error);
                }
                Err(error) => result = Err(error),
            }
        }
        self.scratch.close_file();
        let scratch = self.scratch.clone();
        self.runtime.blocking(move || scratch.free_idle_files()).await;
        result.map(|()| inputs)
    }

    async fn park(
        self,
        object: L0Object,
        runs: Vec<Arc<Run>>,
        fits_memory: bool,
    ) -> Result<(usize, Parked), Error> {
        let cached = self.objects.cached_l0(object.id);
        let _memory = self.budget.uploads.reserve(object.size as usize).await;
        let (start, bytes) = match cached {
            Some(bytes) => (0, bytes),
            None => self.fetch(object, &runs).await?,
        };
        if fits_memory {
            return Ok((start, bytes.into()));
        }
        Ok((start, self.runtime.blocking(move || self.scratch.write(&bytes)).await?))
    }

    /// A part of an object is checked by its batches' own checksums.
    async fn fetch(
        &self,
        object: L0Object,
        runs: &[Arc<Run>],
    ) -> Result<(usize, Bytes), StoreError> {
        let part = Placed::span(runs.iter().flat_map(|run| &run.batches));
        let Some(part) = part.filter(|part| part.len() < object.size as usize / 2) else {
            return Ok((0, self.objects.fetch_l0(object).await?));
        };
        let bytes = self.objects.fetch_part_of_l0(object.id, part.clone()).await?;
        let is_sound = |run: &Arc<Run>| {
            run.checked(&bytes[run.range().start - part.start..]).all(|batch| batch.is_some())
        };
        match runs.iter().all(is_sound) {
            true => Ok((part.start, bytes)),
            false => Err(StoreError::damaged(object.id, FormatError::Checksum)),
        }
    }
}

impl RoundInputs {
    /// May block.
    pub fn read<'a>(
        &'a self,
        id: L0Id,
        range: Range<usize>,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<&'a [u8]> {
        let (start, place) = &self.places[&id];
        place.view(range.start - start..range.end - start, buffer)
    }
}
