//! A login by password ends with the credential that it was checked against.

use alluvion_client::{Connection, Credentials, Sasl};
use alluvion_harness::{
    Broker, Cluster, PATIENCE, eventually,
    kafka::{self, Requests},
};
use alluvion_security::scram::Hash;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, alter_user_scram_credentials_request::ScramCredentialDeletion,
};
use serde_json::Value;
use tokio::{io::AsyncReadExt, time::timeout};

use super::{
    PASSWORD, assert_says, cli_error, connect, connect_as, create_user,
    keys::{Issuer, TOKEN_SETTINGS},
    logins::is_served,
    require_sasl, with_sasl,
};

async fn log_in(broker: &Broker, sasl: Sasl) -> Connection {
    connect(broker, &Credentials { tls: None, sasl: Some(sasl) }).await.unwrap()
}

fn ann(hash: Option<Hash>) -> Sasl {
    Sasl::Password { hash, user: "ann".into(), password: format!("{PASSWORD}ann") }
}

/// The broker must close it unprompted, and send nothing first.
async fn assert_ends(mut connection: Connection) {
    let read = timeout(PATIENCE, connection.stream.read_u8()).await;
    assert!(read.expect("the connection stays open").is_err(), "a reply came");
}

#[tokio::test]
async fn a_deleted_users_connections_end_on_every_broker_whatever_they_are_doing() {
    let mut cluster = Cluster::new(3, &["super.users=User:ann"]);
    cluster.brokers.iter_mut().for_each(require_sasl);
    cluster.start().await;
    let first = &cluster.brokers[0];
    create_user(first, "ann").await;
    first.cli("topic create t").await;
    let (mut anns, mut others) = (Vec::new(), Vec::new());
    for broker in &cluster.brokers {
        anns.push(connect_as(broker, "ann").await);
        others.push(connect_as(broker, "admin").await);
        let mut reader = connect_as(broker, "ann").await;
        if reader.fetch("t", 0, 0).await.unwrap().error_code == 0 {
            let parked = kafka::fetch_request("t", [(0, 0)]).with_max_wait_ms(i32::MAX);
            reader.send(kafka::FETCH, &parked).await.unwrap();
            reader.send(kafka::FETCH, &parked).await.unwrap();
            anns.push(reader);
        }
    }
    assert_eq!(anns.len(), 4);

    // This broker hears of both changes at once.
    cluster.brokers[2].signal("STOP");
    let is_deleted = async || {
        first.try_cli(&["user", "delete", "ann", "--yes"], b"").await;
        first.cli_json("user list").await.as_array().unwrap().len() == 1
    };
    eventually("the user is deleted", is_deleted).await;
    create_user(first, "ann").await;
    cluster.brokers[2].signal("CONT");
    for connection in anns {
        assert_ends(connection).await;
    }
    for connection in &mut others {
        assert!(is_served(connection).await);
    }
    assert!(is_served(&mut connect_as(first, "ann").await).await);
    assert_says(first.log(), "its user's credential has been deleted or changed");
}

#[tokio::test]
async fn only_the_logins_that_rest_on_a_credential_end_with_it() {
    let (issuer, mut broker) = (Issuer::new("key"), with_sasl(&TOKEN_SETTINGS));
    let jwks = broker.folder.path().join("jwks");
    std::fs::write(&jwks, issuer.jwks()).unwrap();
    broker.settings.extend([
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER".to_owned(),
        format!("sasl.oauthbearer.jwks.endpoint.url=file:{}", jwks.display()),
    ]);
    broker.start().await;
    create_user(&broker, "ann").await;
    let mut plain = log_in(&broker, ann(None)).await;
    let by_256 = log_in(&broker, ann(Some(Hash::Sha256))).await;
    let mut by_512 = log_in(&broker, ann(Some(Hash::Sha512))).await;
    let token = broker.folder.path().join("token");
    std::fs::write(&token, issuer.token("ann", Value::Null)).unwrap();
    let mut by_token = log_in(&broker, Sasl::Token(token)).await;

    let deletion = ScramCredentialDeletion::default().with_name("ann".into()).with_mechanism(1);
    let delete = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    let deleted = connect_as(&broker, "admin").await.call(0, &delete).await.unwrap();
    assert_eq!(deleted.results[0].error_code, 0);
    assert!(!is_served(&mut plain).await && is_served(&mut by_512).await);
    assert_ends(by_256).await;

    assert!(broker.try_cli(&["user", "password", "ann"], b"another").await.status.success());
    assert_ends(by_512).await;
    broker.cli("user delete ann --yes").await;
    assert!(is_served(&mut by_token).await);

    // This takes a request for each credential, and is answered to the end.
    let admin = connect_as(&broker, "admin").await;
    broker.cli("user delete admin --yes").await;
    assert_ends(admin).await;
    assert_says(cli_error(&broker, "user list").await, "cannot log in");
}
