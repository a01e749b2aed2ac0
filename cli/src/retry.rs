//! How long `produce` and `consume` bear with a broker that cannot serve them.

use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::{Instant, sleep};

const RETRY_FOR: Duration = Duration::from_secs(120);
const BACKOFF: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Retry {
    failing_since: Option<Instant>,
}

impl Retry {
    /// Waits before another try, or gives `error` back if none would help.
    pub async fn after(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        use ResponseError::*;
        let lasting = error.downcast_ref::<ResponseError>().is_some_and(|error| {
            !error.is_retriable()
                || matches!(error, CorruptMessage | UnknownTopicOrPartition | UnknownTopicId)
        });
        if lasting
            || error.is::<crate::output::Unwritable>()
            || error.is::<alluvion_client::Refused>()
            || self.failing_since.get_or_insert_with(Instant::now).elapsed() > RETRY_FOR
        {
            return Err(error);
        }
        sleep(BACKOFF).await;
        Ok(())
    }
}
