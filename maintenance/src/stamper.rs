//! Keeps this broker's stamp in the bucket up to date, so that an old copy of its disk is found out.

use std::{sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_config::Settings;
use alluvion_protocol::Stamp;
use alluvion_replication::Peers;
use alluvion_storage::{Bucket, stamps};
use tokio::{sync::Mutex, time::Instant};

use crate::{Error, Task};

#[derive(Default)]
pub struct Stored {
    /// This broker's stamps that the bucket may have. `None` until it has been listed.
    stamps: Option<Vec<Stamp>>,
    last: Option<(Stamp, Instant)>,
}

pub struct Stamper {
    pub settings: Arc<Settings>,
    pub peers: Arc<Peers>,
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    pub state: Mutex<Stored>,
}

impl Task for Arc<Stamper> {
    const NAME: &'static str = "stamp";

    async fn step(&mut self) -> Result<(), Error> {
        self.stamp_every(self.settings.checkpoint_interval).await
    }
}

impl Stamper {
    /// For the start and the end of a run. The loop makes up for a failure at the start.
    pub async fn stamp_now(&self) {
        if let Err(error) = self.stamp_every(Duration::ZERO).await {
            tracing::warn!(%error, "cannot record in the bucket how far the disk has come");
        }
    }

    async fn stamp_every(&self, interval: Duration) -> Result<(), Error> {
        let mut stored = self.state.lock().await;
        let new = self.peers.own_stamp();
        if !self.controller.is_at_version_2()
            || stored.last.is_some_and(|(last, at)| last == new || at.elapsed() < interval)
        {
            return Ok(());
        }
        let incarnation = self.controller.image().incarnation;
        let old = match &mut stored.stamps {
            Some(old) => old,
            unknown => {
                let listed = stamps::list(&self.bucket, incarnation).await?;
                // A broker that has been replaced must not take its successor's disk for an earlier one.
                if listed.iter().any(|it| it.node == new.node && it.disk != new.disk) {
                    self.controller.refresh().await?;
                }
                if self.controller.image().is_retired(new.node, new.disk) {
                    return Ok(());
                }
                unknown.insert(listed)
            }
        };
        if !old.contains(&new) {
            old.push(new);
        }
        stamps::replace(&self.bucket, incarnation, old, new).await?;
        *stored = Stored { stamps: Some(vec![new]), last: Some((new, Instant::now())) };
        Ok(())
    }
}
