//! Adds checkpoints to their series in the bucket, and deletes those that a full one has replaced.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_metadata::{
    checkpoints::{Chain, Written},
    controller::Cluster,
};
use alluvion_protocol::envelope::List;
use alluvion_runtime::Runtime;
use alluvion_storage::{
    Bucket,
    checkpoint::{Checkpoint, Series},
};
use tokio::time::Instant;

use crate::{Chains, Error};

pub struct SeriesWriter {
    pub runtime: Runtime,
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    pub chains: Chains,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    last_written: BTreeMap<Series, Instant>,
    /// For each series, the full checkpoint before which all have been deleted.
    pruned: BTreeMap<Series, u64>,
}

impl SeriesWriter {
    pub(super) fn is_due(
        &self,
        series: Series,
        changed: u64,
        chain: Chain,
        interval: Duration,
    ) -> bool {
        let has_waited =
            self.state.last_written.get(&series).is_none_or(|at| at.elapsed() >= interval);
        !chain.covers(changed)
            && (has_waited || chain.is_broken || self.controller.image().is_restoring)
    }

    /// If the number is taken by this cluster, by an earlier leader or by an attempt whose reply was
    /// lost, that checkpoint is as good as ours, and is the one to record.
    pub(super) async fn write(
        &mut self,
        series: Series,
        number: u64,
        index: u64,
        full: bool,
        records: List,
    ) -> Result<(), Error> {
        let Cluster { id: cluster, incarnation, .. } = **self.controller.image();
        let head =
            Checkpoint { cluster, incarnation, series, number, index, full, records: Vec::new() };
        let (sealed, head) = self.runtime.blocking(|| (head.seal_with(records), head)).await;
        let (stored, bytes) = head.create_sealed(&self.bucket, incarnation, sealed).await?;
        let objection = if (stored.cluster, stored.incarnation) != (cluster, incarnation) {
            let Checkpoint { cluster, incarnation, .. } = stored;
            Some(format!(
                "was written by incarnation {incarnation} of cluster {cluster}, which now owns the store"
            ))
        } else if stored.index > index
            && stored.index > self.chains.local(series)?.confirm().await?
        {
            let why = "has entries that the Raft log lacks, so the data directories are old copies";
            Some(format!("{why}; use --restore"))
        } else {
            None
        };
        if let Some(objection) = objection {
            self.runtime.fail(format!("{} {objection}", series.key(incarnation, number)));
            std::future::pending::<()>().await;
        }
        self.runtime.step("checkpoint-written");
        self.state.last_written.insert(series, Instant::now());
        self.chains.record(series, Some(Written::of(&stored, bytes))).await
    }

    pub(super) async fn prune(&mut self, series: Series, chain: Chain) -> Result<(), Error> {
        if chain.full_number > 1 && self.state.pruned.get(&series) != Some(&chain.full_number) {
            let incarnation = self.controller.image().incarnation;
            series.prune(&self.bucket, incarnation, chain.full_number).await?;
            self.state.pruned.insert(series, chain.full_number);
        }
        Ok(())
    }
}
