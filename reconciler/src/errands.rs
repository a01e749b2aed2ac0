//! What a repair or a rebuild asks of other brokers.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use alluvion_coordinator::Salvage;
use alluvion_partition::{Desk, Replicas, Services};
use alluvion_protocol::{GroupId, NodeId, ProducerId, envelope, transaction::Decision};
use alluvion_replication::{CallError, Standing};
use alluvion_storage::l0::L0Object;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
enum Errand {
    Standings(Vec<GroupId>),
    PutBack(L0Object),
    /// For the leader of a partition of the offsets topic.
    Decisions(BTreeSet<ProducerId>),
}

/// Of those of the groups that run on a broker.
pub(crate) async fn standings(
    services: &Services,
    node: NodeId,
    groups: Vec<GroupId>,
) -> Result<BTreeMap<GroupId, Standing>, CallError> {
    services.ask_broker(node, Desk::Recovery, &Errand::Standings(groups), ANSWER_WITHIN).await
}

/// Has a broker write an object again, from its caches or its scratch files. Returns whether it had one.
pub(crate) async fn put_back(
    services: &Services,
    node: NodeId,
    object: L0Object,
) -> Result<bool, CallError> {
    services.ask_broker(node, Desk::Recovery, &Errand::PutBack(object), ANSWER_WITHIN).await
}

/// The last decision for each of these producers that a coordinator knows.
pub(crate) async fn decisions(
    services: &Services,
    producers: BTreeSet<ProducerId>,
) -> Result<BTreeMap<ProducerId, Decision>, CallError> {
    let groups =
        if producers.is_empty() { Vec::new() } else { services.controller.read().offsets.clone() };
    let (errand, mut all) = (Errand::Decisions(producers), BTreeMap::new());
    for group in groups {
        let answer = services.send_errand(group, Desk::Recovery, &errand).await?;
        all.extend(
            envelope::decode::<Vec<(ProducerId, Decision)>>(&answer)
                .map_err(|_| CallError::Unknown)?,
        );
    }
    Ok(all)
}

pub async fn run_errand(
    replicas: &Replicas,
    at: GroupId,
    errand: Bytes,
) -> Result<Bytes, CallError> {
    let (services, node) = (&replicas.services, &replicas.services.node);
    Ok(match envelope::decode(&errand).map_err(|_| CallError::NoLeader)? {
        Errand::Standings(groups) => {
            let standing = |id| Some((id, node.group(id)?.standing(&node.wal).ok()?));
            envelope::encode(&BTreeMap::from_iter(groups.into_iter().filter_map(standing)))
        }
        Errand::PutBack(object) => {
            let (cached, scratch) =
                (services.reader.cached_l0(object.id), services.scratch.clone());
            let copy =
                services.runtime.blocking(move || cached.or_else(|| scratch.copy_of(object))).await;
            let has_copy = copy.is_some();
            if let Some(bytes) = copy {
                services.bucket.put_back(&object.id.to_string(), bytes).await.map_err(|error| {
                    tracing::warn!(%error, "cannot write an L0 object again");
                    CallError::Unknown
                })?;
            }
            envelope::encode(&has_copy)
        }
        Errand::Decisions(producers) => {
            let (group, store) =
                node.group(at).zip(replicas.offsets_store(at)).ok_or(CallError::NoLeader)?;
            group.confirm().await?;
            let mut stored = Salvage::default();
            let read = move || stored.add(&store.records()).map(|()| stored.producers);
            let known = services.runtime.blocking(read).await.map_err(|_| CallError::Unknown)?;
            let asked = known.into_iter().filter(|(id, _)| producers.contains(id));
            envelope::encode(&Vec::from_iter(asked.map(|(id, (_, decision))| (id, decision))))
        }
    })
}
