//! What a repair or a rebuild asks of other brokers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alluvion_cluster::Hosted;
use alluvion_coordinator::{RestoredOffsets, Store};
use alluvion_protocol::{ProducerId, RaftGroupId, transaction::Decision};
use alluvion_replication::{CallError, Node, Returns, Rpc, Service, Standing};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, ObjectReader, Scratch, l0::L0Object};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// What the broker's replicas have of these groups.
    Standings(Vec<RaftGroupId>, Returns<BTreeMap<RaftGroupId, Standing>>),
    /// Write this object again, from the caches or the scratch files. Answered with whether it was there.
    PutBack(L0Object, Returns<bool>),
    /// For the leader of a partition of the offsets topic: each producer's last decision, if it is known.
    Decisions(BTreeSet<ProducerId>, Returns<Vec<(ProducerId, Decision)>>),
}

impl Rpc for Request {
    const SERVICE: Service = Service::Recovery;
}

/// Answers those requests.
pub struct Responder {
    pub runtime: Runtime,
    pub node: Arc<Node>,
    pub bucket: Arc<Bucket>,
    pub objects: Arc<ObjectReader>,
    pub scratch: Arc<Scratch>,
    pub offsets: Arc<Hosted<Store>>,
}

impl Responder {
    pub fn start(self) -> Arc<Self> {
        let this = Arc::new(self);
        this.node.provide(&this, Self::answer);
        this
    }

    async fn answer(
        self: Arc<Self>,
        at: RaftGroupId,
        request: Request,
    ) -> Result<Bytes, CallError> {
        Ok(match request {
            Request::Standings(groups, returns) => {
                let standing = |id| Some((id, self.node.group(id)?.standing(&self.node.wal).ok()?));
                returns.with(&groups.into_iter().filter_map(standing).collect())
            }
            Request::PutBack(object, returns) => {
                let (cached, scratch) = (self.objects.cached_l0(object.id), self.scratch.clone());
                let copy =
                    self.runtime.blocking(move || cached.or_else(|| scratch.copy_of(object)));
                let Some(bytes) = copy.await else { return Ok(returns.with(&false)) };
                self.bucket.put_back(&object.id.to_string(), bytes).await.map_err(|error| {
                    tracing::warn!(%error, "cannot write an L0 object again");
                    CallError::Unknown
                })?;
                returns.with(&true)
            }
            Request::Decisions(producers, returns) => {
                let (store, mut stored) =
                    (self.offsets.confirmed(at).await?, RestoredOffsets::default());
                let read = move || stored.add(&store.records()).map(|()| stored.producers);
                let known = self.runtime.blocking(read).await.map_err(|_| CallError::Unknown)?;
                let asked = known.into_iter().filter(|(id, _)| producers.contains(id));
                returns.with(&asked.map(|(id, (_, decision))| (id, decision)).collect())
            }
        })
    }
}
