//! Transactions with librdkafka and the CLI.

use alluvion_harness::{
    Broker, PATIENCE, eventually,
    kafka::{create_request, produce_request, record},
    load::client_config,
    transactor::Transactor,
};
use kafka_protocol::{
    ResponseError::*,
    messages::{
        CreatePartitionsRequest, TxnOffsetCommitRequest,
        create_partitions_request::CreatePartitionsTopic,
        txn_offset_commit_request::TxnOffsetCommitRequestTopic,
    },
    protocol::StrBytes,
};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    producer::{BaseProducer, BaseRecord, Producer},
};
use tokio::task::block_in_place;

fn producer(broker: &Broker) -> BaseProducer {
    let producer: BaseProducer =
        client_config(&broker.address(), &[("transactional.id", "one")]).create().unwrap();
    block_in_place(|| producer.init_transactions(PATIENCE)).unwrap();
    producer
}

fn begin(producer: &BaseProducer, value: &str) {
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to("events").payload(value)).unwrap();
    block_in_place(|| producer.flush(PATIENCE)).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cli_shows_and_aborts_transactions_and_reads_at_either_level() {
    let broker = Broker::started(&["offsets.topic.num.partitions=2"]).await;
    broker.cli("topic create events").await;
    let producer = producer(&broker);
    begin(&producer, "committed");
    let consumer: BaseConsumer =
        client_config(&broker.address(), &[("group.id", "readers")]).create().unwrap();
    let mut offsets = TopicPartitionList::new();
    offsets.add_partition_offset("events", 0, Offset::Offset(1)).unwrap();
    block_in_place(|| {
        producer.send_offsets_to_transaction(
            &offsets,
            &consumer.group_metadata().unwrap(),
            PATIENCE,
        )?;
        producer.commit_transaction(PATIENCE)
    })
    .unwrap();
    begin(&producer, "open");
    assert!(broker.try_cli(&["produce", "events"], b"plain\n").await.status.success());
    assert_eq!(broker.cli_json("group describe readers").await["partitions"][0]["offset"], 1);

    assert_eq!(broker.cli("consume events").await, "committed\n");
    let everything = "consume events --isolation read-uncommitted";
    assert_eq!(broker.cli(everything).await, "committed\nopen\nplain\n");
    assert_eq!(broker.cli_json("transaction list --open").await[0]["state"], "Ongoing");
    assert_eq!(broker.cli_json("transaction describe one").await["topics"][0]["topic"], "events");

    broker.cli("transaction abort one --yes").await;
    assert!(block_in_place(|| producer.commit_transaction(PATIENCE)).is_err());
    let is_stable = async || broker.cli("consume events").await == "committed\nplain\n";
    eventually("the abort has let the reader on", is_stable).await;
    assert_eq!(broker.cli("transaction list --open --output json").await, "[]\n");
    for (id, reason) in [("one", "has no open transaction"), ("two", "does not exist")] {
        let refused = broker.try_cli(&["transaction", "abort", id, "--yes"], b"").await;
        assert!(String::from_utf8(refused.stderr).unwrap().contains(reason));
    }
}

#[tokio::test]
async fn the_offsets_topic_is_listed_and_cannot_be_written_or_deleted() {
    let broker = Broker::started(&["offsets.topic.num.partitions=2"]).await;
    broker.cli("topic create events").await;
    broker.cli("consume events --group readers").await;
    assert_eq!(broker.cli_json("topic list").await.as_array().unwrap().len(), 1);
    assert_eq!(broker.cli_json("topic list --internal").await[0]["name"], "__consumer_offsets");
    broker.cli("storage status").await;
    for command in ["produce", "topic delete --yes"] {
        let arguments: Vec<_> = command.split(' ').chain(["__consumer_offsets"]).collect();
        assert!(!broker.try_cli(&arguments, b"record\n").await.status.success(), "{command}");
    }
    let mut connection = broker.connect().await;
    let created = connection.call(7, &create_request("__consumer_offsets", 1)).await.unwrap();
    assert_eq!(created.topics[0].error_code, TopicAlreadyExists.code());
    let topic = CreatePartitionsTopic::default().with_name(created.topics[0].name.clone());
    let growth = CreatePartitionsRequest::default()
        .with_topics(vec![topic.with_count(3).with_assignments(None)])
        .with_validate_only(true);
    let grown = connection.call(3, &growth).await.unwrap();
    assert_eq!(grown.results[0].error_code, InvalidTopicException.code());
}

#[tokio::test]
async fn a_write_outside_the_transaction_is_explained_and_offsets_need_a_group_id() {
    let broker = Broker::started(&["offsets.topic.num.partitions=1"]).await;
    broker.cli("topic create events").await;
    let (mut connection, mut it) = (broker.connect().await, Transactor::new("t", "events", false));
    eventually("it has an id", async || {
        it.coordinator(&mut connection).await.is_ok() && it.init(&mut connection).await.is_ok()
    })
    .await;
    let write = produce_request("events", [(0, it.batch(0, &record("stray")))])
        .with_transactional_id(Some(StrBytes::from("t").into()));
    let refused = connection.call(10, &write).await.unwrap();
    let refused = &refused.responses[0].partition_responses[0];
    assert_eq!(
        (refused.error_code, refused.error_message.is_some()),
        (InvalidTxnState.code(), true)
    );

    let topic = TxnOffsetCommitRequestTopic::default()
        .with_name(write.topic_data[0].name.clone())
        .with_partitions(vec![Default::default()]);
    let commit = TxnOffsetCommitRequest::default().with_topics(vec![topic]);
    let refused = connection.call(5, &commit).await.unwrap();
    assert_eq!(refused.topics[0].partitions[0].error_code, InvalidGroupId.code());
}
