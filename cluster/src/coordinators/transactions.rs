//! Takes requests to a transaction's coordinator. Where Kafka has a client try again while markers
//! are on their way, this waits for them.

use std::{sync::Arc, time::Duration};

use alluvion_coordinator::{Coordinator, World};
use kafka_protocol::ResponseError::{self, *};
use tokio::time::{Instant, timeout_at};

use crate::Coordinators;

const AWAIT_MARKERS_FOR: Duration = Duration::from_secs(2);
/// The most that the older versions of each request can carry.
const MAX_ID_BYTES: usize = i16::MAX as usize;

impl Coordinators {
    pub async fn transact<T: Send + 'static>(
        self: &Arc<Self>,
        id: &str,
        handler: impl FnOnce(&mut Coordinator, World<'_>, &str) -> Result<T, ResponseError>
        + Clone
        + Send
        + 'static,
    ) -> Result<T, ResponseError> {
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            return Err(InvalidRequest);
        }
        let deadline = Instant::now() + AWAIT_MARKERS_FOR;
        loop {
            let (handler, own) = (handler.clone(), id.to_owned());
            let asked = self.ask(self.partition_of(id), move |it, world| handler(it, world, &own));
            match asked.await.answer().await? {
                Err(ConcurrentTransactions) if self.await_markers(id, deadline).await => {}
                result => return result,
            }
        }
    }

    /// So that what a producer has committed can be read as soon as it is told so.
    pub async fn let_markers_land(self: &Arc<Self>, id: &str) {
        self.await_markers(id, Instant::now() + AWAIT_MARKERS_FOR).await;
    }

    async fn await_markers(self: &Arc<Self>, id: &str, deadline: Instant) -> bool {
        let own = id.to_owned();
        let pending =
            self.submit(self.partition_of(id), move |it, _, reply| it.when_complete(&own, reply));
        Instant::now() < deadline
            && timeout_at(deadline, pending.await.answer()).await == Ok(Ok(()))
    }
}
