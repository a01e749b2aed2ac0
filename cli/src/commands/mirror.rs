//! `alluvion mirror`.

mod show;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use alluvion_client::Client;
use alluvion_config::{Properties, parse_size};
use alluvion_protocol::{
    admin,
    mirror::{Definition, Login, Plan, Promotion, Request, Status},
};
use alluvion_security::files;
use clap::{Args, Subcommand};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    output::{Output, table},
    progress::Progress,
    reach::Reach,
};

#[derive(Subcommand)]
pub enum Command {
    /// Copy a Kafka cluster's topics and groups with their offsets, or read another cluster's bucket.
    Create(Create),
    /// List the mirrors.
    List,
    /// Show a mirror's topics, its lag and the time left.
    Status {
        /// The mirror's name.
        name: String,
        /// First wait until it has caught up, with a progress bar.
        #[arg(long)]
        wait: bool,
    },
    /// Stop following the source, until `resume`.
    Pause {
        /// The mirror's name.
        name: String,
    },
    /// Follow the source again. It also changes the login or the rate of a mirror that runs.
    Resume {
        /// The mirror's name.
        name: String,
        #[command(flatten)]
        options: Options,
    },
    /// Wait until all is here, and open the topics for writing. They then no longer follow the source.
    Promote {
        /// The mirror's name.
        name: String,
        /// Only the topics whose whole name matches.
        #[arg(long, value_name = "REGEX")]
        topics: Option<String>,
        /// For a source that is gone: give up what has not been copied, and abort open transactions.
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Delete a mirror. What it has copied stays; topics that it reads from a bucket go.
    Delete {
        /// The mirror's name.
        name: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(Args)]
pub struct Create {
    /// A name for the mirror.
    name: String,
    /// A Kafka cluster's brokers, or the s3://, gs://, az:// or file:// URL of an Alluvion cluster's store.
    #[arg(long, value_name = "HOST:PORT,...|URL")]
    from: String,
    /// Only the topics whose whole name matches.
    #[arg(long, value_name = "REGEX", default_value = ".*")]
    topics: String,
    /// Only the groups whose whole name matches.
    #[arg(long, value_name = "REGEX", default_value = "(?s).*")]
    groups: String,
    /// Add the source's ACLs to this cluster's.
    #[arg(long)]
    acls: bool,
    /// Also follow the schema registry at this URL, with its ids. Its login goes in --from-config.
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    /// Show what would be mirrored, and change nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub struct Options {
    /// A Kafka client's properties file, for the source's TLS and SASL; or a bucket's AWS_* variables.
    #[arg(long, value_name = "FILE")]
    from_config: Option<PathBuf>,
    /// The most bytes a second that the whole cluster copies, such as 100MiB. 0 sets no limit [default: 0]
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    max_rate: Option<u64>,
}

fn parse_rate(text: &str) -> Result<u64, String> {
    if text == "0" { Ok(0) } else { parse_size(text) }
}

fn login(path: &Path, from: &str) -> anyhow::Result<Login> {
    let mut login = crate::schemas::login_in(path)?;
    match from.contains("://") {
        true => login.0.extend(
            Properties::parse(&files::read(path)?)
                .0
                .into_iter()
                .filter(|it| !it.0.starts_with("schema.registry.") && !it.0.contains(".auth."))
                .map(|(key, value)| (key.to_uppercase(), value)),
        ),
        false => login.0.extend(Reach::login_in(path)?.0),
    }
    Ok(login)
}

async fn ask<T: DeserializeOwned>(client: &Client, request: Request) -> anyhow::Result<T> {
    client.any().await?.admin(&admin::Request::Mirror(request)).await
}

async fn status(client: &Client, name: &str) -> anyhow::Result<Status> {
    alluvion_client::only(
        ask::<Vec<_>>(client, Request::Status(Some(name.to_owned()))).await?,
        "mirror",
    )
}

impl Command {
    pub async fn run(self, client: Client, output: Output) -> anyhow::Result<()> {
        let (name, wait) = match self {
            Self::Create(create) => return create.run(&client, output).await,
            Self::List => {
                let all: Value = ask(&client, Request::Status(None)).await?;
                return output.show(&all, || table(&all, &show::COLUMNS));
            }
            Self::Status { name, wait } => (name, wait),
            Self::Pause { name } => {
                ask(&client, Request::Pause(name.clone())).await.map(|()| (name, false))?
            }
            Self::Resume { name, options } => {
                let from = status(&client, &name).await?.from;
                let login = options.from_config.map(|path| login(&path, &from)).transpose()?;
                let request = Request::Resume {
                    name: name.clone(),
                    login,
                    bytes_per_second: options.max_rate,
                };
                ask(&client, request).await.map(|()| (name, false))?
            }
            Self::Promote { name, topics, force, confirm } => {
                if force {
                    confirm.ask(
                        "give up for good what has not been copied, and abort open transactions",
                    )?;
                }
                return promote(&client, name, topics, force, output).await;
            }
            Self::Delete { name, confirm } => {
                confirm.ask(&format!("delete mirror {name:?}"))?;
                let kept: Vec<String> = ask(&client, Request::Delete(name.clone())).await?;
                let advice = format!(
                    "{} read-only; create the mirror again, run `alluvion mirror promote {name} --force`, or delete what it has copied\n",
                    alluvion_protocol::plural::counted_as(kept.len(), "topic stays", "topics stay")
                );
                let text =
                    format!("deleted {name}\n{}", if kept.is_empty() { "" } else { &advice });
                return output
                    .show(&json!({ "mirror": name, "deleted": true, "read_only": kept }), || text);
            }
        };
        let (progress, mut now) = (Progress::default(), status(&client, &name).await?);
        let can_catch_up = |it: &Status| {
            it.state == "copying"
                || (it.state == "failing" && it.topics.iter().all(|it| it.state != "stopped"))
        };
        while wait && can_catch_up(&now) {
            progress.say(&show::bar(&now));
            tokio::time::sleep(Duration::from_millis(500)).await;
            now = status(&client, &name).await?;
        }
        drop(progress);
        output.show(&json!(now), || show::status(&now))?;
        anyhow::ensure!(
            !wait || ["caught up", "promoted"].contains(&&*now.state),
            "the mirror is {}",
            now.state
        );
        Ok(())
    }
}

async fn promote(
    client: &Client,
    name: String,
    topics: Option<String>,
    forces: bool,
    output: Output,
) -> anyhow::Result<()> {
    let progress = Progress::default();
    progress.say("waiting to see that the source is quiet");
    loop {
        let request = Request::Promote { name: name.clone(), topics: topics.clone(), forces };
        if let Promotion::Done { topics, notes } = ask(client, request).await? {
            drop(progress);
            let text = String::from_iter(topics.iter().map(|it| format!("promoted {it}\n")))
                + &crate::output::lines("note", &notes);
            return output.show(&json!({ "promoted": topics, "notes": notes }), || text);
        }
        progress.say(&show::bar(&status(client, &name).await?));
    }
}

impl Create {
    async fn run(self, client: &Client, output: Output) -> anyhow::Result<()> {
        let Self { name, from, topics, groups, acls: follows_acls, registry, dry_run, options } =
            self;
        let login =
            options.from_config.map(|path| login(&path, &from)).transpose()?.unwrap_or_default();
        let (bytes_per_second, (is_paused, is_promoted, needs_login)) =
            (options.max_rate.unwrap_or(0), Default::default());
        let definition = Definition {
            from,
            topics,
            groups,
            follows_acls,
            registry,
            lacks_schemas: false,
            bytes_per_second,
            is_paused,
            is_promoted,
            needs_login,
        };
        let plan: Plan = ask(
            client,
            Request::Create { name: name.clone(), definition, login, is_dry_run: dry_run },
        )
        .await?;
        let end = match dry_run {
            true => "nothing was changed\n".to_owned(),
            false => format!("created {name}; `alluvion mirror status {name} --wait` follows it\n"),
        };
        output.show(&json!(plan), || show::plan(&plan) + &end)
    }
}
