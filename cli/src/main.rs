//! The `alluvion` command.

mod acl;
mod cluster;
mod consume;
mod group;
mod member;
mod offsets;
mod output;
mod produce;
mod properties;
mod quota;
mod reach;
mod retry;
mod search;
mod serve;
mod storage;
mod topic;
mod transaction;
mod user;

use std::{io, process::ExitCode};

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
    /// Find the records of a searchable topic, or list its Parquet files.
    Search(search::Search),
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
    /// Create and delete the users who log in with a password.
    #[command(subcommand)]
    User(user::Command),
    /// Say who may do what.
    #[command(subcommand)]
    Acl(acl::Command),
    /// Limit how fast clients produce and fetch.
    #[command(subcommand)]
    Quota(quota::Command),
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command but serve")]
struct Common {
    #[command(flatten)]
    reach: reach::Reach,
    /// How to print results. With json, a stream is one object a line.
    #[arg(long, short, global = true, value_enum, default_value_t)]
    output: Output,
}

fn run(Cli { command, common }: Cli) -> anyhow::Result<()> {
    let threads = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(32)
        .enable_all()
        .build()?;
    let (client, output) = (|| common.reach.client(), common.output);
    let result = threads.block_on(async {
        match command {
            Command::Serve(serve) => serve.run(output).await,
            Command::Topic(command) => command.run(client()?, output).await,
            Command::Produce(produce) => produce.run(client()?, output).await,
            Command::Consume(consume) => consume.run(client()?, output).await,
            Command::Search(search) => search.run(client()?, output).await,
            Command::Group(command) => command.run(client()?, output).await,
            Command::Transaction(command) => command.run(client()?, output).await,
            Command::Storage(command) => command.run(client()?, output).await,
            Command::User(command) => command.run(client()?, output).await,
            Command::Acl(command) => command.run(client()?, output).await,
            Command::Quota(command) => command.run(client()?, output).await,
            Command::Cluster(command) => command.run(client()?, output).await,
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
