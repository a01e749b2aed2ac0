//! Users and quotas, and the requests for logins and ACLs on a broker that has neither.

use crate::differential::pair::Pair;
use alluvion_harness::message::Null;

pub async fn off(pair: &mut Pair) {
    pair.check("handshake", &message!(SaslHandshakeRequest { mechanism: "PLAIN" })).await;
    pair.check("token", &message!(SaslAuthenticateRequest { auth_bytes: "\0a\0b" })).await;
    pair.check(
        "describe",
        &message!(DescribeAclsRequest {
            resource_type_filter: 1,
            operation: 1,
            permission_type: 1
        }),
    )
    .await;
    let create = message!(CreateAclsRequest { creations: [{
        resource_type: 2, resource_name: "a", principal: "User:a", host: "*", operation: 3, permission_type: 3,
    }] });
    pair.check("create", &create).await;
    let delete = message!(DeleteAclsRequest { filters: [{ resource_type_filter: 1, operation: 1, permission_type: 1 }] });
    pair.check("delete", &delete).await;
}

pub async fn users(pair: &mut Pair) {
    let changes = [
        ("ann", 1, 4096),
        ("bob", 2, 16_384),
        ("", 1, 4096),
        ("few", 1, 4095),
        ("many", 1, 16_385),
        ("odd", 3, 4096),
    ];
    let twice = [("twice", 1, 4096), ("twice", 2, 4096)];
    for (case, changes) in
        [("set", &changes[..]), ("twice", &twice), ("a second mechanism", &[("ann", 2, 5000)])]
    {
        let request = message!(AlterUserScramCredentialsRequest { upsertions: [for &(name, mechanism, iterations) in changes => {
            name: name, mechanism: mechanism, iterations: iterations, salt: "salt", salted_password: "salted",
        }] });
        pair.check(case, &request).await;
    }
    pair.check("all", &message!(DescribeUserScramCredentialsRequest { users: Null })).await;
    for (case, names) in
        [("none", &[][..]), ("some", &["ann", "nobody"]), ("twice", &["bob", "bob"])]
    {
        pair.check(case, &message!(DescribeUserScramCredentialsRequest { users: [for &name in names => { name: name }] })).await;
    }
    for deletions in
        [&[("ann", 1), ("bob", 1), ("nobody", 1)][..], &[("ann", 2), ("bob", 2), ("odd", 0)]]
    {
        let request = message!(AlterUserScramCredentialsRequest { deletions: [for &(name, mechanism) in deletions => {
            name: name, mechanism: mechanism,
        }] });
        pair.check("delete", &request).await;
        pair.check("what is left", &message!(DescribeUserScramCredentialsRequest {})).await;
    }
}

pub async fn quotas(pair: &mut Pair) {
    const RATE: &str = "producer_byte_rate";
    const CONNECTIONS: &str = "connection_creation_rate";
    let address = [("ip", Some("127.0.0.9"))];
    let alter = |entity: &[(&str, Option<&str>)], ops: &[(&str, f64)]| {
        message!(AlterClientQuotasRequest { entries: [{
            entity: [for &(kind, name) in entity => { entity_type: kind, entity_name: name }],
            ops: [for &(key, value) in ops => { key: key, value: value, remove: value.is_nan() }],
        }] })
    };
    let (ann, pair_of) = ([("user", Some("ann"))], [("user", None), ("client-id", Some("app"))]);
    for (case, request) in [
        ("set", alter(&ann, &[(RATE, 100.0), ("consumer_byte_rate", 5.0)])),
        ("set for a pair", alter(&pair_of, &[(RATE, 7.0)])),
        ("only checked", alter(&ann, &[(RATE, 1.0)]).with_validate_only(true)),
        ("zero", alter(&ann, &[(RATE, 0.0)])),
        ("a fraction", alter(&ann, &[(RATE, 1.5)])),
        ("an unknown key", alter(&ann, &[("other", 1.0)])),
        ("a key twice", alter(&ann, &[(RATE, 100.0), (RATE, 100.0)])),
        ("an unknown entity", alter(&[("other", None)], &[(RATE, 1.0)])),
        ("no entity", alter(&[], &[(RATE, 1.0)])),
        ("an empty name", alter(&[("user", Some(""))], &[(RATE, 1.0)])),
        ("request time", alter(&ann, &[("request_percentage", 0.5)])),
        ("topic changes", alter(&ann, &[("controller_mutation_rate", 2.5)])),
        ("a user's connections", alter(&ann, &[(CONNECTIONS, 9.0)])),
        ("an address", alter(&address, &[(CONNECTIONS, 9.0)])),
        ("part of a connection", alter(&address, &[(CONNECTIONS, 9.5)])),
        ("an address's bytes", alter(&address, &[(RATE, 9.0)])),
        ("an address with a user", alter(&[address[0], ann[0]], &[(CONNECTIONS, 9.0)])),
    ] {
        pair.check(case, &request).await;
    }
    // Each finds one entry at most, since nothing tells entries apart.
    for (case, parts, strict) in [
        ("by name", &[("user", 0, Some("ann"))][..], false),
        ("the default", &[("user", 1, None)], false),
        ("only the default", &[("user", 1, None)], true),
        ("only users", &[("user", 2, None)], true),
        ("pairs", &[("user", 2, None), ("client-id", 2, None)], true),
        ("nothing", &[], true),
        ("addresses", &[("ip", 2, None)], false),
        ("an address and a user", &[("ip", 2, None), ("user", 2, None)], false),
        ("an unknown entity", &[("other", 2, None)], false),
        ("no name", &[("user", 0, None)], false),
        ("a type twice", &[("user", 2, None), ("user", 1, None)], false),
    ] {
        let request = message!(DescribeClientQuotasRequest { strict: strict, components: [for &(kind, how, name) in parts => {
            entity_type: kind, match_type: how, _match: name,
        }] });
        pair.check(case, &request).await;
    }
    for entity in [&ann[..], &pair_of] {
        let keys = [RATE, "consumer_byte_rate", "request_percentage", "controller_mutation_rate"];
        pair.check("remove", &alter(entity, &keys.map(|key| (key, f64::NAN)))).await;
    }
    pair.check("remove an address", &alter(&address, &[(CONNECTIONS, f64::NAN)])).await;
    let users = message!(DescribeClientQuotasRequest { components: [{ entity_type: "user", match_type: 2, _match: Null }] });
    pair.check("none left", &users).await;
}
