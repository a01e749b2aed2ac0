//! The security settings, checked and loaded.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_config::{ClientAuth, Listener, Mechanism, Settings};
use alluvion_runtime::Runtime;
use anyhow::{Context, bail, ensure};

use crate::{
    files::{self, Watched},
    subject::Mapping,
    tls::{Acceptor, ClientCertificates, Connector, Keys},
    tokens::Tokens,
};

pub const NO_SECRET: &str = "the peer port may only leave loopback with a secret; give every broker the same one, in cluster.secret.file or ALLUVION_CLUSTER_SECRET";

/// How the listeners tell who a client is.
pub struct Authentication {
    /// ACLs apply, on every listener, once any listener authenticates.
    pub enforces_acls: bool,
    /// The TLS acceptor of each listener that has one, by its name.
    pub acceptors: BTreeMap<String, Arc<Watched<Acceptor>>>,
    pub tokens: Option<Arc<Tokens>>,
    pub mapping: Mapping,
}

impl Authentication {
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

            mapping: Mapping::parse(&settings.principal_rules)
                .context("ssl.principal.mapping.rules")?,
            tokens: takes_tokens.then(|| Tokens::start(settings, runtime)).transpose()?,
        })
    }
}

/// Why the listener may not leave loopback.
pub fn objection_off_loopback(settings: &Settings, listener: &Listener) -> Option<String> {
    (listener.admits_anonymous() && !settings.allow_anonymous).then(|| {
        format!(
            "anyone who can reach {0} could read and change everything; either require a login, as with --listen SASL_SSL://{0} (see docs/security.md), or accept that with --set allow.anonymous=true",
            listener.listen
        )
    })
}

pub fn admin_tls(
    settings: &Settings,
    runtime: &Runtime,
) -> anyhow::Result<Option<Arc<Watched<Acceptor>>>> {
    let clients = settings.admin_client_auth;
    ensure!(
        settings.admin_tls || clients == ClientAuth::None,
        "admin.ssl.client.auth needs admin.ssl=true"
    );
    let acceptor = settings.admin_tls.then(|| acceptor(settings, clients, runtime));
    acceptor.transpose().context("admin.ssl")
}

fn tls_keys(settings: &Settings, clients: ClientAuth) -> anyhow::Result<Keys> {
    let keys =
        Keys::from_settings(|key| settings.given.get(key).filter(|it| !it.is_empty()).cloned())?;
    ensure!(keys.identity.is_some(), "TLS needs ssl.certificate.location or ssl.keystore.location");
    ensure!(
        clients == ClientAuth::None || keys.authorities.is_some(),
        "mutual TLS needs ssl.ca.location or ssl.truststore.location"
    );
    Ok(keys)
}

fn acceptor(
    settings: &Settings,
    clients: ClientAuth,
    runtime: &Runtime,
) -> anyhow::Result<Arc<Watched<Acceptor>>> {
    let files = tls_keys(settings, clients)?;
    let clients = match clients {
        ClientAuth::None => ClientCertificates::Ignored,
        ClientAuth::Requested => ClientCertificates::Optional,
        ClientAuth::Required => ClientCertificates::Required,
    };
    Watched::start(files.paths(), runtime, move || serve_with(&files, clients))
}

/// The metric follows the certificate that is in use, and not a file that could not be loaded.
fn serve_with(keys: &Keys, clients: ClientCertificates) -> anyhow::Result<Acceptor> {
    let acceptor = keys.acceptor(clients)?;
    if let Some(expiry) = keys.expiry() {
        metrics::gauge!("alluvion_certificate_expiry_timestamp_seconds").set(expiry);
    }
    Ok(acceptor)
}

/// Both ends of a link between brokers.
type PeerTls = (Acceptor, Connector);

pub fn peer_tls(
    settings: &Settings,
    runtime: &Runtime,
) -> anyhow::Result<Option<Arc<Watched<PeerTls>>>> {
    if !settings.peer_tls {
        return Ok(None);
    }
    let files = tls_keys(settings, ClientAuth::Required).context("peer.ssl")?;
    let paths = files.paths();
    let load = move || Ok((serve_with(&files, ClientCertificates::Required)?, files.connector()?));
    Watched::start(paths, runtime, load).map(Some)
}

pub fn cluster_secrets(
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
pub fn first_superuser(settings: &Settings) -> anyhow::Result<Option<(String, String)>> {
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
