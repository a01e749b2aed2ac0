//! SASL OAUTHBEARER (RFC 7628), with JWTs that are checked against the issuer's public keys.

use anyhow::{Context, ensure};
use jsonwebtoken::{
    Algorithm, DecodingKey, Validation,
    jwk::{AlgorithmParameters, Jwk, PublicKeyUse},
};
use serde_json::Value;

use crate::{
    LoginError::{self, *},
    scram::gs2,
};

/// The challenge that stands for a refusal. The client acknowledges it, and the login then fails.
pub const REFUSAL: &str = r#"{"status":"invalid_token"}"#;

pub fn message(token: &str) -> String {
    format!("n,,\x01auth=Bearer {token}\x01\x01")
}

/// The user that the client asks to act as, and its token.
pub fn parse(message: &str) -> Result<(Option<String>, &str), LoginError> {
    let (acting, pairs) = gs2(message)?;
    let auth = pairs.split('\x01').find_map(|pair| pair.strip_prefix("auth="));
    let (scheme, token) = auth.and_then(|auth| auth.split_once(' ')).ok_or(Malformed)?;
    scheme.eq_ignore_ascii_case("bearer").then_some((acting, token.trim())).ok_or(Malformed)
}

/// What a token must say.
pub struct Expected {
    pub issuer: String,
    /// Any one of these.
    /// If there are none, a token must have no `aud`: one that has is meant for another service.
    pub audiences: Vec<String>,
    pub subject_claim: String,
    pub clock_skew_ms: i64,
}

pub struct Bearer {
    pub user: String,
    pub expires_ms: i64,
}

/// The signing keys of a JWKS, each with its id.
#[derive(Default)]
pub struct Keys(Vec<(Option<String>, DecodingKey)>);

impl Keys {
    /// Skips keys that are for something else. A symmetric key is one: whoever can read it could sign.
    pub fn parse(jwks: &str) -> anyhow::Result<Self> {
        let jwks: Value = serde_json::from_str(jwks).context("the JWKS is not JSON")?;
        let keys = jwks["keys"].as_array().into_iter().flatten().filter_map(|key| {
            let jwk: Jwk = serde_json::from_value(key.clone()).ok()?;
            let signs = !matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_))
                && matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|_| signs)?;
            Some((jwk.common.key_id, key))
        });
        let keys: Vec<_> = keys.collect();
        ensure!(!keys.is_empty(), "the JWKS has no RSA, P-256, P-384 or Ed25519 signing key");
        Ok(Self(keys))
    }

    pub fn verify(
        &self,
        token: &str,
        expected: &Expected,
        now_ms: i64,
    ) -> Result<Bearer, LoginError> {
        let invalid = |reason: &str| Token(reason.to_owned());
        // The library's message may quote the token.
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| invalid("it is no signed JWT"))?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(invalid("it is not signed with a private key"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&expected.issuer]);
        validation.set_required_spec_claims(&["iss"]);
        if !expected.audiences.is_empty() {
            validation.set_audience(&expected.audiences);
            validation.set_required_spec_claims(&["iss", "aud"]);
        }
        // Times are checked below, by the caller's clock.
        validation.validate_exp = false;
        let mut claims = Err(UnknownKey);
        for (_, key) in self.0.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid) {
            claims = claims.or_else(|_| {
                let decoded = jsonwebtoken::decode::<Value>(token, key, &validation);
                decoded.map(|token| token.claims).map_err(|error| Token(error.to_string()))
            });
        }
        let claims = claims?;
        let time_ms = |claim: &str| claims[claim].as_f64().map(|seconds| (seconds * 1000.0) as i64);
        let expires_ms = time_ms("exp").ok_or_else(|| invalid("it has no exp claim"))?;
        if expires_ms < now_ms - expected.clock_skew_ms {
            return Err(invalid("it has expired"));
        }
        if time_ms("nbf").is_some_and(|start_ms| start_ms > now_ms + expected.clock_skew_ms) {
            return Err(invalid("it is not valid yet"));
        }
        let user = claims[&expected.subject_claim].as_str().filter(|user| !user.trim().is_empty());
        let user =
            user.ok_or_else(|| Token(format!("it has no {} claim", expected.subject_claim)))?;
        Ok(Bearer { user: user.to_owned(), expires_ms })
    }
}
