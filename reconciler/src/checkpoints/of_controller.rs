//! The controller's checkpoints. They have a loop of their own, since a client may be waiting for one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_partition::Services;
use alluvion_storage::checkpoint::Series;
use bytes::Bytes;
use tokio::sync::watch;

use super::{Capture, SeriesWriter};
use crate::{Error, Task};

/// The last checkpoint, if this broker made it.
#[derive(Default)]
struct Base {
    number: u64,
    index: u64,
    records: BTreeMap<Bytes, Bytes>,
}

pub(crate) struct ControllerCheckpointer {
    services: Arc<Services>,
    writer: SeriesWriter,
    pressing: watch::Receiver<u64>,
    base: Option<Base>,
}

impl ControllerCheckpointer {
    pub fn new(services: Arc<Services>) -> Self {
        let (writer, pressing) =
            (SeriesWriter::new(services.clone()), services.controller.pressing());
        Self { services, writer, pressing, base: None }
    }
}

impl Task for ControllerCheckpointer {
    const NAME: &'static str = "checkpoint";
    const RESTORES: bool = true;

    async fn woken(&mut self) {
        let _ = self.pressing.changed().await;
    }

    async fn step(&mut self) -> Result<(), Error> {
        let (services, series) = (&self.services, Series::Controller);
        if services.controller_group.leading().is_none() || services.controller.read().is_restoring
        {
            return Ok(());
        }
        let pressing = *self.pressing.borrow_and_update();
        let (chain, due) = {
            let cluster = services.controller.read();
            let chain = cluster.checkpoints;
            let interval = if pressing > chain.index {
                Duration::ZERO
            } else {
                services.settings.checkpoint_interval
            };
            let is_due = self.writer.is_due(series, cluster.changed, chain, interval);
            (chain, is_due.then(|| (cluster.applied, cluster.records())))
        };
        if let Some((index, records)) = due {
            let base = self.base.take();
            let base = base.filter(|it| {
                (it.number, it.index) == (chain.number, chain.index) && !chain.wants_full()
            });
            let (full, base) = (base.is_none(), base.unwrap_or_default().records);
            let changed = records.iter().filter(|(key, value)| base.get(*key) != Some(value));
            let changed = changed.map(|(key, value)| (key.clone(), Some(value.clone())));
            let deleted = base.keys().filter(|key| !records.contains_key(*key));
            let changes = changed.chain(deleted.map(|key| (key.clone(), None))).collect();
            self.writer.write(series, Capture { chain, index, full, records: changes }).await?;
            self.base = Some(Base { number: chain.number + 1, index, records });
        }
        self.writer.prune(series, chain).await
    }
}
