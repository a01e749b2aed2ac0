//! The `alluvion` command.

mod advice;
mod commands;
mod confirm;
mod examples;
mod json_record;
mod member;
mod offsets;
mod output;
mod progress;
mod reach;
mod retry;
mod schemas;
mod signals;
mod units;

use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use clap_complete::Shell;

use crate::{
    commands::{
        acl, bench, cluster, consume, debug, doctor, group, mirror, produce, producer, quota,
        schema, search, serve, storage, table, topic, transaction, user,
    },
    output::Output,
};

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
    /// Check a broker's settings, store and addresses. It takes the options of serve.
    Doctor(Box<serve::Options>),
    /// Create, see, change and delete topics.
    #[command(subcommand)]
    Topic(topic::Command),
    /// Write each line of a file, or of standard input, as a record.
    Produce(Box<produce::Produce>),
    /// Print a topic's records.
    Consume(consume::Consume),
    /// Find the records of a searchable topic, or list its Parquet files.
    Search(search::Search),
    /// Register, see, check and delete the schemas of records.
    #[command(subcommand)]
    Schema(schema::Command),
    /// See the topics' Iceberg tables and how to query them, and delete them.
    #[command(subcommand)]
    Table(table::Command),
    /// See consumer groups and their lag, move their offsets, and delete them.
    #[command(subcommand)]
    Group(group::Command),
    /// See who produces, how fast, and what holds them back.
    #[command(subcommand)]
    Producer(producer::Command),
    /// See transactions, and abort one that holds consumers back.
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// See where records are stored, verify them, and repair the loss of an object.
    #[command(subcommand)]
    Storage(storage::Command),
    /// Move in from Kafka with every offset intact, or read another cluster's bucket.
    #[command(subcommand)]
    Mirror(mirror::Command),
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
    /// Measure this cluster's latency, throughput and PUTs. It loads the cluster fully, on a topic of its own.
    Bench(bench::Bench),
    /// Gather what helps to find a fault.
    #[command(subcommand)]
    Debug(debug::Command),
    /// Print the script that has a shell complete these commands.
    Completions {
        /// The shell that the script is for.
        shell: Shell,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command but serve and doctor")]
struct Common {
    #[command(flatten)]
    reach: reach::Reach,
    /// How to print results. With json, a stream is one object a line.
    #[arg(long, short, global = true, value_enum, default_value_t, help_heading = "Output")]
    output: Output,
}

fn run(Cli { command, common }: Cli) -> anyhow::Result<()> {
    let threads = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(32 + alluvion_runtime::System::request_threads())
        .enable_all()
        .build()?;
    let (client, output) = (|| common.reach.client(), common.output);
    let result = threads.block_on(async {
        match command {
            Command::Serve(serve) => serve.run(output).await,
            Command::Doctor(options) => doctor::run(*options, output).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "alluvion", &mut script);
                output::print(script)
            }
            Command::Topic(command) => command.run(client()?, output).await,
            Command::Produce(produce) => produce.run(client()?, output).await,
            Command::Consume(consume) => consume.run(client()?, output).await,
            Command::Search(search) => search.run(client()?, output).await,
            Command::Schema(command) => command.run(client()?, output).await,
            Command::Table(command) => command.run(client()?, output).await,
            Command::Group(command) => command.run(client()?, output).await,
            Command::Producer(command) => command.run(client()?, output).await,
            Command::Transaction(command) => command.run(client()?, output).await,
            Command::Storage(command) => command.run(client()?, output).await,
            Command::Mirror(command) => command.run(client()?, output).await,
            Command::User(command) => command.run(client()?, output).await,
            Command::Acl(command) => command.run(client()?, output).await,
            Command::Quota(command) => command.run(client()?, output).await,
            Command::Cluster(command) => command.run(client()?, output).await,
            Command::Bench(bench) => bench.run(client()?, output).await,
            Command::Debug(command) => command.run(client()?, output).await,
        }
    });
    // The process is about to end, and tearing tasks down would only have them report each other.
    std::mem::forget(threads);
    result
}

/// Exits with 1 if the work fails, and with 2 if the command line is wrong.
fn main() -> ExitCode {
    let mut command = examples::add(Cli::command(), "alluvion");
    let matches = command.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // Or `serve --tls` would seem to have done something.
    if let (Command::Serve(_) | Command::Doctor(_), Some(flag)) =
        (&cli.command, reach::typed_flag(&matches))
    {
        let reason = format!(
            "--{flag} is for reaching a cluster; a broker's own settings go in --set or --config"
        );
        command.error(ErrorKind::ArgumentConflict, reason).exit();
    }
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            error.downcast_ref::<clap::Error>().inspect(|misuse| misuse.exit());
            let hint = advice::after(&error).map(|advice| format!("hint: {advice}\n"));
            output::note(&format!("error: {error:#}\n{}", hint.unwrap_or_default()));
            ExitCode::FAILURE
        }
    }
}
