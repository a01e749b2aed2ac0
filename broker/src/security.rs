//! The security settings, checked and loaded.

mod judge;
pub(crate) mod login;
mod revocation;
mod tokens;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_config::{ClientAuth, Listener, Mechanism, Settings};
use alluvion_metadata::controller::{Command, SecurityChange};
use alluvion_partition::Services;
use alluvion_replication::PeerTls;
use alluvion_runtime::Runtime;
use alluvion_security::{
    files::{self, Watched},
    quota::Meter,
    scram::{self, Credential, Hash},
    tls::{Acceptor, ClientCertificates, Files},
};
use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

pub(crate) use revocation::watch_users;
use tokens::Tokens;

/// Of the lines about refusals that clients can cause at will. Metrics count them all.
const MAX_LINES_PER_SECOND: u32 = 100;
pub(crate) const NO_SECRET: &str = "the peer port may only leave loopback with a secret; give every broker the same one, in cluster.secret.file or ALLUVION_CLUSTER_SECRET";

pub(crate) struct Security {
    /// ACLs apply, on every listener, once any listener authenticates.
    pub enforces_acls: bool,
    /// By the name of their listener.
    pub acceptors: BTreeMap<String, Arc<Watched<Acceptor>>>,
    pub meter: Mutex<Meter>,
    tokens: Option<Arc<Tokens>>,
    /// Turns at hashing a password, so that logins cannot take every core.
    hashing: Semaphore,
    lines: Mutex<(Instant, u32)>,
    /// The controller's last entry that may have changed the users.
    changes: watch::Sender<u64>,
}

impl Security {
    pub fn start(settings: &Settings, runtime: &Runtime) -> anyhow::Result<Self> {
        let (listeners, mut acceptors) = (settings.listeners()?, BTreeMap::new());
        for listener in &listeners {
            if let Some(clients) = listener.tls {
                let acceptor = acceptor(settings, clients, runtime);
                let acceptor = acceptor.with_context(|| format!("listener {}", listener.name))?;
                acceptors.insert(listener.name.clone(), acceptor);
            }
        }
        ensure!(
            settings.client_auth == ClientAuth::None
                || listeners.iter().any(|it| it.tls == Some(settings.client_auth)),
            "ssl.client.auth applies only to a listener whose protocol is SSL, and there is none"
        );
        let takes_tokens =
            listeners.iter().any(|it| it.mechanisms.contains(&Mechanism::OauthBearer));
        ensure!(
            takes_tokens || settings.jwks_url.is_none(),
            "there is a JWKS, but no listener offers OAUTHBEARER; see sasl.enabled.mechanisms"
        );
        Ok(Self {
            enforces_acls: listeners.iter().any(Listener::authenticates),
            acceptors,
            meter: Default::default(),
            tokens: takes_tokens.then(|| Tokens::start(settings, runtime)).transpose()?,
            hashing: Semaphore::new(1),
            lines: Mutex::new((Instant::now(), 0)),
            changes: Default::default(),
        })
    }

    /// Whether there is room in the log for another refusal.
    pub fn may_log(&self) -> bool {
        let mut lines = self.lines.lock();
        if lines.0.elapsed() >= Duration::from_secs(1) {
            *lines = (Instant::now(), 0);
        }
        lines.1 = lines.1.saturating_add(1);
        lines.1 <= MAX_LINES_PER_SECOND
    }
}

/// Why the listener may not leave loopback.
pub(crate) fn objection_off_loopback(settings: &Settings, listener: &Listener) -> Option<String> {
    (listener.admits_anonymous() && !settings.allow_anonymous).then(|| {
        format!(
            "anyone who can reach {0} could read and change everything; either require a login, as with --listen SASL_SSL://{0} (see docs/security.md), or accept that with --set allow.anonymous=true",
            listener.listen
        )
    })
}

pub(crate) fn admin_tls(
    settings: &Settings,
    runtime: &Runtime,
) -> anyhow::Result<Option<Arc<Watched<Acceptor>>>> {
    let clients = settings.admin_client_auth;
    ensure!(
        settings.admin_tls || clients == ClientAuth::None,
        "admin.ssl.client.auth needs admin.ssl=true"
    );
    settings
        .admin_tls
        .then(|| acceptor(settings, clients, runtime))
        .transpose()
        .context("admin.ssl")
}

