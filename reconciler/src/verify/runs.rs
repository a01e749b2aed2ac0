//! The L0 objects that this broker's partitions still need.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_metadata::{
    metastore::{Query, Tip},
    partition::Command,
};
use alluvion_partition::Partition;
use alluvion_protocol::admin::Severity;
use alluvion_storage::{StoreError, l0::L0Object};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{Check, PART_TIME};
use crate::Error;

const OBJECTS_AT_ONCE: usize = 8;

impl Check<'_> {
    /// Those whose keys come after `after`. Returns the key to go on after.
    pub(super) async fn runs(
        &mut self,
        partitions: &[Arc<Partition>],
        after: &str,
    ) -> Result<Option<String>, Error> {
        let (began, reader, mut objects) = (Instant::now(), &self.services.reader, BTreeMap::new());
        for partition in partitions {
            objects.extend(
                partition.log().runs.iter().filter_map(|run| run.object()).map(|it| (it.id, it)),
            );
        }
        let keyed = objects.into_values().map(|object| (object.id.to_string(), object));
        let objects: BTreeMap<_, _> = keyed.filter(|(key, _)| key.as_str() > after).collect();
        let fetch = |(key, object)| async move { (key, object, reader.fetch_l0(object).await) };
        let mut fetches = stream::iter(objects).map(fetch).buffered(OBJECTS_AT_ONCE);
        while let Some((key, object, fetched)) = fetches.next().await {
            match fetched {
                Err(error) if error.is_loss() => {
                    self.lose_object(partitions, object, error).await?
                }
                result => self.verified.bytes += result?.len() as u64,
            }
            if began.elapsed() >= PART_TIME {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    async fn lose_object(
        &mut self,
        partitions: &[Arc<Partition>],
        object: L0Object,
        error: StoreError,
    ) -> Result<(), Error> {
        let (services, key) = (self.services, object.id.to_string());
        if let Some(bytes) = services.reader.cached_l0(object.id).filter(|_| self.accepts_loss) {
            services.bucket.put(&key, bytes).await?;
            self.note(
                Severity::Repaired,
                format!("{error}, and has been written again from the cache"),
            );
            return Ok(());
        }
        for partition in partitions {
            let (id, shard) = (partition.id, services.controller.read().shard_group(partition.id));
            let runs = Vec::from_iter(
                partition.log().runs.iter().filter(|run| run.object() == Some(object)).cloned(),
            );
            if runs.is_empty() {
                continue;
            }
            // It may only have been reconciled and collected.
            let tips: Vec<Tip> = services.ask_metastore(shard, &Query::Tips(vec![id])).await?;
            for run in runs.iter().filter(|run| run.end_offset() > tips[0].next_offset) {
                self.lose(
                    id,
                    run.base_offset()..run.end_offset(),
                    (key.clone(), error.to_string()),
                )
                .await?;
                if self.accepts_loss {
                    partition.submit(Command::Lose(object.id)).await?;
                    partition.clear_loss();
                }
            }
        }
        Ok(())
    }
}
