//! A connection's SASL logins: the first, and those that renew it.

use std::time::Duration;

use alluvion_cluster::Access;
use alluvion_config::Mechanism;
use alluvion_security::{
    LoginError, oauth, plain,
    scram::{Challenged, Credential, Hash, Hello},
};
use kafka_protocol::{ResponseError, messages::ApiKey};
use metrics::counter;
use tokio::time::{Instant, sleep};

use super::Session;
use crate::failure::Failure;

/// What the client's next token is.
enum Step {
    First,
    Proof(Challenged),
    /// The client's word that it has seen its token refused.
    Acknowledgement,
}

struct Exchange {
    mechanism: Mechanism,
    step: Step,
    /// The name that the client has claimed.
    user: Option<String>,
    /// After version 0 of the handshake, tokens come bare, not inside requests.
    is_bare: bool,
    /// What its password is checked against.
    credential: Option<Credential>,
}

#[derive(Default)]
pub(crate) struct Login {
    exchange: Option<Exchange>,
    /// The mechanism of the last login, and when that runs out.
    last: Option<(Mechanism, Option<Instant>)>,
    /// What the last login's password was checked against. A token has none.
    pub(super) credential: Option<Credential>,
}

enum Outcome {
    Challenge(Step, String),
    Done { message: String, expires_ms: Option<i64> },
}

impl Login {
    pub fn expects_bare_token(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.is_bare)
    }

    /// On a listener with SASL: why a request with this key cannot be served now.
    pub fn objection_to(&self, key: i16) -> Option<&'static str> {
        match (ApiKey::try_from(key), &self.exchange, self.last) {
            (Ok(ApiKey::SaslAuthenticate), Some(_), _) => None,
            (_, Some(_), _) => Some("a request came in the middle of a login"),
            (Ok(ApiKey::SaslHandshake), ..) | (Ok(ApiKey::ApiVersions), _, None) => None,
            (_, _, None) => Some("a request came before a login, on a listener with SASL"),
            (_, _, Some((_, ends))) => {
                ends.filter(|ends| *ends <= Instant::now()).map(|_| "the login has run out")
            }
        }
    }
}

impl Session {
    pub fn begin_login(&self, mechanism: &str, is_bare: bool) -> Result<(), ResponseError> {
        let (offered, mut login) = (&self.listener.mechanisms, self.login.lock());
        // Only a login that runs out can be renewed.
        if offered.is_empty() || login.last.is_some_and(|(_, ends)| ends.is_none() || is_bare) {
            return Err(ResponseError::IllegalSaslState);
        }
        let Some(&mechanism) = offered.iter().find(|offered| offered.to_string() == mechanism)
        else {
            let is_kerberos = mechanism == "GSSAPI";
            let reason = if is_kerberos {
                alluvion_config::NO_KERBEROS
            } else {
                "the listener does not offer the mechanism"
            };
            self.note_refused_login(mechanism, None, reason);
            self.order.close();
            return Err(ResponseError::UnsupportedSaslMechanism);
        };
        login.exchange =
            Some(Exchange { mechanism, step: Step::First, user: None, is_bare, credential: None });
        Ok(())
    }

    pub fn note_refused_login(&self, mechanism: &str, user: Option<&str>, reason: &str) {
        let (mechanism, user) =
            (format!("{mechanism:.40}"), user.map(|user| format!("{user:.256}")));
        counter!("alluvion_refused_logins_total").increment(1);
        tracing::warn!(client = %self.client, mechanism, user, reason, "refused a login");
    }

