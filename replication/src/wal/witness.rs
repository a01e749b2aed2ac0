//! Proof of what the log has held. The engine takes any damage in the newest file of either of its
//! queues for a torn tail, and silently drops all that follows. This shows whether that had been
//! synced. It needs no fsync, as a witness that is behind or unreadable only proves less.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use alluvion_protocol::envelope::{Format, checksum};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const WRITES: Format = Format { magic: *b"ALVW", version: 1 };
const REWRITES: Format = Format { magic: *b"ALVX", version: 1 };

/// The start of a file of the queue to which the engine moves what idle groups have.
#[derive(Serialize, Deserialize)]
struct Rewritten {
    name: String,
    bytes: usize,
    checksum: u32,
}

pub(super) struct Witness {
    folder: PathBuf,
    writes: File,
    /// When the newest rewritten file had last changed, as of the last note.
    noted: Mutex<Option<SystemTime>>,
}

fn damaged(what: &str) -> io::Error {
    io::Error::other(format!(
        "it is damaged, and has lost {what}; if other brokers have replicas, empty the data directory and this one will rejoin"
    ))
}

impl Witness {
    /// Call this before the engine opens, since opening cuts a damaged end off.
    pub fn open(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let path = folder.join("witness");
        let writes = File::options().create(true).truncate(false).write(true).open(path)?;
        let this = Self { folder: folder.into(), writes, noted: Mutex::default() };
        let noted = fs::read(folder.join("witness-rewrite")).unwrap_or_default();
        if let Ok(Rewritten { name, bytes, checksum: expected }) = REWRITES.open(&noted)
            && this.newest_rewritten()? <= name
        {
            let contents = fs::read(folder.join(&name)).unwrap_or_default();
            if contents.get(..bytes).map(checksum) != Some(expected) {
                return Err(damaged(&format!("part of {name}")));
            }
        }
        Ok(this)
    }

    pub fn check_writes(&self, found: u64) -> io::Result<()> {
        let witnessed =
            WRITES.open(&fs::read(self.folder.join("witness"))?).map_or(0, u64::from_be_bytes);
        match witnessed.saturating_sub(found) {
            0 => Ok(()),
            lost => Err(damaged(&format!("its last {lost} writes"))),
        }
    }

    pub fn note_writes(&self, count: u64) -> io::Result<()> {
        self.writes.write_all_at(&WRITES.seal(&count.to_be_bytes()), 0)
    }

    fn newest_rewritten(&self) -> io::Result<String> {
        let names = fs::read_dir(&self.folder)?
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok());
        Ok(names.filter(|name| name.ends_with(".rewrite")).max().unwrap_or_default())
    }

    /// While the engine is not rewriting.
    pub fn note_rewrites(&self) -> io::Result<()> {
        let name = self.newest_rewritten()?;
        let changed = Some(fs::metadata(self.folder.join(&name))?.modified()?);
        if std::mem::replace(&mut *self.noted.lock(), changed) == changed {
            return Ok(());
        }
        // The zeros at the end are space for later batches.
        let contents = fs::read(self.folder.join(&name))?;
        let bytes = contents.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let rewritten = Rewritten { name, bytes, checksum: checksum(&contents[..bytes]) };
        fs::write(self.folder.join("witness-rewrite"), REWRITES.seal(&rewritten))
    }
}
