//! Both brokers with SASL and ACLs: each request, from users who have few rights or none.

use std::fmt::Debug;

use alluvion_client::Sasl;
use alluvion_harness::message::Null;
use alluvion_harness::{Broker, Kafka, Port};
use kafka_protocol::{
    messages::{ApiKey, DescribeClusterRequest},
    protocol::Request,
};
use uuid::Uuid;

use super::{SHARED_SETTINGS, pair::Pair, scenarios, side::Side};
use crate::security::{
    scram,
    table::{self, Refusal, Visitor},
};

/// Connection `n` is user `n`'s, and later ones do not log in.
const USERS: &[&str] = &["admin", "stranger", "viewer", "member", "owner"];
/// The user, the resource's type, pattern and name, the operation, and whether it is allowed.
const ACLS: &[(&str, i8, i8, &str, i8, bool)] = &[
    ("viewer", 2, 4, "a", 8, true),
    ("viewer", 3, 3, "g", 8, true),
    ("viewer", 4, 3, "kafka-cluster", 8, true),
    ("member", 3, 3, "g", 3, true),
    ("member", 3, 3, "g", 6, true),
    ("member", 4, 3, "kafka-cluster", 12, true),
    ("owner", 2, 3, "*", 2, true),
    ("owner", 2, 4, "hid", 2, false),
    ("owner", 2, 4, "__", 2, false),
    ("owner", 2, 3, "absent", 5, false),
    ("owner", 2, 3, "new", 10, false),
    ("owner", 3, 3, "g", 2, true),
    ("owner", 5, 3, "t", 4, true),
];
const SETTINGS: &[&str] = &[
    "super.users=User:admin;User:ANONYMOUS",
    "sasl.enabled.mechanisms=SCRAM-SHA-256",
    "connection.failed.authentication.delay.ms=0",
];

impl Visitor for Pair {
    fn id(&self, topic: &str) -> Uuid {
        Pair::id(self, topic)
    }

    async fn row<R: Request<Response: Debug>>(
        &mut self,
        _: impl Fn(i16) -> Refusal,
        request: impl Fn(i16) -> R,
    ) {
        let user = USERS.get(self.connection).unwrap_or(&"anonymous");
        // Those who are allowed these get features and producer ids, which other scenarios compare.
        let key = ApiKey::try_from(R::KEY).unwrap();
        let gets_an_id =
            key == ApiKey::InitProducerId && self.version::<R>() < 3 && *user != "stranger";
        // Kafka throttles a client that asks for its subscriptions again, whatever its rights.
        let is_repeated = key == ApiKey::GetTelemetrySubscriptions && *user != "stranger";
        if key == ApiKey::ApiVersions || gets_an_id || is_repeated {
            return;
        }
        self.check(user, &request(self.version::<R>())).await;
        // A handshake that succeeds changes what the connection takes next.
        if key == ApiKey::SaslHandshake {
            self.kafka.disconnect(self.connection);
            self.ours.disconnect(self.connection);
        }
    }
}

