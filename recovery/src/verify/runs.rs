//! The L0 objects that this broker's partitions still need.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_maintenance::Error;
use alluvion_metadata::partition::Command;
use alluvion_partition::Partition;
use alluvion_protocol::{NodeId, admin::Severity};
use alluvion_storage::{StoreError, l0::L0Object};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{Check, PART_TIME};
use crate::rpc::{ANSWER_WITHIN, Request};

const OBJECTS_AT_ONCE: usize = 8;

impl Check<'_> {
    /// Those whose keys come after `after`. Returns the key to go on after.
    pub(super) async fn runs(
        &mut self,
        partitions: &[Arc<Partition>],
        after: &str,
    ) -> Result<Option<String>, Error> {
        let (began, reader, mut objects) =
            (Instant::now(), &self.verifier.objects, BTreeMap::new());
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
        let (verifier, mut silent) = (self.verifier, None);
        let nodes = Vec::from_iter(verifier.controller.image().members.keys().copied());
        for node in nodes.into_iter().filter(|node| verifier.node.is_live(*node)) {
            match verifier
                .node
                .ask_broker(node, ANSWER_WITHIN, |to| Request::PutBack(object, to))
                .await
            {
                Ok(true) => return Ok(Some(node)),
                Ok(false) => {}
                Err(_) => silent = Some(node),
            }
        }
        let Some(node) = silent else { return Ok(None) };
        let reason = format!(
            "broker {node} could not be asked for its copy; it may be starting, or run 0.1.0"
        );
        Err(StoreError::Unavailable { key: object.id.to_string(), reason }.into())
    }

    async fn lose_object(
        &mut self,
        partitions: &[Arc<Partition>],
        object: L0Object,
        error: StoreError,
    ) -> Result<(), Error> {
        let (verifier, key) = (self.verifier, object.id.to_string());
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
            let id = partition.id;
            let runs = Vec::from_iter(
                partition.log().runs.iter().filter(|run| run.object() == Some(object)).cloned(),
            );
            if runs.is_empty() {
                continue;
            }
            // It may only have been reconciled and collected.
            let l1 = verifier.metastore.l1_state(id).await?;
            for run in runs.iter().filter(|run| run.end_offset() > l1.next_offset) {
                let offsets = run.base_offset()..run.end_offset();
                self.lose(id, offsets, key.clone(), error.to_string()).await?;
                if self.accepts_loss {
                    partition.queue.submit(Command::Lose(object.id)).await?;
                    partition.clear_loss();
                }
            }
        }
        Ok(())
    }
}
