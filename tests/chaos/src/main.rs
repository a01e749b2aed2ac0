//! `make chaos` and `make steady`.

use std::{panic::AssertUnwindSafe, time::Duration};

use alluvion_chaos::{Fault, Plan};
use clap::{Parser, ValueEnum};
use futures::FutureExt;

#[derive(Parser)]
struct Arguments {
    /// Decides the faults and their order. Timing is the machine's.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value_t = 60)]
    minutes: u64,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=5))]
    brokers: u8,
    #[arg(long, default_value_t = 2000)]
    records_per_second: u32,
    /// Only these kinds of fault.
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// No faults, and retention on every topic: the use of resources must level off.
    #[arg(long, conflicts_with = "faults")]
    steady: bool,
}

#[tokio::main]
async fn main() {
    let arguments = Arguments::parse();
    let all = arguments.faults.is_empty() && !arguments.steady;
    let plan = Plan {
        seed: arguments.seed,
        length: Duration::from_secs(60 * arguments.minutes),
        brokers: arguments.brokers.into(),
        records_per_second: arguments.records_per_second,
        faults: if all { Fault::value_variants().to_vec() } else { arguments.faults },
        recovery: Duration::from_secs(30),
    };
    let anomalies = AssertUnwindSafe(alluvion_chaos::run(plan)).catch_unwind().await;
    // After a panic the clients are still running, and the runtime would wait for them for ever.
    std::process::exit(if anomalies.is_ok_and(|it| it.is_empty()) { 0 } else { 1 });
}
