//! What a connection's requests share.

mod login;
mod revocation;

use alluvion_partition::Producer;
use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use alluvion_config::Listener;
use alluvion_partition::SendOrder;
use alluvion_runtime::{Budget, Pool, Reservation};
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;
use tokio::time::Instant;

use login::Login;

const OWN_POOL_BYTES: usize = 128 << 10;
/// What a field is taken to cost, decoded and answered. The worst take about twice this.
const FIELD_BYTES: usize = 128;
/// A fetch names a partition in seven fields, and no part of it in fewer than three.
const FETCH_FIELD_BYTES: usize = 32;
/// This many fields fit in the memory that every request is charged anyway.
const FREE_FIELDS: usize = 32;
/// A body this small is taken to have a field for each byte, which saves decoding it twice.
const UNCOUNTED_BYTES: usize = 128;

pub(crate) struct Session {
    pub client: SocketAddr,
    pub listener: Arc<Listener>,
    /// The principal, without its `User:`. Not set until the client has logged in.
    pub user: OnceLock<String>,
    pub login: Mutex<Login>,
    pub order: Arc<SendOrder>,
    pub pace: Mutex<Pace>,
    /// What the client's library calls itself.
    pub software: OnceLock<String>,
    pub software_version: OnceLock<String>,
    /// Set by the first request that waits for its batches' answer.
    pub producer: OnceLock<Arc<Producer>>,
    /// Memory for small requests, outside the budget.
    pub own: Pool,
    /// How much of the budget's pools of these names the connection may hold: half.
    pub requests: Pool,
    pub decoded: Pool,
    /// Hashes of the partitions for which a batch was turned away with a retriable error.
    pub turned_away: Mutex<BTreeSet<u64>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub unanswered: usize,
    /// When the last reply was sent.
    pub answered: Instant,
    /// No request is read before this, since the client is over its quota.
    pub muted_until: Instant,
    /// Until then, a fetch leaves out partitions that it would have to wait for, if others have records.
    pub hasty_until: Instant,
}

impl Session {
    pub fn new(client: SocketAddr, listener: Arc<Listener>, budget: &Budget) -> Self {
        let ((user, login, order, turned_away), now) = (Default::default(), Instant::now());
        let pace = Pace { unanswered: 0, answered: now, muted_until: now, hasty_until: now };
        let (own, pace) = (Pool::new(OWN_POOL_BYTES), Mutex::new(pace));
        let half = |pool: &Pool| Pool::new(pool.capacity_bytes() / 2);
        let (requests, decoded) = (half(&budget.requests), half(&budget.decoded));
        Self {
            client,
            listener,
            user,
            login,
            order,
            pace,
            software: OnceLock::new(),
            software_version: OnceLock::new(),
            producer: OnceLock::new(),
            own,
            requests,
            decoded,
            turned_away,
        }
    }

    /// Reserves what a body of `size` bytes decodes to.
    pub async fn reserve_decoded(
        &self,
        budget: &Budget,
        key: i16,
        size: usize,
        count_fields: impl FnOnce(usize) -> anyhow::Result<usize>,
    ) -> anyhow::Result<Reservation> {
        // Produce is nearly all records, and has its own check that it is.
        let size = if key == ApiKey::Produce as i16 { 0 } else { size };
        let field_bytes = if key == ApiKey::Fetch as i16 { FETCH_FIELD_BYTES } else { FIELD_BYTES };
        let pool = if self.user.get().is_some() { &self.decoded } else { &self.own };
        let limit = pool.capacity_bytes() / field_bytes;
        let fields = if size <= UNCOUNTED_BYTES { size } else { count_fields(limit)? };
        let bytes = fields.saturating_sub(FREE_FIELDS) * field_bytes;
        if let Some(memory) = self.own.try_reserve(bytes) {
            return Ok(memory);
        }
        anyhow::ensure!(self.user.get().is_some(), "too many fields before a login");
        let share = self.decoded.reserve(bytes).await;
        Ok(budget.decoded.reserve(bytes).await.with(share))
    }
}
