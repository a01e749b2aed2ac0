//! Reading a partition whose L1 is in another cluster's bucket.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_cluster::Controller;
use alluvion_config::Stage;
use alluvion_metadata::metastore::{Metastore, Query};
use alluvion_protocol::PartitionId;
use alluvion_replication::{CallError, Returns, StateMachine};
use alluvion_storage::ObjectReader;
use futures::future::BoxFuture;
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};

use super::{ReadError, Reader};

/// A partition as its own cluster's checkpoints have it.
pub struct Borrowed {
    pub id: PartitionId,
    pub metastore: Arc<Metastore>,
    pub objects: Arc<ObjectReader>,
}

/// Another cluster's bucket.
pub trait Lender: Send + Sync {
    /// `source` is what the topic's settings name. `None` until its checkpoints have been read.
    fn partition(&self, source: &str, index: i32) -> Option<Borrowed>;
    /// Reads the newest checkpoints, and returns whether it could.
    fn catch_up(&self) -> BoxFuture<'_, bool>;
}

type Loan = (Arc<dyn Lender>, Borrowed);

pub struct Lenders {
    pub controller: Arc<Controller>,
    /// By the mirror's name.
    pub state: RwLock<BTreeMap<String, Arc<dyn Lender>>>,
}

impl Reader {
    /// `None` for a partition whose records are in our own bucket.
    fn lender(&self) -> Result<Option<Loan>, ReadError> {
        let (cluster, PartitionId { topic, index }) =
            (self.lenders.controller.image(), self.replica.id);
        let Some(mirrored) = cluster.mirrored(topic).filter(|it| it.stage == Stage::Borrowed)
        else {
            return Ok(None);
        };
        let lender = self
            .lenders
            .state
            .read()
            .get(mirrored.mirror)
            .cloned()
            .filter(|_| !mirrored.is_stopped(index));
        let found = lender.and_then(|it| Some((it.clone(), it.partition(mirrored.source, index)?)));
        found.map(Some).ok_or(ReadError::NoLender)
    }

    /// False while a borrowed partition's log is empty only because it has not been filled in yet, as after
    /// a restore. Its bounds would make consumers reset.
    pub fn is_ready(&self) -> bool {
        let is_empty = |it: Borrowed| {
            it.metastore.look(|view| view.l1_state(it.id)).is_ok_and(|l1| l1.next_offset.0 == 0)
        };
        let has_records = self.replica.log().end_offset.0 > 0;
        has_records || self.lender().is_ok_and(|found| found.is_none_or(|(_, it)| is_empty(it)))
    }

    pub(super) fn l1_objects(&self) -> Result<Arc<ObjectReader>, ReadError> {
        Ok(self.lender()?.map_or_else(|| self.objects.clone(), |(_, it)| it.objects))
    }

    /// Asks the metastore that has the partition's extents.
    pub(super) async fn look_up<T: Serialize + DeserializeOwned>(
        &self,
        query: impl FnOnce(PartitionId, Returns<T>) -> Query,
    ) -> Result<T, ReadError> {
        let Some((_, Borrowed { id, metastore, .. })) = self.lender()? else {
            return Ok(self.metastore.query(|returns| query(self.replica.id, returns)).await?);
        };
        // Another broker may have read later checkpoints, and moved the log's end.
        let l1 = metastore.look(|it| it.l1_state(id)).map_err(|_| CallError::Unknown)?;
        if l1.next_offset < self.replica.log().end_offset {
            return Err(ReadError::NoLender);
        }
        let (query, returns) = Returns::bind(|returns| query(id, returns));
        Ok(returns.read(&metastore.query(&query).map_err(|_| CallError::Unknown)?)?)
    }

    /// Before a missing file counts as lost: its cluster may have replaced it.
    pub(super) async fn catch_up_with_lender(&self) -> Result<(), ReadError> {
        match self.lender()? {
            Some((lender, _)) => lender.catch_up().await.then_some(()).ok_or(ReadError::NoLender),
            None => Ok(()),
        }
    }
}
