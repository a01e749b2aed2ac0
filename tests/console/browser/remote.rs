//! The console from another machine. Two network namespaces stand for the two, and reach nothing else.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
};

use alluvion_harness::{Authority, Broker, binary, eventually};
use serde_json::json;

use super::Walk;
use crate::security::PASSWORD;

const BROKER: &str = "192.0.2.1";
const BROWSER: &str = "192.0.2.2";

/// It lasts as long as the process that holds it.
struct Namespace(Child);

impl Namespace {
    /// `words` run a program in a new one.
    fn new(words: &str) -> Self {
        let script = format!("exec {words} sh -c 'ip link set lo up && echo up && exec cat'");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .env("PATH", Self::path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holder = shell.spawn().unwrap();
        let answer = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(answer.is_some(), "this test needs user namespaces and iproute2");
        Self(holder)
    }

    fn path() -> String {
        format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap())
    }

    /// The words that run a program in it.
    fn enter(&self) -> String {
        format!("nsenter --target {} --user --net --preserve-credentials", self.0.id())
    }

    fn ip(&self, arguments: &str) -> String {
        let script = format!("{} ip {arguments}", self.enter());
        let output =
            Command::new("sh").args(["-c", &script]).env("PATH", Self::path()).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The broker's and the browser's, with a link between them. A user namespace spares them any privilege.
///
/// Chromium drops its requests whenever the network changes. So the link gets no IPv6 address, which would come a
/// second or two later, and it has to be up first.
async fn two_machines() -> [Namespace; 2] {
    let near = Namespace::new("unshare --map-root-user --net");
    let far = Namespace::new(&format!("{} unshare --net", near.enter()));
    near.ip(&format!("link add wire type veth peer name wire netns {}", far.0.id()));
    for (namespace, address) in [(&near, BROKER), (&far, BROWSER)] {
        namespace.ip(&format!("address add {address}/24 dev wire"));
        if std::path::Path::new("/proc/net/if_inet6").exists() {
            namespace.ip("link set wire addrgenmode none");
        }
        namespace.ip("link set wire up");
    }
    eventually("the link is up", async || {
        [&near, &far].iter().all(|it| it.ip("link show wire").contains("state UP"))
    })
    .await;
    [near, far]
}

#[tokio::test]
#[ignore = "needs Chromium and user namespaces; make compat runs it"]
async fn a_certificate_or_a_password_logs_in_over_tls_from_another_machine() {
    let ([near, far], authority) = (two_machines().await, Authority::new());
    let mut broker = Broker::new(&[
        "ssl.client.auth=required",
        "admin.ssl=true",
        "admin.ssl.client.auth=requested",
        "super.users=User:CN=admin,O=Tests",
    ]);
    broker.settings.extend(authority.settings("broker"));
    broker.listen = format!("SSL://{},SASL_SSL://{BROKER}:9092", broker.port);
    broker.admin_listen = format!("{BROKER}:9644");
    broker.program = broker.folder.path().join("alluvion");
    let script = format!("#!/bin/sh\nexec {} '{}' \"$@\"\n", near.enter(), binary().display());
    // Written by another process: a file that this one had open could be busy in a child of another test.
    let written = Command::new("sh")
        .args(["-c", r#"printf %s "$1" >"$0""#])
        .arg(&broker.program)
        .arg(script)
        .status();
    assert!(written.unwrap().success());
    fs::set_permissions(&broker.program, fs::Permissions::from_mode(0o755)).unwrap();
    let [ca, admin] =
        [authority.certificate(), authority.issue("admin")].map(|it| it.display().to_string());
    broker.cli_arguments = vec!["--tls-ca".into(), ca.clone(), "--tls-cert".into(), admin.clone()];
    broker.spawn();
    broker.cli("cluster health --wait --timeout 120").await;

    let password = format!("{PASSWORD}bob");
    assert!(broker.try_cli(&["user", "create", "bob"], password.as_bytes()).await.status.success());
    for topic in ["open", "hidden"] {
        broker.try_cli(&["produce", topic], b"a record\n").await;
    }
    // These hold only if the broker sees the browser's own address.
    for user in ["CN=ann,O=Tests", "bob"] {
        broker
            .cli(&format!(
                "acl create --user {user} --host {BROWSER} --operation read --topic open"
            ))
            .await;
    }

    let mut node = tokio::process::Command::new("sh");
    node.args(["-c", &format!(r#"exec {} node "$@""#, far.enter()), "node"])
        .env("NODE_EXTRA_CA_CERTS", ca);
    let given = json!({ "admin": admin, "ann": authority.issue("ann"), "password": password });
    Walk::begin_with(node, &format!("https://{BROKER}:9644"), "remote", given).finish().await;
}
