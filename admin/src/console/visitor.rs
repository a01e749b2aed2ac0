//! Who is using the console. It lets in whom the broker's listeners would, with the same rights.
//!
//! Each request carries its own credentials. So there is no cookie for another site to ride on, and
//! a changed password or an expired token counts at once.

use std::{net::IpAddr, sync::Arc};

use alluvion_cluster::Access;
use alluvion_config::{ClientAuth, Listener, Mechanism, Settings};
use alluvion_security::{
    LoginError,
    acl::{Caller, Kind, Operation},
};
use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use metrics::counter;
use serde::Serialize;
use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use super::{Backend, Console, Refusal, Remote};

const ANONYMOUS: &str = "ANONYMOUS";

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
async fn log_in(
    access: &Access,
    ways: &Ways,
    header: &str,
) -> Result<String, (Option<String>, LoginError)> {
    let malformed = (None, LoginError::Malformed);
    match header.split_once(' ') {
        Some(("Basic", pair)) if ways.password => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(pair).unwrap_or_default());
            let (user, password) =
                pair.as_deref().unwrap_or("").split_once(':').ok_or(malformed)?;
            let checked = access.check_password(user, password).await;
            checked.map(|_| user.to_owned()).map_err(|error| (Some(format!("{user:.256}")), error))
        }
        Some(("Bearer", token)) if ways.token => {
            access.check_token(token).await.map(|it| it.user).map_err(|error| (None, error))
        }
        _ => Err(malformed),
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
                        return Err((StatusCode::UNAUTHORIZED, "The login is not valid.".into()));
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

    pub fn demand(&self, operation: Operation, kind: Kind, name: &str) -> Result<(), Refusal> {
        if self.may(operation, kind, name) {
            return Ok(());
        }
        let (user, resource) = (&self.user, format!("{kind} {name:.256}"));
        self.backend.access.report_denial(user, self.host, "Console", operation, &resource);
        let advice = format!("{user} needs an ACL that allows {operation} on {resource}.");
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
