//! The requests that carry records, one at a time, in every version.

use alluvion_client::Connection;
use alluvion_harness::{
    Broker, FAST,
    kafka::{self, FETCH, PRODUCE, Requests},
};
use alluvion_protocol::{Offset, compression::Codec, records::Record};
use kafka_protocol::{
    ResponseError,
    messages::{
        delete_topics_request::DeleteTopicState,
        offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
        *,
    },
    protocol::Message,
};

const NEVER_RECONCILE: &[&str] = &["reconciler.interval.ms=1h"];

fn versions<R: Message>() -> std::ops::RangeInclusive<i16> {
    R::VERSIONS.min..=R::VERSIONS.max
}

/// Restarts the broker so that it reconciles everything, and again so that its cache is cold.
async fn move_to_l1(broker: &mut Broker) -> Connection {
    broker.stop().await;
    broker.settings = FAST.iter().map(ToString::to_string).collect();
    broker.start().await;
    broker.reconciled().await;
    broker.stop().await;
    broker.settings = NEVER_RECONCILE.iter().map(ToString::to_string).collect();
    broker.start().await;
    broker.connect().await
}

#[tokio::test]
async fn every_version_of_every_request_on_the_way_of_a_record() {
    let broker = Broker::started(&["l0.window.ms=5"]).await;
    let mut connection = broker.connect().await;
    for version in versions::<ApiVersionsRequest>() {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("test".into())
            .with_client_software_version("1".into());
        let apis = connection.call(version, &request).await.unwrap().api_keys;
        assert!(
            apis.iter().any(|api| (api.api_key, api.min_version, api.max_version) == (0, 0, 13))
        );
    }
    for version in versions::<CreateTopicsRequest>() {
        let created = connection
            .call(version, &kafka::create_request(&format!("t{version}"), 2))
            .await
            .unwrap();
        assert_eq!(created.topics[0].error_code, 0);
    }
    let mut id = Default::default();
    for version in versions::<MetadataRequest>() {
        let metadata = connection
            .call(version, &MetadataRequest::default().with_topics((version == 0).then(Vec::new)))
            .await
            .unwrap();
        assert_eq!(
            (metadata.brokers[0].port, metadata.topics.len()),
            (broker.port.number.into(), 6)
        );
        assert_eq!(metadata.topics[0].partitions[1].leader_id, 1);
        id = metadata.topics[0].topic_id;
    }
    let mut producers = Vec::new();
    for version in versions::<InitProducerIdRequest>() {
        producers.push(
            connection
                .call(version, &InitProducerIdRequest::default().with_transactional_id(None))
                .await
                .unwrap()
                .producer_id
                .0,
        );
    }
    assert_eq!(producers, [0, 1, 2, 3, 4, 5]);
    for (offset, version) in (0..).zip(versions::<ProduceRequest>()) {
        let mut request = kafka::produce_request(
            "t2",
            [0, 1].map(|index| (index, kafka::sequenced(0, offset, &"v".repeat(9000)))),
        );
        request.topic_data[0].topic_id = id;
        let answers = connection
            .call(version, &request)
            .await
            .unwrap()
            .responses
            .remove(0)
            .partition_responses;
        assert!(
            answers
                .iter()
                .all(|answer| (answer.error_code, answer.base_offset) == (0, offset.into()))
        );
    }
    for version in versions::<FetchRequest>() {
        let mut request = kafka::fetch_request("t2", [(0, 3), (7, 0), (1, 9)]);
        request.topics[0].topic_id = id;
        let partitions =
            connection.call(version, &request).await.unwrap().responses.remove(0).partitions;
        let seen: Vec<_> = partitions
            .iter()
            .map(|data| (data.error_code, data.high_watermark, kafka::records(data).len()))
            .collect();
        assert_eq!(seen, [(0, 11, 8), (3, -1, 0), (0, 11, 2)], "version {version}");
    }
    for version in versions::<ListOffsetsRequest>() {
        let listed = connection.call(version, &kafka::offsets_request("t2", 0, -1)).await.unwrap();
        assert_eq!(listed.topics[0].partitions[0].offset, 11);
    }
    for version in versions::<OffsetForLeaderEpochRequest>() {
        assert_eq!(epoch_end(&mut connection, version, "t2", 0).await, (0, 11));
    }
    for version in versions::<DeleteTopicsRequest>() {
        let request = match version {
            6 => DeleteTopicsRequest::default()
                .with_topics(vec![DeleteTopicState::default().with_name(None).with_topic_id(id)]),
            _ => DeleteTopicsRequest::default()
                .with_topic_names(vec![kafka::name(&format!("t{}", version + 2))]),
        };
        assert_eq!(connection.call(version, &request).await.unwrap().responses[0].error_code, 0);
    }
    assert_eq!(broker.cli_json("topic list").await, serde_json::json!([]));
}

