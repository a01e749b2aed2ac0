//! What a connection is held to over time: idleness, slow requests, quotas and its share of memory.

use std::time::Duration;

use alluvion_client::Connection;
use alluvion_harness::kafka::{self, FETCH, PRODUCE, Requests};
use kafka_protocol::messages::ProduceRequest;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::Instant,
};

use super::world::{pass, with_broker};

async fn seconds_until_closed(mut connection: Connection) -> u64 {
    let began = Instant::now();
    assert!(!connection.stream.read(&mut [0]).await.is_ok_and(|size| size > 0));
    began.elapsed().as_secs_f64().round() as u64
}

#[test]
fn a_connection_that_is_idle_or_stalls_is_closed_but_not_one_that_waits() {
    with_broker(&["connections.max.idle.ms=40s"], async |world, mut connection| {
        connection.create("t", 1).await.unwrap();
        let long_poll = kafka::fetch_request("t", [(0, 0)]).with_max_wait_ms(60_000);
        let began = Instant::now();
        connection.call(FETCH, &long_poll).await.unwrap();
        assert!(began.elapsed() >= Duration::from_secs(60));
        assert_eq!(seconds_until_closed(connection).await, 40);

        let mut stalled = world.connect(0).await;
        stalled.stream.write_all(b"\0\0\x01\0\0").await.unwrap();
        assert_eq!(seconds_until_closed(stalled).await, 30);
    });
}

#[test]
fn a_slow_sender_is_served_and_holds_little_more_than_it_has_sent() {
    with_broker(&[], async |world, mut connection| {
        connection.create("t", 1).await.unwrap();
        let request = kafka::produce_request("t", [(0, kafka::batch(&"x".repeat(1_000_000)))]);
        let header = message!(RequestHeader { request_api_version: PRODUCE });
        let frame = alluvion_protocol::frame::encode(&header, 2, &request, PRODUCE).unwrap();
        let pool = world.broker(0).unwrap().budget.requests.clone();
        for (part, bytes) in (1..).zip(frame.chunks(50_000)) {
            connection.stream.write_all(bytes).await.unwrap();
            pass(500).await;
            assert!(pool.used_bytes() <= 2 * part * 50_000 + 2000, "{part}: {}", pool.used_bytes());
        }
        assert_eq!(connection.produced().await.unwrap().error_code, 0);
    });
}

#[test]
fn one_connection_takes_at_most_half_of_the_memory_for_requests() {
    with_broker(&["memory.limit.bytes=128MiB"], async |world, mut greedy| {
        greedy.create("t", 1).await.unwrap();
        let pool = world.broker(0).unwrap().budget.requests.clone();
        // The replies wait behind this one, and keep their requests' memory.
        greedy
            .send(
                FETCH,
                &kafka::fetch_request("t", [(0, 0)])
                    .with_min_bytes(i32::MAX)
                    .with_max_wait_ms(60_000),
            )
            .await
            .unwrap();
        let request = kafka::produce_request("absent", [(0, kafka::batch(&"x".repeat(1_000_000)))]);
        let flood = async {
            for _ in 0..20 {
                greedy.send::<ProduceRequest>(PRODUCE, &request).await.unwrap();
            }
            std::future::pending().await
        };
        let other = async {
            pass(5000).await;
            let used = pool.used_bytes();
            assert!(
                (pool.capacity_bytes() / 3..=pool.capacity_bytes() / 2).contains(&used),
                "{used}"
            );
            let began = Instant::now();
            let produced =
                world.connect(0).await.produce("t", 0, kafka::batch(&"x".repeat(1_000_000))).await;
            assert_eq!((produced.unwrap().error_code, began.elapsed().as_secs()), (0, 0));
        };
        tokio::select! { () = flood => {}, () = other => {} }
    });
}

#[test]
fn a_client_that_ignores_its_throttle_time_is_still_held_to_its_quota() {
    with_broker(&["l0.window.ms=1"], async |_, mut connection| {
        connection.create("t", 1).await.unwrap();
        let quota = message!(AlterClientQuotasRequest { entries: [{
            entity: [{ entity_type: "client-id", entity_name: "alluvion" }],
            ops: [{ key: "producer_byte_rate", value: 10_000.0 }, { key: "consumer_byte_rate", value: 20_000.0 }],
        }] });
        assert_eq!(connection.call(1, &quota).await.unwrap().entries[0].error_code, 0);
        // Of 1 MB, ten seconds' worth is free, and the last request is not waited off.
        let began = Instant::now();
        for _ in 0..50 {
            connection.produce("t", 0, kafka::batch(&"x".repeat(20_000))).await.unwrap();
        }
        assert_eq!(began.elapsed().as_secs(), 88);
        pass(2000).await;
        let began = Instant::now();
        assert_eq!(connection.read_all("t", 0).await.unwrap().len(), 50);
        assert!((31..=41).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    });
}
