//! Which batches of a partition must keep their order. An inline batch may pass batches that wait for an
//! upload unless it shares a lane with one, so that one producer's wait for L0 is not every producer's.

use std::{collections::BTreeSet, sync::Arc};

use alluvion_protocol::{ProducerId, batch::BatchInfo};

use super::order::SendOrder;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Connection(usize),
    Producer(ProducerId),
    /// For batches without a sequence, which may be retries of what an earlier connection has left.
    Client(u64),
}

/// The lanes of some batches.
#[derive(Default)]
pub(crate) struct Lanes(BTreeSet<Lane>);

impl Lanes {
    pub fn of(connection: &Arc<SendOrder>, client: u64, batch: &BatchInfo) -> Self {
        let origin = batch.producer.map_or(Lane::Client(client), |it| Lane::Producer(it.id));
        Self([Lane::Connection(Arc::as_ptr(connection).addr()), origin].into())
    }

    pub fn add(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn meet(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }
}
