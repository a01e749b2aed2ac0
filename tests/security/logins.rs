//! SASL.

use std::{fs, sync::Arc};

use alluvion_client::{Connection, Sasl};
use alluvion_harness::{Broker, Port, eventually, kafka::Requests};
use alluvion_security::{oauth, scram::Hash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use kafka_protocol::{ResponseError::*, messages::SaslAuthenticateResponse};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{
    PASSWORD, assert_says, cli_error, connect_as, create_user,
    keys::{Issuer, TOKEN_SETTINGS, now},
    scram, with_sasl,
};

const NO_DELAY: &str = "connection.failed.authentication.delay.ms=0";

async fn first_token(
    broker: &Broker,
    mechanism: &str,
    token: &str,
) -> (Connection, SaslAuthenticateResponse) {
    let mut connection = broker.connect().await;
    let shaken = connection.call(1, &message!(SaslHandshakeRequest { mechanism: mechanism })).await;
    assert_eq!(shaken.unwrap().error_code, 0);
    let answer = connection.call(1, &message!(SaslAuthenticateRequest { auth_bytes: token })).await;
    (connection, answer.unwrap())
}

pub async fn is_served(connection: &mut Connection) -> bool {
    connection.call(1, &message!(MetadataRequest {})).await.is_ok()
}

#[tokio::test]
async fn a_wrong_password_or_a_malformed_message_fails_and_closes_the_connection() {
    let mut broker =
        with_sasl(&["sasl.enabled.mechanisms=plain,scram-sha-256,SCRAM-SHA-512", NO_DELAY]);
    broker.start().await;
    create_user(&broker, "a=b,c").await;
    for hash in [None, Some(Hash::Sha256), Some(Hash::Sha512)] {
        let login = |password| Sasl::Password { hash, user: "a=b,c".into(), password };
        let (mut right, mut wrong) = (broker.connect().await, broker.connect().await);
        assert_eq!(right.log_in(&login(format!("{PASSWORD}a=b,c"))).await.unwrap(), 0);
        assert_says(
            wrong.log_in(&login("guess".into())).await.unwrap_err(),
            "SaslAuthenticationFailed",
        );
        assert_eq!((is_served(&mut right).await, is_served(&mut wrong).await), (true, false));
    }
    let as_another = format!("admin\0a=b,c\0{PASSWORD}a=b,c");
    for (mechanism, token) in [
        ("SCRAM-SHA-256", ""),
        ("SCRAM-SHA-256", "n,,"),
        ("SCRAM-SHA-256", "n,,n=admin"),
        ("SCRAM-SHA-512", "p=tls-unique,,n=admin,r=x"),
        ("SCRAM-SHA-512", "n,,n=nobody\nforged,r=x"),
        ("PLAIN", "\0admin\0"),
        ("PLAIN", "s3cret"),
        ("PLAIN", &as_another),
    ] {
        // The reply would not decode if its bytes were null.
        let (mut connection, answer) = first_token(&broker, mechanism, token).await;
        assert_eq!(
            (answer.error_code, answer.auth_bytes.len()),
            (SaslAuthenticationFailed.code(), 0),
            "{token:?}"
        );
        assert!(!is_served(&mut connection).await);
    }
    let (mut halfway, _) = first_token(&broker, "SCRAM-SHA-256", "n,,n=admin,r=x").await;
    assert!(!is_served(&mut halfway).await);

    // After version 0 of the handshake, tokens come bare.
    let mut old = broker.connect().await;
    old.call(0, &message!(SaslHandshakeRequest { mechanism: "PLAIN" })).await.unwrap();
    let token = format!("\0admin\0{PASSWORD}admin");
    old.stream
        .write_all(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat())
        .await
        .unwrap();
    assert_eq!(old.stream.read_u32().await.unwrap(), 0);
    old.create("t", 1).await.unwrap();

    let log = broker.log();
    assert_says(&log, r#"mechanism="PLAIN" user="a=b,c" reason="the password is wrong""#);
    assert_says(&log, r#"user="nobody\nforged""#);
    assert!(!log.contains("s3cret") && !log.contains("guess"), "{log}");
    assert_eq!(broker.metric("alluvion_refused_logins_total", &[]).await, 11.0);
}

#[tokio::test]
async fn a_login_is_renewed_only_by_the_same_user_while_that_exists() {
    let mut broker = with_sasl(&["connections.max.reauth.ms=1h", NO_DELAY]);
    broker.start().await;
    create_user(&broker, "ann").await;
    let (mut ann, mut turncoat) =
        (connect_as(&broker, "ann").await, connect_as(&broker, "ann").await);
    assert_eq!(ann.log_in(&scram("ann")).await.unwrap(), 3_600_000);
    assert!(is_served(&mut ann).await);
    assert_says(turncoat.log_in(&scram("admin")).await.unwrap_err(), "SaslAuthenticationFailed");
    assert!(!is_served(&mut turncoat).await);

    assert_says(cli_error(&broker, "user create ann").await, "exists already");
    assert_says(cli_error(&broker, "user password ann").await, "it is empty");
    assert_says(cli_error(&broker, "topic list --sasl-mechanism PLAIN").await, "not PLAIN");
    broker.cli("user delete ann --yes").await;
    assert_eq!(
        broker.cli_json("user list").await,
        json!([{ "name": "admin", "mechanisms": ["SCRAM-SHA-256", "SCRAM-SHA-512"] }])
    );
    assert!(ann.log_in(&scram("ann")).await.is_err());

    assert!(broker.try_cli(&["user", "password", "admin"], b"a \"b\\ c").await.status.success());
    assert_says(cli_error(&broker, "cluster health --wait").await, "cannot log in");
    let java = "\u{feff}# As Java has it\r\n\r\n security.protocol : SASL_PLAINTEXT \r\nsasl.mechanism SCRAM-SHA-256\r\n\
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r\n  \
        password=\"\\u0061 \\\\\"b\\\\\\\\ c\" \\\r\n  username=admin;";
    for line_end in ["\r\n", "\r"] {
        fs::write(&broker.cli_arguments[1], java.replace("\r\n", line_end)).unwrap();
        broker.cli("cluster health").await;
    }
    broker.cli_arguments.clear();
    assert_says(cli_error(&broker, "topic list").await, "may need --tls or a login");
}

/// Serves whatever `jwks` holds at the time.
async fn serve_jwks(port: &Port, jwks: Arc<Mutex<String>>) {
    let listener = TcpListener::bind(port.to_string()).await.unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let _ = stream.read(&mut [0; 4096]).await;
            let reply = format!("HTTP/1.0 200 OK\r\n\r\n{}", jwks.lock());
            let _ = stream.write_all(reply.as_bytes()).await;
        }
    });
}

