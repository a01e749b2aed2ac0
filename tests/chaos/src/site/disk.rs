//! What can happen to a data directory.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::fs::{FileExt, symlink},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// In raft-engine's files, the first batch follows this many bytes.
const FILE_HEADER_BYTES: usize = 69;
const BATCH_HEADER_BYTES: usize = 16;

/// A tmpfs that can be filled. It is mounted in a user namespace of its own, which needs no
/// privilege, and goes with the process that holds that.
pub struct SmallDisk {
    holder: Child,
    root: PathBuf,
}

impl SmallDisk {
    /// Makes `data` a link to a folder on a new one.
    pub fn mount(data: &Path) -> Self {
        let point = data.with_file_name("mount");
        fs::create_dir(&point).unwrap();
        let script = r#"mount -t tmpfs -o size=512m tmpfs "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&point);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answer = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(answer.is_some(), "a full disk needs user namespaces; choose other faults");
        let root = PathBuf::from(format!("/proc/{}/root{}", holder.id(), point.display()));
        fs::create_dir(root.join("data")).unwrap();
        symlink(root.join("data"), data).unwrap();
        Self { holder, root }
    }

    pub fn fill(&self) {
        let _ = io::copy(&mut io::repeat(0), &mut File::create(self.root.join("ballast")).unwrap());
    }

    pub fn free(&self) {
        fs::remove_file(self.root.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}

/// Copies what a folder holds, if it exists, into another.
pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in entries(from) {
        assert!(Command::new("cp").arg("-a").args([&path, to]).status().unwrap().success());
    }
}

pub fn empty(data: &Path) {
    for path in entries(data) {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
    }
}

/// The newest file of the log, its bytes, and where its batches begin and the last one ends.
fn newest_log(data: &Path) -> Option<(File, Vec<u8>, Vec<usize>)> {
    let mut files = entries(&data.join("raft")).into_iter();
    let path = files.rfind(|path| path.extension().is_some_and(|it| it == "raftlog"))?;
    let (bytes, mut bounds) = (fs::read(&path).unwrap(), vec![FILE_HEADER_BYTES]);
    // A header has the batch's length above a byte for its compression, and an offset within it.
    while let Some(header) =
        bytes.get(*bounds.last()?..).and_then(|rest| rest.get(..BATCH_HEADER_BYTES))
    {
        let number =
            |at: usize| u64::from_be_bytes(header[at..at + 8].try_into().unwrap()) as usize;
        let (length, start) = (number(0) >> 8, *bounds.last()?);
        if !(BATCH_HEADER_BYTES..length).contains(&number(8)) || start + length > bytes.len() {
            break;
        }
        bounds.push(start + length);
    }
    Some((File::options().write(true).open(path).unwrap(), bytes, bounds))
}

/// Leaves the start of one more batch, as a power cut in the middle of a write would.
pub fn tear_log(data: &Path, share: f64) {
    if let Some((file, bytes, bounds)) = newest_log(data)
        && let [.., start, end] = bounds[..]
    {
        let torn = &bytes[start..][..((end - start - 1) as f64 * share) as usize];
        file.write_all_at(torn, end as u64).unwrap();
    }
}

/// Cuts the log short, as a disk that lies about fsync would. Says whether there was enough to cut.
pub fn lose_synced_writes(data: &Path) -> bool {
    let Some((file, _, bounds)) = newest_log(data).filter(|log| log.2.len() > 8) else {
        return false;
    };
    file.set_len(bounds[bounds.len() - 8] as u64 + 5).unwrap();
    true
}

/// Deletes one of sled's files, cuts it short, or overwrites a piece of it.
pub fn damage_view(data: &Path, choice: u64) {
    let files: Vec<_> = entries(&data.join("sled")).into_iter().filter(|it| it.is_file()).collect();
    let Some(path) = files.get(choice as usize % files.len().max(1)) else { return };
    let file = File::options().write(true).open(path).unwrap();
    let at = (choice >> 16) % file.metadata().unwrap().len().max(1);
    match (choice >> 8) % 3 {
        0 => fs::remove_file(path),
        1 => file.set_len(at),
        _ => file.write_all_at(&choice.to_be_bytes(), at),
    }
    .unwrap();
}
