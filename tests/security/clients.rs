//! The Java client, librdkafka and franz-go, each by every way of logging in.
//!
//! A program finds `ca`, `identity`, `token` and `password` in its working directory. For each
//! mechanism and address that it is given, it writes two records to the topic of the mechanism's
//! name, reads them back and prints them. With SCRAM-SHA-256, its login runs out between the two.

use std::fs;

use alluvion_harness::Authority;
use alluvion_harness::{Port, tool};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    PASSWORD, create_user,
    keys::{Issuer, TOKEN_SETTINGS},
    with_sasl,
};
use crate::compat::program::{go, java, run, source};

/// Most issuers sign with RSA, for which our libraries make no keys.
async fn rsa_issuer(folder: &std::path::Path) -> Issuer {
    let openssl = async |arguments: &str| {
        run(Command::new("openssl").args(arguments.split(' ')).current_dir(folder)).await
    };
    openssl("genrsa -out rsa.pem 2048").await;
    let modulus = openssl("rsa -in rsa.pem -modulus -noout").await;
    openssl("rsa -in rsa.pem -traditional -outform DER -out rsa.der").await;
    let hex = modulus.trim().trim_start_matches("Modulus=");
    let modulus: Vec<_> =
        (0..256).map(|at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap()).collect();
    Issuer {
        header: Header { kid: Some("rsa".into()), ..Header::new(Algorithm::RS256) },
        key: EncodingKey::from_rsa_der(&fs::read(folder.join("rsa.der")).unwrap()),
        jwk: json!({ "kty": "RSA", "use": "sig", "kid": "rsa", "e": "AQAB", "n": BASE64_URL_SAFE_NO_PAD.encode(modulus) }),
    }
}

async fn logs_in_every_way(mut program: Command) {
    let (authority, sasl, mutual) = (Authority::new(), Port::reserve(), Port::reserve());
    let folder = authority.certificate().parent().unwrap().to_owned();
    let issuer = rsa_issuer(&folder).await;
    fs::rename(authority.issue("ann"), folder.join("identity")).unwrap();
    fs::write(folder.join("jwks"), issuer.jwks()).unwrap();
    fs::write(folder.join("token"), issuer.token("ann", Value::Null)).unwrap();
    fs::write(folder.join("password"), format!("{PASSWORD}ann")).unwrap();

    let mut broker = with_sasl(&[
        "ssl.client.auth=required",
        "l0.window.ms=1",
        TOKEN_SETTINGS[0],
        TOKEN_SETTINGS[1],
    ]);
    broker.listen += &format!(",SASL_SSL://{sasl},SSL://{mutual}");
    broker.settings.extend(authority.settings("broker"));
    broker
        .settings
        .push(format!("sasl.oauthbearer.jwks.endpoint.url=file:{}", folder.join("jwks").display()));
    broker.start().await;
    create_user(&broker, "ann").await;
    let ways = [
        ("PLAIN", &sasl),
        ("SCRAM-SHA-256", &sasl),
        ("SCRAM-SHA-512", &sasl),
        ("OAUTHBEARER", &sasl),
        ("SSL", &mutual),
    ];
    for (way, _) in ways {
        let user = if way == "SSL" { "CN=ann,O=Tests" } else { "ann" };
        broker.cli(&format!("topic create {way}")).await;
        broker
            .cli(&format!(
                "acl create --user {user} --operation read,write --topic {way} --group g"
            ))
            .await;
    }
    broker.stop().await;
    broker.settings.push("connections.max.reauth.ms=3s".into());
    broker.start().await;

    program.current_dir(&folder).args(ways.iter().map(|(way, port)| format!("{way}={port}")));
    let expected: String =
        ways.iter().map(|(way, _)| format!("{way} first\n{way} second\n")).collect();
    assert_eq!(run(&mut program).await, expected);
    for (way, _) in &ways[..4] {
        assert!(
            broker.metric("alluvion_logins_total", &[&format!("mechanism=\"{way}\"")]).await > 0.0,
            "{way}"
        );
    }
    assert!(broker.metric("alluvion_logins_total", &["renewal=\"true\""]).await > 0.0);
}

#[tokio::test]
#[ignore = "needs Java and OpenSSL 3; make compat runs it"]
async fn the_java_client() {
    logs_in_every_way(java("kafka", "Logins")).await;
}

#[tokio::test]
#[ignore = "needs Python and OpenSSL 3; make compat runs it"]
async fn librdkafka() {
    let mut python = Command::new(tool("python/bin/python"));
    python.arg(source("python/logins.py"));
    logs_in_every_way(python).await;
}

#[tokio::test]
#[ignore = "needs Go and OpenSSL 3; make compat runs it"]
async fn franz_go() {
    let mut go = go();
    go.arg("logins");
    logs_in_every_way(go).await;
}
