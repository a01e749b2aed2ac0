//! Tables of topics that a mirror fills.

use alluvion_harness::{Broker, eventually, iceberg::without_kafka};
use serde_json::json;

use super::{ENABLED, caught_up, has_problem, load, produce, register};
use crate::mirrors::{started, transactor};

async fn mirror(source: &Broker, here: &Broker, options: &str) {
    here.cli(format!("mirror create m --from {} {options}", source.address()).trim()).await;
    here.cli(&format!("topic alter t {ENABLED}")).await;
}

async fn has_rows(broker: &Broker, count: u64) {
    eventually("it has its rows", async || caught_up(broker, "t").await["rows"] == count).await;
}

async fn register_with(broker: &Broker, subject: &str, field: &str) {
    let fields = [json!({ "name": field, "type": "string" })];
    register(broker, subject, "avsc", json!({ "type": "record", "name": "R", "fields": fields }))
        .await;
}

fn registry_of(broker: &Broker) -> String {
    format!("--registry http://{}/registry", broker.admin_port)
}

#[tokio::test]
async fn what_is_open_when_the_source_deletes_its_end_is_never_shown() {
    // One offset is deleted before it is copied, which leaves room for one abort.
    for (open, missed) in [(&["x"][..], 1), (&["x", "y"], 3)] {
        let (source, here) = tokio::join!(started(), started());
        source.cli("topic create t").await;
        produce(&source, "t", ["before"]).await;
        let (mut connection, mut writers) = (source.connect().await, Vec::new());
        for id in open {
            let mut writer = transactor(&mut connection, id).await;
            writer.write(&mut connection, 0, "aborted").await.unwrap();
            writers.push(writer);
        }
        mirror(&source, &here, "").await;
        has_rows(&here, 1).await;
        eventually("the open records are copied", async || {
            here.cli("consume t --isolation read_uncommitted").await.lines().count()
                == 1 + open.len()
        })
        .await;

        here.cli("mirror pause m").await;
        for writer in &mut writers {
            writer.end(&mut connection, false).await.unwrap();
        }
        eventually("they have ended", async || {
            source.cli_json("transaction list").await.to_string().matches("CompleteAbort").count()
                == open.len()
        })
        .await;
        produce(&source, "t", ["after"]).await;
        source.cli(&format!("topic trim t --offset {} --yes", open.len() + 2)).await;
        here.cli("mirror resume m").await;
        eventually("it has gone on", async || {
            here.try_cli(&["consume", "t", "--offset", &(open.len() + 2).to_string()], b"")
                .await
                .stdout
                == b"after\n"
        })
        .await;
        // The start may move meanwhile, which ends the command.
        let shown = here.try_cli(&["consume", "t"], b"").await.stdout;
        assert!(!String::from_utf8(shown).unwrap().contains("aborted"));
        has_rows(&here, 2).await;
        assert_eq!(caught_up(&here, "t").await["missed"], missed);
    }
}

#[tokio::test]
async fn records_that_the_source_deletes_before_they_are_copied_count_as_missed() {
    let (source, here) = tokio::join!(started(), started());
    source.cli("topic create t").await;
    produce(&source, "t", 0..2).await;
    produce(&source, "t", [2]).await;
    source.cli("topic trim t --offset 2 --yes").await;
    mirror(&source, &here, "").await;
    has_rows(&here, 1).await;
    here.cli("mirror pause m").await;
    produce(&source, "t", 3..6).await;
    produce(&source, "t", [6]).await;
    source.cli("topic trim t --offset 6 --yes").await;
    here.cli("mirror resume m").await;
    has_rows(&here, 2).await;
    assert_eq!(caught_up(&here, "t").await["missed"], 3);
}

#[tokio::test]
async fn a_record_is_not_decoded_by_another_schema_that_has_its_id_here() {
    let (source, alone, follower) = tokio::join!(started(), started(), started());
    source.cli("topic create t").await;
    register_with(&source, "t-value", "customer").await;
    produce(&source, "t --value-schema t-value", [json!({ "customer": "ann" })]).await;
    for (here, options) in [(&alone, String::new()), (&follower, registry_of(&source))] {
        register_with(here, "users-value", "email").await;
        mirror(&source, here, &options).await;
    }
    has_rows(&alone, 1).await;
    assert_eq!(load(&alone, "t").await.columns(), "value:binary kafka:struct");
    has_problem(&follower, "schema 1 is another here").await;
    for here in [&alone, &follower] {
        here.cli("topic alter t --config search.enable=true").await;
        eventually("it is left as it is", async || {
            let decoded = here.cli("consume t --decode").await;
            decoded.contains("ann") && !decoded.contains("email")
        })
        .await;
        assert_eq!(here.cli("search t --where value.email=ann").await, "");
    }

    follower.cli("schema delete users-value --yes").await;
    follower.cli("schema delete users-value --permanent --yes").await;
    has_rows(&follower, 1).await;
    let rows = load(&follower, "t").await.rows().unwrap();
    assert_eq!(without_kafka(rows), [json!({ "customer": "ann" })]);
}

#[tokio::test]
async fn bytes_that_only_begin_like_an_id_do_not_wait_and_a_subject_made_again_stays_a_problem() {
    let (source, here) = tokio::join!(started(), started());
    source.cli("topic create t").await;
    register_with(&source, "other-value", "old").await;
    register_with(&source, "gone-value", "customer").await;
    produce(&source, "t --value-schema gone-value", [json!({ "customer": "ann" })]).await;
    source.cli("schema delete gone-value --yes").await;
    source.cli("schema delete gone-value --permanent --yes").await;
    register_with(&here, "other-value", "old").await;
    register_with(&here, "users-value", "email").await;
    produce(&source, "t", ["\0\0\x01\x22\x5e\0\0\x01"]).await;
    mirror(&source, &here, &registry_of(&source)).await;
    has_rows(&here, 2).await;
    assert_eq!(load(&here, "t").await.columns(), "value:binary kafka:struct");

    source.cli("schema delete other-value --yes").await;
    source.cli("schema delete other-value --permanent --yes").await;
    register_with(&source, "other-value", "new").await;
    // A mirror compares what it has when it starts.
    here.cli("mirror pause m").await;
    here.cli("mirror resume m").await;
    let says = async || here.cli("mirror status m").await.contains("has another id here");
    eventually("the status says so", says).await;
    register_with(&source, "later-value", "a").await;
    eventually("a round has passed", async || here.cli("schema list").await.contains("later"))
        .await;
    assert!(says().await);
}
