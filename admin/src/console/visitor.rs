//! Who is using the console. It lets in whom the broker's listeners would, with the same rights.
//!
//! Each request carries its own credentials. So there is no cookie for another site to ride on, and
//! a changed password or an expired token counts at once.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use alluvion_cluster::Access;
use alluvion_config::{ClientAuth, Listener, Mechanism, Settings};
use alluvion_security::{
    LoginError,
    acl::{CLUSTER, Caller, Kind, Operation},
    scram::Hash,
};
use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use metrics::counter;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep},
};

use super::{Backend, Console, Refusal, Remote};

const ANONYMOUS: &str = "ANONYMOUS";
/// Of the colons in a user's name.
const MAX_COLONS: usize = 16;
const REPORT_DENIAL_EVERY: Duration = Duration::from_secs(60);
const MAX_RECENT_DENIALS: usize = 256;

/// When each denial was last reported. A page that is refused keeps asking, and must not fill the log.
#[derive(Default)]
pub(super) struct Denials(Mutex<BTreeMap<String, Instant>>);

impl Denials {
    fn is_news(&self, denial: String) -> bool {
        let mut recent = self.0.lock();
        recent.retain(|_, at| at.elapsed() < REPORT_DENIAL_EVERY);
        let is_news = !recent.contains_key(&denial);
        if is_news && recent.len() < MAX_RECENT_DENIALS {
            recent.insert(denial, Instant::now());
        }
        is_news
    }
}

/// The ways in that are open to a connection.
#[derive(Serialize)]
pub(super) struct Ways {
    /// Who it is without a login.
    user: Option<String>,
    password: bool,
    token: bool,
    /// A login would be open, if it did not have to cross the network in the clear.
    needs_tls: bool,
}

pub(super) struct Visitor {
    pub backend: Arc<Backend>,
    pub user: String,
    pub host: IpAddr,
    _turn: Option<OwnedSemaphorePermit>,
}

fn is_on_loopback(listener: &Listener) -> bool {
    let host = &listener.listen.host;
    host.parse::<IpAddr>().map_or(host == "localhost", |it| it.to_canonical().is_loopback())
}

impl Ways {
    pub fn of(settings: &Settings, listeners: &[Listener], remote: &Remote) -> Self {
        let is_local = remote.host.is_loopback();
        let any = |test: &dyn Fn(&Listener) -> bool| listeners.iter().any(test);
        let reaches = |it: &Listener| is_local || (settings.allow_anonymous && !is_on_loopback(it));
        let anonymous = any(&|it| it.admits_anonymous() && reaches(it));
        let certificate = any(&|it| it.tls.is_some_and(|asks| asks != ClientAuth::None));
        let password = any(&|it| it.mechanisms.iter().any(|it| *it != Mechanism::OauthBearer));
        let token = any(&|it| it.mechanisms.contains(&Mechanism::OauthBearer));
        let (subject, is_private) = (
            remote.subject.as_ref().filter(|_| certificate).and_then(|it| {
                alluvion_security::subject::Mapping::parse(&settings.principal_rules).ok()?.user(it)
            }),
            is_local || settings.admin_tls,
        );
        Self {
            user: subject.or(anonymous.then(|| ANONYMOUS.to_owned())),
            password: password && is_private,
            token: token && is_private,
            needs_tls: (password || token) && !is_private,
        }
    }
}

/// A refusal comes with the name that was claimed.
type Login = Result<String, (Option<String>, LoginError)>;

/// `pair` is a user, a colon and a password. Both may have colons too, so each user that it could name is tried.
async fn check_pair(access: &Access, pair: &str) -> Login {
    let (first, _) = pair.split_once(':').ok_or((None, LoginError::Malformed))?;
    let mut refusal = (first, LoginError::UnknownUser);
    for (at, _) in pair.match_indices(':').take(MAX_COLONS + 1) {
        let (user, password) = (&pair[..at], &pair[at + 1..]);
        if access.credential(user, &Hash::ALL).is_ok() {
            match access.check_password(user, password).await {
                Ok(_) => return Ok(user.to_owned()),
                Err(error) => refusal = (user, error),
            }
        }
    }
    Err((Some(format!("{:.256}", refusal.0)), refusal.1))
}

async fn log_in(access: &Access, ways: &Ways, header: &str) -> Login {
    match header.split_once(' ') {
        Some(("Basic", pair)) if ways.password => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(pair).unwrap_or_default());
            check_pair(access, pair.as_deref().unwrap_or("")).await
        }
        Some(("Bearer", token)) if ways.token => {
            access.check_token(token).await.map(|it| it.user).map_err(|error| (None, error))
        }
        _ => Err((None, LoginError::Malformed)),
    }
}

