//! What the state machines know of their own checkpoints, asked of their leaders.

use std::sync::Arc;

use alluvion_cluster::{Controller, MetastoreClient};
use alluvion_coordinator as coordinator;
use alluvion_coordinator::Store;
use alluvion_metadata::{
    checkpoints::{Chain, Written},
    controller::{self, Member},
    metastore::{self, Query},
};
use alluvion_replication::{CallError, Group, Replicated};
use alluvion_storage::checkpoint::Series;

use crate::Error;

#[derive(Clone)]
pub struct Chains {
    pub controller: Arc<Controller>,
    pub metastore: MetastoreClient,
}

impl Chains {
    fn offsets(&self, index: u32) -> Result<Replicated<Store>, CallError> {
        self.controller.offsets().into_iter().nth(index as usize).ok_or(CallError::NoLeader)
    }

    /// This broker's replica of the group that writes a series.
    pub(crate) fn local(&self, series: Series) -> Result<Arc<Group>, CallError> {
        match series {
            Series::Controller => Ok(self.controller.group.clone()),
            Series::Metastore(shard) => self.metastore.shard(shard).local(),
            Series::Offsets(index) => self.offsets(index)?.local(),
        }
    }

    /// Tells a state machine of its next checkpoint, or with `None` that its series is broken.
    pub async fn record(&self, series: Series, written: Option<Written>) -> Result<(), Error> {
        match series {
            Series::Controller => {
                self.controller.change(&controller::Command::Checkpointed(written)).await?
            }
            Series::Metastore(shard) => {
                self.metastore
                    .shard(shard)
                    .propose(&metastore::Command::Checkpointed(written))
                    .await?;
            }
            Series::Offsets(index) => {
                self.offsets(index)?.propose(&coordinator::Command::Checkpointed(written)).await?;
            }
        }
        Ok(())
    }

    /// `None` if the leader may run 0.1.0, which does not say.
    pub async fn chain(&self, series: Series) -> Result<Option<Chain>, CallError> {
        let is_old = |member: &Member| *member.broker.versions.end() < 2;
        Ok(Some(match series {
            Series::Controller => {
                self.controller.refresh().await?;
                self.controller.image().checkpoints
            }
            Series::Metastore(shard) => {
                self.metastore.shard(shard).query(Query::Head).await?.checkpoints
            }
            Series::Offsets(_) if self.controller.image().members.values().any(is_old) => {
                return Ok(None);
            }
            Series::Offsets(index) => {
                self.offsets(index)?.query(coordinator::Query::Head).await?.checkpoints
            }
        }))
    }

    pub(crate) async fn heads(&self) -> Result<Heads, CallError> {
        let cluster = self.controller.image();
        let mut heads = vec![(cluster.changed, cluster.checkpoints.index)];
        for shard in self.metastore.shards() {
            let head = shard.query(Query::Head).await?;
            heads.push((head.changed, head.checkpoints.index));
        }
        Ok(Heads(heads))
    }
}

/// For the controller and then each shard, the last entry that has changed it, and the last that is
/// checkpointed.
#[derive(Clone)]
pub(crate) struct Heads(Vec<(u64, u64)>);

impl Heads {
    /// Whether the checkpoints have all that there was when `earlier` were read.
    pub fn cover(&self, earlier: &Self) -> bool {
        self.0.iter().zip(&earlier.0).all(|((_, saved), (changed, _))| saved >= changed)
    }
}
