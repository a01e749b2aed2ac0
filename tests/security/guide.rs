//! Runs the commands of `docs/security.md`, on ports of its own.

use std::{fs, process::Stdio};

use alluvion_harness::{PATIENCE, Port, binary, repository};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::{process::Command, time::timeout};

const AFTERWARDS: &str = "
alluvion cluster status --output json >status
! alluvion topic create other --sasl-user app --sasl-password-file app.password 2>denied
! alluvion topic list --command-config /dev/null --tls-ca ca.pem -b 127.0.0.1:9292 2>anonymous
";

#[tokio::test]
#[ignore = "needs OpenSSL 3; make compat runs it"]
async fn the_guide_leads_from_nothing_to_a_secured_cluster() {
    let page = fs::read_to_string(repository("docs/security.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let (mut script, mut ports) = (blocks.chain([AFTERWARDS]).collect::<String>(), Vec::new());
    for listed in
        (1..=3).flat_map(|node| (2..=4).map(move |kind| format!("127.0.0.1:9{node}9{kind}")))
    {
        ports.push(Port::reserve());
        script = script.replace(&listed, &ports.last().unwrap().to_string());
    }
    assert!(!script.contains("127.0.0.1:9"), "{script}");

    let folder = TempDir::new().unwrap();
    let file = |name: &str| fs::File::create(folder.path().join(name)).unwrap();
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let path =
        format!("{}:{}", binary().parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).env_clear().env("PATH", path).current_dir(folder.path());
    shell.stdin(Stdio::null()).stdout(file("out")).stderr(file("log")).process_group(0);
    let mut shell = shell.spawn().unwrap();
    let group = Pid::from_raw(shell.id().unwrap() as i32).unwrap();
    let status = timeout(2 * PATIENCE, shell.wait()).await;
    // The brokers are still running.
    let _ = kill_process_group(group, Signal::KILL);

    assert!(status.is_ok_and(|status| status.unwrap().success()), "{}", read("log"));
    assert!(read("out").ends_with("\nhello\n"), "{}", read("out"));
    assert_eq!(read("status").matches("\"live\":true").count(), 3);
    super::assert_says(read("denied"), "TopicAuthorizationFailed");
    super::assert_says(read("anonymous"), "closed the connection");
    for secret in ["cluster.secret", "admin.password", "app.password"] {
        assert!(!read("log").contains(read(secret).trim()), "{secret}");
    }
}
