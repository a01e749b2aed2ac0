//! Changing topics that exist, and fetch sessions.

use alluvion_harness::{
    Broker, Cluster, FAST, eventually,
    kafka::{self, FETCH, Requests},
};
use alluvion_protocol::{batch::Batch, compression::Codec, records::Record};
use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeConfigsRequest, FetchResponse, describe_configs_request::DescribeConfigsResource,
    },
};
use serde_json::json;

#[tokio::test]
async fn settings_and_partitions_change_through_any_broker() {
    let cluster = Cluster::started(3, &["cluster.secret=hunter2"]).await;
    cluster.brokers[0].cli("topic create t --config segment.bytes=2000000").await;
    cluster.brokers[1]
        .cli("topic alter t --config cleanup.policy=compact --reset segment.bytes")
        .await;
    cluster.brokers[2].cli("topic add-partitions t --count 4").await;
    let described = cluster.brokers[0].cli_json("topic describe t").await;
    assert_eq!(described["settings"], json!([{ "setting": "cleanup.policy", "value": "compact" }]));
    assert_eq!(described["partitions"][4]["replicas"].as_array().unwrap().len(), 3);
    for (command, reason) in [
        ("produce t", "records with keys"),
        ("topic alter t --config retention.mss=1", "nearest is retention.ms"),
    ] {
        let refused =
            cluster.brokers[0].try_cli(&command.split(' ').collect::<Vec<_>>(), b"no key\n").await;
        assert!(String::from_utf8_lossy(&refused.stderr).contains(reason), "{refused:?}");
    }
    let broker =
        DescribeConfigsResource::default().with_resource_type(4).with_resource_name("1".into());
    let request =
        DescribeConfigsRequest::default().with_resources(vec![broker]).with_include_synonyms(true);
    let settings =
        format!("{:?}", cluster.brokers[1].connect().await.call(4, &request).await.unwrap());
    assert!(settings.contains("cluster.secret") && !settings.contains("hunter2"));
}

