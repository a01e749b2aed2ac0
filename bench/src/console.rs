//! The console's pages with 10,000 topics and 1,000 groups, against a hundredth of that, and what an open one costs.

use std::time::{Duration, Instant};

use alluvion_harness::{
    Broker,
    crowd::{create_groups, create_topics},
};
use tokio::time::sleep;

use crate::{
    measure::{cpu_seconds, median, show, show_at_most},
    speed::Report,
};

/// As often as a page asks.
const REFRESH: Duration = Duration::from_secs(2);
const ROUNDS: u32 = 15;
const PAGES: [&str; 10] = [
    "overview",
    "topics",
    "topics?filter=t-99",
    "groups",
    "topic?name=t-7",
    "records?name=t-7",
    "group?name=g-7",
    "producers",
    "schemas",
    "tables",
];
/// The first so many pages have work that could grow with the cluster.
const LISTS: usize = 4;

async fn crowded(topics: usize) -> Broker {
    let broker = Broker::started(&["memory.limit.bytes=2GiB"]).await;
    create_topics(&broker.address(), 0..topics).await;
    create_groups(&broker.address(), 0..topics / 10).await;
    broker.cli("cluster health --wait").await;
    broker.try_cli(&["produce", "t-7"], "record\n".repeat(100).as_bytes()).await;
    broker
}

async fn answer_ms(broker: &Broker, page: &str) -> f64 {
    let began = Instant::now();
    let (status, body) = broker.http(&format!("/api/{page}")).await;
    assert_eq!(status, 200, "{page}: {body}");
    began.elapsed().as_secs_f64() * 1000.0
}

/// The broker's share of a core, while this page is open or none is.
async fn cpu_percent(broker: &Broker, page: Option<&str>) -> f64 {
    let (began, before) = (Instant::now(), cpu_seconds(broker.pid()));
    for _ in 0..ROUNDS {
        if let Some(page) = page {
            answer_ms(broker, page).await;
        }
        sleep(REFRESH).await;
    }
    100.0 * (cpu_seconds(broker.pid()) - before) / began.elapsed().as_secs_f64()
}

pub async fn run(report: &mut Report) {
    let brokers = [crowded(100).await, crowded(10_000).await];
    // The two take turns, so that both meet the same noise.
    let mut times = PAGES.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for (page, times) in PAGES.iter().zip(&mut times) {
            for (broker, times) in brokers.iter().zip(times) {
                times.push(answer_ms(broker, page).await);
            }
        }
        sleep(REFRESH).await;
    }
    for (page, [few, many]) in PAGES.iter().zip(times) {
        let row = report.add(&format!("Console, {page}, at 10,000 topics"), median(&many), "ms");
        row.against("100", median(&few)).at_most(10.0);
    }

    let idle = cpu_percent(&brokers[1], None).await;
    show("CPU with no console open", idle, "% core");
    for page in &PAGES[..LISTS] {
        let more = cpu_percent(&brokers[1], Some(page)).await - idle;
        show_at_most(&format!("more with {page} open"), more, "% core", 2.0);
    }
}
