//! The wall clock that the brokers agree on, for all that is stored with a time or removed by one.

use std::{sync::Arc, time::Duration};

use alluvion_replication::Peers;

#[derive(Clone)]
pub struct Clock {
    pub peers: Arc<Peers>,
    pub producer_expiration: Duration,
}

impl Clock {
    pub fn now_ms(&self) -> i64 {
        self.peers.agreed_now_ms()
    }

    /// Producers last seen before this are forgotten.
    pub fn forget_before_ms(&self) -> i64 {
        self.now_ms() - self.producer_expiration.as_millis() as i64
    }
}
