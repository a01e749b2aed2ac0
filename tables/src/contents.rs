//! One of Iceberg's tables as of a commit, and the writing of its next snapshot.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alluvion_metadata::controller::tables::{Commit, Pointer};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    folder::{self, AVRO, Folder, METADATA, name_in},
    iceberg::{
        manifest::{self, ADDED, DATA, DELETES, DataFile, EXISTING, Entry, Listed, REMOVED},
        metadata::{Metadata, OFFSETS, Snapshot},
        spec::Partition,
    },
};

/// The id of the column `kafka.timestamp`.
pub const TIMESTAMP_ID: i32 = 4;
const ENTRIES_PER_MANIFEST: usize = 1000;
/// So many manifests that are less than half full are merged.
const MERGED_MANIFESTS: usize = 8;
const GETS_AT_ONCE: usize = 4;

/// What is kept in memory of a data file or a delete file.
#[derive(Debug)]
pub struct File {
    pub name: String,
    pub partition: Partition,
    pub has_deletes: bool,
    pub rows: u64,
    pub bytes: u64,
    /// Of its newest record.
    pub timestamp_ms: Option<i64>,
}

impl File {
    pub fn of(spec_id: i32, file: &DataFile) -> Self {
        let newest = file.upper_bounds.iter().find(|it| it.key == TIMESTAMP_ID);
        let newest = newest.and_then(|it| BASE64_STANDARD.decode(&it.value).ok()?.try_into().ok());
        Self {
            name: name_in(&file.file_path).to_owned(),
            partition: Partition { spec_id, cells: file.partition.clone() },
            has_deletes: file.content == DELETES,
            rows: file.record_count,
            bytes: file.file_size_in_bytes,
            timestamp_ms: newest.map(|micros| i64::from_le_bytes(micros) / 1000),
        }
    }

    /// Of the commit that added it.
    pub fn version(&self) -> u64 {
        folder::parse(&self.name).map_or(0, |(version, _)| version)
    }
}

pub struct Manifest {
    listed: Listed,
    /// Those that it does not list as removed.
    pub files: Vec<Arc<File>>,
}

impl Manifest {
    fn new(listed: Listed, entries: &[Entry]) -> Self {
        let live = entries.iter().filter(|it| it.status != REMOVED);
        let files =
            live.map(|it| Arc::new(File::of(listed.partition_spec_id, &it.data_file))).collect();
        Self { listed, files }
    }

    pub fn name(&self) -> &str {
        name_in(&self.listed.manifest_path)
    }

    /// Only those of one kind can be merged.
    fn kind(&self) -> (i32, i32) {
        (self.listed.partition_spec_id, self.listed.content)
    }
}

impl Folder {
    async fn records<T: serde::de::DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
    ) -> anyhow::Result<Vec<T>> {
        let bytes = self.get(name_in(path)).await?;
        self.runtime.blocking(move || manifest::read(&bytes)).await
    }

    pub async fn metadata(&self, name: &str) -> anyhow::Result<Metadata> {
        let bytes = self.get(name).await?;
        Ok(self.runtime.blocking(move || serde_json::from_slice(&bytes)).await?)
    }

    pub async fn manifests(&self, snapshot: &Snapshot) -> anyhow::Result<Vec<Manifest>> {
        let read = |listed: Listed| async move {
            let entries = self.records(&listed.manifest_path).await?;
            Ok(Manifest::new(listed, &entries))
        };
        let all = self.records(&snapshot.manifest_list).await?;
        stream::iter(all).map(read).buffered(GETS_AT_ONCE).try_collect().await
    }
}

/// What one snapshot changes.
#[derive(Default)]
pub struct Edit {
    /// Each with the id of its spec.
    pub added: Vec<(i32, DataFile)>,
    /// By name.
    pub removed: BTreeSet<String>,
    /// Whether the table has the same rows afterwards.
    pub keeps_rows: bool,
}

