//! The console of a broker with 10,000 topics and 1,000 groups. Its speed there is a benchmark.

use alluvion_harness::{
    Broker,
    crowd::{create_groups, create_topics},
};
use serde_json::json;

use crate::console::browser::Walk;

#[tokio::test]
#[ignore = "needs Chromium; make ecosystem runs it"]
async fn any_of_10_000_topics_and_1_000_groups_can_be_reached() {
    let broker = Broker::started(&["memory.limit.bytes=2GiB"]).await;
    create_topics(&broker.address(), 0..10_000).await;
    create_groups(&broker.address(), 0..1000).await;
    broker.try_cli(&["produce", "t-999"], b"the last\n").await;
    Walk::begin(&broker, "crowd", json!({})).finish().await;
}
