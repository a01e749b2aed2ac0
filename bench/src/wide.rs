//! Times each feature through the interface that users call, on a small input and on one ten times as
//! large. Where a peer does the same job, it is timed too. Everything has its default settings, unless a
//! case says otherwise.

mod background;
mod coordination;
mod records;
mod shares;

use std::time::Instant;

use alluvion_harness::{Authority, Broker, Kafka, Port};

use crate::speed::{Report, clients::Topic};

pub const NAMES: [&str; 8] =
    ["records", "cli", "groups", "shares", "transactions", "metadata", "compacting", "recovery"];

/// Ten times the work may take this many times as long.
const MAX_GROWTH: f64 = 12.0;

const PROTOCOLS: &str =
    "listener.security.protocol.map=SSL:SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT";

/// `alluvion serve` beside one Kafka broker. Each also has a port with TLS.
struct Pair {
    ours: Broker,
    kafka: Kafka,
    tls_ports: [Port; 2],
    authority: Authority,
}

impl Pair {
    async fn start(our_settings: &[&str], kafka_settings: &[&str]) -> Self {
        let (authority, tls_ports) = (Authority::new(), [Port::reserve(), Port::reserve()]);
        let mut ours = Broker::new(our_settings).in_default_mode();
        ours.listen += &format!(",SSL://{}", tls_ports[0]);
        ours.settings.extend(authority.settings("alluvion"));
        ours.start().await;
        let key = format!("ssl.keystore.location={}", authority.issue("kafka").display());
        let settings = [&["ssl.keystore.type=PEM", &key, PROTOCOLS], kafka_settings].concat();
        let mut kafka = Kafka::as_shipped_but(&settings, &format!("SSL://{},", tls_ports[1]));
        kafka.ready().await;
        Self { ours, kafka, tls_ports, authority }
    }

    /// Alluvion's, and then Kafka's.
    fn addresses(&self) -> [String; 2] {
        [self.ours.address(), self.kafka.port.to_string()]
    }

    /// Times `work` on both brokers. Each first does the large input once untimed, which warms a JVM up.
    async fn compare(
        &self,
        report: &mut Report,
        what: &str,
        small: usize,
        work: impl AsyncFn(&str, usize) -> f64,
    ) {
        let mut seconds = [[0.0; 2]; 2];
        for (side, address) in self.addresses().iter().enumerate() {
            work(address, 10 * small).await;
            seconds[side] = [work(address, small).await, work(address, 10 * small).await];
        }
        add(report, what, small, seconds[0], Some(("Kafka", seconds[1])));
    }
}

/// The times are for `small` and for ten times that.
fn add(
    report: &mut Report,
    what: &str,
    small: usize,
    ours: [f64; 2],
    peer: Option<(&'static str, [f64; 2])>,
) {
    for (at, count) in [small, 10 * small].into_iter().enumerate() {
        let row = report.add(&format!("{what}: {count}"), 1000.0 * ours[at], "ms");
        peer.inspect(|(name, theirs)| row.against(name, 1000.0 * theirs[at]).at_most(1.0));
    }
    report.add(&format!("{what}: growth"), ours[1] / ours[0], "times").at_most(MAX_GROWTH);
}

async fn seconds(work: impl Future) -> f64 {
    let began = Instant::now();
    work.await;
    began.elapsed().as_secs_f64()
}

/// A topic with a name that no other has.
async fn new_topic(address: &str, partitions: i32, configs: &[(&str, &str)]) -> String {
    let name = format!("topic-{:x}", rand::random::<u64>());
    Topic::create(address.to_owned(), &name, partitions, configs).await.name
}

pub async fn run(name: &str, report: &mut Report) {
    match name {
        "records" => records::kcat_on_both(report).await,
        "cli" => records::cli_beside_kcat(report).await,
        "groups" => coordination::groups(report).await,
        "shares" => shares::one_partition(report).await,
        "transactions" => coordination::transactions(report).await,
        "metadata" => coordination::metadata(report).await,
        "compacting" => background::compaction(report).await,
        _ => background::recovery(report).await,
    }
}
