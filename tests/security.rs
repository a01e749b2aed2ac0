//! TLS, logins, ACLs, quotas and limits. Certificates, keys and tokens are made as the tests run.

mod access;
mod clients;
mod console;
mod guide;
mod identities;
pub mod keys;
mod limits;
mod logins;
mod revocation;
pub mod table;
mod tls;

use alluvion_client::{Connection, Credentials, Sasl};
use alluvion_harness::Broker;
use alluvion_runtime::Tcp;
use alluvion_security::scram::Hash;

/// Every user's password is this and the name.
pub const PASSWORD: &str = "s3cret wörd ";

pub fn scram(user: &str) -> Sasl {
    Sasl::Password {
        hash: Some(Hash::Sha256),
        user: user.into(),
        password: format!("{PASSWORD}{user}"),
    }
}

async fn connect(broker: &Broker, credentials: &Credentials) -> anyhow::Result<Connection> {
    Connection::open_with(&Tcp, &broker.address().parse().unwrap(), credentials).await
}

async fn connect_as(broker: &Broker, user: &str) -> Connection {
    connect(broker, &Credentials { tls: None, sasl: Some(scram(user)) }).await.unwrap()
}

/// Not started yet.
fn with_sasl(settings: &[&str]) -> Broker {
    let mut broker = Broker::new(settings);
    require_sasl(&mut broker);
    broker
}

/// Gives it one listener with SASL, and makes its `cli` the superuser `admin`.
pub fn require_sasl(broker: &mut Broker) {
    broker.listen = format!("SASL_PLAINTEXT://{}", broker.port);
    let (password, properties) = (format!("{PASSWORD}admin"), broker.folder.path().join("admin"));
    let text =
        format!("security.protocol=sasl_plaintext\nsasl.username=admin\nsasl.password={password}");
    std::fs::write(&properties, text).unwrap();
    broker.cli_arguments = vec!["--command-config".into(), properties.display().to_string()];
    broker
        .settings
        .extend(["bootstrap.user=admin".into(), format!("bootstrap.password={password}")]);
}

async fn create_user(broker: &Broker, user: &str) {
    let output =
        broker.try_cli(&["user", "create", user], format!("{PASSWORD}{user}\r\n").as_bytes()).await;
    assert!(output.status.success(), "{output:?}");
}

/// What a command that must fail says.
async fn cli_error(broker: &Broker, command: &str) -> String {
    let output = broker.try_cli(&command.split(' ').collect::<Vec<_>>(), b"").await;
    assert!(!output.status.success(), "{command}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
fn assert_says(text: impl std::fmt::Display, part: &str) {
    let text = format!("{text:#}");
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
