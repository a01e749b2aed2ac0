//! `alluvion user`. A password never leaves this process: the broker gets it salted and hashed.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use alluvion_client::{Client, check};
use alluvion_runtime::Runtime;
use alluvion_security::{
    files,
    scram::{DEFAULT_ITERATIONS, Hash},
};
use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
    alter_user_scram_credentials_request::{ScramCredentialDeletion, ScramCredentialUpsertion},
};
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    output::{Output, table},
};

#[derive(Subcommand)]
pub enum Command {
    /// Create a user, who can then log in by SCRAM or PLAIN.
    Create(WithPassword),
    /// Change a user's password. Connections that logged in with the old one end.
    Password(WithPassword),
    /// List the users.
    List,
    /// Delete a user, and end its connections. Its ACLs and quotas stay.
    Delete {
        /// The user's name.
        name: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(Args)]
pub struct WithPassword {
    /// The user's name.
    name: String,
    /// A file with the password [default: standard input]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl WithPassword {
    async fn set(&self, client: &Client) -> anyhow::Result<()> {
        let password = match &self.password_file {
            Some(path) => files::read_secret(path)?,
            None => {
                ensure!(
                    !io::stdin().is_terminal(),
                    "give the password in --password-file, or pipe it in"
                );
                files::one_line(&io::read_to_string(io::stdin())?)
                    .context("cannot use the password on standard input")?
            }
        };
        let requests = Hash::ALL.map(|hash| {
            let salt = Runtime::system().random_u128().to_be_bytes();
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(self.name.clone().into())
                .with_mechanism(hash as i8)
                .with_iterations(DEFAULT_ITERATIONS as i32)
                .with_salted_password(hash.salted(&password, &salt, DEFAULT_ITERATIONS).into())
                .with_salt(salt.to_vec().into());
            AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])
        });
        alter(client, requests).await
    }
}

/// A request can change only one of a user's credentials. They share a connection, since the user
/// may be the one who is logged in.
async fn alter(
    client: &Client,
    requests: impl IntoIterator<Item = AlterUserScramCredentialsRequest>,
) -> anyhow::Result<()> {
    let mut connection = client.any().await?;
    for request in requests {
        for result in connection.call(0, &request).await?.results {
            check(result.error_code, result.error_message.as_ref())?;
        }
    }
    Ok(())
}

async fn users(client: &Client) -> anyhow::Result<Vec<(String, Vec<Hash>)>> {
    let response = client.call(0, &DescribeUserScramCredentialsRequest::default()).await?;
    check(response.error_code, response.error_message.as_ref())?;
    let users = response.results.iter().map(|user| {
        let hashes =
            user.credential_infos.iter().filter_map(|info| Hash::from_code(info.mechanism));
        (user.user.to_string(), hashes.collect())
    });
    Ok(users.collect())
}

impl Command {
    pub async fn run(self, client: Client, output: Output) -> anyhow::Result<()> {
        let users = users(&client).await?;
        let find = |name: &str| {
            let found = users.iter().find(|(user, _)| user == name).map(|(_, hashes)| hashes);
            found.with_context(|| format!("user {name:?} does not exist; see `alluvion user list`"))
        };
        let (done, name) = match self {
            Self::Create(user) => {
                let name = &user.name;
                ensure!(
                    find(name).is_err(),
                    "user {name:?} exists already; see `alluvion user password`"
                );
                user.set(&client).await?;
                ("created", user.name)
            }
            Self::Password(user) => {
                find(&user.name)?;
                user.set(&client).await?;
                ("changed the password of", user.name)
            }
            Self::Delete { name, confirm } => {
                let requests = find(&name)?.iter().map(|hash| {
                    let deletion =
                        ScramCredentialDeletion::default().with_name(name.clone().into());
                    AlterUserScramCredentialsRequest::default()
                        .with_deletions(vec![deletion.with_mechanism(*hash as i8)])
                });
                confirm.ask(&format!("delete user {name:?}"))?;
                alter(&client, requests).await?;
                ("deleted", name)
            }
            Self::List => {
                let rows = users.iter().map(|(name, hashes)| {
                    json!({ "name": name, "mechanisms": Vec::from_iter(hashes.iter().map(|hash| hash.mechanism())) })
                });
                let rows: Value = rows.collect();
                return output.show(&rows, || table(&rows, &["name", "mechanisms"]));
            }
        };
        output.show(&json!({ "name": name }), || format!("{done} {}\n", name.escape_debug()))
    }
}
