//! Certificates, stores and tokens as a Kafka cluster's operator has them. OpenSSL and `keytool` make them.

use std::{fs, path::Path};

use alluvion_harness::{Broker, eventually};
use tokio::process::Command;

use super::{assert_says, cli_error};
use crate::compat::program::run;

/// Leaves `ca`, and `NAME.key`, `NAME.pem` and `NAME.p12` for the broker and two users.
const SCRIPT: &str = r#"set -e
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
openssl req -x509 $key -keyout ca.key -out ca -subj /CN=authority
echo subjectAltName=IP:127.0.0.1 >extensions
for who in broker:/CN=broker admin:/O=Tests/CN=Admin ann:/emailAddress=ops@example.com/CN=ann; do
    name=${who%%:*}
    openssl req $key -keyout $name.key -subj ${who#*:} |
        openssl x509 -req -CA ca -CAkey ca.key -CAcreateserial -extfile extensions -out $name.pem
    openssl pkcs12 -export -inkey $name.key -in $name.pem -out $name.p12 -passout pass:secret
done
# Before OpenSSL 3.2, a certificate without extensions is of version 1 in any case.
openssl req -x509 -x509v1 -key ann.key -subj /CN=old -CA ca -CAkey ca.key -out old.pem 2>/dev/null ||
    openssl req -new -key ann.key -subj /CN=old | openssl x509 -req -CA ca -CAkey ca.key -out old.pem
openssl pkcs8 -topk8 -v2 aes256 -in admin.key -out locked.key -passout pass:secret
keytool -importcert -noprompt -file ca -keystore trust.p12 -storepass secret
keytool -importcert -noprompt -file ca -keystore trust.jks -storepass secret -storetype JKS
keytool -importkeystore -srckeystore broker.p12 -srcstorepass secret -destkeystore java.p12 -deststorepass secret
"#;

/// As a value in a properties file.
fn inline(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap().trim().replace('\n', " \\\n  ")
}

#[tokio::test]
#[ignore = "needs OpenSSL and Java; make compat runs it"]
async fn stores_inline_pem_and_mapping_rules_work_as_in_kafka() {
    let mut broker = Broker::new(&[]);
    let folder = broker.folder.path().to_owned();
    run(Command::new("sh").args(["-c", SCRIPT]).current_dir(&folder)).await;
    let settings =
        "ssl.keystore.location=java.p12\nssl.keystore.password=secret\nssl.keystore.type=PKCS12
        ssl.truststore.location=trust.p12\nssl.truststore.password=secret\nssl.client.auth=required
        ssl.principal.mapping.rules=RULE:^CN=(.*?),O=Tests$/$1/L,DEFAULT\nsuper.users=User:admin";
    fs::write(folder.join("server.properties"), settings).unwrap();
    broker.arguments = vec!["--config".into(), "server.properties".into()];
    broker.listen = format!("SSL://{}", broker.port);
    broker.start().await;
    broker.cli_arguments =
        vec!["--command-config".into(), folder.join("client").display().to_string()];
    let log_in = |text: String| {
        fs::write(folder.join("client"), format!("security.protocol=SSL\n{text}")).unwrap()
    };
    let stores = |key: &str, trust: &str, password: &str| {
        let folder = folder.display();
        format!(
            "ssl.keystore.location={folder}/{key}\nssl.keystore.password={password}
             ssl.truststore.location={folder}/{trust}\nssl.truststore.password=secret"
        )
    };

    log_in(stores("admin.p12", "trust.p12", "secret"));
    broker.cli("topic create t").await;
    let [chain, key, authority] =
        ["admin.pem", "locked.key", "ca"].map(|name| inline(&folder, name));
    log_in(format!(
        "ssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}\nssl.key.password=secret
         ssl.truststore.certificates={authority}"
    ));
    let ann = "CN=ann,1.2.840.113549.1.9.1=#160f6f7073406578616d706c652e636f6d";
    broker.cli(&format!("acl create --user {ann} --operation describe --topic t")).await;
    log_in(stores("ann.p12", "trust.p12", "secret"));
    eventually("the ACL is hers", async || broker.cli("topic list").await.contains("t ")).await;

    log_in(stores("ann.p12", "trust.p12", "wrong"));
    assert_says(cli_error(&broker, "topic list").await, "with that password");
    log_in(stores("ann.p12", "trust.jks", "secret"));
    assert_says(cli_error(&broker, "topic list").await, "keytool -importkeystore");
    let old = format!(
        "openssl s_client -connect {} -cert old.pem -key ann.key </dev/null || true",
        broker.port
    );
    run(Command::new("sh").args(["-c", &old]).current_dir(&folder)).await;
    eventually("the log names the cause", async || broker.log().contains("X.509 version 1")).await;
    assert!(!broker.log().contains("secret"));
}
