//! Searching 10 million log records, against consuming and filtering them.

pub mod logs;

use std::time::{Duration, Instant};

use alluvion_harness::{Broker, kafka, load::assigned_consumer};
use alluvion_protocol::{
    admin::Request,
    search::{Found, Listing, Query},
};
use rdkafka::Message;
use tokio::time::sleep;

use crate::{
    measure::{MIB, cpu_seconds, peak_mib, show},
    model::Model,
    speed::Report,
};
use logs::Logs;

const RECORDS: usize = 10_000_000;
const PARTITIONS: i32 = 16;
const RECORDS_PER_BATCH: usize = 2500;
const RUNS: usize = 3;
const TARGET: f64 = 50.0;
/// The search is for the service of this rank, and for one of its hosts.
const RANK: usize = 150;

#[derive(Clone, Copy)]
struct Cost {
    matches: u64,
    bytes: f64,
    gets: f64,
    time: Duration,
}

async fn reads(broker: &Broker) -> [f64; 2] {
    let read = async |metric| broker.metric(metric, &["\"get\""]).await;
    [read("alluvion_store_bytes_total").await, read("alluvion_store_requests_total").await]
}

async fn measure(broker: &Broker, work: impl Future<Output = u64>) -> Cost {
    let (before, began) = (reads(broker).await, Instant::now());
    let (matches, time, after) = (work.await, began.elapsed(), reads(broker).await);
    Cost { matches, bytes: after[0] - before[0], gets: after[1] - before[1], time }
}

fn report(what: &str, Cost { matches, bytes, gets, time }: Cost, note: &str) {
    let (mib, seconds) = (bytes / MIB, time.as_secs_f64());
    println!(
        "  {what:<44}{matches:>6} found {mib:>8.2} MiB {gets:>4} GETs {seconds:>6.2} s  {note}"
    );
}

async fn produce(broker: &Broker, logs: &mut Logs) {
    let mut connection = broker.connect().await;
    for _ in 0..RECORDS / RECORDS_PER_BATCH / PARTITIONS as usize {
        let batches = (0..PARTITIONS).map(|index| (index, logs.batch(RECORDS_PER_BATCH)));
        let answer = connection.call(kafka::PRODUCE, &kafka::produce_request("t", batches)).await;
        assert!(
            answer.unwrap().responses[0].partition_responses.iter().all(|it| it.error_code == 0)
        );
    }
    broker.reconciled().await;
}

/// The cheapest filter that there could be: it looks for some text, and parses nothing.
fn consume_and_filter(address: &str, text: &str) -> u64 {
    let consumer = assigned_consumer(address, "t", PARTITIONS, false);
    let is_match = |value: &[u8]| str::from_utf8(value).unwrap().contains(text);
    consumer
        .iter()
        .take(RECORDS)
        .filter(|it| is_match(it.as_ref().unwrap().payload().unwrap()))
        .count() as u64
}

/// The run with the median time, of all the pages. Fragments are never cached.
async fn search(broker: &Broker, query: &Query) -> (Cost, String) {
    let (mut connection, mut runs, mut note) = (broker.connect().await, Vec::new(), String::new());
    for _ in 0..RUNS {
        let pages = async {
            let (mut query, mut matches) = (query.clone(), 0);
            loop {
                let found: Found = connection.admin(&Request::Search(query.clone())).await.unwrap();
                let (all, opened) = (found.explanation.fragments, found.explanation.opened);
                note = format!("{} of {} fragments", opened.count, all.count);
                (matches, query.before) = (matches + found.count, found.next);
                if found.next.is_none() {
                    return matches;
                }
            }
        };
        runs.push(measure(broker, pages).await);
    }
    runs.sort_by_key(|cost| cost.time);
    (runs[RUNS / 2], note)
}

/// Changes a setting of the topic, and waits for the work that follows.
async fn settle(broker: &Broker, setting: &str) {
    let (cpu, mut connection) = (cpu_seconds(broker.pid()), broker.connect().await);
    broker.cli(&format!("topic alter t --config {setting}")).await;
    let files = loop {
        match connection.admin::<Listing>(&Request::SearchFiles("t".into())).await {
            Ok(listing) if listing.is_settled => break listing.files,
            Ok(_) => {}
            Err(error) => assert!(error.to_string().contains("not up to date"), "{error}"),
        }
        sleep(Duration::from_secs(1)).await;
    };
    assert_eq!(files.iter().map(|file| file.rows).sum::<u64>(), RECORDS as u64);
    let bytes = files.iter().map(|file| file.bytes).sum::<u64>() as f64;
    let written = broker.metric("alluvion_store_bytes_total", &["\"put\"", "\"search\""]).await;
    println!("  with {setting}");
    show(&format!("{} fragments", files.len()), bytes / MIB, "MiB");
    show("written to search/ so far", written / MIB, "MiB");
    show("broker CPU", cpu_seconds(broker.pid()) - cpu, "s");
}

pub async fn run(table: &mut Report) {
    let (model, mut logs) = (Model::start().await, Logs::new(RECORDS));
    let mut broker = model.broker(&["reconciler.interval.ms=10s"]);
    broker.start().await;
    broker.cli(&format!("topic create t --partitions {PARTITIONS}")).await;
    produce(&broker, &mut logs).await;
    // This empties the caches, and has a time bucket count as quiet after 20 s.
    broker.stop().await;
    broker.settings.push("reconciler.interval.ms=1s".to_owned());
    broker.start().await;
    let (service, host) = (logs.service(RANK), logs.host(RANK));
    let (address, text) = (broker.address(), format!(r#""service":"{service}""#));
    let consumed = async {
        tokio::task::spawn_blocking(move || consume_and_filter(&address, &text)).await.unwrap()
    };
    let baseline = measure(&broker, consumed).await;
    report("consuming and filtering, for the service", baseline, "");

    broker.cli("topic alter t --config search.sort.by=value.service,value.host").await;
    broker.cli("topic alter t --config search.locality.enable=false").await;
    let query = |predicate, ignores_automata| Query {
        topic: "t".into(),
        predicates: vec![predicate],
        timeout_ms: Some(60_000),
        ignores_automata,
        ..Query::default()
    };
    let (first, second) = (format!("value.service={service}"), format!("value.host={host}"));
    for setting in ["search.enable=true", "search.locality.enable=true"] {
        settle(&broker, setting).await;
        for (column, predicate) in [("first", &first), ("second", &second)] {
            for (automata, ignores) in [("without", true), ("with", false)] {
                let (cost, note) = search(&broker, &query(predicate.clone(), ignores)).await;
                report(&format!("{column} sort column, {automata} automata"), cost, &note);
            }
        }
    }
    let (cost, note) =
        search(&broker, &query(format!("value.trace={}", logs.last_trace), false)).await;
    report("a field with no column", cost, &note);
    let row = table.add("A search on a field with no column", cost.time.as_secs_f64(), "s");
    row.against("consuming", baseline.time.as_secs_f64()).at_most(0.5);
    show("peak resident memory", peak_mib(broker.pid()), "MiB");
    let (cost, _) = search(&broker, &query(first, false)).await;
    assert_eq!(cost.matches, baseline.matches);
    let ratio = baseline.bytes / cost.bytes;
    let verdict = if ratio >= TARGET { "met" } else { "MISSED" };
    let what = "first sort column: fewer bytes than consuming";
    show(what, ratio, &format!("times   target {TARGET}: {verdict}"));
}