async fn epoch_end(
    connection: &mut Connection,
    version: i16,
    topic: &str,
    epoch: i32,
) -> (i32, i64) {
    let partition = OffsetForLeaderPartition::default().with_leader_epoch(epoch);
    let topic = OffsetForLeaderTopic::default()
        .with_topic(kafka::name(topic))
        .with_partitions(vec![partition]);
    let response = connection
        .call(version, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic]))
        .await
        .unwrap();
    (response.topics[0].partitions[0].leader_epoch, response.topics[0].partitions[0].end_offset)
}

#[tokio::test]
async fn one_history_of_records_times_and_epochs_on_every_tier() {
    let mut broker = Broker::started(NEVER_RECONCILE).await;
    let mut connection = broker.connect().await;
    connection.create("t", 1).await.unwrap();
    let (mut written, mut epochs) = (Vec::<Record>::new(), Vec::new());
    for half in 0..2 {
        epochs.push(connection.offset_at("t", 0, -1).await.unwrap().leader_epoch);
        for (number, codec) in (0..).zip(Codec::ALL) {
            // Timestamps wander, and a batch's latest is not its last.
            let record = |delta: i64| Record {
                offset: Offset(written.len() as i64 + delta),
                timestamp: 1000 + 100 * half + (number * 37 + delta * 53) % 170,
                key: (delta == 1).then(|| b"key".to_vec()),
                value: (delta != 2).then(|| vec![number as u8; 300_000]),
                headers: vec![(b"name".to_vec(), None); delta as usize],
            };
            let records = [0, 1, 2].map(record);
            assert_eq!(
                connection
                    .produce("t", 0, kafka::batch_of(&records, codec, None))
                    .await
                    .unwrap()
                    .error_code,
                0
            );
            written.extend(records);
        }
        for moved in [false, true] {
            if moved {
                connection = move_to_l1(&mut broker).await;
            }
            assert!(connection.read_all("t", 0).await.unwrap() == written);
            let latest = written.iter().map(|record| record.timestamp).max().unwrap();
            for time in (990..1300).step_by(7).chain([-3]) {
                let found = connection.offset_at("t", 0, time).await.unwrap();
                let first = written
                    .iter()
                    .find(|record| record.timestamp >= if time == -3 { latest } else { time });
                assert_eq!(
                    (found.offset, found.timestamp),
                    first.map_or((-1, -1), |record| (record.offset.0, record.timestamp))
                );
            }
        }
    }
    // Each start is a new epoch, and those in between wrote nothing.
    let (&[first, second], last) =
        (&epochs[..], connection.offset_at("t", 0, -1).await.unwrap().leader_epoch)
    else {
        unreachable!()
    };
    let ends = [
        (first, (first, 15)),
        (first + 1, (first, 15)),
        (second, (second, 30)),
        (second + 1, (second, 30)),
    ];
    for (epoch, end) in ends.into_iter().chain([(last, (last, 30)), (last + 1, (-1, -1))]) {
        assert_eq!(epoch_end(&mut connection, 4, "t", epoch).await, end);
    }
    assert_eq!(connection.offset_at("t", 0, -2).await.unwrap().offset, 0);
}