fn tls_files(settings: &Settings, clients: ClientAuth) -> anyhow::Result<Files> {
    let chain = settings.certificate.clone().context("TLS needs ssl.certificate.location")?;
    let key = settings.key.clone().unwrap_or(chain.clone());
    ensure!(
        clients == ClientAuth::None || settings.authorities.is_some(),
        "mutual TLS needs ssl.ca.location"
    );
    Ok(Files { identity: Some((chain, key)), authorities: settings.authorities.clone() })
}

fn acceptor(
    settings: &Settings,
    clients: ClientAuth,
    runtime: &Runtime,
) -> anyhow::Result<Arc<Watched<Acceptor>>> {
    let files = tls_files(settings, clients)?;
    let clients = match clients {
        ClientAuth::None => ClientCertificates::Ignored,
        ClientAuth::Requested => ClientCertificates::Optional,
        ClientAuth::Required => ClientCertificates::Required,
    };
    Watched::start(files.paths(), runtime, move || files.acceptor(clients))
}

pub(crate) fn peer_tls(settings: &Settings, runtime: &Runtime) -> anyhow::Result<Option<PeerTls>> {
    if !settings.peer_tls {
        return Ok(None);
    }
    let files = tls_files(settings, ClientAuth::Required).context("peer.ssl")?;
    let paths = files.paths();
    let load = move || Ok((files.acceptor(ClientCertificates::Required)?, files.connector()?));
    Watched::start(paths, runtime, load).map(Some)
}

pub(crate) fn cluster_secrets(
    settings: &Settings,
    runtime: &Runtime,
) -> anyhow::Result<Arc<Watched<Vec<String>>>> {
    match (settings.cluster_secret.clone(), settings.cluster_secret_file.clone()) {
        (Some(_), Some(_)) => bail!("give cluster.secret or cluster.secret.file, not both"),
        (secret, None) => Ok(Watched::fixed(secret.into_iter().map(|secret| secret.0).collect())),
        (None, Some(path)) => Watched::start(vec![path.clone()], runtime, move || {
            let text = files::read(&path)?;
            let secrets = text.lines().map(str::trim).filter(|line| !line.is_empty());
            let secrets: Vec<_> = secrets.map(str::to_owned).collect();
            ensure!(!secrets.is_empty(), "{} holds no secret", path.display());
            Ok(secrets)
        }),
    }
}

/// The name and the password.
pub(crate) fn first_superuser(settings: &Settings) -> anyhow::Result<Option<(String, String)>> {
    let (password, file) = (&settings.bootstrap_password, &settings.bootstrap_password_file);
    match (settings.bootstrap_user.clone(), password, file) {
        (None, None, None) => Ok(None),
        (Some(user), Some(password), None) => Ok(Some((user, password.0.clone()))),
        (Some(user), None, Some(path)) => Ok(Some((user, files::read_secret(path)?))),
        _ => bail!(
            "the first superuser needs bootstrap.user, and one of bootstrap.password and bootstrap.password.file"
        ),
    }
}

/// Creates the first superuser. Once the cluster has had one, the password is no longer needed.
pub(crate) async fn bootstrap(services: &Services) -> anyhow::Result<()> {
    if services.controller.read().security.is_bootstrapped {
        return Ok(());
    }
    let Some((user, password)) = first_superuser(&services.settings)? else { return Ok(()) };
    let credentials = Hash::ALL.map(|hash| {
        let salt = services.runtime.random_u128().to_be_bytes();
        Credential::new(hash, &password, &salt, scram::DEFAULT_ITERATIONS)
    });
    let command = Command::Secure(SecurityChange::Bootstrap(user, credentials.into()));
    while let Err(error) = services.control(&command).await {
        tracing::warn!(%error, "waiting to create the first superuser");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let user = services.controller.read().security.superuser.clone();
    tracing::info!(user, "the cluster has its first superuser");
    Ok(())
}
