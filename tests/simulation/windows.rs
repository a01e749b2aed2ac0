//! What the write path and the background loops cost, counted in requests and virtual time.

use alluvion_harness::kafka::{self, FETCH, PRODUCE, Requests};
use kafka_protocol::ResponseError;

use super::{
    store::{Fate, Verb},
    world::{pass, with_broker},
};

#[test]
fn a_window_closes_early_only_if_it_may() {
    for (setting, expected_ms) in
        [("l0.window.early.close=true", 20..60), ("l0.window.early.close=false", 270..310)]
    {
        with_broker(&[setting], async |world, mut connection| {
            connection.create("t", 1).await.unwrap();
            let began = world.elapsed();
            connection.produce("t", 0, kafka::batch("alone")).await.unwrap();
            let waited_ms = (world.elapsed() - began).as_millis();
            assert!(expected_ms.contains(&waited_ms), "{setting}: {waited_ms} ms");
        });
    }
}

#[test]
fn all_partitions_share_four_puts_a_second_and_tailing_makes_no_get() {
    for setting in ["l0.window.early.close=true", "l0.window.early.close=false"] {
        with_broker(&[setting, "reconciler.interval.ms=3s"], async |world, mut connection| {
            connection.create("t", 20).await.unwrap();
            let (mut reader, mut position) = (world.connect(0).await, 0);
            let produce = async {
                for number in 0..1000 {
                    connection
                        .send(
                            PRODUCE,
                            &kafka::produce_request("t", [(number % 20, kafka::batch("x"))]),
                        )
                        .await
                        .unwrap();
                    pass(10).await;
                }
            };
            let tail = async {
                while position < 50 {
                    position +=
                        kafka::records(&reader.fetch("t", 0, position).await.unwrap()).len() as i64;
                    pass(400).await;
                }
            };
            tokio::join!(produce, tail);
            let puts = world.store.count(Verb::Put, "l0");
            assert!((38..=50).contains(&puts), "{setting}: {puts} PUTs in 10 s");
            assert!(world.store.count(Verb::Put, "l1") > 0);
            assert_eq!(world.store.count(Verb::Get, "l"), 0);
        });
    }
}

#[test]
fn l0_is_empty_within_ten_seconds_and_an_idle_broker_leaves_the_store_alone() {
    let settings =
        ["reconciler.interval.ms=1s", "metastore.checkpoint.interval.ms=1s", "gc.grace.ms=1s"];
    with_broker(&settings, async |world, mut connection| {
        connection.create("t", 3).await.unwrap();
        for number in 0..30 {
            connection.produce("t", number % 3, kafka::batch("x")).await.unwrap();
        }
        pass(10_000).await;
        assert_eq!(world.store.peek("l0").len(), 0);
        // The extents are merged once.
        pass(60_000).await;
        let requests = world.store.requests.lock().len();
        pass(600_000).await;
        assert_eq!(world.store.requests.lock().len(), requests);
        // The first has been closed for being idle.
        let mut connection = world.connect(0).await;
        assert_eq!(
            connection.produce("t", 0, kafka::batch("reopens")).await.unwrap().base_offset,
            10
        );
    });
}

#[test]
fn sigterm_answers_what_is_in_an_open_window() {
    with_broker(
        &["l0.window.ms=1h", "l0.window.early.close=false"],
        async |world, mut connection| {
            connection.create("t", 1).await.unwrap();
            connection
                .send(PRODUCE, &kafka::produce_request("t", [(0, kafka::batch("a"))]))
                .await
                .unwrap();
            pass(1000).await;
            world.stop(0).await;
            assert_eq!(connection.produced().await.unwrap().base_offset, 0);
        },
    );
}

#[test]
fn a_round_fetches_nothing_that_its_broker_wrote_though_the_cache_has_lost_it() {
    let folder = tempfile::tempdir().unwrap();
    let data_dir = format!("data.dir={}", folder.path().display());
    with_broker(&[&data_dir, "memory.limit.bytes=128MiB"], async |world, mut connection| {
        connection.create("t", 1).await.unwrap();
        let values = Vec::from_iter((0..24).map(|number| format!("{number:04}").repeat(250_000)));
        for value in &values {
            connection.produce("t", 0, kafka::batch(value)).await.unwrap();
        }
        pass(35_000).await;
        assert_eq!([Verb::Put, Verb::Get].map(|verb| world.store.count(verb, "l1")), [1, 0]);
        assert_eq!(world.store.count(Verb::Get, "l0"), 0);
        assert!(kafka::values(&connection.read_all("t", 0).await.unwrap()) == values);
    });
}

#[test]
fn a_replay_passes_a_partition_whose_file_is_slow_and_still_hears_of_its_error() {
    with_broker(&["l1.file.min.bytes=0"], async |world, mut connection| {
        connection.create("t", 2).await.unwrap();
        for partition in [0, 1] {
            connection.produce("t", partition, kafka::batch(&"x".repeat(600_000))).await.unwrap();
        }
        pass(35_000).await;
        world.restart(0).await;
        let mut connection = world.connect(0).await;
        assert_eq!(kafka::records(&connection.fetch("t", 0, 0).await.unwrap()).len(), 1);
        world.store.set_rule(|_, _| Fate::HANGS);
        let mut both = async || {
            let request = kafka::fetch_request("t", [(0, 0), (1, 0)]);
            let answers = connection.call(FETCH, &request).await.unwrap().responses.remove(0);
            Vec::from_iter(
                answers.partitions.iter().map(|it| (kafka::records(it).len(), it.error_code)),
            )
        };
        assert_eq!(both().await, [(1, 0), (0, 0)]);
        pass(1000).await;
        assert_eq!(both().await, [(1, 0), (0, ResponseError::KafkaStorageError.code())]);
    });
}