#[tokio::test]
async fn a_fetch_keeps_to_its_sizes_and_waits_for_records() {
    let mut broker = Broker::started(NEVER_RECONCILE).await;
    let mut connection = broker.connect().await;
    connection.create("t", 2).await.unwrap();
    let batch = kafka::batch(&"x".repeat(1000));
    for _ in 0..3 {
        connection
            .call(PRODUCE, &kafka::produce_request("t", [(0, batch.clone()), (1, batch.clone())]))
            .await
            .unwrap();
    }
    let size = batch.len() as i32;
    for moved in [false, true] {
        if moved {
            connection = move_to_l1(&mut broker).await;
        }
        for (max, each, expected) in [
            (1, size, [1, 0]),
            (9 * size, 1, [1, 0]),
            (9 * size, 2 * size + 9, [2, 2]),
            (4 * size, 9 * size, [3, 1]),
        ] {
            let mut request = kafka::fetch_request("t", [(0, 0), (1, 0)]).with_max_bytes(max);
            request.topics[0]
                .partitions
                .iter_mut()
                .for_each(|partition| partition.partition_max_bytes = each);
            let partitions =
                connection.call(FETCH, &request).await.unwrap().responses.remove(0).partitions;
            assert_eq!([0, 1].map(|index| kafka::records(&partitions[index]).len()), expected);
        }
    }
    assert_eq!(
        connection.fetch("t", 0, 4).await.unwrap().error_code,
        ResponseError::OffsetOutOfRange.code()
    );
    let waiting =
        kafka::fetch_request("t", [(0, 3)]).with_max_wait_ms(i32::MAX).with_min_bytes(2 * size);
    connection.send(FETCH, &waiting).await.unwrap();
    for _ in 0..2 {
        broker.connect().await.produce("t", 0, batch.clone()).await.unwrap();
    }
    assert_eq!(
        kafka::records(
            &connection.receive::<FetchRequest>(FETCH).await.unwrap().responses[0].partitions[0]
        )
        .len(),
        2
    );
}

#[tokio::test]
async fn ordered_once_a_retry_gets_its_first_offset_and_time_after_any_restart() {
    let mut broker = Broker::started(NEVER_RECONCILE).await;
    broker.cli("topic create t --config message.timestamp.type=LogAppendTime").await;
    let mut connection = broker.connect().await;
    connection
        .send(PRODUCE, &kafka::produce_request("t", [(0, kafka::batch("unanswered"))]).with_acks(0))
        .await
        .unwrap();
    let first = connection.produce("t", 0, kafka::sequenced(5, 0, "once")).await.unwrap();
    assert_eq!(
        (first.base_offset, connection.read_all("t", 0).await.unwrap()[1].timestamp),
        (1, first.log_append_time_ms)
    );
    assert!(first.log_append_time_ms > 1_700_000_000_000);
    broker.kill();
    broker.start().await;
    assert_eq!(
        broker.connect().await.produce("t", 0, kafka::sequenced(5, 0, "once")).await.unwrap(),
        first
    );
    let mut connection = move_to_l1(&mut broker).await;
    assert_eq!(connection.produce("t", 0, kafka::sequenced(5, 0, "once")).await.unwrap(), first);
    let gap = connection.produce("t", 0, kafka::sequenced(5, 2, "gap")).await.unwrap();
    assert_eq!(gap.error_code, ResponseError::OutOfOrderSequenceNumber.code());
    assert_eq!(kafka::values(&connection.read_all("t", 0).await.unwrap()), ["unanswered", "once"]);
}

#[tokio::test]
async fn a_window_of_many_partitions_is_one_put_and_one_fsync() {
    let broker = Broker::started(NEVER_RECONCILE).await;
    let mut connection = broker.connect().await;
    connection.create("t", 16).await.unwrap();
    let request = kafka::produce_request("t", (0..16).map(|index| (index, kafka::batch("x"))));
    let mut syncs = Vec::new();
    for _ in 0..12 {
        let before = broker.metric("alluvion_wal_syncs_total", &[]).await;
        connection.call(PRODUCE, &request).await.unwrap();
        syncs.push(broker.metric("alluvion_wal_syncs_total", &[]).await - before);
    }
    // One more advances the disk's stamp, since no upload is in flight when the window opens. The log
    // waits only so long for a window's entries, which a busy machine may exceed.
    assert!(syncs.contains(&2.0), "{syncs:?}");
    assert_eq!(broker.objects("l0").len(), 12);
}

#[tokio::test]
async fn inline_batches_are_not_copied_into_snapshots_before_their_round() {
    let broker = Broker::started(&[NEVER_RECONCILE, &["storage.mode=replicated"]].concat()).await;
    let mut connection = broker.connect().await;
    connection.create("t", 1).await.unwrap();
    for _ in 0..10 {
        let answer = connection.produce("t", 0, kafka::batch(&"x".repeat(50_000))).await.unwrap();
        assert_eq!(answer.error_code, 0);
    }
    assert!(broker.metric("alluvion_raft_snapshot_bytes_sum", &[]).await < 50_000.0);
}
