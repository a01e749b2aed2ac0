//! Deleted records leave the files of real brokers.

use std::fs;

use alluvion_client::check;
use alluvion_harness::{
    Broker, FAST, eventually, files_under,
    kafka::{self, Requests},
};
use kafka_protocol::messages::{
    DeleteRecordsRequest,
    delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
};

fn raft_log_has(broker: &Broker, text: &str) -> bool {
    // A file that goes while the folder is read may have been copied, so it counts.
    let has = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains(text);
    files_under(&broker.data_dir().join("raft")).iter().any(|file| fs::read(file).map_or(true, has))
}

#[tokio::test]
async fn deleted_inline_records_leave_the_files_of_the_raft_log() {
    let mut broker = Broker::started(&["storage.mode=replicated"]).await;
    let (topics, mut connection) = (["emptied", "dropped"], broker.connect().await);
    let record = |topic| format!("a secret in {topic}");
    for topic in topics {
        connection.create(topic, 1).await.unwrap();
        let answer = connection.produce(topic, 0, kafka::batch(&record(topic))).await.unwrap();
        assert_eq!(answer.error_code, 0);
        assert!(raft_log_has(&broker, &record(topic)));
    }
    broker.cli("topic delete dropped --yes").await;
    let topic = DeleteRecordsTopic::default()
        .with_name(kafka::name("emptied"))
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(1)]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    check(connection.call(2, &request).await.unwrap().topics[0].partitions[0].error_code, None)
        .unwrap();

    broker.stop().await;
    broker
        .settings
        .extend(FAST.iter().chain(&["raft.erase.interval.ms=500"]).map(ToString::to_string));
    broker.start().await;
    let are_gone = async || !topics.iter().any(|topic| raft_log_has(&broker, &record(topic)));
    eventually("the records have been erased", are_gone).await;

    broker.kill();
    broker.start().await;
    let answer = broker.connect().await.produce("emptied", 0, kafka::batch("next")).await.unwrap();
    assert_eq!(answer.base_offset, 1);
}
