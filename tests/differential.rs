//! Sends the same requests to Apache Kafka and to Alluvion, in every version that Alluvion
//! advertises, and compares the replies field by field.
//!
//! `SCENARIO=fetch,topics` runs the scenarios so named, and `SEED=7` or `SEED=0..500`
//! chooses the random ones. `AGAINST=kafka` puts a second Kafka in Alluvion's place, which shows
//! whether a scenario's outcome depends on timing or chance. `VERBOSE=1` prints every reply.

mod allowed;
mod compare;
mod page;
mod pair;
mod report;
mod scenarios;
mod secured;
mod side;
mod tree;

use std::env;

use alluvion_harness::{Broker, Kafka};
use kafka_protocol::messages::DescribeClusterRequest;
use tokio::time::Instant;

use self::{pair::Pair, scenarios::SCENARIOS, side::Side};

/// Most of these keep a reply from depending on how soon it is asked for.
const SHARED_SETTINGS: &[&str] = &[
    "offsets.topic.num.partitions=1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=50",
    "group.initial.rebalance.delay.ms=0",
    "group.consumer.assignment.interval.ms=0",
    "group.consumer.heartbeat.interval.ms=120000",
    "group.consumer.session.timeout.ms=600000",
    "group.consumer.max.heartbeat.interval.ms=120000",
    "group.consumer.max.session.timeout.ms=900000",
    "group.share.assignment.interval.ms=0",
    "group.share.session.timeout.ms=600000",
    "group.share.max.session.timeout.ms=600000",
    "group.share.record.lock.duration.ms=60000",
    "group.streams.assignment.interval.ms=0",
    "group.streams.initial.rebalance.delay.ms=0",
    "group.streams.session.timeout.ms=600000",
    "group.streams.max.session.timeout.ms=600000",
];
/// With all records in L0, no fetch stops short at the end of an object.
const IN_L0: &str = "reconciler.interval.ms=1h";
/// For the scenarios whose records move to L1 as they run.
const INTO_L1: &str = "reconciler.interval.ms=300";

async fn start(reconciler: &str) -> Broker {
    Broker::started(&[SHARED_SETTINGS, &["l0.window.ms=1", reconciler]].concat()).await
}

#[tokio::test]
#[ignore = "needs Apache Kafka; make compat runs it"]
async fn replies_match_apache_kafka() {
    let mut broker = start(IN_L0).await;
    let cluster = broker.connect().await.call(0, &DescribeClusterRequest::default()).await;
    let cluster = cluster.unwrap().cluster_id;
    let kafka = Kafka::started(&cluster, SHARED_SETTINGS).await;
    let stand_in = match env::var("AGAINST").as_deref() {
        Ok("kafka") => Some(Kafka::started(&cluster, SHARED_SETTINGS).await),
        _ => None,
    };
    let ours = match &stand_in {
        Some(kafka) => Side::new(kafka.port.number, true).await,
        None => Side::new(broker.port.number, false).await,
    };
    let mut pair = Pair::new(Side::new(kafka.port.number, true).await, ours).await;

    scenarios::await_coordinators(&mut pair).await;

    let filter = env::var("SCENARIO").unwrap_or_default();
    for scenario in SCENARIOS
        .iter()
        .filter(|scenario| filter.split(',').any(|part| scenario.name.contains(part)))
    {
        if scenario.name.ends_with("reconciled") && stand_in.is_none() {
            broker = start(INTO_L1).await;
            pair.ours = Side::new(broker.port.number, false).await;
            scenarios::await_coordinators(&mut pair).await;
        }
        let (began, before) = (Instant::now(), pair.report.exchanges);
        for round in scenario.rounds(&pair) {
            pair.begin(scenario.name, round).await;
            (scenario.run)(&mut pair).await;
        }
        let exchanges = pair.report.exchanges - before;
        println!("{}: {exchanges} exchanges in {:.1?}", scenario.name, began.elapsed());
    }

    println!("{}", pair.report.info());
    let mut faults = pair.report.unlisted();
    if filter.is_empty() && stand_in.is_none() {
        faults.extend(pair.report.gaps(&pair.served));
        faults.extend(page::faults(&pair.served));
    }
    // A broker that is dropped in a panic prints its log, which would bury the faults.
    drop((broker, kafka, stand_in));
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}
