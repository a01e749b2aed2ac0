//! Writes checkpoints of the controller, the metastore and the offsets topic, where this broker
//! leads.

pub(crate) mod chains;
pub(crate) mod of_controller;
pub(crate) mod writer;

use std::{
    io,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use alluvion_cluster::{Controller, Hosted};
use alluvion_config::Settings;
use alluvion_coordinator::Store;
use alluvion_metadata::{checkpoints::Chain, metastore::Metastore};
use alluvion_protocol::envelope::List;
use alluvion_runtime::Runtime;
use alluvion_storage::checkpoint::Series;

use crate::{Error, SeriesWriter, Task};

/// Deleted records are checkpointed this soon, and no sooner: Kafka Streams deletes some all the time.
const DELETIONS_EVERY: Duration = Duration::from_secs(5);
/// The same for a share group's first place in a partition. Without that, a restore has it begin at the end.
const PLACES_EVERY: Duration = Duration::from_secs(1);

/// Writes the checkpoints of the metastore and of the offsets topic.
pub struct Checkpointer {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub controller: Arc<Controller>,
    pub shards: Arc<Hosted<Metastore>>,
    pub offsets: Arc<Hosted<Store>>,
    pub writer: SeriesWriter,
}

impl Task for Checkpointer {
    const NAME: &'static str = "checkpoint";
    const RESTORES: bool = true;

    async fn step(&mut self) -> Result<(), Error> {
        let (interval, mut result) = (self.settings.checkpoint_interval, Ok(()));
        for (_, metastore) in self.shards.led() {
            let (head, series) = (metastore.head(), Series::Metastore(metastore.shard));
            let has_deleted = metastore.last_deletion() > head.checkpoints.index;
            let interval = if has_deleted { interval.min(DELETIONS_EVERY) } else { interval };
            let is_due = self.writer.is_due(series, head.changed, head.checkpoints, interval);
            let capture = move || {
                metastore.capture().map(|(it, records)| (it.checkpoints, it.applied, records))
            };
            result = result
                .and(self.checkpoint(series, head.checkpoints, is_due.then_some(capture)).await);
        }
        for (index, group) in (0..).zip(self.controller.image().offsets.clone()) {
            let Some(store) = self.offsets.if_led(group) else { continue };
            let (head, series) = (store.head(), Series::Offsets(index));
            let is_urgent = store.urgent_version.load(Ordering::Relaxed) > head.checkpoints.index;
            let interval = if is_urgent { interval.min(PLACES_EVERY) } else { interval };
            let is_due = self.writer.is_due(series, head.version, head.checkpoints, interval);
            let capture =
                move || store.capture().map(|(it, records)| (it.checkpoints, it.version, records));
            result = result
                .and(self.checkpoint(series, head.checkpoints, is_due.then_some(capture)).await);
        }
        result
    }
}

impl Checkpointer {
    /// `capture` gives the chain, the entry that the records reflect, and the records.
    async fn checkpoint(
        &mut self,
        series: Series,
        chain: Chain,
        capture: Option<impl FnOnce() -> io::Result<(Chain, u64, List)> + Send + 'static>,
    ) -> Result<(), Error> {
        if let Some(capture) = capture {
            let (chain, index, records) = self.runtime.blocking(capture).await?;
            self.writer.write(series, chain, index, chain.wants_full(), records).await?;
        }
        self.writer.prune(series, chain)
    }
}
