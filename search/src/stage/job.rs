//! New fragments' way into the bucket: each is registered and uploaded, and one edit takes them all.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_metadata::metastore::{
    Command,
    fragments::{Change, Edit, Fragment},
};
use alluvion_partition::Services;
use alluvion_protocol::search::Layout;
use alluvion_runtime::Budget;
use alluvion_storage::{Multipart, l1::L1Id};
use arrow_array::RecordBatch;
use bytes::Bytes;
use metrics::counter;

use super::{Slice, change, merge::Merge};
use crate::{Result, fragment::Writer, survey::Survey};

const PART_BYTES: usize = 8 << 20;
const MAX_GROUP_BYTES: usize = 2 << 20;
/// A merge holds up to two for each of 16 inputs, and a few for its output.
const GROUPS_IN_MEMORY: usize = 40;
/// Rows reach the writer in pieces of a row group, so a group is full to within one of them.
const PIECES_PER_GROUP: usize = 8;

/// What a row group's rows may take in memory.
pub fn group_bytes(budget: &Budget) -> usize {
    MAX_GROUP_BYTES.min(budget.key_map_bytes / GROUPS_IN_MEMORY)
}

pub struct Job<'a> {
    pub services: &'a Arc<Services>,
    pub slice: &'a Slice,
    pub layout: Arc<Layout>,
    version: u64,
    /// Each partition's, in the state that the job was planned on.
    pub generations: Arc<BTreeMap<i32, u64>>,
    registered: Vec<L1Id>,
    written: Vec<Fragment>,
}

impl<'a> Job<'a> {
    /// `None` unless the survey has a layout.
    pub fn new(services: &'a Arc<Services>, slice: &'a Slice, survey: &Survey) -> Option<Self> {
        let generations = survey.partitions.iter().map(|(index, it)| (*index, it.tip.generation));
        Some(Self {
            services,
            slice,
            layout: Arc::new(survey.layout()?.clone()),
            version: survey.catalog.as_ref()?.version,
            generations: Arc::new(generations.collect()),
            registered: Vec::new(),
            written: Vec::new(),
        })
    }

    /// Uploads all the rows of a merge.
    pub async fn write(
        &mut self,
        mut merge: Merge,
        (level, indexed_ms): (u8, i64),
        rows_each: u64,
    ) -> Result<()> {
        let services = self.services;
        let piece_bytes = group_bytes(&services.budget) / PIECES_PER_GROUP;
        while let Some(first) = merge.next(rows_each, piece_bytes).await? {
            let incarnation = services.controller.read().incarnation;
            let register = Change::Register { incarnation, writer: services.writer_id };
            let file = change(services, self.slice.group, register).await?;
            self.registered.push(file);
            services.runtime.step("search-registered");
            let mut multipart = None;
            let limits = (rows_each, piece_bytes);
            let uploaded = self.upload(file, (first, &mut merge), limits, &mut multipart).await;
            if let Some(multipart) = multipart.filter(|_| uploaded.is_err()) {
                multipart.abort().await;
            }
            let written_ms = services.now_ms();
            self.written.push(Fragment { level, indexed_ms, written_ms, ..uploaded? });
            services.runtime.step("search-uploaded");
        }
        Ok(())
    }

    async fn upload(
        &self,
        file: L1Id,
        (first, merge): (RecordBatch, &mut Merge),
        (rows, piece_bytes): (u64, usize),
        multipart: &mut Option<Multipart>,
    ) -> Result<Fragment> {
        let (Services { runtime, bucket, budget, .. }, key) = (&**self.services, file.to_string());
        // The buffer grows by doubling.
        let _memory = budget.uploads.reserve(2 * PART_BYTES).await;
        let mut writer = Writer::new(file, self.layout.clone(), group_bytes(budget))?;
        let mut next = Some(first);
        while let Some(batch) = next {
            writer = runtime.blocking(move || writer.write(&batch).map(|()| writer)).await?;
            while writer.output.len() >= PART_BYTES {
                let parts = match multipart {
                    Some(parts) => parts,
                    None => multipart.insert(bucket.multipart(&key).await?),
                };
                let rest = writer.output.split_off(PART_BYTES);
                parts.part(std::mem::replace(&mut writer.output, rest).into()).await?;
            }
            next = merge.next(rows - writer.rows, piece_bytes).await?;
        }
        let generations = self.generations.clone();
        let (fragment, rest) = runtime.blocking(move || writer.finish(&generations)).await?;
        let mut rest = Bytes::from(rest);
        match multipart {
            None => bucket.put(&key, rest).await?,
            Some(parts) => {
                // Some stores refuse a last part that is larger than the others.
                while !rest.is_empty() {
                    parts.part(rest.split_to(rest.len().min(PART_BYTES))).await?;
                }
                parts.complete().await?;
            }
        }
        Ok(fragment)
    }

    /// Adds what has been written to the edit, or gives it up. Returns whether the edit was made,
    /// which it is not if another has come between.
    pub async fn commit(self, edit: Result<Edit>) -> Result<bool> {
        let Self { services, slice, version, registered, written: added, .. } = self;
        let rows = added.iter().map(|fragment| fragment.rows).sum();
        let result = async {
            let edit = Edit { topic: slice.topic, version, added, ..edit? };
            let kind = if edit.covered.is_empty() { "compacted" } else { "indexed" };
            let is_made = change(services, slice.group, Change::Edit(edit)).await?;
            services.runtime.step("search-committed");
            counter!("alluvion_search_written_rows_total", "kind" => kind).increment(rows);
            Ok(is_made)
        };
        let result = result.await;
        if let Err(crate::Error::Store(error)) = &result {
            services.keep_if_taken(error).await;
        }
        if result.is_err() && !registered.is_empty() {
            // If this fails too, the registrations expire.
            let abandon = Command::Abandon { files: registered };
            let _ = services.change_metastore::<()>(slice.group, &abandon).await;
        }
        result
    }
}
