//! Paging through records, against what `consume` prints.

use alluvion_harness::{Broker, FAST, eventually, transactor::Transactor};
use serde_json::{Value, json};

use super::{api, write};

const PROMPT: &[&str] = &[
    "l0.window.ms=1",
    "offsets.topic.num.partitions=1",
    "log.initial.task.delay.ms=0",
    "log.retention.check.interval.ms=200",
];
const COMPACTED: &str = "--config cleanup.policy=compact --config max.compaction.lag.ms=1";

/// A broker with the topics whose last 25 offsets are not their last 25 records, or not in one read.
pub async fn awkward_topics() -> Broker {
    let broker = Broker::started(&[FAST, PROMPT].concat()).await;
    let numbered = |count: usize, padding: usize| {
        (0..count).map(move |n| json!({ "value": format!("record {n} {}", "x".repeat(padding)) }))
    };
    write(&broker, "large", numbered(30, 600_000)).await;

    write(&broker, "aborted", numbered(30, 0)).await;
    let (mut connection, mut writer) =
        (broker.connect().await, Transactor::new("id", "aborted", false));
    writer.coordinator(&mut connection).await.unwrap();
    eventually("it has an id", async || writer.init(&mut connection).await.is_ok()).await;
    for _ in 0..40 {
        writer.write(&mut connection, 0, "undone").await.unwrap();
    }
    writer.end(&mut connection, false).await.unwrap();

    // Of each 100 records one stays, and so does the very last.
    broker.cli(&format!("topic create compacted {COMPACTED}")).await;
    let key =
        |n: usize| if n.is_multiple_of(100) { format!("key-{n}") } else { "again".to_owned() };
    write(
        &broker,
        "compacted",
        (0..4000).map(|n| json!({ "key": key(n), "value": format!("record {n}") })),
    )
    .await;

    // A second apart from 2026-01-01 on, in turn. One record's clock was wrong.
    broker.cli("topic create sparse --partitions 6 --config retention.ms=-1").await;
    let records = (0..60i64).map(|n| {
        let timestamp = 1_767_225_600_000 + 1000 * if n == 20 { -500 } else { n };
        json!({ "partition": 3 + n % 2, "timestamp": timestamp, "value": format!("record {n}") })
    });
    write(&broker, "sparse", records).await;

    eventually("the abort and compaction are through", async || {
        api(&broker, "records?name=aborted").await["is_held_up"] == false
            && broker.cli("consume compacted").await.lines().count() == 41
    })
    .await;
    broker
}

fn places<'a>(records: impl IntoIterator<Item = &'a Value>) -> Vec<(i64, i64)> {
    let number = |record: &Value, key: &str| record[key].as_i64().unwrap();
    records.into_iter().map(|it| (number(it, "partition"), number(it, "offset"))).collect()
}

/// A busy machine may not read a page in the time that it is given.
async fn whole_page(broker: &Broker, topic: &str, place: &str) -> Value {
    let mut page = Value::Null;
    eventually("a page is read in time", async || {
        page = api(broker, &format!("records?name={topic}&{place}")).await;
        page["is_cut_short"] == false && page["failure_count"] == 0
    })
    .await;
    page
}

/// The pages from `start` on, each with its records. Each one's own link must give it again.
async fn pages(
    broker: &Broker,
    topic: &str,
    start: &str,
    [step, has_more]: [&str; 2],
) -> Vec<Vec<(i64, i64)>> {
    let (mut all, mut place) = (Vec::new(), start.to_owned());
    loop {
        let page = whole_page(broker, topic, &place).await;
        let cursor = page["cursor"].as_str().unwrap();
        let again = whole_page(broker, topic, &format!("at={cursor}")).await;
        assert_eq!(again["records"], page["records"], "{topic} at {cursor}");
        all.push(places(page["records"].as_array().unwrap()));
        if page[has_more] == false {
            return all;
        }
        assert!(all.len() < 10, "{topic} has no end");
        place = format!("{step}={cursor}");
    }
}

#[tokio::test]
async fn paging_either_way_gives_each_record_that_consume_prints_once() {
    let broker = awkward_topics().await;
    for topic in ["large", "aborted", "compacted", "sparse"] {
        let lines = broker.cli(&format!("consume {topic} --output json")).await;
        let printed =
            Vec::from_iter(lines.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
        let mut printed = places(&printed);
        printed.sort();
        let mut backwards = pages(&broker, topic, "", ["before", "has_older"]).await;
        let forwards = pages(&broker, topic, "offset=0", ["after", "has_newer"]).await;
        let sizes = Vec::from_iter(printed.chunks(25).map(<[_]>::len));
        for pages in [&backwards, &forwards] {
            assert_eq!(Vec::from_iter(pages.iter().map(Vec::len)), sizes, "{topic}");
        }
        backwards.reverse();
        for mut shown in [backwards.concat(), forwards.concat()] {
            // It is stable, so each partition's records must have come in their order.
            shown.sort_by_key(|(partition, _)| *partition);
            assert_eq!(shown, printed, "{topic}");
        }
    }
    let latest = api(&broker, "records?name=sparse").await;
    assert_eq!(
        [0, 24].map(|at| &latest["records"][at]["value"]["text"]),
        ["record 35", "record 59"]
    );
    let tail = format!("/api/records?name=sparse&unless={}", latest["version"].as_str().unwrap());
    assert_eq!(broker.http(&tail).await.1, "null");

    broker.cli("topic trim sparse --partition 3 --offset 25 --yes").await;
    assert_ne!(broker.http(&tail).await.1, "null");
    let link = format!("records?name=sparse&at={}", latest["cursor"].as_str().unwrap());
    assert_eq!(api(&broker, &link).await["is_trimmed"], true);
}

#[tokio::test]
async fn of_many_partitions_those_with_the_newest_records_are_read() {
    let broker = Broker::started(&["l0.window.ms=1"]).await;
    broker.cli("topic create wide --partitions 70").await;
    let records = (0..70).map(|n| json!({ "partition": n, "timestamp": 1000 + n, "value": "" }));
    write(&broker, "wide", records).await;
    assert_eq!(api(&broker, "records?name=wide").await["left_out"], 6);
    let mut shown = pages(&broker, "wide", "", ["before", "has_older"]).await;
    shown.reverse();
    assert_eq!(shown.concat(), Vec::from_iter((6..70).map(|partition| (partition, 0))));
}

/// The windows that cross the gap have grown so wide that they take in megabytes of what precedes it.
#[tokio::test]
async fn the_last_records_before_a_wide_gap_are_found() {
    let broker = Broker::started(&[FAST, PROMPT].concat()).await;
    broker.cli(&format!("topic create t {COMPACTED}")).await;
    let dense = (0..3000).map(|n| json!({ "key": n.to_string(), "value": "x".repeat(1000) }));
    write(&broker, "t", dense.chain(vec![json!({ "key": "again", "value": "" }); 4000])).await;
    eventually("it is compacted", async || broker.cli("consume t").await.lines().count() == 3001)
        .await;
    let shown = places(whole_page(&broker, "t", "").await["records"].as_array().unwrap());
    assert_eq!(shown, Vec::from_iter((2976..3000).chain([6999]).map(|offset| (0, offset))));
}
