//! The CLI against a broker.

mod doctor;
mod manners;
mod records;

use alluvion_harness::{Broker, FAST};
use serde_json::{Value, json};

async fn failure(broker: &Broker, arguments: &[&str], input: &[u8]) -> String {
    let output = broker.try_cli(arguments, input).await;
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn a_topics_whole_life() {
    let broker = Broker::started(FAST).await;
    assert_eq!(broker.cli_json("topic create lines --partitions 3").await["partitions"], 3);
    assert!(failure(&broker, &["topic", "create", "lines"], b"").await.contains("exists already"));
    assert!(failure(&broker, &["topic", "create", "a/b"], b"").await.contains("ASCII letters"));
    let typo = ["topic", "create", "typo", "--partitions", "100000"];
    assert!(failure(&broker, &typo, b"").await.contains("memory.limit.bytes allows 13107"));
    assert_eq!(
        broker.cli("topic list").await,
        "NAME   PARTITIONS  REPLICATION-FACTOR\nlines  3           1\n"
    );
    assert_eq!(
        broker.cli_json("topic describe lines").await["partitions"][2]["in_sync"],
        json!([1])
    );

    let (text, file) = (
        (0..200_000).map(|number| format!("line {number}\n")).collect::<String>(),
        broker.folder.path().join("text"),
    );
    std::fs::write(&file, &text).unwrap();
    assert_eq!(
        broker.cli_json(&format!("produce lines {} --partition 1 -z lz4", file.display())).await["records"],
        200_000
    );
    broker.reconciled().await;
    assert!(broker.cli("consume lines").await == text);
    assert_eq!(
        broker.cli("consume lines --partition 1 --offset 7 --count 2").await,
        "line 7\nline 8\n"
    );
    let status = &broker.cli_json("storage status lines").await[1];
    assert_eq!(
        ["start_offset", "reconciled_offset", "end_offset", "l0_bytes"].map(|field| &status[field]),
        [0, 200_000, 200_000, 0]
    );
    assert!(status["l1_bytes"].as_u64() > Some(0));

    broker.cli("topic delete lines --yes").await;
    assert!(failure(&broker, &["consume", "lines"], b"").await.contains("does not exist"));
}

#[tokio::test]
async fn lines_are_read_as_people_save_them() {
    let broker = Broker::started(&[]).await;
    broker.try_cli(&["produce", "t"], b"\xef\xbb\xbfcaf\xc3\xa9\r\n\r\n\xff\x00\nlast").await;
    let lines = broker.cli("consume t --output json").await;
    let values: Vec<_> = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["value"].take())
        .collect();
    assert_eq!(values, [json!("café"), json!({ "base64": "/wA=" }), json!("last")]);
    assert!(failure(&broker, &["produce", "t"], b"\xff\xfea\0").await.contains("UTF-16"));
    let too_long = [b"fits\n".to_vec(), vec![b'x'; 2 << 20]].concat();
    assert!(
        failure(&broker, &["produce", "t"], &too_long).await.contains("stopped after 1 record")
    );
}
