//! Objects and extents on local disk, in files that have no name, so that a crash leaves nothing behind.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::l0::{L0Id, L0Object};

const FILE_BYTES: u64 = 256 << 20;

struct Scratch {
    file: File,
    size: AtomicU64,
    all_bytes: Arc<AtomicU64>,
}

impl Scratch {
    fn extend(self: Arc<Self>, bytes: u64) -> Spilled {
        self.all_bytes.fetch_add(bytes, Relaxed);
        Spilled { start: self.size.fetch_add(bytes, Relaxed), scratch: self }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(*self.size.get_mut(), Relaxed);
    }
}

/// One object's place. Its file goes with the last of its objects, and that may block.
pub struct Spilled {
    scratch: Arc<Scratch>,
    start: u64,
}

impl Spilled {
    /// May block. Nothing is checked.
    pub fn read(&self, position: usize, buffer: &mut [u8]) -> io::Result<()> {
        self.scratch.file.read_exact_at(buffer, self.start + position as u64)
    }

    /// May block.
    pub fn write(&self, position: usize, bytes: &[u8]) -> io::Result<()> {
        self.scratch.file.write_all_at(bytes, self.start + position as u64)
    }
}

#[derive(Default)]
struct State {
    open: Option<Arc<Scratch>>,
    kept: BTreeMap<L0Id, Spilled>,
    /// A round has had this broker's objects up to this one.
    taken: Option<L0Id>,
}

/// Keeps what leaves the tail cache before its round, which then needs no GET for it, and what a
/// round or a rewrite has no memory for.
pub struct Spill {
    folder: PathBuf,
    round_bytes: u64,
    all_bytes: Arc<AtomicU64>,
    state: Mutex<State>,
}

impl Spill {
    pub fn new(folder: PathBuf, round_bytes: u64) -> Self {
        Self { folder, round_bytes, all_bytes: Default::default(), state: Default::default() }
    }

    /// The most that may be here. The Raft log shares the disk, and the broker stops if it cannot
    /// write that, so half of the space is left to it.
    pub fn room_bytes(&self) -> u64 {
        let free = fs2::available_space(&self.folder).unwrap_or(u64::MAX);
        free.midpoint(self.all_bytes.load(Relaxed))
    }

    fn new_file(&self) -> io::Result<Arc<Scratch>> {
        let (file, all_bytes) = (tempfile::tempfile_in(&self.folder)?, self.all_bytes.clone());
        Ok(Arc::new(Scratch { file, size: AtomicU64::new(0), all_bytes }))
    }

    /// A place in a file of its own, if there is room.
    pub fn reserve(&self, bytes: u64) -> io::Result<Spilled> {
        if self.all_bytes.load(Relaxed) + bytes > self.room_bytes() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(self.new_file()?.extend(bytes))
    }

    /// May block.
    pub fn write(&self, object: &[u8]) -> io::Result<Spilled> {
        let mut state = self.state.lock();
        let scratch = match &state.open {
            Some(scratch) if scratch.size.load(Relaxed) < FILE_BYTES => scratch.clone(),
            _ => state.open.insert(self.new_file()?).clone(),
        };
        let place = scratch.extend(object.len() as u64);
        drop(state);
        place.write(0, object).map(|()| place)
    }

    /// Whether no round has had this object of our own yet.
    pub fn wants(&self, id: L0Id) -> bool {
        self.state.lock().taken < Some(id)
    }

    /// Holds one of this broker's objects for a later round, if there is room. May block.
    pub fn keep(&self, id: L0Id, object: &[u8]) {
        // One round's worth for the round that is under way, and one for the next.
        let room = self.room_bytes().min(self.round_bytes.saturating_mul(2));
        if self.wants(id)
            && self.all_bytes.load(Relaxed) + object.len() as u64 <= room
            && let Ok(spilled) = self.write(object)
        {
            self.state.lock().kept.insert(id, spilled);
        }
    }

    /// A sound copy of an object that is kept here. May block.
    pub fn copy_of(&self, object: L0Object) -> Option<Bytes> {
        let Spilled { scratch, start } = {
            let state = self.state.lock();
            let kept = state.kept.get(&object.id)?;
            Spilled { scratch: kept.scratch.clone(), start: kept.start }
        };
        let mut bytes = vec![0; object.size as usize];
        scratch.file.read_exact_at(&mut bytes, start).ok()?;
        object.verify(&bytes).is_ok().then(|| bytes.into())
    }

    /// Gives up the objects as far as `newest`, or else all. So a round that fails, perhaps for a
    /// damaged copy, is followed by one that reads the bucket.
    pub fn take(&self, newest: Option<L0Id>) -> BTreeMap<L0Id, Spilled> {
        let mut state = self.state.lock();
        state.taken = state.taken.max(newest);
        state.kept.extract_if(.., |id, _| newest.is_none_or(|newest| *id <= newest)).collect()
    }

    /// May block.
    pub fn clear(&self) {
        drop(self.take(None));
        self.close_file();
    }

    /// What is written from now on shares no file with what is here, and so keeps none alive.
    pub fn close_file(&self) {
        let _closed = self.state.lock().open.take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::l0::WriterId;

    fn id(sequence: u64) -> L0Id {
        let writer = WriterId { node: Default::default(), boot: Default::default() };
        L0Id { incarnation: Default::default(), epoch: Default::default(), writer, sequence }
    }

    #[test]
    fn objects_are_kept_up_to_the_cap_and_given_out_once() {
        let folder = tempfile::tempdir().unwrap();
        let spill = Spill::new(folder.path().into(), 200);
        (0..9).for_each(|sequence| spill.keep(id(sequence), &[sequence as u8; 100]));
        let (first, mut byte) = (spill.take(Some(id(2))), [0]);
        first[&id(2)].read(99, &mut byte).unwrap();
        assert_eq!((first.len(), byte), (3, [2]));
        assert!(spill.take(None).into_keys().eq([id(3)]));
        spill.close_file();
        drop(first);
        assert_eq!(spill.all_bytes.load(Relaxed), 0);

        (2..4).for_each(|sequence| spill.keep(id(sequence), &[0; 100]));
        assert!(spill.take(None).into_keys().eq([id(3)]), "a round has had the other");
    }
}
