//! A broker within 512 MiB goes on serving one client while others misbehave.

use std::fs;

use alluvion_client::Connection;
use alluvion_harness::{
    Broker, eventually,
    kafka::{self, FETCH, PRODUCE, Requests},
};
use alluvion_protocol::{Offset, compression::Codec, records::Record};
use futures::future::join_all;
use kafka_protocol::ResponseError::MessageTooLarge;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const CAP_KIB: u64 = 512 << 10;

/// The most memory that the process has ever had resident.
fn peak_kib(broker: &Broker) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.pid())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

async fn is_served(client: &mut Connection) {
    let produced = client.produce("good", 0, kafka::batch("record")).await.unwrap();
    assert_eq!(produced.error_code, 0);
    let fetched = client.fetch("good", 0, produced.base_offset).await.unwrap();
    assert_eq!(kafka::values(&kafka::records(&fetched)), ["record"]);
}

/// A version 1 request of one array, of `count` elements that are each `element`.
fn array(key: u8, count: usize, element: &[u8], tail: &[u8]) -> Vec<u8> {
    let header = [0, key, 0, 1, 0, 0, 0, 1, 0xff, 0xff];
    let body = [&header, &(count as u32).to_be_bytes()[..], &element.repeat(count), tail].concat();
    [&(body.len() as u32).to_be_bytes(), &body[..]].concat()
}

#[tokio::test]
#[cfg(target_os = "linux")]
#[ignore = "needs 6,000 open files; make compat runs it"]
async fn no_abuse_takes_the_broker_past_its_memory_or_from_a_good_client() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    // What a broker chooses for itself in a container of 512 MiB.
    let broker = Broker::started(&["memory.limit.bytes=256MiB", "l0.window.ms=5"]).await;
    let mut good = broker.connect().await;
    good.create("good", 1).await.unwrap();
    good.create("abused", 1).await.unwrap();
    let mut open = Vec::new();
    let mut check = async |abuse: &str| {
        is_served(&mut good).await;
        is_served(&mut broker.connect().await).await;
        println!("{abuse}: a peak of {} MiB", peak_kib(&broker) >> 10);
        assert!(peak_kib(&broker) < CAP_KIB, "{abuse}");
    };

    for _ in 0..5000 {
        let mut idle = broker.connect().await;
        idle.call(0, &message!(ApiVersionsRequest {})).await.unwrap();
        open.push(idle);
    }
    assert!(broker.metric("alluvion_connections", &[]).await > 5000.0);
    check("idle connections").await;

    // Each announces half of the pool for requests.
    for sent in [[2; 500].as_slice(), &[100_000; 20]].concat() {
        let mut half = broker.connect().await;
        half.stream
            .write_all(&[&(16u32 << 20).to_be_bytes()[..], &vec![0; sent]].concat())
            .await
            .unwrap();
        open.push(half);
    }
    check("half-sent requests").await;

    let frames = [
        b"\xff\xff\xff\xff".to_vec(),
        b"\x02\0\0\0\0\0".to_vec(),
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\x01\xff\xff\x7f\xff\xff\xff".to_vec(),
        // Metadata, DescribeGroups and DescribeConfigs: past the limit on fields, and just within.
        array(3, 999_000, b"\0\0", b""),
        array(15, 52_000, b"\0\0", b""),
        array(32, 10_000, b"\x02\0\x04good\xff\xff\xff\xff", b"\x01"),
        array(32, 500, b"\x02\0\x04good\xff\xff\xff\xff", b"\x01"),
    ];
    let senders = frames.iter().cycle().take(4 * frames.len()).map(async |frame| {
        let mut stream = broker.connect().await.stream;
        let _ = stream.write_all(frame).await;
        stream.read_u32().await.is_ok()
    });
    let (answered, ()) = tokio::join!(join_all(senders), check("while huge counts come"));
    assert_eq!(answered[..frames.len()], [false, false, false, false, true, false, true]);
    check("malformed frames and huge counts").await;

    let bomb = kafka::batch_of(
        &[Record { value: Some(vec![0; 300 << 20]), ..Default::default() }],
        Codec::Zstd,
        None,
    );
    let bombers =
        (0..16).map(async |_| broker.connect().await.produce("abused", 0, bomb.clone()).await);
    let (answers, ()) = tokio::join!(join_all(bombers), check("while bombs come"));
    assert!(answers.into_iter().all(|answer| answer.unwrap().error_code == MessageTooLarge.code()));
    check("compression bombs").await;

    let (mut filler, large) = (broker.connect().await, kafka::batch(&"x".repeat(1_000_000)));
    filler.call(PRODUCE, &kafka::produce_request("abused", vec![(0, large); 12])).await.unwrap();
    let mut fetch = kafka::fetch_request("abused", [(0, 0)]);
    fetch.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    for _ in 0..12 {
        let mut deaf = broker.connect().await;
        for _ in 0..100 {
            deaf.send(FETCH, &fetch).await.unwrap();
        }
        open.push(deaf);
    }
    check("clients that never read").await;
    eventually("they are cut off", async || broker.log().contains("does not read its replies"))
        .await;
    check("after all").await;
}

#[tokio::test]
async fn connections_and_frames_past_a_limit_are_refused() {
    let is_closed = async |mut connection: Connection| {
        !connection.stream.read(&mut [0]).await.is_ok_and(|size| size > 0)
    };
    let mut broker = super::with_sasl(&["max.connections.per.ip=2"]);
    broker.start().await;
    let (first, mut second) = (super::connect_as(&broker, "admin").await, broker.connect().await);
    assert!(is_closed(broker.connect().await).await);
    second.stream.write_u32(65_537).await.unwrap();
    assert!(is_closed(second).await);
    drop(first);
    eventually("there is room again", async || {
        broker.connect().await.call(0, &message!(ApiVersionsRequest {})).await.is_ok()
    })
    .await;
    super::assert_says(broker.log(), "max.connections.per.ip");
    super::assert_says(broker.log(), "the limit before a login at 65536");
}

#[tokio::test]
async fn many_highly_compressible_batches_share_one_limit() {
    const BATCHES: usize = 24;
    const PLAIN_BYTES: usize = 32 << 20;
    let broker = Broker::started(&["memory.limit.bytes=256MiB"]).await;
    // Changing the codec needs a whole batch in memory.
    broker.connect().await.create_with("t", 1, &[("compression.type", "lz4")]).await.unwrap();
    let record = kafka::record(&"0".repeat(PLAIN_BYTES / 32));
    let records: Vec<_> =
        (0..32).map(|at| Record { offset: Offset(at), ..record.clone() }).collect();
    let batch = kafka::batch_of(&records, Codec::Zstd, None);
    let send =
        async |_| broker.connect().await.produce("t", 0, batch.clone()).await.unwrap().error_code;
    assert_eq!(join_all((0..BATCHES).map(send)).await, [0; BATCHES]);
    assert!(peak_kib(&broker) < (BATCHES * PLAIN_BYTES / 2) as u64 >> 10);
}
