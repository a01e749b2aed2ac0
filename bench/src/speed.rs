//! The side-by-side benchmarks: one broker against Apache Kafka or the raw store, with the same
//! clients, data and machine. Each figure is the median of its runs.

pub mod clients;
mod cost;
mod cpu;
mod footprint;
mod latency;
mod producers;
mod raw;
mod report;
mod throughput;
mod unchanged;

pub use report::Report;

const RUNS: usize = 3;
const PARTITIONS: i32 = 64;

pub const NAMES: [&str; 18] = [
    "java",
    "librdkafka",
    "outage",
    "spark",
    "debezium",
    "mirror",
    "cpu",
    "cpu-three",
    "active",
    "throughput",
    "latency",
    "first",
    "quiet",
    "flight",
    "replicated",
    "spread",
    "start",
    "cost",
];

pub async fn run(name: &str, report: &mut Report) {
    match name {
        "java" | "librdkafka" | "spark" | "debezium" | "mirror" => {
            unchanged::run(name, report).await
        }
        "outage" => unchanged::outage(report).await,
        "cpu" => cpu::against_kafka(1, report).await,
        "cpu-three" => cpu::against_kafka(3, report).await,
        "active" => cpu::against_last_release(report).await,
        "first" => latency::first(report).await,
        "throughput" => throughput::run(report).await,
        "latency" => latency::steady(report).await,
        "quiet" => latency::quiet(report).await,
        "flight" => producers::in_flight(report).await,
        "replicated" => producers::replicated(report).await,
        "spread" => cpu::spread(report).await,
        "start" => footprint::run(report).await,
        _ => cost::run().await,
    }
}
