//! One job on a table: what it works with, and the commit that it ends in.

use std::{collections::BTreeMap, time::Duration};

use alluvion_cluster::ControlError;
use alluvion_config::TableConfig;
use alluvion_metadata::controller::{
    Command,
    tables::{Change, Commit, Side, Table},
};
use alluvion_protocol::{Offset, TableId, table::Mode};
use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use metrics::counter;
use tokio::time::sleep;

use super::Keeper;
use crate::{
    build::{Workspace, Written, index::Index},
    contents::{Contents, Edit},
};

const PART_BYTES: usize = 8 << 20;
const UPLOADS_AT_ONCE: usize = 8;
const RETRY_COMMIT_AFTER: Duration = Duration::from_millis(200);

/// A table as of a version.
pub struct Loaded {
    pub id: TableId,
    pub version: u64,
    /// By [`Side`].
    pub sides: [Contents; 2],
    /// Of a table with upserts, once a job has needed it.
    pub index: Option<Index>,
}

/// What a job works with.
pub struct Job<'a> {
    pub keeper: &'a Keeper,
    pub table: &'a Table,
    pub config: &'a TableConfig,
    pub loaded: Loaded,
    /// The offsets that it has found deleted before their turn.
    pub missed: u64,
    /// The partitions whose start has passed what the table has settled.
    pub starts: BTreeMap<i32, Offset>,
}

impl Job<'_> {
    pub fn workspace(&self, side: Side) -> Workspace {
        let (folder, scratch) =
            (self.loaded.sides[side as usize].folder.clone(), self.keeper.scratch.clone());
        Workspace {
            folder,
            scratch,
            version: self.loaded.version + 1,
            memory_bytes: self.keeper.budget.key_map_bytes,
        }
    }

    pub fn miss(&mut self, partition: i32, count: i64) {
        let table = &self.table.name;
        tracing::warn!(
            table,
            partition,
            count,
            "records were deleted before their table took them"
        );
        self.missed += count as u64;
    }

    /// `None` for a table that only appends.
    pub async fn index(&mut self) -> anyhow::Result<Option<Index>> {
        match (self.loaded.index.take(), self.table.mode) {
            (None, mode @ (Mode::Upsert | Mode::Debezium)) => {
                Index::build(&self.loaded.sides[0], mode, &self.workspace(Side::Rows))
                    .await
                    .map(Some)
            }
            (index, _) => Ok(index),
        }
    }

    /// Uploads each side's new files, adds them to its edit, and commits both with the `offsets` that have moved.
    pub async fn commit(
        self,
        edits: [(Edit, Vec<Written>); 2],
        offsets: BTreeMap<i32, Offset>,
    ) -> anyhow::Result<Loaded> {
        let rows_workspace = self.workspace(Side::Rows);
        let Self {
            keeper: keeper @ Keeper { jobs, .. },
            table,
            config,
            mut loaded,
            missed,
            starts,
        } = self;
        let mut commit = Commit {
            version: loaded.version + 1,
            at_ms: keeper.clock.now_ms(),
            missed: table.newest.missed + missed,
            ..table.newest.clone()
        };
        for (index, offset) in offsets {
            commit.offsets.resize(commit.offsets.len().max(index as usize + 1), Offset(0));
            commit.offsets[index as usize] = offset;
        }
        let starts = std::mem::take(&mut commit.starts).into_iter().chain(starts);
        commit.starts = starts.filter(|(index, start)| *start > commit.offset(*index)).collect();
        let (expired_ms, part_bytes) =
            (commit.at_ms.saturating_sub(config.snapshot_retention_ms), PART_BYTES);
        for ((side, contents), (mut edit, written)) in
            Side::BOTH.into_iter().zip(&mut loaded.sides).zip(edits)
        {
            let upload = |Written { spec_id, file, body, .. }| {
                let key = contents.folder.key_of(crate::folder::name_in(&file.file_path));
                async move {
                    let memory_bytes = part_bytes.min(body.size as usize);
                    jobs.upload(&key, body, part_bytes, memory_bytes, None).await??;
                    anyhow::Ok((spec_id, file))
                }
            };
            let uploads = Vec::from_iter(written.into_iter().map(upload));
            edit.added = stream::iter(uploads).buffered(UPLOADS_AT_ONCE).try_collect().await?;
            if let Some(index) = loaded.index.as_mut().filter(|_| side == Side::Rows) {
                edit.removed.iter().for_each(|name| index.forget(name));
            }
            let is_first = side == Side::Rows && loaded.version == 0;
            if is_first
                || !edit.is_empty()
                || contents.has_moved()
                || contents.metadata.replaced_by(expired_ms) > 0
            {
                let keeps_rows = edit.is_empty() || edit.keeps_rows;
                let mut pointer = contents.write(edit, &commit, expired_ms).await?;
                // A delete file may name a data file that has gone, so only the index can count the rows.
                if keeps_rows {
                    pointer.rows = commit.sides[side as usize].as_ref().map_or(0, |it| it.rows);
                } else if side == Side::Rows && table.mode != Mode::Append {
                    let index = match loaded.index.take() {
                        Some(index) => index,
                        None => {
                            let _memory = keeper.budget.key_map_turn.lock().await;
                            Index::build(contents, table.mode, &rows_workspace).await?
                        }
                    };
                    pointer.rows = contents.sum(false, |it| it.rows - index.deleted(it));
                    loaded.index = Some(index);
                }
                commit.sides[side as usize] = Some(pointer);
            }
        }
        jobs.runtime.step("table-uploaded");
        let command = Command::Table(Change::Commit(table.id, Box::new(commit)));
        // It is safe to send again, and giving up would cost the index.
        while let Err(error) = jobs.controller.change(&command).await {
            ensure!(
                matches!(error, ControlError::Unavailable(_))
                    && keeper.keeps(&jobs.controller.image(), table.topic),
                error
            );
            sleep(RETRY_COMMIT_AFTER).await;
        }
        jobs.runtime.step("table-committed");
        counter!("alluvion_table_commits_total").increment(1);
        Ok(Loaded { version: loaded.version + 1, ..loaded })
    }
}
