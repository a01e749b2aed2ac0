//! The partitions as the reconciler sees them.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_maintenance::Error;
use alluvion_metadata::{
    metastore::L1State,
    partition::{Aborted, Log, Run},
};
use alluvion_protocol::{LeaderEpoch, Offset, PartitionId};
use alluvion_storage::StoreError;

/// How far each partition's L1 reaches.
pub type L1States = BTreeMap<PartitionId, L1State>;

/// What a partition has that is not in L1 yet.
pub struct Waiting {
    pub runs: Vec<Arc<Run>>,
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub aborted: Vec<Aborted>,
}

impl Waiting {
    /// `None` if the log is all in L1.
    pub fn of(log: &Log) -> Option<Self> {
        (!log.runs.is_empty()).then(|| Self {
            runs: log.runs.clone().into(),
            epochs: log.epochs.clone(),
            aborted: log.aborted.clone().into(),
        })
    }
}

/// A source of placeholders. A round calls the last four methods, in their order.
pub trait Placeholders: Send + Sync + 'static {
    /// Whether a round should not wait for its interval.
    fn is_pressing(&self) -> bool;
    fn begin_round(&mut self) -> impl Future<Output = Result<(), Error>> + Send;
    fn waiting(&mut self) -> BTreeMap<PartitionId, Waiting>;
    /// Says why a partition cannot get past one of its runs, or with `None` that it can.
    fn set_stuck(&self, partition: PartitionId, cause: Option<&StoreError>);
    /// Lets the partitions drop what is in L1 now.
    fn end_round(&mut self, l1_states: &L1States)
    -> impl Future<Output = Result<(), Error>> + Send;
}
