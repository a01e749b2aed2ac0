//! What a broker does with requests that are wrong.

use alluvion_harness::{
    Broker,
    kafka::{self, PRODUCE, Requests},
};
use alluvion_protocol::{batch::write_crc, compression::Codec, frame, records::Record};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError::{self, *},
    messages::{ApiVersionsRequest, ProduceRequest, RequestHeader},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// A good batch with one byte changed, and its CRC made to match.
fn with_byte(at: usize, value: u8) -> Bytes {
    let mut batch = kafka::batch("value").to_vec();
    batch[at] = value;
    write_crc(&mut batch);
    batch.into()
}

#[tokio::test]
async fn a_bad_batch_fails_its_own_partition_and_stores_nothing() {
    let broker = Broker::started(&["l0.window.ms=5"]).await;
    let mut connection = broker.connect().await;
    connection.create("t", 2).await.unwrap();
    let (good, bomb) =
        (kafka::batch("value"), Record { value: Some(vec![0; 257 << 20]), ..Default::default() });
    let cases: [(Bytes, ResponseError); 11] = [
        ([&good[..good.len() - 2], b"X\0"].concat().into(), CorruptMessage),
        (kafka::batch(&"x".repeat(1 << 20)), MessageTooLarge),
        (kafka::batch_of(&[bomb], Codec::Zstd, None), MessageTooLarge),
        (
            kafka::batch_of(
                &[Record { timestamp: i64::MAX, ..Default::default() }],
                Codec::None,
                None,
            ),
            InvalidTimestamp,
        ),
        (kafka::batch_of(&[], Codec::None, None), InvalidRecord),
        ([&good[..], &good[..]].concat().into(), InvalidRecord),
        (good.slice(..good.len() - 1), InvalidRecord),
        (Bytes::new(), InvalidRecord),
        // The control flag, the record count and the length of the record.
        (with_byte(22, 1 << 5), InvalidRecord),
        (with_byte(60, 2), InvalidRecord),
        (with_byte(61, 100), InvalidRecord),
    ];
    for (offset, (bad, expected)) in (0..).zip(cases) {
        let request = kafka::produce_request("t", [(0, bad), (1, good.clone())]);
        let answers = connection
            .call(PRODUCE, &request)
            .await
            .unwrap()
            .responses
            .remove(0)
            .partition_responses;
        let seen: Vec<_> =
            answers.iter().map(|answer| (answer.error_code, answer.base_offset)).collect();
        assert_eq!(seen, [(expected.code(), -1), (0, offset)]);
    }
    assert_eq!(connection.produce("t", 0, good).await.unwrap().base_offset, 0);
}

#[tokio::test]
async fn a_bad_frame_closes_only_its_connection() {
    let broker = Broker::started(&[]).await;
    let mut bystander = broker.connect().await;
    bystander.create("t", 1).await.unwrap();
    let frames: [&[u8]; 7] = [
        b"\0\0\0\0",
        b"\0\0\0\x02\0\0",
        b"\xff\xff\xff\xff",
        b"GET / HTTP/1.1\r\n\r\n",
        // An unknown request, Produce 2, and Metadata with two billion topics.
        b"\0\0\0\x0a\x03\xe7\0\0\0\0\0\x01\xff\xff",
        b"\0\0\0\x0a\0\0\0\x02\0\0\0\x01\xff\xff",
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x01\xff\xff\x7f\xff\xff\xff",
    ];
    for frame in frames {
        let mut stream = broker.connect().await.stream;
        stream.write_all(frame).await.unwrap();
        assert_eq!(stream.read(&mut [0]).await.unwrap(), 0, "{frame:?}");
    }
    bystander.stream.write_all(b"\0\0\0\x0a\0\x12\0\x63\0\0\0\x01\xff\xff").await.unwrap();
    assert_eq!(
        bystander.receive::<ApiVersionsRequest>(0).await.unwrap().error_code,
        UnsupportedVersion.code()
    );
    assert_eq!(bystander.produce("t", 0, kafka::batch("fine")).await.unwrap().base_offset, 0);
}

#[tokio::test]
async fn no_mutation_of_a_request_stops_the_broker() {
    let broker = Broker::started(&["l0.window.ms=1", "logging.level=error"]).await;
    let mut bystander = broker.connect().await;
    bystander.create("t", 1).await.unwrap();
    let header = |key, version| {
        RequestHeader::default().with_request_api_key(key).with_request_api_version(version)
    };
    let produce: ProduceRequest =
        kafka::produce_request("t", [(0, kafka::sequenced(1, 0, "value"))]);
    let originals = [
        frame::encode(&header(0, 8), 1, &produce, 8),
        frame::encode(&header(1, 12), 2, &kafka::fetch_request("t", [(0, 0)]), 12),
        frame::encode(&header(2, 11), 2, &kafka::offsets_request("t", 0, 5), 11),
        frame::encode(
            &header(19, 4),
            1,
            &kafka::create_request("u", 1).with_validate_only(true),
            4,
        ),
    ];
    let originals = originals.map(Result::unwrap);
    let (mut random, mut answered) = (StdRng::seed_from_u64(1), 0);
    for round in 0..1200 {
        let mut frame = originals[round % 4].to_vec();
        for _ in 0..random.random_range(1..4) {
            // The last byte is spared, so that nothing is really created.
            let at = random.random_range(6..frame.len() - 1);
            frame[at] = [0, 0x7f, 0x80, 0xff, random.random()][random.random_range(0..5)];
        }
        let (mut stream, mut reply) = (broker.connect().await.stream, Vec::new());
        stream.write_all(&frame).await.unwrap();
        stream.shutdown().await.unwrap();
        answered += usize::from(stream.read_to_end(&mut reply).await.is_ok_and(|size| size > 0));
    }
    assert!(answered > 300, "{answered}");
    assert_eq!(bystander.produce("t", 0, kafka::batch("fine")).await.unwrap().error_code, 0);
}

#[tokio::test]
async fn a_request_that_closes_its_connection_is_answered_however_long_it_takes_to_admit() {
    let broker = Broker::started(&[]).await;
    let mut connection = broker.connect().await;
    let mut request = kafka::produce_request("late", [(0, kafka::batch("refused"))]);
    connection.call(12, &request).await.unwrap();
    broker.cli("topic create late").await;
    // Its batches are compressed on another thread, so their admission has to wait.
    broker.cli("topic create slow --config compression.type=gzip").await;
    let batches = (0..20).map(|_| (0, kafka::batch("taken")));
    request.topic_data.extend(kafka::produce_request("slow", batches).topic_data);
    let topics = connection.call(12, &request).await.unwrap().responses;
    let codes: Vec<_> = topics.iter().map(|it| it.partition_responses[0].error_code).collect();
    assert_eq!(codes, [NotLeaderOrFollower.code(), 0]);
    assert!(connection.call(12, &request).await.is_err());
}
