//! An issuer of tokens.

use alluvion_runtime::Runtime;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::KeyPair;
use serde_json::{Value, json};

pub const TOKEN_SETTINGS: [&str; 2] =
    ["sasl.oauthbearer.expected.issuer=issuer", "sasl.oauthbearer.expected.audience=other,kafka"];

pub struct Issuer {
    pub header: Header,
    pub key: EncodingKey,
    pub jwk: Value,
}

impl Issuer {
    pub fn new(id: &str) -> Self {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let (x, y) = key.public_key_raw()[1..].split_at(32);
        let [x, y] = [x, y].map(|half| BASE64_URL_SAFE_NO_PAD.encode(half));
        Self {
            header: Header { kid: Some(id.into()), ..Header::new(Algorithm::ES256) },
            key: EncodingKey::from_ec_der(&key.serialize_der()),
            jwk: json!({ "kty": "EC", "crv": "P-256", "kid": id, "x": x, "y": y }),
        }
    }

    /// With keys of no use beside this one, as real issuers have.
    pub fn jwks(&self) -> String {
        json!({ "keys": [{ "kty": "unknown" }, { "kty": "oct", "k": "c2hhcmVk" }, self.jwk] })
            .to_string()
    }

    /// A token that is good for an hour, but for the claims in `changes`.
    pub fn token(&self, user: &str, changes: Value) -> String {
        let mut claims =
            json!({ "sub": user, "iss": "issuer", "aud": ["kafka"], "exp": now() + 3600 });
        claims.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        claims.as_object_mut().unwrap().retain(|_, claim| !claim.is_null());
        jsonwebtoken::encode(&self.header, &claims, &self.key).unwrap()
    }
}

pub fn now() -> i64 {
    Runtime::system().now_ms() / 1000
}
