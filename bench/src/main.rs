//! Runs the release build on MinIO, and prints figures beside their targets. Names on the command
//! line choose among the benchmarks. It reads `/proc`, so it needs Linux.

#![allow(clippy::disallowed_methods)]

mod cluster;
mod compaction;
mod console;
mod extents;
mod measure;
mod mirror;
mod model;
mod schemas;
mod search;
mod speed;
mod tables;
mod wide;
mod zones;

const OTHERS: [&str; 14] = [
    "zones",
    "modes",
    "failover",
    "partitions",
    "topics",
    "growth",
    "slow",
    "busy",
    "keys",
    "extents",
    "search",
    "mirrors",
    "schemas",
    "console",
];

#[tokio::main]
async fn main() {
    let (asked, all) = (
        Vec::from_iter(std::env::args().skip(1)),
        [&speed::NAMES[..], &OTHERS, &tables::NAMES, &wide::NAMES].concat(),
    );
    let sets = [("speed", &speed::NAMES[..]), ("tables", &tables::NAMES), ("wide", &wide::NAMES)];
    let named = |it: &String| sets.iter().find(|(set, _)| set == it).map(|(_, names)| *names);
    if let Some(unknown) =
        asked.iter().find(|name| named(name).is_none() && !all.contains(&&***name))
    {
        eprintln!(
            "there is no benchmark {unknown:?}; choose speed, tables, wide, or from {}",
            all.join(", ")
        );
        std::process::exit(2);
    }
    let is_asked = |name: &&str| {
        let names = |it: &String| it == name || named(it).is_some_and(|names| names.contains(name));
        asked.is_empty() || asked.iter().any(names)
    };
    println!("Store latencies come from a model of S3 in front of MinIO, not from S3 itself.");
    let mut report = speed::Report::default();
    for name in all.into_iter().filter(is_asked) {
        println!("\n{name}");
        match name {
            "failover" => cluster::failover(&mut report).await,
            "topics" => cluster::topics(&mut report).await,
            "partitions" => cluster::partitions().await,
            "growth" => cluster::growth().await,
            "slow" => compaction::slow_partitions().await,
            "busy" => compaction::busy_partitions().await,
            "zones" => zones::crossings().await,
            "modes" => zones::modes().await,
            "keys" => compaction::keys().await,
            "extents" => extents::run(&mut report),
            "search" => search::run(&mut report).await,
            "mirrors" => mirror::run(&mut report).await,
            "schemas" => schemas::run(&mut report).await,
            "console" => console::run(&mut report).await,
            _ if tables::NAMES.contains(&name) => tables::run(name, &mut report).await,
            _ if wide::NAMES.contains(&name) => wide::run(name, &mut report).await,
            _ => speed::run(name, &mut report).await,
        }
    }
    if !report.is_empty() {
        std::fs::write(alluvion_harness::repository("target/speed.svg"), report.chart()).unwrap();
        println!("\n{}\nThe chart is target/speed.svg.", report.table());
    }
}
