//! Runs the release build on MinIO, and prints figures beside their targets. Names on the command
//! line choose among the benchmarks. It reads `/proc`, so it needs Linux.

#![allow(clippy::disallowed_methods)]

mod cluster;
mod compaction;
mod extents;
mod latency;
mod measure;
mod model;
mod throughput;
mod zones;

const BENCHMARKS: [&str; 11] = [
    "zones",
    "modes",
    "latency",
    "throughput",
    "failover",
    "partitions",
    "growth",
    "slow",
    "busy",
    "keys",
    "extents",
];

#[tokio::main]
async fn main() {
    let asked: Vec<_> = std::env::args().skip(1).collect();
    if let Some(unknown) = asked.iter().find(|name| !BENCHMARKS.contains(&name.as_str())) {
        eprintln!("there is no benchmark {unknown:?}; choose from {}", BENCHMARKS.join(", "));
        std::process::exit(2);
    }
    println!("Store latencies come from a model of S3 in front of MinIO, not from S3 itself.");
    for name in BENCHMARKS
        .into_iter()
        .filter(|name| asked.is_empty() || asked.iter().any(|asked| asked == name))
    {
        println!("\n{name}");
        match name {
            "latency" => latency::run().await,
            "throughput" => throughput::run().await,
            "failover" => cluster::failover().await,
            "partitions" => cluster::partitions().await,
            "growth" => cluster::growth().await,
            "slow" => compaction::slow_partitions().await,
            "busy" => compaction::busy_partitions().await,
            "zones" => zones::crossings().await,
            "modes" => zones::modes().await,
            "keys" => compaction::keys().await,
            _ => extents::run(),
        }
    }
}