#[tokio::test]
async fn batches_are_stored_in_their_topics_codec() {
    let broker = Broker::started(&["l0.window.ms=5"]).await;
    let (mut connection, value) = (broker.connect().await, "text that compresses ".repeat(300_000));
    let values = [&value[..2000], &value];
    for (name, wanted) in
        ["uncompressed", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(Codec::ALL)
    {
        broker.cli(&format!("topic create {name} --config compression.type={name}")).await;
        for (offset, sent) in (0..).zip(Codec::ALL) {
            connection
                .produce(name, 0, kafka::batch_of(&[kafka::record(values[0])], sent, None))
                .await
                .unwrap();
            let data = connection.fetch(name, 0, offset).await.unwrap();
            assert_eq!(
                Batch::first(data.records.as_ref().unwrap()).unwrap().info.codec(),
                Some(wanted)
            );
            assert_eq!(kafka::values(&kafka::records(&data)), values[..1]);
        }
    }
    let large = kafka::batch_of(&[kafka::record(values[1])], Codec::Zstd, None);
    assert_eq!(connection.produce("lz4", 0, large.clone()).await.unwrap().base_offset, 5);
    assert_eq!(
        connection.produce("uncompressed", 0, large).await.unwrap().error_code,
        ResponseError::MessageTooLarge.code()
    );
}

#[tokio::test]
async fn deleted_records_are_never_found_and_their_files_go() {
    let trim = async |settings: &[&str], in_l1: bool| {
        let mut broker = Broker::started(settings).await;
        let mut connection = broker.connect().await;
        connection.create("t", 1).await.unwrap();
        for times in [[900, 100], [800, 200], [500, 300]] {
            let records = times.map(|timestamp| Record { timestamp, ..kafka::record("x") });
            connection.produce("t", 0, kafka::batch_of(&records, Codec::None, None)).await.unwrap();
            if in_l1 {
                broker.reconciled().await;
            }
        }
        assert_eq!(broker.cli_json("topic trim t --offset 3 --yes").await[0]["start_offset"], 3);
        eventually("the first file has gone", async || {
            broker.objects("l1").len() == if in_l1 { 2 } else { 0 }
        })
        .await;
        broker.kill();
        broker.start().await;
        let mut connection = broker.connect().await;
        assert_eq!(
            connection.fetch("t", 0, 2).await.unwrap().error_code,
            ResponseError::OffsetOutOfRange.code()
        );
        assert_eq!(broker.cli("consume t").await, "x\n".repeat(3));
        for (time, expected) in
            [(-2, (3, -1)), (-3, (4, 500)), (0, (3, 200)), (400, (4, 500)), (600, (-1, -1))]
        {
            let found = connection.offset_at("t", 0, time).await.unwrap();
            assert_eq!((found.offset, found.timestamp), expected, "at {time}");
        }
        broker.cli("topic trim t --offset end --yes").await;
        eventually("L1 is empty", async || broker.objects("l1").is_empty()).await;
        let found = connection.offset_at("t", 0, 0).await.unwrap();
        assert_eq!((found.offset, found.timestamp), (-1, -1));
        assert_eq!(connection.produce("t", 0, kafka::batch("next")).await.unwrap().base_offset, 6);
    };
    tokio::join!(trim(FAST, true), trim(&["reconciler.interval.ms=1h"], false));
}

#[tokio::test]
async fn a_fetch_session_tells_only_news_and_a_reset_returns_the_offset_asked_for() {
    let broker = Broker::started(&["l0.window.ms=5"]).await;
    let mut connection = broker.connect().await;
    connection.create("t", 3).await.unwrap();
    let news = |response: &FetchResponse| {
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        partitions
            .map(|data| {
                (data.partition_index, kafka::records(data).first().map(|record| record.offset.0))
            })
            .collect::<Vec<_>>()
    };
    let mut session = 0;
    for offset in 0..3 {
        let open = kafka::fetch_request("t", [(0, 0), (1, offset), (2, 0)])
            .with_session_id(session)
            .with_session_epoch(0);
        let opened = connection.call(FETCH, &open).await.unwrap();
        assert_eq!(news(&opened), [(0, None), (1, None), (2, None)]);
        session = opened.session_id;
        let next = |epoch, moved: &[(i32, i64)]| {
            kafka::fetch_request("t", moved.to_vec())
                .with_session_id(session)
                .with_session_epoch(epoch)
        };
        connection.produce("t", 1, kafka::batch("x")).await.unwrap();
        assert_eq!(
            news(&connection.call(FETCH, &next(1, &[])).await.unwrap()),
            [(1, Some(offset))]
        );
        assert_eq!(news(&connection.call(FETCH, &next(2, &[(1, offset + 1)])).await.unwrap()), []);
        assert_eq!(
            news(&connection.call(FETCH, &next(3, &[(1, 0)])).await.unwrap()),
            [(1, Some(0))]
        );
        assert_eq!(
            connection.call(FETCH, &next(3, &[])).await.unwrap().error_code,
            ResponseError::InvalidFetchSessionEpoch.code()
        );
    }
}

#[tokio::test]
async fn a_fetch_of_many_partitions_has_one_cap() {
    let broker = Broker::started(&["fetch.max.bytes=64KiB"]).await;
    let mut connection = broker.connect().await;
    connection.create("t", 200).await.unwrap();
    let batch = kafka::batch(&"x".repeat(4000));
    connection
        .call(
            kafka::PRODUCE,
            &kafka::produce_request("t", (0..200).map(|index| (index, batch.clone()))),
        )
        .await
        .unwrap();
    let response = connection
        .call(FETCH, &kafka::fetch_request("t", (0..200).map(|index| (index, 0))))
        .await
        .unwrap();
    let served =
        response.responses[0].partitions.iter().filter(|data| !kafka::records(data).is_empty());
    assert_eq!(served.count(), (64 << 10) / batch.len());
}
