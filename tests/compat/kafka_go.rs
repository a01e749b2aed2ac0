//! kafka-go, which is the least tolerant of batches without records.

use alluvion_harness::{
    Broker, FAST, eventually,
    kafka::{self, Requests},
};
use alluvion_protocol::compression::Codec;

use super::program::{go, run};

async fn write(broker: &Broker, key: &str) {
    let batch = kafka::batch_of(&[kafka::keyed(key)], Codec::None, None);
    assert_eq!(broker.connect().await.produce("t", 0, batch).await.unwrap().error_code, 0);
}

async fn read(broker: &Broker) -> String {
    run(go().args(["read", &broker.address(), "t"])).await
}

#[tokio::test]
#[ignore = "needs Go; make compat runs it"]
async fn kafka_go_reads_past_extents_that_compaction_has_emptied() {
    let compacts = ["log.initial.task.delay.ms=0", "log.retention.check.interval.ms=200"];
    let broker = Broker::started(&[FAST, &compacts].concat()).await;
    // Time buckets this short keep the extents apart.
    let configs = [
        ("cleanup.policy", "compact,delete"),
        ("retention.ms", "9000000000000"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    broker.connect().await.create_with("t", 1, &configs).await.unwrap();
    for key in ["a", "k", "k", "k", "k", "k", "end"] {
        write(&broker, key).await;
        broker.reconciled().await;
    }
    eventually("it is compacted", async || broker.cli("consume t").await == "a\nk\nend\n").await;
    assert_eq!(read(&broker).await, "0 a\n5 k\n6 end\n");
}

#[tokio::test]
#[ignore = "needs Go; make compat runs it"]
async fn kafka_go_waits_at_a_gap_that_ends_the_log_and_reads_nothing_twice() {
    let mut broker = Broker::started(&["reconciler.interval.ms=1h"]).await;
    broker.connect().await.create("t", 1).await.unwrap();
    for key in ["a", "b", "lost"] {
        write(&broker, key).await;
    }
    broker.stop().await;
    std::fs::remove_file(&broker.objects("l0")[2]).unwrap();
    broker.start().await;
    broker.cli("storage repair --accept-loss").await;
    let finish = async {
        let fetches = async || broker.metric("alluvion_requests_total", &["api=\"Fetch\""]).await;
        eventually("it has met the gap", async || fetches().await >= 6.0).await;
        write(&broker, "end").await;
    };
    assert_eq!(tokio::join!(read(&broker), finish).0, "0 a\n1 b\n3 end\n");
}
