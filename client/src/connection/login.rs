//! TLS and SASL, from the client's side.

use alluvion_runtime::Runtime;
use alluvion_security::{
    files, oauth, plain,
    scram::{self, Hash},
};
use anyhow::{Context, ensure};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslHandshakeRequest},
};

use super::Sasl;
use crate::{Connection, check};

impl Connection {
    /// Returns how many milliseconds the login lasts, or 0 if it has no end.
    pub async fn log_in(&mut self, sasl: &Sasl) -> anyhow::Result<i64> {
        let mechanism = match sasl {
            Sasl::Password { hash, .. } => hash.map_or("PLAIN", Hash::mechanism),
            Sasl::Token(_) => "OAUTHBEARER",
        };
        let shaken =
            self.call(1, &SaslHandshakeRequest::default().with_mechanism(mechanism.into())).await?;
        check(shaken.error_code, None).with_context(|| match &shaken.mechanisms[..] {
            [] => "the listener takes no login".to_owned(),
            offered => format!("the listener offers {offered:?}, not {mechanism}"),
        })?;
        match sasl {
            Sasl::Password { hash: None, user, password } => {
                Ok(self.exchange(plain::message(user, password)).await?.1)
            }
            Sasl::Password { hash: Some(hash), user, password } => {
                let nonce = format!("{:032x}", Runtime::system().random_u128());
                let client = scram::Client::new(*hash, user, nonce);
                let challenge = self.exchange(client.hello()).await?.0;
                let (proof, verifier) =
                    client.prove(password, &String::from_utf8_lossy(&challenge))?;
                let (answer, lifetime_ms) = self.exchange(proof).await?;
                ensure!(
                    answer.starts_with(verifier.as_bytes()),
                    "the broker does not know the password"
                );
                Ok(lifetime_ms)
            }
            Sasl::Token(path) => {
                let (refusal, lifetime_ms) =
                    self.exchange(oauth::message(files::read_secret(path)?.trim())).await?;
                let failed = ResponseError::SaslAuthenticationFailed.code();
                let code = if refusal.is_empty() { 0 } else { failed };
                check(code, None).context("the token was refused; the broker's log says why")?;
                Ok(lifetime_ms)
            }
        }
    }

    async fn exchange(&mut self, token: String) -> anyhow::Result<(Bytes, i64)> {
        let answer =
            self.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await?;
        check(answer.error_code, answer.error_message.as_ref())?;
        Ok((answer.auth_bytes, answer.session_lifetime_ms))
    }
}
