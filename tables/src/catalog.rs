//! What any broker can say of the tables: their status, and their metadata for the REST catalog.

use std::{sync::Arc, time::Duration};

use alluvion_cluster::{Controller, Image};
use alluvion_config::TableConfig;
use alluvion_metadata::controller::tables::{Side, Table};
use alluvion_protocol::{TopicId, table::Status};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, StoreError};
use bytes::Bytes;
use tokio::time::timeout;

use crate::folder::Folder;

/// Without a controller, readers get the commit that this broker knows.
const REFRESH_WITHIN: Duration = Duration::from_secs(1);

/// Why a topic's settings cannot be followed.
pub fn obstacle(cluster: &Image, topic: TopicId) -> Option<String> {
    let descriptor =
        &cluster.topics.get(&topic).filter(|_| cluster.feeding_tables.contains(&topic))?.descriptor;
    match cluster.table_of(topic) {
        _ if cluster.version < 2 => {
            Some("tables need cluster version 2; run `alluvion cluster upgrade`".to_owned())
        }
        Some(table) => table.check_mode(TableConfig::of(&descriptor.configs).mode).err(),
        None => cluster.tables.obstacle(&descriptor.name),
    }
}

/// Also of a table that the topic has yet to get.
pub(crate) fn status_of(cluster: &Image, topic: TopicId) -> Option<Status> {
    let descriptor = cluster.topics.get(&topic).map(|it| &it.descriptor);
    let state = match descriptor {
        _ if cluster.feeding_tables.contains(&topic) => "active",
        Some(_) => "paused",
        None => "kept",
    };
    let (state, mut problems) = (state.to_owned(), Vec::from_iter(obstacle(cluster, topic)));
    let Some(table) = cluster.table_of(topic) else {
        let (table, mode) = (descriptor?.name.clone(), TableConfig::of(&descriptor?.configs).mode);
        return Some(Status { table, mode, state, problems, ..Status::default() });
    };
    problems.extend(table.problems.iter().flatten().cloned());
    let commit = cluster.saved(table);
    let [rows, rejects] = commit.sides.clone().map(Option::unwrap_or_default);
    Some(Status {
        table: table.name.clone(),
        mode: table.mode,
        state,
        rows: rows.rows,
        files: rows.files,
        bytes: rows.bytes,
        rejected: rejects.rows,
        missed: commit.missed,
        offsets: commit.offsets.clone(),
        committed_ms: (commit.version > 0).then_some(commit.at_ms),
        folder: Some(table.folder()),
        problems,
    })
}

/// In the order of their names.
pub fn status(cluster: &Image) -> Vec<Status> {
    let mut all = Vec::from_iter(cluster.table_topics().filter_map(|it| status_of(cluster, it)));
    all.sort_by(|a, b| a.table.cmp(&b.table));
    all
}

#[derive(Clone)]
pub struct Catalog {
    pub runtime: Runtime,
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    /// What readers call the store.
    pub store_url: Arc<str>,
}

impl Catalog {
    pub(crate) fn folder(&self, table: &Table, side: Side) -> Folder {
        Folder::new(&self.runtime, &self.bucket, &self.store_url, table, side)
    }

    pub async fn image(&self) -> Arc<Image> {
        let _ = timeout(REFRESH_WITHIN, self.controller.refresh()).await;
        self.controller.image()
    }

    /// The URL of a side's metadata file, and its JSON. `None` before its first commit.
    pub async fn metadata(
        &self,
        cluster: &Image,
        table: &Table,
        side: Side,
    ) -> Result<Option<(String, Bytes)>, StoreError> {
        let Some(pointer) = &cluster.saved(table).sides[side as usize] else { return Ok(None) };
        let folder = self.folder(table, side);
        Ok(Some((folder.url_of(&pointer.metadata), folder.get(&pointer.metadata).await?)))
    }
}
