//! Objects and extents on local disk, in files that have no name, so that a crash leaves nothing behind.
//! A file whose contents are spent is written over, which spares the kernel from preparing fresh pages.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::l0::{L0Id, L0Object};

const FILE_BYTES: u64 = 64 << 20;

/// Files whose contents are spent, each with whether it was so already when the last round began.
type Spares = Mutex<Vec<(Arc<File>, bool)>>;

struct ScratchFile {
    handle: Arc<File>,
    size: AtomicU64,
    all_bytes: Arc<AtomicU64>,
    /// Where it goes afterwards, if it is to be used again.
    spares: Weak<Spares>,
}

impl ScratchFile {
    fn extend(self: Arc<Self>, bytes: u64) -> Parked {
        self.all_bytes.fetch_add(bytes, Relaxed);
        Parked(Place::Disk { start: self.size.fetch_add(bytes, Relaxed), file: self })
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(*self.size.get_mut(), Relaxed);
        self.spares.upgrade().inspect(|spares| spares.lock().push((self.handle.clone(), false)));
    }
}

/// Bytes that a job has set aside. A file goes with the last of the bytes in it, and that may block.
#[derive(Clone)]
pub struct Parked(Place);

#[derive(Clone)]
enum Place {
    Shared(Bytes),
    Memory(Arc<Mutex<Vec<u8>>>),
    Disk { file: Arc<ScratchFile>, start: u64 },
}

impl From<Bytes> for Parked {
    /// These bytes stay in memory as they are, and cannot be written to.
    fn from(bytes: Bytes) -> Self {
        Self(Place::Shared(bytes))
    }
}

impl Parked {
    /// May block. Nothing is checked.
    pub fn read(&self, position: usize, buffer: &mut [u8]) -> io::Result<()> {
        let range = position..position + buffer.len();
        match &self.0 {
            Place::Shared(bytes) => buffer.copy_from_slice(&bytes[range]),
            Place::Memory(bytes) => buffer.copy_from_slice(&bytes.lock()[range]),
            Place::Disk { file, start } => {
                file.handle.read_exact_at(buffer, start + position as u64)?
            }
        }
        Ok(())
    }

