use alluvion_protocol::NodeId;
use alluvion_runtime::Runtime;
use bytes::Bytes;
use openraft::{
    StorageError,
    storage::RaftLogStorageExt,
    testing::log::{StoreBuilder, Suite},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tempfile::TempDir;

use super::*;
use crate::{Applied, Disk, EngineDisk, StateMachine, machine::Adapter};

const GROUP: RaftGroupId = RaftGroupId(7);

impl From<u64> for ReplicaId {
    fn from(node: u64) -> Self {
        Self { node: NodeId(node as i32), number: 0 }
    }
}

struct Stateless;

impl StateMachine for Stateless {
    fn apply(&self, _: u64, _: &[u8]) -> io::Result<Applied> {
        Ok(Bytes::new().into())
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    fn restore(&self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

async fn open(disk: Arc<dyn Disk>) -> (LogStore, Adapter) {
    let runtime = Runtime::system();
    let (wal, agenda) = (Wal::start(disk, &runtime), Agenda::new(runtime));
    let (founders, order, machine) = (Vec::new(), Vec::new(), Arc::new(Stateless));
    let (id, replica_id, keep_commit) = (GROUP, 0.into(), true);
    let spec = GroupSpec { id, replica_id, founders, order, after_term: 0, machine, keep_commit };
    let log = LogStore::open(wal.clone(), agenda.clone(), &spec).await;
    let log = log.unwrap();
    (log.clone(), Adapter::open(GROUP, Arc::new(Stateless), wal, log, agenda).await.unwrap())
}

/// The folder holds every case's log, since each is looked after until the whole suite ends.
struct OnEngine(TempDir);

impl StoreBuilder<Types, LogStore, Adapter> for OnEngine {
    async fn build(&self) -> Result<((), LogStore, Adapter), StorageError<Types>> {
        let folder = TempDir::new_in(&self.0).unwrap().keep();
        let (log, machine) = open(Arc::new(EngineDisk::open(&folder).unwrap())).await;
        Ok(((), log, machine))
    }
}

#[tokio::test]
async fn passes_openrafts_storage_suite() {
    Runtime::system().enter(Suite::test_all(OnEngine(TempDir::new().unwrap()))).await.unwrap();
}

#[test]
fn appends_truncations_and_purges_survive_reopening() {
    let folder = TempDir::new().unwrap();
    let mut random = StdRng::seed_from_u64(1);
    let (mut model, mut purged, mut term) = (VecDeque::<Position>::new(), None, 1);
    for _reopening in 0..25 {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (mut log, _) = open(Arc::new(EngineDisk::open(folder.path()).unwrap())).await;
            for _ in 0..6 {
                let entries = log.try_get_log_entries(..).await.unwrap();
                let positions = entries.iter().map(|entry| Position::from(entry.log_id));
                assert!(positions.eq(model.iter().copied()));
                let last = model.back().copied().or(purged);
                assert_eq!(log.get_log_state().await.unwrap().last_log_id, last.map(Into::into));
                let at = random.random_range(0..=model.len());
                match random.random_range(0..5) {
                    0 => {
                        model.truncate(at);
                        term += 1;
                        log.truncate_after(model.back().copied().or(purged).map(Into::into))
                            .await
                            .unwrap();
                    }
                    1 => {
                        let beyond = Position { term, index: next_index(last) + 2 };
                        let upto = model.get(at).copied().unwrap_or(beyond);
                        model.retain(|entry| entry.index > upto.index);
                        purged = Some(upto);
                        log.purge(upto.into()).await.unwrap();
                    }
                    _ => {
                        let new =
                            (next_index(last)..).take(3).map(|index| Position { term, index });
                        model.extend(new.clone());
                        let entry = |position| {
                            codec::Entry { position, payload: codec::Payload::Blank }.into()
                        };
                        log.blocking_append(new.map(entry)).await.unwrap();
                    }
                }
            }
            log.wal.write(GROUP, Vec::new()).await;
        });
    }
}

const SMALL_FILE_BYTES: u64 = 32 << 10;

fn with_small_files(folder: &TempDir, work: impl AsyncFnOnce(LogStore)) -> io::Result<()> {
    let disk = Arc::new(EngineDisk::with_file_size(folder.path(), SMALL_FILE_BYTES)?);
    tokio::runtime::Runtime::new()?.block_on(async { work(open(disk).await.0).await });
    Ok(())
}

async fn append(log: &mut LogStore, indexes: Range<u64>) {
    let entry = |index| {
        codec::Entry { position: Position { term: 1, index }, payload: codec::Payload::Blank }
            .into()
    };
    log.blocking_append(indexes.map(entry)).await.unwrap();
}

/// Another group writes so much that the engine rewrites what is left of the old files.
async fn crowd_out(log: &LogStore) {
    let filler = Bytes::from(vec![1; SMALL_FILE_BYTES as usize]);
    for _ in 0..20 {
        log.wal.write(RaftGroupId(8), vec![Op::Snapshot(filler.clone())]).await;
    }
    log.wal.disk.reclaim().unwrap();
}

#[test]
fn a_purge_past_the_end_outlasts_the_file_that_it_was_written_to() {
    let folder = TempDir::new().unwrap();
    let purge = async |mut log: LogStore| {
        append(&mut log, 0..20).await;
        crowd_out(&log).await;
        log.purge(Position { term: 1, index: 50 }.into()).await.unwrap();
        crowd_out(&log).await;
    };
    with_small_files(&folder, purge).unwrap();
    let is_empty = async |log: LogStore| {
        log.wal.write(GROUP, Vec::new()).await;
        assert_eq!(log.wal.disk.last_index(GROUP), None);
    };
    with_small_files(&folder, is_empty).unwrap();
    for next in [51, 52] {
        let go_on = async |mut log: LogStore| {
            append(&mut log, next..next + 1).await;
            crowd_out(&log).await;
            let entries = log.try_get_log_entries(..).await.unwrap();
            assert!(entries.iter().map(|entry| entry.log_id.index).eq(51..=next));
        };
        with_small_files(&folder, go_on).unwrap();
    }
}

#[test]
fn damage_is_an_error_also_where_an_idle_group_has_been_rewritten_to() {
    let folder = TempDir::new().unwrap();
    let write = async |mut log: LogStore| {
        append(&mut log, 0..20).await;
        crowd_out(&log).await;
    };
    with_small_files(&folder, write).unwrap();
    with_small_files(&folder, async |_| {}).unwrap();
    let path = folder.path().join("0000000000000001.rewrite");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).unwrap());
    std::fs::write(path, bytes).unwrap();
    let error = with_small_files(&folder, async |_| {}).unwrap_err();
    assert!(error.to_string().contains("has lost part of 0000000000000001.rewrite"), "{error}");
}
