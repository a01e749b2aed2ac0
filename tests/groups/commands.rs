//! `alluvion group`, and `alluvion consume --group`.

use alluvion_harness::Broker;
use serde_json::json;

use super::{
    PROMPT,
    member::{EAGER, Group, each_has},
};

#[tokio::test]
async fn a_group_reads_on_from_its_offsets_which_can_be_seen_moved_and_deleted() {
    let broker = Broker::started(PROMPT).await;
    assert!(broker.try_cli(&["produce", "events"], b"a\nb\nc\nd\ne\n").await.status.success());
    let consume =
        async |options: &str| broker.cli(&format!("consume events -g readers{options}")).await;
    assert_eq!(consume(" --count 2").await, "a\nb\n");
    assert_eq!(
        broker.cli_json("group list").await,
        json!([{ "group": "readers", "type": "consumer", "state": "Empty", "members": 0, "lag": 3 }])
    );
    assert_eq!(
        broker.cli_json("group describe readers").await["partitions"],
        json!([{ "topic": "events", "partition": 0, "offset": 2, "end_offset": 5, "lag": 3, "member": null }])
    );
    assert_eq!(consume("").await, "c\nd\ne\n");

    for (place, rest) in [
        ("--to start --dry-run", ""),
        ("--to 4", "e\n"),
        ("--to 99", ""),
        ("--to-time 0", "a\nb\nc\nd\ne\n"),
        ("--to-time 99999999999999", ""),
    ] {
        broker.cli(&format!("group reset-offsets readers --topic events {place} --yes")).await;
        assert_eq!(consume("").await, rest, "{place}");
    }
    broker.cli("group delete readers --yes").await;
    assert_eq!(broker.cli_json("group list").await, json!([]));
    assert!(broker.cli_error("group describe readers").await.contains("no such group"));
    assert!(broker.cli_error("group delete readers --yes").await.contains("does not exist"));
}

#[tokio::test]
async fn a_group_with_a_member_is_shown_and_joined_but_not_changed() {
    let broker = Broker::started(PROMPT).await;
    broker.cli("topic create events --partitions 2").await;
    let member = Group::new(&broker.address(), "busy").join("events", EAGER);
    each_has(2, &[&member]).await;
    let described = broker.cli_json("group describe busy").await;
    assert_eq!((&described["type"], &described["assignor"]), (&json!("classic"), &json!("range")));
    assert_eq!(described["partitions"][1]["member"], described["members"][0]["member"]);
    for command in ["group delete busy --yes", "group reset-offsets busy -t events --to end --yes"]
    {
        assert!(broker.cli_error(command).await.contains("has members"));
    }
    broker.cli("consume events --group busy").await;
    assert!(member.revocations() > 0, "it waits for its share");
    each_has(2, &[&member]).await;
    member.close().await;
}