impl FromRequestParts<Arc<Console>> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        console: &Arc<Console>,
    ) -> Result<Self, Refusal> {
        let visitor = Self::admit(parts, console).await?;
        Ok(Self { _turn: console.turns.clone().acquire_owned().await.ok(), ..visitor })
    }
}

impl Visitor {
    pub async fn admit(parts: &Parts, console: &Console) -> Result<Self, Refusal> {
        let remote: &Remote = parts.extensions.get().expect("each connection has one");
        let starting = (StatusCode::SERVICE_UNAVAILABLE, "The broker is starting.".to_owned());
        let (backend, host) = (console.backend.get().ok_or(starting)?.clone(), remote.host);
        let ways = Ways::of(&console.settings, &console.listeners, remote);
        let user = match parts.headers.get(AUTHORIZATION) {
            Some(_) if ways.needs_tls => {
                return Err((
                    StatusCode::UNAUTHORIZED,
                    "A login from another machine needs admin.ssl=true.".into(),
                ));
            }
            None => ways.user.ok_or((StatusCode::UNAUTHORIZED, "Log in first.".into()))?,
            Some(header) => {
                match log_in(&backend.access, &ways, header.to_str().unwrap_or("")).await {
                    Ok(user) => user,
                    Err((user, reason)) => {
                        counter!("alluvion_refused_logins_total").increment(1);
                        if backend.access.may_log() {
                            let reason = reason.to_string();
                            tracing::warn!(client = %host, mechanism = "console", user, reason, "refused a login");
                        }
                        sleep(console.settings.failed_login_delay).await;
                        // Whoever holds a token may know what is wrong with it. Which users exist stays secret.
                        let text = match reason {
                            LoginError::Token(why) => format!("The token is not valid: {why}."),
                            _ => "The login is not valid.".to_owned(),
                        };
                        return Err((StatusCode::UNAUTHORIZED, text));
                    }
                }
            }
        };
        Ok(Self { backend, user, host, _turn: None })
    }

    pub fn may(&self, operation: Operation, kind: Kind, name: &str) -> bool {
        let caller = Caller { user: &self.user, host: self.host };
        self.backend
            .access
            .judge(caller, |security, caller| security.acls.allow(caller, operation, kind, name))
    }

    /// Whether no ACL applies to the user.
    pub fn may_do_all(&self) -> bool {
        self.backend.access.judge(Caller { user: &self.user, host: self.host }, |_, _| Some(false))
    }

    /// Brokers, sizes and objects' names are the cluster's to tell, as in `storage status`.
    pub fn sees_cluster(&self) -> bool {
        self.may(Operation::Describe, Kind::Cluster, CLUSTER)
    }

    pub fn demand_cluster(&self) -> Result<(), Refusal> {
        self.demand(Operation::Describe, Kind::Cluster, CLUSTER)
    }

    pub fn demand(&self, operation: Operation, kind: Kind, name: &str) -> Result<(), Refusal> {
        if self.may(operation, kind, name) {
            return Ok(());
        }
        let (user, resource) = (&self.user, format!("{kind} {name:.256}"));
        let advice = format!("{user} needs an ACL that allows {operation} on {resource}.");
        if self.backend.state.denials.is_news(format!("{} {advice}", self.host)) {
            self.backend.access.report_denial(user, self.host, "Console", operation, &resource);
        }
        Err((StatusCode::FORBIDDEN, advice))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_console_is_no_more_open_than_the_listeners() {
        const FAR: &str = "192.0.2.1";
        let (sasl, mutual) =
            ("listen=SASL_SSL://0.0.0.0:1", "listen=SSL://0.0.0.0:1 ssl.client.auth=required");
        for (given, host, subject, user, password) in [
            ("", "127.0.0.1", None, Some(ANONYMOUS), false),
            ("", FAR, None, None, false),
            ("allow.anonymous=true", FAR, None, None, false),
            ("allow.anonymous=true listen=0.0.0.0:1", FAR, None, Some(ANONYMOUS), false),
            (sasl, "::1", None, None, true),
            (sasl, FAR, None, None, false),
            (&format!("{sasl} admin.ssl=true"), FAR, Some("CN=ann"), None, true),
            (mutual, FAR, Some("CN=ann"), Some("CN=ann"), false),
            (mutual, "127.0.0.1", None, None, false),
        ] {
            let mut settings = Settings::default();
            for (key, value) in given.split(' ').filter_map(|pair| pair.split_once('=')) {
                settings.set(key, value).unwrap();
            }
            let remote = Remote { host: host.parse().unwrap(), subject: subject.map(Into::into) };
            let ways = Ways::of(&settings, &settings.listeners().unwrap(), &remote);
            let got = (ways.user.as_deref(), ways.password);
            assert_eq!(got, (user, password), "{given} from {host}");
        }
    }
}
