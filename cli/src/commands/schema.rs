//! `alluvion schema`. It sends the registry's REST requests over the Kafka port, so it needs no other login.

use std::path::PathBuf;

use alluvion_client::Client;
use alluvion_protocol::plural::counted;
use alluvion_protocol::{
    admin::Request,
    schema::{Call, Imported, Reference},
};
use alluvion_security::files;
use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    output::{Output, table},
    progress::Progress,
    schemas::login_in,
};

#[derive(Subcommand)]
pub enum Command {
    /// List the subjects, or one subject's versions.
    List {
        /// The subject whose versions to list.
        subject: Option<String>,
        /// Also those that have been deleted softly.
        #[arg(long)]
        deleted: bool,
    },
    /// Print a schema.
    Get {
        /// The subject that has the schema.
        #[arg(required_unless_present = "id")]
        subject: Option<String>,
        /// A version's number, or latest.
        #[arg(long, default_value = "latest")]
        version: String,
        /// The schema with this id, whatever its subject.
        #[arg(long, conflicts_with_all = ["subject", "version"])]
        id: Option<u32>,
    },
    /// Add a schema as a subject's next version, unless the subject has it.
    Register(Given),
    /// Say whether a schema could be registered, and if not, why. It exits with 1 if not.
    Check(Given),
    /// Delete a subject or one version softly: its records can still be read.
    Delete {
        /// The subject to delete, or to delete a version of.
        subject: String,
        /// Only this version: a number, or latest.
        #[arg(long)]
        version: Option<String>,
        /// After a soft deletion, delete it for good. Records that have its id can then no longer be decoded.
        #[arg(long)]
        permanent: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Show or change the compatibility level and the mode, of a subject or else of the registry.
    Config {
        /// The subject. Without one, the whole registry.
        subject: Option<String>,
        /// none, backward, forward or full; the last three also with _transitive.
        #[arg(long, value_name = "LEVEL")]
        compatibility: Option<String>,
        /// readwrite, readonly, readonly_override or import.
        #[arg(long)]
        mode: Option<String>,
    },
    /// Have a broker copy another registry's schemas, with their ids and versions. It is safe to repeat.
    Import {
        /// The other registry's address.
        #[arg(long, value_name = "URL")]
        from: String,
        /// A client's properties file, with basic.auth.user.info or bearer.auth.token.
        #[arg(long, value_name = "FILE")]
        from_config: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Given {
    /// For a topic's values, TOPIC-value; for its keys, TOPIC-key.
    subject: String,
    /// The file that holds the schema.
    file: PathBuf,
    /// The schema's format [default: by the file's ending, which is .avsc, .proto or .json]
    #[arg(long = "type", value_parser = ["avro", "protobuf", "json"], ignore_case = true)]
    kind: Option<String>,
    /// A schema that this one uses under NAME, at its latest version unless one is given. May be repeated.
    #[arg(long, value_name = "NAME=SUBJECT[@VERSION]", value_parser = reference)]
    reference: Vec<Reference>,
}

fn reference(text: &str) -> Result<Reference, &'static str> {
    let (name, rest) =
        text.split_once('=').ok_or("expected NAME=SUBJECT or NAME=SUBJECT@VERSION")?;
    let (subject, version) = rest
        .rsplit_once('@')
        .and_then(|(it, version)| Some((it, version.parse().ok()?)))
        .unwrap_or((rest, -1));
    Ok(Reference { name: name.to_owned(), subject: subject.to_owned(), version })
}

fn escaped(part: &str) -> anyhow::Result<String> {
    ensure!(!part.is_empty(), "a subject or a version cannot be empty");
    Ok(utf8_percent_encode(part, NON_ALPHANUMERIC).to_string())
}

/// It may quote a schema or another registry, whose text must not reach the terminal as commands.
fn plain(text: &Value) -> String {
    text.as_str()
        .unwrap_or_default()
        .replace(|it: char| it.is_control() && !"\n\t".contains(it), "")
}

async fn call(client: &Client, method: &str, path: String, body: Value) -> anyhow::Result<Value> {
    let call = Call { method: method.to_owned(), path, body: body.to_string() };
    let (status, answer): (u16, Value) =
        client.any().await?.admin(&Request::Registry(call)).await?;
    ensure!(status == 200, plain(&answer["message"]));
    Ok(answer)
}

async fn get(client: &Client, path: String) -> anyhow::Result<Value> {
    call(client, "GET", path, Value::Null).await
}

impl Given {
    /// `before` and `after` stand around the subject's path.
    async fn send(&self, client: &Client, before: &str, after: &str) -> anyhow::Result<Value> {
        let text = files::read(&self.file)?;
        let kind = match (
            &self.kind,
            self.file.extension().and_then(|it| it.to_str()).map(str::to_lowercase).as_deref(),
        ) {
            (Some(kind), _) => kind,
            (_, Some("avsc")) => "avro",
            (_, Some("proto")) => "protobuf",
            (_, Some("json")) => "json",
            _ => bail!("the file's name does not say what it is; give --type"),
        };
        let body = json!({ "schema": text, "schemaType": kind, "references": self.reference });
        call(
            client,
            "POST",
            format!("{before}/subjects/{}/versions{after}", escaped(&self.subject)?),
            body,
        )
        .await
    }
}

async fn list(client: &Client, subject: Option<String>, deleted: bool) -> anyhow::Result<Value> {
    const PAGE: usize = 1000;
    let (filter, mut rows) = (subject.as_deref().map(escaped).transpose()?, Vec::new());
    if let Some(subject) = &filter {
        get(client, format!("/subjects/{subject}/versions?limit=1&deleted={deleted}")).await?;
    }
    let filter = filter.map_or("latestOnly=true".to_owned(), |it| format!("subjectPrefix={it}"));
    loop {
        let page = get(
            client,
            format!("/schemas?{filter}&deleted={deleted}&offset={}&limit={PAGE}", rows.len()),
        )
        .await?;
        let wanted = page
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| subject.as_ref().is_none_or(|name| it["subject"] == *name));
        let before = rows.len();
        rows.extend(wanted.map(|it| json!({ "subject": it["subject"], "version": it["version"], "id": it["id"], "type": it["schemaType"], "deleted": it["deleted"] })));
        if rows.len() - before < PAGE {
            return Ok(rows.into());
        }
    }
}

async fn import(
    client: &Client,
    url: String,
    config: Option<PathBuf>,
    output: Output,
) -> anyhow::Result<()> {
    let (login, progress, mut versions) =
        (config.as_deref().map(login_in).transpose()?.unwrap_or_default(), Progress::default(), 0);
    // Versions that were here before are compared in the first round only.
    let (mut problems, mut verifies) = (std::collections::BTreeSet::new(), true);
    loop {
        let request = Request::ImportSchemas {
            url: url.clone(),
            login: login.clone(),
            verifies: std::mem::take(&mut verifies),
        };
        let round: Imported = client
            .any()
            .await?
            .admin(&request)
            .await
            .with_context(|| format!("stopped after {}", counted(versions, "version")))?;
        versions += round.versions;
        problems.extend(round.problems);
        progress.say(&counted(versions, "version"));
        if !round.has_more {
            break;
        }
    }
    drop(progress);
    let lines =
        String::from_iter(problems.iter().map(|it| format!("left out {}\n", plain(&json!(it)))));
    output.show(&json!({ "versions": versions, "problems": problems }), || {
        format!("imported {}\n{lines}", counted(versions, "version"))
    })?;
    ensure!(problems.is_empty(), "some schemas were left out");
    Ok(())
}

impl Command {
    pub async fn run(self, client: Client, output: Output) -> anyhow::Result<()> {
        let client = &client;
        match self {
            Self::List { subject, deleted } => {
                let rows = list(client, subject, deleted).await?;
                output.show(&rows, || {
                    table(
                        &rows,
                        &["subject", "version", "id", "type", "deleted"]
                            [..4 + usize::from(deleted)],
                    )
                })
            }
            Self::Get { subject, version, id } => {
                let path = match id {
                    Some(id) => format!("/schemas/ids/{id}"),
                    None => format!(
                        "/subjects/{}/versions/{}",
                        escaped(&subject.unwrap_or_default())?,
                        escaped(&version)?
                    ),
                };
                let found = get(client, path).await?;
                output.show(&found, || plain(&found["schema"]).trim_end().to_owned() + "\n")
            }
            Self::Register(given) => {
                let it = given.send(client, "", "").await?;
                let shown = json!({ "subject": given.subject, "version": it["version"], "id": it["id"], "guid": it["guid"] });
                output.show(&shown, || {
                    format!("version {} of {} has id {}\n", it["version"], given.subject, it["id"])
                })
            }
            Self::Check(given) => {
                let verdict = given.send(client, "/compatibility", "?verbose=true").await?;
                let faults = String::from_iter(
                    verdict["messages"].as_array().into_iter().flatten().map(|it| plain(it) + "\n"),
                );
                output.show(&verdict, || {
                    if faults.is_empty() { "compatible\n".to_owned() } else { faults }
                })?;
                ensure!(verdict["is_compatible"] == true, "the schema is not compatible");
                Ok(())
            }
            Self::Delete { subject, version, permanent, confirm } => {
                let what =
                    version.as_ref().map(|it| format!("version {it} of ")).unwrap_or_default()
                        + &format!("subject {subject:?}");
                confirm
                    .ask(&format!("delete {what}{}", if permanent { " for good" } else { "" }))?;
                let version = version
                    .map(|it| escaped(&it).map(|it| format!("/versions/{it}")))
                    .transpose()?
                    .unwrap_or_default();
                let deleted = call(
                    client,
                    "DELETE",
                    format!("/subjects/{}{version}?permanent={permanent}", escaped(&subject)?),
                    Value::Null,
                )
                .await?;
                output.show(&json!({ "subject": subject, "deleted": deleted }), || {
                    format!("deleted {what}\n")
                })
            }
            Self::Config { subject, compatibility, mode } => {
                let scope = subject.as_deref().map(escaped).transpose()?.unwrap_or_default();
                let mut changes =
                    [("config", "compatibility", compatibility), ("mode", "mode", mode)];
                // A level cannot be changed in read-only mode.
                changes[1]
                    .2
                    .as_ref()
                    .is_some_and(|it| it.eq_ignore_ascii_case("readwrite"))
                    .then(|| changes.reverse());
                for (path, key, value) in changes.into_iter().filter(|it| it.2.is_some()) {
                    call(client, "PUT", format!("/{path}/{scope}"), json!({ key: value })).await?;
                }
                let now = async |path: &str| {
                    get(client, format!("/{path}/{scope}?defaultToGlobal=true")).await
                };
                let shown = json!({ "subject": subject, "compatibility": now("config").await?["compatibilityLevel"], "mode": now("mode").await?["mode"] });
                output
                    .show(&shown, || table(&json!([shown]), &["subject", "compatibility", "mode"]))
            }
            Self::Import { from, from_config } => import(client, from, from_config, output).await,
        }
    }
}