#[tokio::test]
async fn a_token_is_checked_against_the_issuers_current_keys() {
    let (issuer, port) = (Issuer::new("first"), Port::reserve());
    let jwks = Arc::new(Mutex::new(issuer.jwks()));
    serve_jwks(&port, jwks.clone()).await;
    let mut broker = with_sasl(&TOKEN_SETTINGS);
    broker.settings.extend([
        format!("sasl.oauthbearer.jwks.endpoint.url=http://{port}/keys"),
        "sasl.enabled.mechanisms=OAUTHBEARER".into(),
        "sasl.oauthbearer.clock.skew.seconds=1000".into(),
        NO_DELAY.into(),
    ]);
    broker.start().await;
    let log_in =
        async |token: String| first_token(&broker, "OAUTHBEARER", &oauth::message(&token)).await;

    let (mut connection, answer) = log_in(issuer.token("admin", Value::Null)).await;
    assert!((3_000_000..=3_600_000).contains(&answer.session_lifetime_ms), "{answer:?}");
    connection.create("t", 1).await.unwrap();
    // Within the skew, a token is taken, but the login ends with it.
    let (mut brief, answer) = log_in(issuer.token("admin", json!({ "exp": now() - 1 }))).await;
    assert_eq!((answer.error_code, answer.session_lifetime_ms), (0, 1));
    eventually("the login has run out", async || !is_served(&mut brief).await).await;

    let shared = Issuer {
        header: Header::new(Algorithm::HS256),
        key: EncodingKey::from_secret(b"shared"),
        jwk: Value::Null,
    };
    let good = issuer.token("admin", Value::Null);
    for token in [
        issuer.token("admin", json!({ "exp": now() - 2000 })),
        issuer.token("admin", json!({ "exp": null })),
        issuer.token("admin", json!({ "nbf": now() + 2000 })),
        issuer.token("admin", json!({ "iss": "another" })),
        issuer.token("admin", json!({ "iss": null })),
        issuer.token("admin", json!({ "aud": "another" })),
        issuer.token("admin", json!({ "aud": 7 })),
        issuer.token("", Value::Null),
        Issuer::new("first").token("admin", Value::Null),
        shared.token("admin", Value::Null),
        // {"alg":"none"}
        format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap()),
    ] {
        let (mut connection, answer) = log_in(token.clone()).await;
        assert_eq!(answer.auth_bytes, oauth::REFUSAL, "{token}");
        let end =
            connection.call(1, &message!(SaslAuthenticateRequest { auth_bytes: "\x01" })).await;
        assert_eq!(end.unwrap().error_code, SaslAuthenticationFailed.code());
        assert!(!is_served(&mut connection).await);
    }

    let next = Issuer::new("second");
    *jwks.lock() = next.jwks();
    let file = broker.folder.path().join("token");
    fs::write(&file, next.token("admin", Value::Null) + "\n").unwrap();
    let listed = broker.cli(&format!("topic list --sasl-token-file {}", file.display())).await;
    assert_says(listed, "t ");
    assert_eq!(log_in(good.clone()).await.1.auth_bytes, oauth::REFUSAL);
    assert!(!broker.log().contains("eyJ"), "{}", broker.log());
}

#[tokio::test]
async fn with_no_audience_set_a_token_must_have_none() {
    let (issuer, mut broker) = (
        Issuer::new("first"),
        with_sasl(&[TOKEN_SETTINGS[0], "sasl.enabled.mechanisms=OAUTHBEARER", NO_DELAY]),
    );
    let keys = broker.folder.path().join("keys");
    fs::write(&keys, issuer.jwks()).unwrap();
    broker.settings.push(format!("sasl.oauthbearer.jwks.endpoint.url=file://{}", keys.display()));
    broker.start().await;
    for (audience, is_refused) in [(Value::Null, false), (json!("another"), true)] {
        let message = oauth::message(&issuer.token("admin", json!({ "aud": audience })));
        let answer = first_token(&broker, "OAUTHBEARER", &message).await.1;
        assert_eq!(answer.auth_bytes == oauth::REFUSAL, is_refused);
    }
}