#[tokio::test]
#[ignore = "needs Apache Kafka; make compat runs it"]
async fn refusals_match_apache_kafka() {
    let (ports, mut broker) = (
        [Port::reserve(), Port::reserve()],
        Broker::new(&[SHARED_SETTINGS, SETTINGS, &["l0.window.ms=1"]].concat()),
    );
    broker.listen += &format!(",SASL_PLAINTEXT://{}", ports[1]);
    broker.start().await;
    let cluster = broker.connect().await.call(0, &DescribeClusterRequest::default()).await;
    let own = [
        "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
    ];
    let (settings, listener) =
        ([SHARED_SETTINGS, SETTINGS, &own].concat(), format!("SASL_PLAINTEXT://{},", ports[0]));
    let kafka = Kafka::with_listener(&cluster.unwrap().cluster_id, &settings, &listener).await;
    let sides =
        (Side::new(kafka.port.number, true).await, Side::new(broker.port.number, false).await);
    let mut pair = Pair::new(sides.0, sides.1).await;
    scenarios::await_coordinators(&mut pair).await;

    for round in 1..=3 {
        pair.begin("secured.acls", round).await;
        manage_acls(&mut pair).await;
    }
    let users = message!(AlterUserScramCredentialsRequest { upsertions: [for &user in USERS => {
        name: user, mechanism: 1, iterations: 4096, salt: "salt", salted_password: salted(user),
    }] });
    pair.check("set-up", &users).await;
    for (side, port) in [&mut pair.kafka, &mut pair.ours].into_iter().zip(&ports) {
        (side.port, side.logins) = (port.number, USERS.iter().map(|user| scram(user)).collect());
    }
    // Past this, only Fetch has versions, and they differ in nothing that concerns ACLs.
    for round in 0..=13 {
        pair.begin("secured.refusals", round).await;
        pair.create("a", 1, &[]).await;
        pair.create("hidden", 1, &[]).await;
        let commit = message!(OffsetCommitRequest { group_id: "g", topics: [{ name: "hidden", partitions: [{}] }] });
        let mut users = (1..USERS.len() + usize::from(round == 13)).collect::<Vec<_>>();
        // The owner deletes a topic, so it goes last.
        users.sort_by_key(|user| USERS.get(*user) == Some(&"owner"));
        for user in users {
            pair.connection = 0;
            pair.call_in(8, "set-up", &commit).await;
            pair.connection = user;
            table::visit(&mut pair).await;
        }
    }
    pair.begin("secured.logins", 2).await;
    pair.connection = USERS.len();
    for (case, mechanism, token) in [
        ("an unknown mechanism", "GSSAPI", ""),
        ("a malformed message", "SCRAM-SHA-256", "nonsense"),
        ("an unknown user", "SCRAM-SHA-256", "n,,n=nobody,r=x"),
    ] {
        pair.connection += 1;
        pair.check(case, &message!(SaslHandshakeRequest { mechanism: mechanism })).await;
        pair.check(case, &message!(SaslAuthenticateRequest { auth_bytes: token })).await;
    }

    println!("{}", pair.report.info());
    let faults = pair.report.unlisted();
    drop((broker, kafka));
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

fn salted(user: &str) -> bytes::Bytes {
    let Sasl::Password { hash: Some(hash), password, .. } = scram(user) else { unreachable!() };
    hash.salted(&password, b"salt", 4096).into()
}

/// Leaves [`ACLS`] in place.
async fn manage_acls(pair: &mut Pair) {
    let create = |acls: &[(&str, i8, i8, &str, i8, bool)]| {
        message!(CreateAclsRequest { creations: [for &(user, kind, pattern, name, operation, allows) in acls => {
            principal: &*format!("User:{user}"), host: "*", resource_type: kind, resource_pattern_type: pattern,
            resource_name: name, operation: operation, permission_type: 2 + i8::from(allows),
        }] })
    };
    pair.check("create", &create(ACLS)).await;
    let more = [
        ("other", 2, 4, "ab", 3, true),
        ("other", 2, 3, "", 3, true),
        ("other", 4, 3, "x", 3, true),
    ];
    pair.check("create some that are wrong", &create(&more)).await;
    let mut bare = create(&more[..1]);
    bare.creations[0].principal = "other".into();
    pair.check("a principal without a type", &bare).await;
    for (kind, pattern, name, user, operation) in [
        (2, 2, Some("abc"), None, 1),
        (2, 1, Some("a"), None, 1),
        (2, 3, Some("a"), None, 1),
        (1, 4, None, Some("User:owner"), 1),
        (3, 1, None, None, 3),
    ] {
        let request = message!(DescribeAclsRequest {
            resource_type_filter: kind,
            pattern_type_filter: pattern,
            resource_name_filter: name,
            principal_filter: user,
            host_filter: Null,
            operation: operation,
            permission_type: 1,
        });
        pair.check(&format!("describe {kind} {pattern} {name:?}"), &request).await;
    }
    let delete = message!(DeleteAclsRequest { filters: [for user in ["User:other", "User:nobody"] => {
        resource_type_filter: 1, pattern_type_filter: 1, resource_name_filter: Null,
        principal_filter: user, host_filter: Null, operation: 1, permission_type: 1,
    }] });
    pair.check("delete", &delete).await;
}
