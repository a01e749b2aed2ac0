//! Groups' lag, in the console, the CLI and metrics alike.

use std::time::Duration;

use alluvion_harness::{Broker, eventually, load::client_config};
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use super::{api, write};

/// The one member of the group `billing`. Of the topic `orders` it has committed all of partitions 0 and 1, and nothing
/// of the 3,000 records that partition 2 still has.
pub async fn owner_with_one_partition_uncommitted(broker: &Broker) -> BaseConsumer {
    broker.cli("topic create orders --partitions 3").await;
    let partitions = [[0; 5], [1; 5]].concat().into_iter().chain([2; 3010]);
    write(broker, "orders", partitions.map(|it| json!({ "partition": it, "value": "order" })))
        .await;
    broker.cli("topic trim orders --partition 2 --offset 10 --yes").await;
    broker.cli("group reset-offsets billing --topic orders -p 0 -p 1 --to end --yes").await;
    let settings =
        [("group.id", "billing"), ("client.id", "biller"), ("enable.auto.commit", "false")];
    let member: BaseConsumer = client_config(&broker.address(), &settings).create().unwrap();
    member.subscribe(&["orders"]).unwrap();
    eventually("it has its partitions", async || {
        member.poll(Duration::ZERO);
        member.assignment().unwrap().count() == 3
    })
    .await;
    member
}

#[tokio::test]
async fn a_partition_with_no_commit_has_its_row_its_owner_and_its_backlog() {
    let settings = ["offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0"];
    let broker = Broker::started(&settings).await;
    let member = owner_with_one_partition_uncommitted(&broker).await;
    let all_agree = async || {
        assert_eq!(api(&broker, "groups").await["groups"]["rows"][0]["lag"], 3000);
        assert_eq!(broker.cli_json("group list").await[0]["lag"], 3000);
        eventually("the metric has it", async || {
            broker.metric("alluvion_group_lag_records", &["billing"]).await == 3000.0
        })
        .await;
        let shown = api(&broker, "group?name=billing").await["positions"]["rows"][2]["at"].take();
        let printed = broker.cli_json("group describe billing").await["partitions"][2].take();
        for row in [&shown, &printed] {
            assert_eq!([&row["offset"], &row["lag"]], [&Value::Null, &json!(3000)]);
        }
        assert_eq!(shown["members"][0], printed["member"]);
        printed["member"].as_str().map(str::to_owned)
    };
    assert!(all_agree().await.unwrap().starts_with("biller-"));

    drop(member);
    eventually("it has left", async || broker.cli_json("group list").await[0]["members"] == 0)
        .await;
    assert_eq!(all_agree().await, None);
}
