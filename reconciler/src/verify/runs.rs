//! The L0 objects that this broker's partitions still need.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_metadata::{
    metastore::{Query, Tip},
    partition::Command,
};
use alluvion_partition::Partition;
use alluvion_protocol::{NodeId, admin::Severity};
use alluvion_storage::{StoreError, l0::L0Object};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{Check, PART_TIME};
use crate::{Error, errands};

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

    /// Asks every broker that is up for a copy, and returns the one that has written its own to the bucket.
    /// Nothing is given up while one that may have a copy does not answer.
    async fn put_back(&self, object: L0Object) -> Result<Option<NodeId>, Error> {
        let (services, mut silent) = (self.services, None);
        let nodes = Vec::from_iter(services.controller.read().members.keys().copied());
        for node in nodes.into_iter().filter(|node| services.node.is_live(*node)) {
            match errands::put_back(services, node, object).await {
                Ok(true) => return Ok(Some(node)),
                Ok(false) => {}
                Err(_) => silent = Some(node),
            }
        }
        silent.map_or(Ok(None), |node| Err(Error::Silent(node)))
    }

    async fn lose_object(
        &mut self,
        partitions: &[Arc<Partition>],
        object: L0Object,
        error: StoreError,
    ) -> Result<(), Error> {
        let (services, key) = (self.services, object.id.to_string());
        if self.accepts_loss
            && let Some(node) = self.put_back(object).await?
        {
            let text =
                format!("{error}, and has been written again from the cache of broker {node}");
            self.note(Severity::Repaired, text);
            let has_it =
                |it: &&Arc<Partition>| it.log().runs.iter().any(|run| run.object() == Some(object));
            partitions.iter().filter(has_it).for_each(|partition| partition.clear_loss());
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
