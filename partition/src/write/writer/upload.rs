//! Makes an L0 object of a closed window, and uploads it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alluvion_cluster::{Clock, Controller};
use alluvion_protocol::{Offset, RaftGroupId};
use alluvion_replication::Node;
use alluvion_runtime::{Reservation, Runtime};
use alluvion_storage::{
    Lease, ObjectReader, Scratch,
    l0::{L0Id, L0Object, Outcome, Sections, Span},
};
use bytes::Bytes;
use futures::future::{BoxFuture, OptionFuture};
use metrics::counter;

use crate::{Outcomes, SendOrder, write::queue::Upload};

/// A closed window.
pub(super) struct Sealed {
    pub upload: Arc<Upload>,
    pub spans: Vec<Span>,
    pub batches: Vec<Bytes>,
    pub copies: BTreeMap<u32, Offset>,
    pub not_before: BTreeMap<u32, Offset>,
    pub orders: Vec<(Arc<SendOrder>, RaftGroupId)>,
    pub stamped: Option<BoxFuture<'static, ()>>,
    pub _memory: Vec<Arc<Reservation>>,
}

pub struct Uploader {
    pub runtime: Runtime,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub lease: Arc<Lease>,
    pub objects: Arc<ObjectReader>,
    pub scratch: Arc<Scratch>,
    pub outcomes: Arc<Outcomes>,
}

impl Uploader {
    pub(super) async fn upload(&self, sealed: Sealed) {
        let Sealed { upload, spans, batches, copies, not_before, orders, stamped, _memory } =
            sealed;
        let (id, wal) = (upload.id, &self.node.wal);
        OptionFuture::from(stamped).await;
        // Behind a slow store, every sender may have given up by now.
        let has_given_up = orders.iter().all(|(order, group)| order.has_failed(*group));
        if !orders.is_empty() && copies.is_empty() && has_given_up {
            return upload.finish(None, wal);
        }
        let collected = self.controller.image().epochs.collected;
        let (epochs, outcomes): (Vec<_>, _) = self.outcomes.take(collected).into_iter().unzip();
        let sections = Sections { copies, not_before, ..self.sections(id, spans, outcomes) };
        let bytes = sections.build(batches.iter().map(|batch| &batch[..]));
        drop(batches);
        self.runtime.step("write-sealed");
        if let Err(error) = self.lease.upload(&id.to_string(), bytes.clone()).await {
            tracing::warn!(%error, "an L0 upload failed");
            upload.finish(None, wal);
            let lost = epochs.into_iter().zip(sections.outcomes);
            lost.for_each(|(epoch, outcome)| self.outcomes.record(epoch, outcome));
            if !orders.is_empty() {
                self.outcomes.record(id.epoch, Outcome::Abandoned { sequence: id.sequence });
            }
            return;
        }
        self.runtime.step("write-uploaded");
        counter!("alluvion_l0_objects_total").increment(1);
        let object = L0Object { id, size: bytes.len() as u32 };
        let (mut evicted, scratch) = (self.objects.remember(id, bytes), self.scratch.clone());
        upload.finish(Some(object), wal);
        evicted.retain(|(id, _)| scratch.wants(*id));
        // The requests' memory is still held, and covers the evicted objects until they are on disk.
        if !evicted.is_empty() {
            let keep = move || evicted.iter().for_each(|(id, bytes)| scratch.keep(*id, bytes));
            self.runtime.blocking(keep).await;
        }
    }

    /// All that the object says of itself, so that a restore needs nothing else.
    fn sections(&self, id: L0Id, spans: Vec<Span>, outcomes: Vec<Outcome>) -> Sections {
        let (cluster, written_at_ms) = (self.controller.image(), self.clock.now_ms());
        let marked = outcomes.iter().filter_map(|outcome| match outcome {
            Outcome::Marked { partition, .. } => Some(partition.topic),
            _ => None,
        });
        let ids = BTreeSet::from_iter(spans.iter().map(|span| span.partition.topic).chain(marked));
        let topics = ids.iter().filter_map(|id| cluster.topics.get(id));
        let topics = topics.map(|topic| (*topic.descriptor).clone()).collect();
        let stamps = if cluster.version >= 2 { self.node.peers.stamps() } else { Vec::new() };
        let topics_version = cluster.applied;
        Sections {
            id,
            written_at_ms,
            spans,
            topics,
            topics_version,
            outcomes,
            stamps,
            copies: BTreeMap::new(),
            not_before: BTreeMap::new(),
        }
    }
}
