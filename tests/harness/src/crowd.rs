//! Many topics and groups at once.

use std::ops::Range;

use kafka_protocol::{
    messages::{
        FindCoordinatorRequest, OffsetCommitRequest,
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    },
    protocol::StrBytes,
};

use crate::{eventually, kafka};

/// Each is named `t-NUMBER`, and has one partition.
pub async fn create_topics(address: &str, numbers: Range<usize>) {
    let mut connection = kafka::connect(address).await;
    for numbers in Vec::from_iter(numbers).chunks(100) {
        let topic = |number| kafka::create_request(&format!("t-{number}"), 1).topics.remove(0);
        let request = kafka::create_request("", 1).with_topics(numbers.iter().map(topic).collect());
        let created = connection.call(7, &request).await.unwrap();
        assert!(created.topics.iter().all(|topic| topic.error_code == 0));
    }
}

/// Each is named `g-NUMBER`, and has committed offset 0 of `t-NUMBER`. The broker must be the only one.
pub async fn create_groups(address: &str, numbers: Range<usize>) {
    let mut connection = kafka::connect(address).await;
    connection.call(3, &FindCoordinatorRequest::default().with_key("g-0".into())).await.unwrap();
    for number in numbers {
        let topic = OffsetCommitRequestTopic::default()
            .with_name(kafka::name(&format!("t-{number}")))
            .with_partitions(vec![OffsetCommitRequestPartition::default()]);
        let request = OffsetCommitRequest::default()
            .with_group_id(StrBytes::from_string(format!("g-{number}")).into())
            .with_topics(vec![topic]);
        eventually("the offset is committed", async || {
            connection.call(8, &request).await.unwrap().topics[0].partitions[0].error_code == 0
        })
        .await;
    }
}