    /// As [`Self::read`], but bytes that are shared are not copied into `buffer`.
    pub fn view<'a>(
        &'a self,
        range: Range<usize>,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<&'a [u8]> {
        if let Place::Shared(bytes) = &self.0 {
            return Ok(&bytes[range]);
        }
        buffer.resize(buffer.len().max(range.len()), 0);
        self.read(range.start, &mut buffer[..range.len()]).map(|()| &buffer[..range.len()])
    }

    /// May block.
    pub fn write(&self, position: usize, bytes: &[u8]) -> io::Result<()> {
        match &self.0 {
            Place::Shared(_) => return Err(io::ErrorKind::Unsupported.into()),
            Place::Memory(all) => all.lock()[position..][..bytes.len()].copy_from_slice(bytes),
            Place::Disk { file, start } => {
                file.handle.write_all_at(bytes, start + position as u64)?
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct State {
    open: Option<Arc<ScratchFile>>,
    kept: BTreeMap<L0Id, Parked>,
    /// A round has had this broker's objects up to this one.
    taken: Option<L0Id>,
}

/// Keeps what leaves the tail cache before its round, which then needs no GET for it, and what a
/// round or a rewrite has no memory for.
pub struct Scratch {
    folder: PathBuf,
    round_bytes: u64,
    all_bytes: Arc<AtomicU64>,
    spares: Arc<Spares>,
    state: Mutex<State>,
}

impl Scratch {
    pub fn new(folder: PathBuf, round_bytes: u64) -> Self {
        let (all_bytes, spares, state) = Default::default();
        Self { folder, round_bytes, all_bytes, spares, state }
    }

    /// The most that may be here. The Raft log shares the disk, and the broker stops if it cannot
    /// write that, so half of the space is left to it.
    pub fn room_bytes(&self) -> u64 {
        let free =
            rustix::fs::statvfs(&self.folder).map_or(u64::MAX, |it| it.f_bavail * it.f_frsize);
        let size = |(file, _): &(Arc<File>, _)| file.metadata().map_or(0, |it| it.len());
        free.midpoint(
            self.all_bytes.load(Relaxed) + self.spares.lock().iter().map(size).sum::<u64>(),
        )
    }

    fn new_file(&self, spares: Weak<Spares>) -> io::Result<Arc<ScratchFile>> {
        let handle = match spares.upgrade().and_then(|spares| spares.lock().pop()) {
            Some((handle, _)) => handle,
            None => tempfile::tempfile_in(&self.folder)?.into(),
        };
        let (size, all_bytes) = (AtomicU64::new(0), self.all_bytes.clone());
        Ok(Arc::new(ScratchFile { handle, size, all_bytes, spares }))
    }

    /// A place to write to: in memory up to `memory_bytes`, and otherwise in a file of its own.
    pub fn reserve(&self, bytes: u64, memory_bytes: usize) -> io::Result<Parked> {
        if bytes <= memory_bytes as u64 {
            return Ok(Parked(Place::Memory(Arc::new(Mutex::new(vec![0; bytes as usize])))));
        }
        self.check_room(bytes)?;
        Ok(self.new_file(Weak::new())?.extend(bytes))
    }

    /// May block.
    pub fn write(&self, object: &[u8]) -> io::Result<Parked> {
        let mut state = self.state.lock();
        let file = match &state.open {
            Some(file) if file.size.load(Relaxed) < FILE_BYTES => file.clone(),
            _ => state.open.insert(self.new_file(Arc::downgrade(&self.spares))?).clone(),
        };
        let place = file.extend(object.len() as u64);
        drop(state);
        place.write(0, object).map(|()| place)
    }

    /// As [`Self::write`], if there is room.
    pub fn write_if_room(&self, bytes: &[u8]) -> io::Result<Parked> {
        self.check_room(bytes.len() as u64).and_then(|()| self.write(bytes))
    }

    fn check_room(&self, bytes: u64) -> io::Result<()> {
        let has_room = self.all_bytes.load(Relaxed) + bytes <= self.room_bytes();
        has_room.then_some(()).ok_or_else(alluvion_runtime::disk_full)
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
            && let Ok(parked) = self.write(object)
        {
            self.state.lock().kept.insert(id, parked);
        }
    }

    /// A sound copy of an object that is kept here. May block.
    pub fn copy_of(&self, object: L0Object) -> Option<Bytes> {
        let parked = self.state.lock().kept.get(&object.id)?.clone();
        let mut bytes = vec![0; object.size as usize];
        parked.read(0, &mut bytes).ok()?;
        object.verify(&bytes).is_ok().then(|| bytes.into())
    }

    /// Gives up the objects as far as `newest`, or else all. So a round that fails, perhaps for a
    /// damaged copy, is followed by one that reads the bucket.
    pub fn take(&self, newest: Option<L0Id>) -> BTreeMap<L0Id, Parked> {
        let mut state = self.state.lock();
        state.taken = state.taken.max(newest);
        state.kept.extract_if(.., |id, _| newest.is_none_or(|newest| *id <= newest)).collect()
    }

    /// May block.
    pub fn clear(&self) {
        drop(self.take(None));
        self.close_file();
        drop(std::mem::take(&mut *self.spares.lock()));
    }

    /// For each round: frees the files that nothing has needed since the last. May block.
    pub fn free_idle_files(&self) {
        let is_idle = |(_, was_spare): &mut (_, bool)| std::mem::replace(was_spare, true);
        let _idle = Vec::from_iter(self.spares.lock().extract_if(.., is_idle));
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
    fn a_spent_file_is_used_again_and_freed_once_a_round_has_not_needed_it() {
        let folder = tempfile::tempdir().unwrap();
        let (scratch, mut byte) = (Scratch::new(folder.path().into(), 200), [0]);
        let spares = || scratch.spares.lock().len();
        let held = scratch.write(&[1; 9]).unwrap();
        for round in 2..5 {
            scratch.close_file();
            scratch.write(&[round; 9]).unwrap().read(8, &mut byte).unwrap();
            assert_eq!((byte, spares()), ([round], 0));
        }
        held.read(8, &mut byte).unwrap();
        assert_eq!(byte, [1]);
        scratch.close_file();
        assert_eq!([(); 2].map(|()| (scratch.free_idle_files(), spares()).1), [1, 0]);
    }

    #[test]
    fn objects_are_kept_up_to_the_cap_and_given_out_once() {
        let folder = tempfile::tempdir().unwrap();
        let scratch = Scratch::new(folder.path().into(), 200);
        (0..9).for_each(|sequence| scratch.keep(id(sequence), &[sequence as u8; 100]));
        let (first, mut byte) = (scratch.take(Some(id(2))), [0]);
        first[&id(2)].read(99, &mut byte).unwrap();
        assert_eq!((first.len(), byte), (3, [2]));
        assert!(scratch.take(None).into_keys().eq([id(3)]));
        scratch.close_file();
        drop(first);
        assert_eq!(scratch.all_bytes.load(Relaxed), 0);

        (2..4).for_each(|sequence| scratch.keep(id(sequence), &[0; 100]));
        assert!(scratch.take(None).into_keys().eq([id(3)]), "a round has had the other");
    }
}
