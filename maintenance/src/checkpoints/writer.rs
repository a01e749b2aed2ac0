//! Adds checkpoints to their series in the bucket, and deletes those that a full one has replaced.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_cluster::Controller;
use alluvion_metadata::{
    checkpoints::{Chain, Written},
    controller::Cluster,
};
use alluvion_protocol::envelope::List;
use alluvion_runtime::Runtime;
use alluvion_storage::StoreError;
use alluvion_storage::{
    Bucket,
    checkpoint::{Checkpoint, Series},
};
use tokio::{sync::oneshot, time::Instant};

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
    /// Each ends with the full checkpoint that it has pruned up to.
    prunings: BTreeMap<Series, oneshot::Receiver<Result<u64, StoreError>>>,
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

    /// Writes the next checkpoint of `chain`. If the number is taken by this cluster, by an earlier leader or by
    /// an attempt whose reply was lost, that checkpoint is as good as ours, and is the one to record. But one
    /// that may date from before the group was rebuilt is passed over, and a full one follows it.
    pub(super) async fn write(
        &mut self,
        series: Series,
        chain: Chain,
        index: u64,
        full: bool,
        records: List,
    ) -> Result<(), Error> {
        let Cluster { id: cluster, incarnation, .. } = **self.controller.image();
        let number = chain.number + 1;
        let blank = Checkpoint::fence(cluster, incarnation, series, number);
        let head = Checkpoint { index, full, base: (!full).then_some(chain.index), ..blank };
        let (sealed, head) = self.runtime.blocking(|| (head.seal_with(records), head)).await;
        let (mut stored, bytes) = head.create_sealed(&self.bucket, incarnation, sealed).await?;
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
        if stored.index != index && (chain.is_broken || stored.index < chain.index) {
            self.chains.record(series, None).await?;
            (stored.index, stored.full) = (chain.index, false);
        }
        self.runtime.step("checkpoint-written");
        self.state.last_written.insert(series, Instant::now());
        self.chains.record(series, Some(Written::of(&stored, bytes))).await
    }

    /// Listing and deleting go on in the background, so that the next checkpoint does not wait for them. An
    /// error is that of an earlier call.
    pub(super) fn prune(&mut self, series: Series, chain: Chain) -> Result<(), Error> {
        if let Some(mut pruning) = self.state.prunings.remove(&series) {
            let Ok(ended) = pruning.try_recv() else {
                self.state.prunings.insert(series, pruning);
                return Ok(());
            };
            self.state.pruned.insert(series, ended?);
        }
        let full = chain.full_number;
        if full > 1 && self.state.pruned.get(&series) != Some(&full) {
            let (bucket, incarnation) =
                (self.bucket.patient(), self.controller.image().incarnation);
            let (end, pruning) = oneshot::channel();
            self.state.prunings.insert(series, pruning);
            self.runtime.spawn(async move {
                let _ = end.send(series.prune(&bucket, incarnation, full).await.map(|()| full));
            });
        }
        Ok(())
    }
}
