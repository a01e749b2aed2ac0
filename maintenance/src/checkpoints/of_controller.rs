//! The controller's checkpoints. They have a loop of their own, since a client may be waiting for one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_storage::checkpoint::Series;
use bytes::Bytes;
use tokio::{sync::watch, time::timeout};

use crate::{Error, SeriesWriter, Task};

/// The last checkpoint, if this broker made it.
#[derive(Default)]
struct Base {
    number: u64,
    index: u64,
    records: BTreeMap<Bytes, Bytes>,
    schemas: alluvion_metadata::controller::schemas::Schemas,
}

pub struct ControllerCheckpointer {
    controller: Arc<Controller>,
    interval: Duration,
    writer: SeriesWriter,
    pressing: watch::Receiver<u64>,
    base: Option<Base>,
}

impl ControllerCheckpointer {
    pub fn new(controller: Arc<Controller>, interval: Duration, writer: SeriesWriter) -> Self {
        Self { pressing: controller.pressing(), controller, interval, writer, base: None }
    }
}

impl Task for ControllerCheckpointer {
    const NAME: &'static str = "checkpoint";
    const RESTORES: bool = true;

    async fn rest(&mut self, tick: Duration) {
        let _ = timeout(tick, self.pressing.changed()).await;
    }

    async fn step(&mut self) -> Result<(), Error> {
        let pressing = *self.pressing.borrow_and_update();
        let (cluster, series) = (self.controller.image(), Series::Controller);
        if !self.controller.is_led_here() || cluster.is_restoring {
            return Ok(());
        }
        let chain = cluster.checkpoints;
        let interval = if pressing > chain.index { Duration::ZERO } else { self.interval };
        if self.writer.is_due(series, cluster.changed, chain, interval) {
            let (index, base) = (cluster.applied, self.base.take());
            let base = base.filter(|it| {
                (it.number, it.index) == (chain.number, chain.index) && !chain.wants_full()
            });
            let (full, schemas) = (base.is_none(), cluster.schemas.clone());
            let Base { records: base, schemas: old_schemas, .. } = base.unwrap_or_default();
            let compare = move || {
                let records = cluster.records();
                let changed = records.iter().filter(|(key, value)| base.get(*key) != Some(value));
                let changed = changed.map(|(key, value)| (key, Some(value)));
                let deleted = base.keys().filter(|key| !records.contains_key(*key));
                let changes = changed
                    .chain(deleted.map(|key| (key, None)))
                    .map(|(key, value)| (key.clone(), value.cloned()));
                (changes.chain(cluster.schemas.changes_since(&old_schemas)).collect(), records)
            };
            let (changes, records) = self.writer.runtime.blocking(compare).await;
            self.writer.write(series, chain, index, full, changes).await?;
            self.base = Some(Base { number: chain.number + 1, index, records, schemas });
        }
        self.writer.prune(series, chain)
    }
}
