//! `alluvion serve`.

use std::path::PathBuf;

use alluvion_config::{Settings, Sources};
use alluvion_protocol::plural::counted;
use alluvion_runtime::Runtime;
use anyhow::Context;
use clap::Args;

use crate::output::{Output, table};

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    options: Options,
    /// Print what --restore would bring back, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Rehearse --restore, while the cluster may still run. This broker alone serves what comes back, on
    /// loopback. It never changes the store, and reaches no other broker.
    #[arg(long, conflicts_with = "dry_run")]
    drill: bool,
}

/// A flag beats an ALLUVION_* environment variable, which beats the file.
#[derive(Args)]
pub struct Options {
    /// A TOML file of settings, or Kafka's server.properties.
    #[arg(long, value_name = "FILE", env = "ALLUVION_CONFIG")]
    config: Option<PathBuf>,
    /// The folder for the Raft log [default: alluvion-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// s3://bucket/prefix, gs://..., az://... or a path [default: a folder in the data directory]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Any setting, such as l0.window.ms=100. May be repeated.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Where Kafka clients connect [default: 127.0.0.1:9092]
    #[arg(long, value_name = "[NAME://]HOST:PORT,...")]
    listen: Option<String>,
    /// The addresses that each listener's clients are told to use [default: --listen]
    #[arg(long, value_name = "[NAME://]HOST:PORT,...")]
    advertise: Option<String>,
    /// Where the console, health and metrics are served [default: 127.0.0.1:9644]
    #[arg(long, value_name = "HOST:PORT")]
    admin_listen: Option<String>,
    /// This broker's id in the cluster [default: 1]
    #[arg(long, value_name = "ID")]
    node_id: Option<String>,
    /// Where other brokers connect [default: 127.0.0.1:9093]
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// The address that other brokers are told to use [default: from --seeds, or --peer-listen]
    #[arg(long, value_name = "HOST:PORT")]
    peer_advertise: Option<String>,
    /// Brokers to form a cluster with, or to join through.
    #[arg(long, value_name = "ID@HOST:PORT,...")]
    seeds: Option<String>,
    /// This broker's zone.
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// Rebuild a lost cluster from its bucket, in the place of this incarnation: 1 unless it has been
    /// restored before. Give it to every broker, each with an empty data directory.
    #[arg(long, value_name = "INCARNATION")]
    restore: Option<String>,
}

impl Serve {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let settings = self.options.load()?;
        if self.dry_run {
            let report = alluvion_broker::plan_restore(settings, Runtime::system()).await?;
            return output.show(&report, || {
                let warnings = report["warnings"].as_array().into_iter().flatten();
                let warnings = warnings.filter_map(|it| it.as_str());
                table(&report["topics"], &["name", "partitions", "from_l1", "from_l0"])
                    + &format!(
                        "{} with offsets; {} read\n",
                        counted(&report["groups"], "group"),
                        counted(&report["l0_objects"], "L0 object")
                    )
                    + &warnings.map(|warning| format!("warning: {warning}\n")).collect::<String>()
            });
        }
        alluvion_broker::start_logging(&settings);
        // A broker that had lost a task would look healthy and do nothing.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        alluvion_broker::serve(settings, self.drill, Runtime::system()).await
    }
}

impl Options {
    pub fn load(self) -> anyhow::Result<Settings> {
        let mut flags = Vec::new();
        for pair in &self.set {
            let (key, value) = pair
                .split_once('=')
                .with_context(|| format!("--set takes KEY=VALUE, not {pair:?}"))?;
            flags.push((key.trim().to_owned(), value.to_owned()));
        }
        let named = [
            ("data.dir", self.data_dir),
            ("store", self.store),
            ("listen", self.listen),
            ("advertise", self.advertise),
            ("admin.listen", self.admin_listen),
            ("node.id", self.node_id),
            ("peer.listen", self.peer_listen),
            ("peer.advertise", self.peer_advertise),
            ("seeds", self.seeds),
            ("rack", self.rack),
            ("restore", self.restore),
        ];
        flags.extend(named.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Ok(Sources { file: self.config, environment: environment.collect(), flags }.load()?)
    }
}
