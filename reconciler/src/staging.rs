//! Holds a round's L0 objects, each fetched once at most: in memory while they fit, and then in a
//! scratch file that has no name, so that a crash leaves nothing behind.

use std::{
    collections::BTreeMap, fs::File, io, ops::Range, os::unix::fs::FileExt, path::Path, sync::Arc,
};

use alluvion_partition::Services;
use alluvion_storage::{
    StoreError,
    l0::{L0Id, L0Object},
};
use bytes::Bytes;
use futures::{StreamExt, stream};

use crate::Error;

const FETCHES_AT_ONCE: usize = 16;

enum Place {
    Memory(Bytes),
    Scratch(Arc<File>, u64),
}

#[derive(Default)]
pub(crate) struct Staging {
    places: BTreeMap<L0Id, Place>,
    /// Objects that are damaged or missing.
    pub lost: BTreeMap<L0Id, StoreError>,
}

impl Staging {
    pub async fn load(
        services: &Arc<Services>,
        objects: Vec<L0Object>,
        folder: &Path,
    ) -> Result<Self, Error> {
        let mut staging = Self::default();
        let (mut scratch, mut memory_bytes, mut scratch_bytes) = (None, 0, 0);
        // Newest first: those are still cached, and would not be by the time the rest are fetched.
        let homes = objects.into_iter().rev().map(|object| {
            memory_bytes += object.size as usize;
            if memory_bytes <= services.budget.staging_bytes {
                return Ok((object, None));
            }
            let file = match &scratch {
                Some(file) => file,
                None => scratch.insert(Arc::new(tempfile::tempfile_in(folder)?)),
            };
            scratch_bytes += u64::from(object.size);
            Ok((object, Some((file.clone(), scratch_bytes - u64::from(object.size)))))
        });
        let homes = homes.collect::<io::Result<Vec<_>>>()?;
        let start = |(object, home)| services.runtime.start(stage(services.clone(), object, home));
        let mut staged = stream::iter(homes).map(start).buffer_unordered(FETCHES_AT_ONCE);
        while let Some((id, place)) = staged.next().await {
            match place {
                Ok(place) => drop(staging.places.insert(id, place)),
                Err(Error::Store(error)) if error.is_loss() => drop(staging.lost.insert(id, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(staging)
    }

    /// May block.
    pub fn read<'a>(
        &'a self,
        id: L0Id,
        range: Range<usize>,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<&'a [u8]> {
        match &self.places[&id] {
            Place::Memory(bytes) => Ok(&bytes[range]),
            Place::Scratch(file, start) => {
                buffer.resize(buffer.len().max(range.len()), 0);
                file.read_exact_at(&mut buffer[..range.len()], start + range.start as u64)?;
                Ok(&buffer[..range.len()])
            }
        }
    }
}

async fn stage(
    services: Arc<Services>,
    object: L0Object,
    home: Option<(Arc<File>, u64)>,
) -> (L0Id, Result<Place, Error>) {
    let place = async {
        let _memory = services.budget.uploads.reserve(object.size as usize).await;
        let bytes = match services.reader.cached_l0(object.id) {
            Some(bytes) => bytes,
            None => services.reader.fetch_l0(object).await?,
        };
        let Some((file, start)) = home else { return Ok(Place::Memory(bytes)) };
        let spill = move || file.write_all_at(&bytes, start).map(|()| Place::Scratch(file, start));
        Ok(services.runtime.blocking(spill).await?)
    };
    (object.id, place.await)
}
