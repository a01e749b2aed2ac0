//! Finds uploads that landed after their file had been given up and forgotten. That takes a listing of
//! all L1, so it is a task of its own, and collection does not wait for it.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_cluster::{Controller, Hosted, MetastoreClient};
use alluvion_config::Settings;
use alluvion_metadata::metastore::{Command, Metastore, Standing};
use alluvion_protocol::{Incarnation, RaftGroupId};
use alluvion_storage::{
    Bucket, StoreError,
    l1::{self, L1Id},
};
use tokio::time::Instant;

use crate::{Error, Task, collect_l1::delete};

pub struct L1Sweeper {
    pub settings: Arc<Settings>,
    pub controller: Arc<Controller>,
    pub metastore: MetastoreClient,
    pub shards: Arc<Hosted<Metastore>>,
    pub bucket: Arc<Bucket>,
    /// When each of the metastore's partitions was last swept.
    pub state: BTreeMap<RaftGroupId, Instant>,
}

impl Task for L1Sweeper {
    const NAME: &'static str = "sweep-l1";

    async fn step(&mut self) -> Result<(), Error> {
        let (interval, mut result) = (self.settings.gc_sweep_interval, Ok(()));
        for (group, metastore) in self.shards.led() {
            if self.state.get(&group).is_none_or(|at| at.elapsed() >= interval) {
                result = result.and(self.sweep(group, &metastore).await);
            }
        }
        result
    }
}

impl L1Sweeper {
    async fn sweep(&mut self, group: RaftGroupId, metastore: &Metastore) -> Result<(), Error> {
        let (current, mut late) = (self.controller.image().incarnation, Vec::new());
        for incarnation in (1..=current.0).map(Incarnation) {
            let mut keys = Vec::new();
            for folder in l1::folders(incarnation, metastore.shard) {
                keys.extend(self.bucket.list(&folder).await?);
            }
            // A replica that is behind would not know the files that a restore has brought back.
            self.metastore.shard(metastore.shard).local()?.confirm().await?;
            for file in keys.iter().filter_map(|key| L1Id::parse(key)) {
                let standing = metastore.look(|it| it.standing(file, incarnation < current))?;
                if standing == Standing::Forgotten && self.is_superseded(metastore, file).await? {
                    late.push(file);
                }
            }
        }
        delete(&self.bucket, &late).await?;
        self.state.insert(group, Instant::now());
        Ok(())
    }

    /// That the metastore does not know a file is no reason to delete it. It must have all the file's offsets
    /// elsewhere, or have dropped their topics. A file of which that can never be said is kept for good.
    async fn is_superseded(&self, metastore: &Metastore, file: L1Id) -> Result<bool, Error> {
        if file.is_fragment() {
            return Ok(true);
        }
        let mut is_pending = false;
        match l1::read_directory(&self.bucket, &file.to_string()).await {
            Err(StoreError::Missing { .. }) => return Ok(false),
            Err(StoreError::Damaged { .. }) => {}
            extents => {
                let extents = extents?;
                let Some(left) = metastore.look(|it| it.first_unaccounted(&extents))? else {
                    return Ok(true);
                };
                // A round or a drop that is still to come will see to it.
                let (cluster, topic) = (self.controller.image(), &left.partition.topic);
                is_pending = cluster.deleted.contains_key(topic)
                    || (cluster.topics.contains_key(topic)
                        && file.incarnation == cluster.incarnation);
            }
        }
        if !is_pending && self.controller.is_at_version_2() {
            tracing::warn!(%file, "nothing accounts for this file, so it is kept");
            self.metastore.shard(file.shard).propose(&Command::Keep(file)).await?;
        }
        Ok(false)
    }
}
