//! Holds a round's L0 objects, each fetched once at most: in memory while they fit, and then on disk.

use std::{collections::BTreeMap, io, ops::Range, sync::Arc};

use alluvion_maintenance::Error;
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::{
    ObjectReader, Parked, Scratch, StoreError,
    l0::{L0Id, L0Object, WriterId},
};
use futures::{StreamExt, stream};

const FETCHES_AT_ONCE: usize = 16;

pub(crate) struct RoundInputs {
    runtime: Runtime,
    places: BTreeMap<L0Id, Parked>,
    /// Objects that are damaged or missing, or that the store did not serve.
    pub lost: BTreeMap<L0Id, StoreError>,
}

impl Drop for RoundInputs {
    /// Freeing a large file takes a while.
    fn drop(&mut self) {
        let (runtime, places) = (self.runtime.clone(), std::mem::take(&mut self.places));
        self.runtime.spawn(async move { runtime.blocking(|| drop(places)).await });
    }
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
    pub(crate) async fn load(&self, mut objects: Vec<L0Object>) -> Result<RoundInputs, Error> {
        let own = objects.iter().map(|it| it.id).filter(|id| id.writer == self.writer_id);
        let (runtime, places) = (self.runtime.clone(), self.scratch.take(own.max()));
        let mut inputs = RoundInputs { runtime, places, lost: BTreeMap::new() };
        objects.retain(|object| !inputs.places.contains_key(&object.id));
        // Cached objects come first, since they would be evicted while the rest are fetched.
        objects.sort_by_cached_key(|object| self.objects.cached_l0(object.id).is_none());
        let mut memory_bytes = 0;
        let start = |object: L0Object| {
            memory_bytes += object.size as usize;
            let parked = self.clone().park(object, memory_bytes <= self.budget.round_inputs_bytes);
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
        result.map(|()| inputs)
    }

    async fn park(self, object: L0Object, fits_memory: bool) -> Result<Parked, Error> {
        let cached = self.objects.cached_l0(object.id);
        let _memory = self.budget.uploads.reserve(object.size as usize).await;
        let bytes = match cached {
            Some(bytes) => bytes,
            None => self.objects.fetch_l0(object).await?,
        };
        if fits_memory {
            return Ok(bytes.into());
        }
        Ok(self.runtime.blocking(move || self.scratch.write(&bytes)).await?)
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
        self.places[&id].view(range, buffer)
    }
}
