//! Writes a table's small files again as larger ones, without their deleted rows. The table's rows stay the same.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, ensure};
use arrow_array::BooleanArray;
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;

use super::{
    Workspace, Written,
    deletes::{self, Deletes},
    index::Index,
    outputs::{FILE_BYTES, Outputs, Place, arrow_schema},
    plan::{self, Files},
    reading,
};
use crate::{
    contents::{Contents, File},
    folder::Downloaded,
    iceberg::manifest::DATA,
};

const MAX_INPUTS: usize = 256;

/// Each has files of one partition and one content, which become one file or a few.
#[derive(Default)]
pub struct Merges(Vec<Files>);

#[derive(Default)]
pub struct Merged {
    pub written: Vec<Written>,
    pub removed: BTreeSet<String>,
    pub index: Option<Index>,
}

impl Merges {
    /// A table with upserts needs its index. `None` if there is nothing to do.
    pub fn plan(contents: &Contents, index: Option<&Index>, version: u64) -> Option<Self> {
        let deleted = |file: &File| index.map_or(0, |it| it.deleted(file));
        let mut merges = Self::default();
        for files in plan::by_partition(contents.files()).into_values() {
            let (deletes, data): (Files, Files) = files.into_iter().partition(|it| it.has_deletes);
            let chosen = plan::of_data(&data, version, deleted);
            let needed = data.iter().map(|it| deleted(it)).sum::<u64>()
                - chosen.iter().map(|it| deleted(it)).sum::<u64>();
            merges.0.extend(
                [chosen, plan::of_deletes(&deletes, needed)]
                    .into_iter()
                    .filter(|it| !it.is_empty()),
            );
            if merges.bytes() >= 2 * FILE_BYTES || merges.0.iter().flatten().count() >= MAX_INPUTS {
                break;
            }
        }
        (!merges.0.is_empty()).then_some(merges)
    }

    /// All delete files, since they have the paths of data files.
    pub fn for_move(contents: &Contents) -> Self {
        Self(contents.files().filter(|it| it.has_deletes).map(|it| vec![it.clone()]).collect())
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().flatten().map(|it| it.bytes).sum()
    }

    pub async fn run(
        self,
        contents: &Contents,
        index: Option<Index>,
        workspace: &Workspace,
    ) -> anyhow::Result<Merged> {
        let removed = BTreeSet::from_iter(self.0.iter().flatten().map(|it| it.name.clone()));
        let (deletes, data): (Vec<_>, Vec<_>) =
            self.0.into_iter().partition(|it| it[0].has_deletes);
        let outputs =
            Outputs::new(workspace.clone(), DATA, index.as_ref().map_or(0, |it| it.next_number));
        let mut copier =
            Copier { schema: arrow_schema(&contents.metadata.schema().fields), outputs, index };
        let (runtime, mut inputs) =
            (&workspace.folder.runtime, Files::from_iter(data.into_iter().flatten()));
        inputs.retain(|file| copier.index.as_ref().is_none_or(|it| it.deleted(file) < file.rows));
        let mut copies = workspace.downloads(inputs);
        while let Some((file, copy)) = copies.try_next().await? {
            copier = runtime.blocking(move || copier.copy(&file, copy).map(|()| copier)).await?;
        }
        let (mut written, mut index) = runtime.blocking(move || copier.finish()).await?;
        index.iter_mut().for_each(|index| removed.iter().for_each(|name| index.forget(name)));
        for files in deletes {
            let has_deleted = |file: &File| index.as_ref().is_none_or(|it| it.deleted(file) > 0);
            let targets = contents.files().filter(|it| {
                !it.has_deletes && it.partition == files[0].partition && has_deleted(it)
            });
            let targets = targets.map(|it| (it.name.clone(), Vec::new())).collect();
            written.extend(merge_deletes(files, targets, workspace).await?);
        }
        Ok(Merged { written, removed, index })
    }
}

/// Only the rows of the data files that `kept` has are kept.
async fn merge_deletes(
    files: Files,
    mut kept: Deletes,
    workspace: &Workspace,
) -> anyhow::Result<Vec<Written>> {
    let (runtime, first, batch_bytes) =
        (&workspace.folder.runtime, Arc::clone(&files[0]), workspace.batch_bytes());
    let mut copies = workspace.downloads(if kept.is_empty() { Vec::new() } else { files });
    while let Some((_, copy)) = copies.try_next().await? {
        let read = move || {
            let take = |name: &str, rows: &[i64]| {
                kept.get_mut(name)
                    .into_iter()
                    .for_each(|it| it.extend(rows.iter().map(|it| *it as u32)))
            };
            deletes::read(copy, batch_bytes, take).map(|()| kept)
        };
        kept = runtime.blocking(read).await?;
    }
    let workspace = workspace.clone();
    runtime.blocking(move || deletes::write(&workspace, &first.partition, kept)).await
}

/// It blocks.
struct Copier {
    schema: SchemaRef,
    outputs: Outputs,
    index: Option<Index>,
}

impl Copier {
    fn copy(&mut self, file: &File, copy: Downloaded) -> anyhow::Result<()> {
        // Columns that the file lacks take room too.
        let mut nulls = alluvion_columns::Column::new(&arrow_schema::DataType::Struct(
            self.schema.fields().clone(),
        ));
        nulls.push_null();
        let (batches, row_bytes) =
            reading::open(copy, None, nulls.bytes(), self.outputs.workspace.batch_bytes())?;
        let number = self
            .index
            .as_ref()
            .map_or(Some(0), |it| it.number_of(file))
            .context("the index lacks a file")?;
        let (mut next, mut copied) = (Place { file: number, row: 0 }, 0);
        for batch in batches {
            let mut batch = reading::conform(batch?, &self.schema)?;
            let (start, mut live) = (next.row, Vec::new());
            let mut is_live = vec![self.index.is_none(); batch.num_rows()];
            if let Some(index) = &mut self.index {
                for slot in index.slots_of(&batch, &mut next) {
                    let has_it = index.has(&slot)?;
                    is_live[(slot.place.row - start) as usize] = has_it;
                    live.extend(has_it.then_some(slot));
                }
                batch = filter_record_batch(&batch, &BooleanArray::from(is_live.clone()))?;
            }
            if batch.num_rows() == 0 {
                continue;
            }
            let first = self.outputs.write(&file.partition, &batch, row_bytes)?;
            let rows = is_live.iter().scan(first.row, |row, is_live| {
                Some(std::mem::replace(row, *row + u32::from(*is_live)))
            });
            let rows = Vec::from_iter(rows);
            live.iter_mut().for_each(|it| {
                it.place = Place { row: rows[(it.place.row - start) as usize], ..first }
            });
            self.index.as_mut().map(|it| it.put(&live, &self.outputs.workspace)).transpose()?;
            copied += batch.num_rows() as u64;
        }
        let expected = file.rows - self.index.as_ref().map_or(0, |it| it.deleted(file));
        ensure!(
            copied == expected,
            "{} should have {expected} rows to keep, and has {copied}",
            file.name
        );
        Ok(())
    }

    fn finish(mut self) -> anyhow::Result<(Vec<Written>, Option<Index>)> {
        let written = self.outputs.finish()?;
        self.index.as_mut().map(|it| it.finish(&written, &self.outputs.workspace)).transpose()?;
        Ok((written, self.index))
    }
}
