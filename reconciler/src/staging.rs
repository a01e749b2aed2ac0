//! Holds a round's L0 objects, each fetched once at most: in memory while they fit, and then on disk.

use std::{collections::BTreeMap, io, ops::Range, sync::Arc};

use alluvion_partition::Services;
use alluvion_storage::{
    Parked, StoreError,
    l0::{L0Id, L0Object},
};
use futures::{StreamExt, stream};

use crate::Error;

const FETCHES_AT_ONCE: usize = 16;

pub(crate) struct Staging {
    services: Arc<Services>,
    places: BTreeMap<L0Id, Parked>,
    /// Objects that are damaged or missing, or that the store did not serve.
    pub lost: BTreeMap<L0Id, StoreError>,
}

impl Drop for Staging {
    /// Freeing a large file takes a while.
    fn drop(&mut self) {
        let (runtime, places) = (self.services.runtime.clone(), std::mem::take(&mut self.places));
        self.services.runtime.spawn(async move { runtime.blocking(|| drop(places)).await });
    }
}

impl Staging {
    pub async fn load(services: &Arc<Services>, objects: Vec<L0Object>) -> Result<Self, Error> {
        let own = objects.iter().map(|it| it.id).filter(|id| id.writer == services.writer_id);
        let places = services.scratch.take(own.max());
        let mut staging = Self { services: services.clone(), places, lost: BTreeMap::new() };
        let mut wanted = objects;
        wanted.retain(|object| !staging.places.contains_key(&object.id));
        // Those that are cached would not be by the time the rest are fetched.
        wanted.sort_by_cached_key(|object| services.reader.cached_l0(object.id).is_none());
        let mut memory_bytes = 0;
        let wanted = wanted.into_iter().map(|object| {
            memory_bytes += object.size as usize;
            (object, memory_bytes <= services.budget.staging_bytes)
        });
        let start = |(object, fits)| services.runtime.start(stage(services.clone(), object, fits));
        let staged = stream::iter(Vec::from_iter(wanted)).map(start);
        let (mut staged, mut result) = (staged.buffer_unordered(FETCHES_AT_ONCE), Ok(()));
        let mut unserved = 0;
        while result.is_ok()
            && let Some((id, place)) = staged.next().await
        {
            match place {
                Ok(place) => drop(staging.places.insert(id, place)),
                // A few objects hold up only their own partitions. More mean that the store is down.
                Err(Error::Store(error)) if error.is_loss() || unserved < FETCHES_AT_ONCE => {
                    unserved += usize::from(!error.is_loss());
                    staging.lost.insert(id, error);
                }
                Err(error) => result = Err(error),
            }
        }
        services.scratch.close_file();
        result.map(|()| staging)
    }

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

async fn stage(
    services: Arc<Services>,
    object: L0Object,
    fits_memory: bool,
) -> (L0Id, Result<Parked, Error>) {
    let place = async {
        let cached = services.reader.cached_l0(object.id);
        let _memory = services.budget.uploads.reserve(object.size as usize).await;
        let bytes = match cached {
            Some(bytes) => bytes,
            None => services.reader.fetch_l0(object).await?,
        };
        if fits_memory {
            return Ok(bytes.into());
        }
        let scratch = services.scratch.clone();
        Ok(services.runtime.blocking(move || scratch.write(&bytes)).await?)
    };
    (object.id, place.await)
}
