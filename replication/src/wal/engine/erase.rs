//! Rids the engine's files of what the log has dropped, which may be records that have been
//! deleted. Left alone, the engine frees files only once it has many, so a quiet broker never would.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use alluvion_runtime::Runtime;
use raft_engine::internals::LogQueue;
use tokio::time::sleep;

use super::{Disk, EngineDisk, snapshots};

/// Makes the engine's rewrite stop once it has begun a new file, before it copies anything.
const ONLY_ROTATE: Option<u64> = Some(1);

impl EngineDisk {
    /// Erases after each `interval` in which there was a write, and after the first.
    pub async fn keep_erasing(self: Arc<Self>, interval: Duration, runtime: Runtime) {
        let mut erased_at = None;
        loop {
            sleep(interval).await;
            let (disk, writes) = (self.clone(), self.writes.load(Ordering::Relaxed));
            if erased_at.replace(writes) != Some(writes)
                && let Err(error) = runtime.blocking(move || disk.erase()).await
            {
                return runtime.fail(format!("cannot erase old parts of the Raft log: {error}"));
            }
        }
    }

    /// Copies what is live to new files, and deletes the old ones. Writes go on meanwhile.
    fn erase(&self) -> io::Result<()> {
        let (_rewriting, manager) = (self.rewriting.lock(), self.engine.purge_manager());
        let last_old_file = {
            // The engine would not copy a write that is in an old file and not yet in its index.
            let _no_writes = self.writing.lock();
            self.drop_replaced_snapshots();
            let (_, newest) = self.engine.file_span(LogQueue::Append);
            manager.must_rewrite_append_queue(None, ONLY_ROTATE);
            newest
        };
        manager.must_rewrite_rewrite_queue();
        manager.must_rewrite_append_queue(Some(last_old_file), None);
        self.witness.note_rewrites()
    }

    /// A restart brings a replaced snapshot back if the engine had rewritten it, and has since
    /// deleted the file that said it was replaced.
    fn drop_replaced_snapshots(&self) {
        for region in self.groups().into_iter().map(snapshots) {
            let newest = self.engine.last_index(region);
            if let Some(newest) = newest.filter(|_| self.engine.first_index(region) < newest) {
                self.engine.compact_to(region, newest);
            }
        }
    }
}

#[cfg(test)]
mod tests;
