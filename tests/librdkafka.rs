//! A stock librdkafka against one broker.

use alluvion_harness::{
    Broker, FAST, PATIENCE, eventually,
    load::{Load, client_config, read_topic},
};
use rdkafka::{
    Message,
    message::{Header, Headers, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};

#[tokio::test]
async fn one_history_from_the_cache_from_l0_and_from_l1() {
    let mut broker = Broker::started(&["reconciler.interval.ms=1h"]).await;
    broker.cli("topic create events --partitions 8").await;
    let mut load = Load::start(&broker.address(), "events", 8, 20_000);
    for _ in 0..5 {
        load.progresses().await;
    }
    load.verify().await;

    assert_eq!(broker.reads("l0").await, 0.0);

    broker.kill();
    broker.start().await;
    let for_stamps = broker.reads("l0").await;
    load.verify().await;
    assert_eq!(
        broker.reads("l0").await - for_stamps,
        broker.objects("l0").len() as f64,
        "one GET serves all partitions"
    );

    broker.stop().await;
    broker.settings = FAST.iter().map(ToString::to_string).collect();
    broker.start().await;
    eventually("L0 is empty", async || broker.objects("l0").is_empty()).await;
    broker.stop().await;
    broker.start().await;
    load.verify().await;
    assert!(broker.reads("l1").await > 0.0);
}

#[tokio::test]
async fn every_acks_and_codec_keeps_headers_and_nulls() {
    let broker = Broker::started(FAST).await;
    let cases = [("0", "none"), ("1", "gzip"), ("all", "snappy"), ("all", "lz4"), ("1", "zstd")];
    let value = "a value that compresses ".repeat(50);
    for (acks, codec) in cases {
        let settings = [("acks", acks), ("compression.type", codec)];
        let producer: BaseProducer = client_config(&broker.address(), &settings).create().unwrap();
        let headers = [("same", Some("one")), ("same", None)].into_iter();
        let headers = headers
            .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
        producer
            .send(BaseRecord::to(codec).key("key").payload(&value).timestamp(77).headers(headers))
            .unwrap();
        producer.send(BaseRecord::<(), ()>::to(codec)).unwrap();
        producer.send(BaseRecord::to(codec).key("").payload("")).unwrap();
        producer.flush(PATIENCE).unwrap();
        let end = async || {
            broker.cli_json(&format!("storage status {codec}")).await[0]["end_offset"].clone()
        };
        eventually("the records have arrived", async || end().await == 3).await;
    }
    broker.reconciled().await;
    for (_, codec) in cases {
        let read = &read_topic(&broker.address(), codec, 1)[0];
        let fields: Vec<_> =
            read.iter().map(|message| (message.key(), message.payload())).collect();
        assert_eq!(
            fields,
            [(Some(&b"key"[..]), Some(value.as_bytes())), (None, None), (Some(b""), Some(b""))]
        );
        let headers: Vec<_> =
            read[0].headers().unwrap().iter().map(|header| (header.key, header.value)).collect();
        assert_eq!(headers, [("same", Some(&b"one"[..])), ("same", None)]);
        assert_eq!(read[0].timestamp().to_millis(), Some(77));
    }
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let stored = &broker.cli_json(&format!("storage status {codec}")).await[0]["l1_bytes"];
        assert!(stored.as_u64().unwrap() < value.len() as u64 / 2, "{codec} is stored compressed");
    }
}
