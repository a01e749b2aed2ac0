//! The `alluvion` command.

mod cluster;
mod consume;
mod group;
mod member;
mod offsets;
mod output;
mod produce;
mod retry;
mod serve;
mod storage;
mod topic;
mod transaction;

use std::{io, process::ExitCode, sync::Arc};

use alluvion::Client;
use alluvion_protocol::Address;
use alluvion_runtime::Tcp;
use clap::{Args, Parser, Subcommand};

use crate::output::Output;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kafka-compatible broker that keeps its records in object storage.
#[derive(Parser)]
#[command(name = "alluvion", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker.
    Serve(Box<serve::Serve>),
    /// Create, see, change and delete topics.
    #[command(subcommand)]
    Topic(topic::Command),
    /// Write each line of a file, or of standard input, as a record.
    Produce(produce::Produce),
    /// Print a topic's records.
    Consume(consume::Consume),
    /// See consumer groups and their lag, move their offsets, and delete them.
    #[command(subcommand)]
    Group(group::Command),
    /// See transactions, and abort one that holds consumers back.
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// See where records are stored, verify them, and repair the loss of an object.
    #[command(subcommand)]
    Storage(storage::Command),
    /// See and change the cluster's brokers.
    #[command(subcommand)]
    Cluster(cluster::Command),
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command but serve")]
struct Common {
    /// Brokers to connect to first.
    #[arg(long, short, global = true, value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[arg(env = "ALLUVION_BOOTSTRAP_SERVER", default_value = "127.0.0.1:9092")]
    bootstrap_server: Vec<Address>,
    /// How to print results. With json, a stream is one object a line.
    #[arg(long, short, global = true, value_enum, default_value_t)]
    output: Output,
    /// The rack that this command runs in, so that records do not leave it.
    #[arg(long, global = true, value_name = "RACK", env = "ALLUVION_ZONE")]
    zone: Option<String>,
}

fn run(Cli { command, common }: Cli) -> anyhow::Result<()> {
    let threads = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(32)
        .enable_all()
        .build()?;
    let (mut client, output) = (Client::new(Arc::new(Tcp), common.bootstrap_server), common.output);
    client.zone = common.zone;
    let result = threads.block_on(async {
        match command {
            Command::Serve(serve) => serve.run(output).await,
            Command::Topic(command) => command.run(client, output).await,
            Command::Produce(produce) => produce.run(client, output).await,
            Command::Consume(consume) => consume.run(client, output).await,
            Command::Group(command) => command.run(client, output).await,
            Command::Transaction(command) => command.run(client, output).await,
            Command::Storage(command) => command.run(client, output).await,
            Command::Cluster(command) => command.run(client, output).await,
        }
    });
    // The process is about to end, and tearing tasks down would only have them report each other.
    std::mem::forget(threads);
    result
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            let _ =
                io::Write::write_all(&mut io::stderr(), format!("error: {error:#}\n").as_bytes());
            ExitCode::FAILURE
        }
    }
}
