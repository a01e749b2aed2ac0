//! One broker at the edge of its memory budget.

use std::collections::BTreeSet;

use alluvion_harness::kafka::{self, FETCH, PRODUCE, Requests};

use super::world::with_broker;

#[test]
fn bounded_a_cold_fetch_of_thousands_of_partitions_has_one_cap() {
    const PARTITIONS: i32 = 2000;
    with_broker(
        &["memory.limit.bytes=192MiB", "reconciler.interval.ms=1h"],
        async |world, mut broker| {
            broker.create("t", PARTITIONS).await.unwrap();
            let batch = kafka::batch(&"x".repeat(6000));
            for first in (0..PARTITIONS).step_by(500) {
                let request =
                    kafka::produce_request("t", (first..first + 500).map(|at| (at, batch.clone())));
                broker.call(PRODUCE, &request).await.unwrap();
            }
            world.restart(0).await;
            let cap = world.broker(0).unwrap().budget.replies.capacity_bytes();
            assert!(cap < PARTITIONS as usize * batch.len());
            let (mut broker, mut unread) =
                (world.connect(0).await, BTreeSet::from_iter(0..PARTITIONS));
            let read = async || {
                let request = kafka::fetch_request("t", unread.iter().map(|at| (*at, 0)));
                let reply = broker.call(FETCH, &request.with_max_bytes(i32::MAX)).await.unwrap();
                let served = reply.responses[0]
                    .partitions
                    .iter()
                    .filter(|it| !kafka::records(it).is_empty());
                let count = served.filter(|it| unread.remove(&it.partition_index)).count();
                assert!(count * batch.len() <= cap, "{count} partitions were served at once");
                unread.is_empty()
            };
            world.until("every partition has been read", read).await;
        },
    );
}