    /// Returns the server's token and, once the login is done, how long it lasts (0 is for ever).
    /// After a failed login, the connection closes.
    pub async fn continue_login(
        &self,
        access: &Access,
        token: &[u8],
    ) -> Result<(String, i64), Failure> {
        let Some(mut exchange) = self.login.lock().exchange.take() else {
            return Err(Failure::new(ResponseError::IllegalSaslState, "no login is under way"));
        };
        let mechanism = exchange.mechanism;
        let is_noted = matches!(exchange.step, Step::Acknowledgement);
        let mut outcome = exchange.advance(access, token).await;
        let is_same =
            self.login.lock().last.is_none_or(|(last, _)| {
                last == mechanism && self.user.get() == exchange.user.as_ref()
            });
        if matches!(outcome, Ok(Outcome::Done { .. })) && !is_same {
            outcome = Err(LoginError::Changed);
        }
        // The client may have taken its time over the exchange.
        let used = exchange.user.as_ref().zip(exchange.credential.as_ref());
        if used.is_some_and(|(user, credential)| !access.has_credential(user, credential)) {
            outcome = Err(LoginError::UnknownUser);
        }
        if let Err(error) = &outcome
            && !is_noted
        {
            let user = exchange.user.as_deref();
            self.note_refused_login(&mechanism.to_string(), user, &error.to_string());
            if matches!(error, LoginError::Token(_) | LoginError::UnknownKey) {
                outcome = Ok(Outcome::Challenge(Step::Acknowledgement, oauth::REFUSAL.to_owned()));
            }
        }
        match outcome {
            Ok(Outcome::Challenge(step, message)) => {
                self.login.lock().exchange = Some(Exchange { step, ..exchange });
                Ok((message, 0))
            }
            Ok(Outcome::Done { message, expires_ms }) => {
                let longest_ms =
                    Some(access.settings.max_reauth.as_millis() as i64).filter(|ms| *ms > 0);
                let left_ms = expires_ms.map(|at| at.saturating_sub(access.runtime.now_ms()));
                // Clients take it to nanoseconds, and a token may claim to last for ever.
                let lifetime_ms =
                    left_ms.into_iter().chain(longest_ms).min().map(|ms| ms.clamp(1, 1 << 40));
                let ends = lifetime_ms.map(|ms| Instant::now() + Duration::from_millis(ms as u64));
                self.login.lock().credential = exchange.credential;
                let is_renewal = self.login.lock().last.replace((mechanism, ends)).is_some();
                self.user.get_or_init(|| exchange.user.unwrap_or_default());
                counter!("alluvion_logins_total", "mechanism" => mechanism.to_string(), "renewal" => is_renewal.to_string())
                    .increment(1);
                Ok((message, lifetime_ms.unwrap_or(0)))
            }
            Err(_) => {
                sleep(access.settings.failed_login_delay).await;
                self.order.close();
                let message = format!("the credentials are not valid for {mechanism}");
                Err(Failure::new(ResponseError::SaslAuthenticationFailed, message))
            }
        }
    }
}

impl Exchange {
    async fn advance(&mut self, access: &Access, token: &[u8]) -> Result<Outcome, LoginError> {
        let token = str::from_utf8(token).map_err(|_| LoginError::Malformed)?;
        let done = |message| Ok(Outcome::Done { message, expires_ms: None });
        match (std::mem::replace(&mut self.step, Step::First), self.mechanism) {
            (Step::Proof(challenged), _) => done(challenged.verify(token)?),
            (Step::Acknowledgement, _) => Err(LoginError::Malformed),
            (Step::First, Mechanism::ScramSha256 | Mechanism::ScramSha512) => {
                let is_sha256 = self.mechanism == Mechanism::ScramSha256;
                let hash = if is_sha256 { Hash::Sha256 } else { Hash::Sha512 };
                let hello = Hello::parse(token)?;
                self.user = Some(hello.user.clone());
                let credential = self.credential.insert(access.credential(&hello.user, &[hash])?);
                let (challenged, message) =
                    hello.challenge(credential.clone(), access.runtime.random_u128());
                Ok(Outcome::Challenge(Step::Proof(challenged), message))
            }
            (Step::First, Mechanism::Plain) => {
                let (user, password) = plain::parse(token)?;
                self.user = Some(user.to_owned());
                self.credential = Some(access.check_password(user, password).await?);
                done(String::new())
            }
            (Step::First, Mechanism::OauthBearer) => {
                let (acting, token) = oauth::parse(token)?;
                let bearer = access.check_token(token).await?;
                let user = self.user.insert(bearer.user);
                match acting {
                    Some(acting) if acting != *user => Err(LoginError::Impersonation),
                    _ => Ok(Outcome::Done {
                        message: String::new(),
                        expires_ms: Some(bearer.expires_ms),
                    }),
                }
            }
        }
    }
}
