//! Deletes the files that no snapshot needs, and those of deleted tables. Both go only by what a checkpoint has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alluvion_cluster::Controller;
use alluvion_config::Settings;
use alluvion_maintenance::{Error, Task};
use alluvion_metadata::controller::{
    Command,
    tables::{Change, Table},
};
use alluvion_protocol::TableId;
use alluvion_storage::Bucket;
use tokio::time::Instant;

use crate::{
    contents::Contents,
    folder::{self, METADATA, name_in},
};

/// A sweep lists all of a table's files, so it comes only this often, or after so many commits.
const MAX_PAUSE: Duration = Duration::from_secs(3600);
const MAX_COMMITS: u64 = 100;
/// A catalog that is a moment behind may still be reading these.
const KEPT_METADATA: u64 = 10;

/// The version that was last swept, and when.
#[derive(Default)]
pub struct Sweeps(Option<(u64, Instant)>);

impl Sweeps {
    /// `sides` are those of the table's newest commit, which a checkpoint has.
    pub async fn sweep_if_due(
        &mut self,
        table: &Table,
        sides: &[Contents; 2],
        retention_ms: i64,
    ) -> anyhow::Result<()> {
        let (version, pause) =
            (table.newest.version, Duration::from_millis(retention_ms as u64 / 4).min(MAX_PAUSE));
        let (swept, at) = *self.0.get_or_insert((0, Instant::now()));
        if swept != version && (at.elapsed() >= pause || swept.abs_diff(version) >= MAX_COMMITS) {
            for (contents, pointer) in sides.iter().zip(&table.newest.sides) {
                if let Some(pointer) = pointer {
                    sweep(contents, &pointer.metadata).await?;
                }
            }
            self.0 = Some((version, Instant::now()));
        }
        Ok(())
    }
}

/// A file enters a table only with the commit that it was written for. So one that is no newer than the oldest
/// snapshot, and is not in that, is in no later one either: it has been removed, or its commit was another's.
async fn sweep(Contents { folder, metadata, .. }: &Contents, current: &str) -> anyhow::Result<()> {
    let (mut needed, oldest) = (BTreeSet::new(), metadata.snapshots.first());
    if let Some(oldest) = oldest {
        needed.insert(name_in(&oldest.manifest_list).to_owned());
        for manifest in folder.manifests(oldest).await? {
            needed.extend(
                manifest.files.iter().map(|it| it.name.clone()).chain([manifest.name().to_owned()]),
            );
        }
    }
    let version_of = |name: &str| folder::parse(name).map(|(version, _)| version);
    let mut keys = folder.bucket.list(&folder.key).await?;
    keys.retain(|key| {
        let name = name_in(key);
        version_of(name).filter(|_| folder.key_of(name) == *key).is_some_and(|version| {
            match name.ends_with(METADATA) {
                true => Some(version.saturating_add(KEPT_METADATA)) < version_of(current),
                false => {
                    oldest.is_some_and(|it| version <= it.snapshot_id) && !needed.contains(name)
                }
            }
        })
    });
    Ok(folder.bucket.delete(&keys).await?)
}

/// Removes deleted tables, where this broker leads the controller.
pub struct TableCollector {
    pub settings: Arc<Settings>,
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    /// When a checkpoint was first seen to have each deletion. `None` once the table's files have gone.
    pub state: BTreeMap<TableId, Option<Instant>>,
    pub withdrawn: Withdrawn,
}

/// The deleted tables that the other catalog is known to lack.
pub type Withdrawn = Arc<parking_lot::Mutex<BTreeSet<TableId>>>;

impl Task for TableCollector {
    const NAME: &'static str = "tables";

    async fn step(&mut self) -> Result<(), Error> {
        let (cluster, mut result) = (self.controller.image(), Ok(()));
        self.state.retain(|id, _| cluster.tables.deleted.contains_key(id));
        self.withdrawn.lock().retain(|id| cluster.tables.deleted.contains_key(id));
        for table in cluster
            .tables
            .deleted
            .values()
            .filter(|it| cluster.is_saved(it) && self.controller.is_led_here())
        {
            let since = self.state.entry(table.id).or_insert_with(|| Some(Instant::now()));
            let remove = async {
                // Queries and a last job may still be under way.
                if since.is_some_and(|it| it.elapsed() >= self.settings.gc_grace) {
                    self.bucket.delete(&self.bucket.list(&table.folder()).await?).await?;
                    *since = None;
                }
                // It is remembered for as long as the publisher has to withdraw it.
                let is_withdrawn = self.settings.catalog_uri.is_none()
                    || self.withdrawn.lock().contains(&table.id);
                if since.is_none() && is_withdrawn {
                    self.controller.change(&Command::Table(Change::Forget(table.id))).await?;
                }
                Ok(())
            };
            result = result.and(remove.await);
        }
        result
    }
}
