//! A certificate authority and an issuer of tokens.

use std::{fs, path::PathBuf};

use alluvion_runtime::Runtime;
use alluvion_security::tls::{Connector, Files};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Authority {
    folder: TempDir,
    issuer: rcgen::Issuer<'static, KeyPair>,
}

fn named(name: &str) -> CertificateParams {
    // The names are those of the simulation's brokers.
    let hosts = ["127.0.0.1", "broker-0", "broker-1", "broker-2"];
    let mut params = CertificateParams::new(hosts.map(String::from)).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Tests");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new() -> Self {
        let (mut params, key) = (named("authority"), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("ca"), params.self_signed(&key).unwrap().pem()).unwrap();
        Self { folder, issuer: rcgen::Issuer::new(params, key) }
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("ca")
    }

    /// One file with a key and its certificate for `CN=name,O=Tests`, as Windows would save it.
    pub fn issue(&self, name: &str) -> PathBuf {
        let (key, path) = (KeyPair::generate().unwrap(), self.folder.path().join(name));
        let pem = key.serialize_pem() + &named(name).signed_by(&key, &self.issuer).unwrap().pem();
        fs::write(&path, pem.replace('\n', "\r\n")).unwrap();
        path
    }

    /// The settings of a broker with a certificate from here.
    pub fn settings(&self, name: &str) -> [String; 2] {
        [
            format!("ssl.certificate.location={}", self.issue(name).display()),
            format!("ssl.ca.location={}", self.certificate().display()),
        ]
    }

    /// A client that trusts this authority, and shows the certificate in `identity`.
    pub fn client(&self, identity: Option<PathBuf>) -> Connector {
        let identity = identity.map(|path| (path.clone(), path));
        Files { identity, authorities: Some(self.certificate()) }.connector().unwrap()
    }
}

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
        jsonwebtoken::encode(&self.header, &claims, &self.key).unwrap()
    }
}

pub fn now() -> i64 {
    Runtime::system().now_ms() / 1000
}