impl Edit {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }

    fn operation(&self) -> &'static str {
        let adds = |content| self.added.iter().any(|(_, it)| it.content == content);
        match (adds(DATA), adds(DELETES)) {
            _ if self.keeps_rows => "replace",
            (true, false) => "append",
            (true, true) => "overwrite",
            (false, _) => "delete",
        }
    }
}

pub struct Contents {
    pub folder: Folder,
    pub metadata: Metadata,
    manifests: Vec<Manifest>,
}

impl Contents {
    pub fn empty(folder: Folder, metadata: Metadata) -> Self {
        Self {
            metadata: Metadata { location: folder.url.clone(), ..metadata },
            folder,
            manifests: Vec::new(),
        }
    }

    pub async fn load(folder: Folder, pointer: &Pointer) -> anyhow::Result<Self> {
        let metadata = folder.metadata(&pointer.metadata).await?;
        let manifests = match metadata.snapshots.last() {
            Some(current) => folder.manifests(current).await?,
            None => Vec::new(),
        };
        Ok(Self { folder, metadata, manifests })
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<File>> {
        self.manifests.iter().flat_map(|it| &it.files)
    }

    /// Whether its paths are those of a store that has since been moved or copied.
    pub fn has_moved(&self) -> bool {
        self.metadata.location != self.folder.url
    }

    /// Writes the files of a commit that makes this edit, which may be empty. Snapshots that had been
    /// replaced by `expired_ms` go. After an error it is of no more use.
    pub async fn write(
        &mut self,
        edit: Edit,
        commit: &Commit,
        expired_ms: i64,
    ) -> anyhow::Result<Pointer> {
        // Readers refuse a log of snapshots that goes back in time.
        self.metadata.last_updated_ms = commit.at_ms.max(self.metadata.last_updated_ms + 1);
        if !edit.is_empty() || (self.has_moved() && !self.manifests.is_empty()) {
            self.add_snapshot(edit, commit).await?;
        }
        self.metadata.expire(if self.has_moved() { i64::MAX } else { expired_ms });
        self.metadata.location.clone_from(&self.folder.url);
        let metadata = self.metadata.clone();
        let json = self.folder.runtime.blocking(move || metadata.to_json()).await?;
        let (data_rows, deleted_rows) =
            (self.sum(false, |it| it.rows), self.sum(true, |it| it.rows));
        Ok(Pointer {
            metadata: self.folder.put(commit.version, METADATA, json).await?,
            rows: data_rows.saturating_sub(deleted_rows),
            files: self.files().count() as u64,
            bytes: self.files().map(|it| it.bytes).sum(),
        })
    }

    pub fn sum(&self, of_deletes: bool, amount: impl Fn(&File) -> u64) -> u64 {
        self.files().filter(|it| it.has_deletes == of_deletes).map(|it| amount(it)).sum()
    }

    async fn add_snapshot(&mut self, edit: Edit, commit: &Commit) -> anyhow::Result<()> {
        let (id, operation) = (commit.version, edit.operation());
        let added =
            Vec::from_iter(edit.added.iter().map(|(_, it)| it).filter(|it| it.content == DATA));
        let added = [
            ("added-data-files", added.len() as u64),
            ("added-records", added.iter().map(|it| it.record_count).sum()),
        ];
        self.write_manifests(edit, id).await?;
        let all = Vec::from_iter(self.manifests.iter().map(|it| it.listed.clone()));
        let list = self.folder.runtime.blocking(move || manifest::write_list(id, &all)).await?;
        let totals = [
            ("total-data-files", self.sum(false, |_| 1)),
            ("total-records", self.sum(false, |it| it.rows)),
            ("total-delete-files", self.sum(true, |_| 1)),
            ("total-position-deletes", self.sum(true, |it| it.rows)),
            ("total-equality-deletes", 0),
            ("total-files-size", self.files().map(|it| it.bytes).sum()),
        ];
        let counts = added.into_iter().chain(totals).map(|(key, count)| (key, count.to_string()));
        let texts = [
            ("operation", operation.to_owned()),
            (OFFSETS, serde_json::to_string(&commit.offsets)?),
        ];
        let snapshot = Snapshot {
            snapshot_id: id,
            parent_snapshot_id: self.metadata.snapshots.last().map(|it| it.snapshot_id),
            sequence_number: id,
            timestamp_ms: self.metadata.last_updated_ms,
            manifest_list: self.folder.url_of(&self.folder.put(id, AVRO, list).await?),
            summary: counts.chain(texts).map(|(key, value)| (key.to_owned(), value)).collect(),
            schema_id: self.metadata.schema().schema_id,
        };
        self.metadata.snapshots.push(snapshot.into());
        self.metadata.last_sequence_number = id;
        Ok(())
    }

    /// Writes again those that lose a file, and merges the small ones when there are many.
    async fn write_manifests(
        &mut self,
        Edit { added, removed, .. }: Edit,
        id: u64,
    ) -> anyhow::Result<()> {
        self.manifests.retain(|it| !it.files.is_empty());
        let is_small = |it: &Manifest| it.files.len() < ENTRIES_PER_MANIFEST / 2;
        let mut small = BTreeMap::<_, usize>::new();
        self.manifests
            .iter()
            .filter(|it| is_small(it))
            .for_each(|it| *small.entry(it.kind()).or_default() += 1);
        let has_moved = self.has_moved();
        let replaced = Vec::from_iter(self.manifests.extract_if(.., |it| {
            has_moved
                || (is_small(it) && small[&it.kind()] >= MERGED_MANIFESTS)
                || it.files.iter().any(|it| removed.contains(&it.name))
        }));
        let mut pending = BTreeMap::<_, Vec<_>>::new();
        for (spec_id, data_file) in added {
            let entry = Entry {
                status: ADDED,
                snapshot_id: id,
                sequence_number: id,
                file_sequence_number: id,
                data_file,
            };
            pending.entry((spec_id, entry.data_file.content)).or_default().push(entry);
        }
        let folder = &self.folder.clone();
        let read = |old: Manifest| async move {
            anyhow::Ok((old.kind(), folder.records::<Entry>(old.name()).await?))
        };
        let mut replaced = stream::iter(replaced).map(read).buffered(GETS_AT_ONCE);
        while let Some((kind, entries)) = replaced.try_next().await? {
            let pending = pending.entry(kind).or_default();
            for mut entry in entries.into_iter().filter(|it| it.status != REMOVED) {
                let name = name_in(&entry.data_file.file_path);
                (entry.status, entry.snapshot_id) = if removed.contains(name) {
                    (REMOVED, id)
                } else {
                    (EXISTING, entry.snapshot_id)
                };
                entry.data_file.file_path = folder.url_of(name);
                pending.push(entry);
            }
            if pending.len() >= ENTRIES_PER_MANIFEST {
                self.add_manifest(id, kind.0, pending.drain(..ENTRIES_PER_MANIFEST).collect())
                    .await?;
            }
        }
        for ((spec_id, _), entries) in pending {
            for entries in entries.chunks(ENTRIES_PER_MANIFEST) {
                self.add_manifest(id, spec_id, entries.to_vec()).await?;
            }
        }
        Ok(())
    }

    async fn add_manifest(
        &mut self,
        id: u64,
        spec_id: i32,
        entries: Vec<Entry>,
    ) -> anyhow::Result<()> {
        let metadata = self.metadata.clone();
        let write = move || {
            manifest::write(&metadata, id, spec_id, &entries)
                .map(|(listed, bytes)| (Manifest::new(listed, &entries), bytes))
        };
        let (mut manifest, bytes) = self.folder.runtime.blocking(write).await?;
        manifest.listed.manifest_path =
            self.folder.url_of(&self.folder.put(id, AVRO, bytes).await?);
        self.manifests.push(manifest);
        Ok(())
    }
}
