//! A hash table in a scratch file, so that a table's keys take no memory. A digest's place rises with its
//! value, so digests that come in order share reads and writes. All of it blocks.

use std::io;

use alluvion_storage::{Parked, Scratch};

use super::outputs::Place;

const SLOT_BYTES: usize = 32;
const PAGE_SLOTS: u64 = 128;
const PAGE_BYTES: usize = PAGE_SLOTS as usize * SLOT_BYTES;
const IN_MEMORY_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    /// Never 0, which marks a free slot.
    pub digest: u128,
    /// What decides between two records of one key.
    pub stamp: u64,
    pub place: Place,
}

pub struct Slots {
    file: Parked,
    capacity: u64,
    used: u64,
    /// The page that is in memory, its number, and whether it has changed.
    page: Vec<u8>,
    number: u64,
    is_dirty: bool,
}

impl Slots {
    /// It has room for twice so many.
    pub fn new(scratch: &Scratch, keys: u64) -> io::Result<Self> {
        let pages = (keys * 8 / 3).div_ceil(PAGE_SLOTS).max(1);
        let file = scratch.reserve(pages * PAGE_BYTES as u64, IN_MEMORY_BYTES)?;
        // Its last page gives the file its length, and the rest reads as zeros.
        let (capacity, page) = (pages * PAGE_SLOTS, vec![0; PAGE_BYTES]);
        Ok(Self { file, capacity, used: 0, page, number: pages - 1, is_dirty: true })
    }

    pub fn has_room(&self, more: u64) -> bool {
        4 * (self.used + more) <= 3 * self.capacity
    }

    /// Makes room for `more`. If that takes a larger file, only the slots that it `keeps` move there.
    pub fn reserve(
        &mut self,
        scratch: &Scratch,
        more: u64,
        keeps: impl Fn(&Slot) -> bool,
    ) -> io::Result<()> {
        if self.has_room(more) {
            return Ok(());
        }
        let mut kept = 0;
        for at in 0..self.capacity {
            kept += u64::from(self.at(at)?.is_some_and(|it| keeps(&it)));
        }
        let mut larger = Self::new(scratch, kept + more)?;
        for at in 0..self.capacity {
            self.at(at)?.filter(&keeps).map(|it| larger.put(it)).transpose()?;
        }
        *self = larger;
        Ok(())
    }

    fn bytes_at(&mut self, at: u64) -> io::Result<&mut [u8]> {
        if self.number != at / PAGE_SLOTS {
            if std::mem::take(&mut self.is_dirty) {
                self.file.write(self.number as usize * PAGE_BYTES, &self.page)?;
            }
            self.number = at / PAGE_SLOTS;
            self.file.read(self.number as usize * PAGE_BYTES, &mut self.page)?;
        }
        Ok(&mut self.page[(at % PAGE_SLOTS) as usize * SLOT_BYTES..][..SLOT_BYTES])
    }

    fn at(&mut self, at: u64) -> io::Result<Option<Slot>> {
        let mut bytes = &*self.bytes_at(at)?;
        use bytes::Buf;
        let (digest, stamp) = (bytes.get_u128_ne(), bytes.get_u64_ne());
        let place = Place { file: bytes.get_u32_ne(), row: bytes.get_u32_ne() };
        Ok((digest != 0).then_some(Slot { digest, stamp, place }))
    }

    /// Where the digest is, or else where it would go.
    fn find(&mut self, digest: u128) -> io::Result<(u64, Option<Slot>)> {
        let mut at = (((digest >> 64) * u128::from(self.capacity)) >> 64) as u64;
        loop {
            match self.at(at)? {
                Some(other) if other.digest != digest => at = (at + 1) % self.capacity,
                found => return Ok((at, found)),
            }
        }
    }

    pub fn get(&mut self, digest: u128) -> io::Result<Option<Slot>> {
        Ok(self.find(digest)?.1)
    }

    /// A new digest needs room that has been reserved.
    pub fn put(&mut self, Slot { digest, stamp, place }: Slot) -> io::Result<()> {
        use bytes::BufMut;
        let (at, old) = self.find(digest)?;
        let mut bytes = self.bytes_at(at)?;
        bytes.put_u128_ne(digest);
        bytes.put_u64_ne(stamp);
        [place.file, place.row].into_iter().for_each(|it| bytes.put_u32_ne(it));
        (self.used, self.is_dirty) = (self.used + u64::from(old.is_none()), true);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn it_holds_what_a_map_does_as_it_grows_from_memory_into_a_file() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
        let scratch = Scratch::new(folder.path().into(), 0);
        let (mut slots, mut map) = (Slots::new(&scratch, 0).unwrap(), BTreeMap::new());
        // Some crowd at the end, and wrap around.
        let digests = Vec::from_iter(
            (0..8000).map(|at| if at < 50 { u128::MAX - at } else { random.random() }),
        );
        for stamp in 0..20_000 {
            let digest = digests[random.random_range(0..digests.len())];
            let slot = Slot {
                digest,
                stamp,
                place: Place { file: random.random(), row: random.random() },
            };
            assert_eq!(slots.get(digest).unwrap(), map.insert(digest, slot));
            slots.reserve(&scratch, 1, |_| true).and_then(|()| slots.put(slot)).unwrap();
        }
        slots.reserve(&scratch, 100_000, |it| it.stamp % 2 == 0).unwrap();
        for (digest, slot) in map {
            assert_eq!(slots.get(digest).unwrap(), Some(slot).filter(|it| it.stamp % 2 == 0));
        }
    }
}
