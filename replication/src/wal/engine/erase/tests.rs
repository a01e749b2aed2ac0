use std::{collections::BTreeMap, fs, path::PathBuf};

use alluvion_protocol::RaftGroupId;
use bytes::Bytes;
use tempfile::TempDir;

use super::*;
use crate::Op;

const GROUP: RaftGroupId = RaftGroupId(7);

fn files(folder: &TempDir) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn holds(folder: &TempDir, text: &str) -> bool {
    files(folder).values().any(|bytes| bytes.windows(text.len()).any(|it| it == text.as_bytes()))
}

fn write(disk: &EngineDisk, op: Op) {
    disk.write(vec![(GROUP, op)]).unwrap();
}

#[test]
fn what_is_trimmed_overwritten_replaced_or_removed_leaves_the_files() {
    let folder = TempDir::new().unwrap();
    let disk = EngineDisk::open(folder.path()).unwrap();
    let doomed = ["trimmed", "overwritten", "replaced", "removed"];
    write(&disk, Op::Append(0, ["trimmed", "first", "overwritten"].map(Bytes::from).into()));
    write(&disk, Op::Snapshot("replaced".into()));
    disk.write(vec![(RaftGroupId(8), Op::Append(0, vec!["removed".into()]))]).unwrap();
    disk.erase().unwrap();
    assert_eq!(doomed.map(|text| holds(&folder, text)), [true; 4]);

    write(&disk, Op::Trim(1));
    write(&disk, Op::Append(2, vec!["second".into()]));
    write(&disk, Op::Snapshot("state".into()));
    disk.write(vec![(RaftGroupId(8), Op::Remove)]).unwrap();
    disk.erase().unwrap();
    assert_eq!(doomed.map(|text| holds(&folder, text)), [false; 4]);

    drop(disk);
    let disk = EngineDisk::open(folder.path()).unwrap();
    assert_eq!(disk.entries(GROUP, 0..9, usize::MAX).unwrap(), ["first", "second"]);
    assert_eq!(disk.snapshot(GROUP).unwrap().unwrap(), "state");
    assert_eq!(disk.writes.load(Ordering::Relaxed), 7);
}

#[test]
fn a_replaced_snapshot_that_a_restart_has_brought_back_is_erased() {
    let folder = TempDir::new().unwrap();
    let disk = EngineDisk::open(folder.path()).unwrap();
    for state in ["replaced", "state"] {
        write(&disk, Op::Snapshot(state.into()));
        disk.engine.purge_manager().must_rewrite_append_queue(None, None);
    }
    drop(disk);
    EngineDisk::open(folder.path()).unwrap().erase().unwrap();
    assert_eq!(["replaced", "state"].map(|text| holds(&folder, text)), [false, true]);
}

#[test]
fn no_write_is_lost_to_an_erasure_beside_it() {
    const WRITES: u64 = 300;
    let folder = TempDir::new().unwrap();
    let disk = EngineDisk::with_file_size(folder.path(), 4 << 10).unwrap();
    let entry = |index: u64| Bytes::from(format!("{index:200}"));
    std::thread::scope(|scope| {
        let append = |index| write(&disk, Op::Append(index, vec![entry(index)]));
        let writer = scope.spawn(move || (0..WRITES).for_each(append));
        while !writer.is_finished() {
            disk.erase().unwrap();
        }
    });
    drop(disk);
    let kept = EngineDisk::open(folder.path()).unwrap().entries(GROUP, 0..WRITES, usize::MAX);
    assert_eq!(kept.unwrap(), Vec::from_iter((0..WRITES).map(entry)));
}

#[test]
fn the_witness_notices_damage_to_what_an_erasure_has_copied() {
    let folder = TempDir::new().unwrap();
    let disk = EngineDisk::open(folder.path()).unwrap();
    write(&disk, Op::Snapshot("state".into()));
    disk.erase().unwrap();
    drop(disk);
    let mut files = files(&folder).into_iter();
    let (path, bytes) =
        files.find(|(path, _)| path.extension() == Some("rewrite".as_ref())).unwrap();
    fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
    let error = EngineDisk::open(folder.path()).err().unwrap();
    assert!(error.to_string().contains("has lost part of"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_files_of_an_idle_log_are_left_alone() {
    const INTERVAL: Duration = Duration::from_secs(60);
    let (folder, runtime) = (TempDir::new().unwrap(), Runtime::system());
    let disk = Arc::new(EngineDisk::open(folder.path()).unwrap());
    runtime.spawn(disk.clone().keep_erasing(INTERVAL, runtime.clone()));
    for (old, new) in [("first", "second"), ("third", "fourth")] {
        write(&disk, Op::Snapshot(old.into()));
        write(&disk, Op::Snapshot(new.into()));
        sleep(INTERVAL * 3 / 2).await;
        assert!(!holds(&folder, old));
        let erased = files(&folder);
        sleep(INTERVAL * 10).await;
        assert!(files(&folder) == erased);
    }
}
