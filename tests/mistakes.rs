//! An operator's mistakes with real processes, disks and commands. The simulation has many more.

use std::{fs, path::Path, process::Command};

use alluvion_harness::{Broker, Cluster, FAST, eventually};

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

async fn produce(broker: &Broker, topic: &str, lines: &str) {
    assert!(broker.try_cli(&["produce", topic], lines.as_bytes()).await.status.success());
}

/// One whose bucket outlives its data directory.
async fn single(settings: &[&str]) -> Broker {
    let mut broker = Broker::new(settings);
    broker.settings.push(format!("store={}", broker.folder.path().join("bucket").display()));
    broker.start().await;
    broker
}

async fn restore(broker: &mut Broker) {
    broker.kill();
    fs::remove_dir_all(broker.data_dir()).unwrap();
    broker.settings.push("restore=1".to_owned());
    broker.start().await;
}

#[tokio::test]
async fn a_snapshot_of_a_single_broker_is_refused_and_the_restore_that_it_names_has_everything() {
    let mut broker = single(&[]).await;
    let snapshot = broker.folder.path().join("snapshot");
    produce(&broker, "t", "before\n").await;
    broker.signal("STOP");
    copy(&broker.data_dir(), &snapshot);
    broker.signal("CONT");
    produce(&broker, "t", "after\n").await;
    broker.kill();
    copy(&snapshot, &broker.data_dir());
    let refusal = broker.refusal().await;
    assert!(refusal.contains("old copy") && refusal.contains("--restore 1"), "{refusal}");
    restore(&mut broker).await;
    assert_eq!(broker.cli("consume t").await, "before\nafter\n");
}

#[tokio::test]
async fn a_restore_brings_back_no_user_or_acl_that_was_removed_a_moment_before() {
    let mut broker = Broker::new(&["super.users=User:ANONYMOUS"]);
    broker.listen = format!("PLAINTEXT://{},SASL_PLAINTEXT://127.0.0.1:0", broker.port);
    broker.settings.push(format!("store={}", broker.folder.path().join("bucket").display()));
    broker.start().await;
    for user in ["ann", "bob"] {
        assert!(broker.try_cli(&["user", "create", user], b"a password\n").await.status.success());
        broker.cli(&format!("acl create --user {user} --operation read --topic t")).await;
    }
    broker.cli("user delete ann --yes").await;
    broker.cli("acl delete --user ann --operation read --topic t --yes").await;
    restore(&mut broker).await;
    for list in [broker.cli("user list").await, broker.cli("acl list").await] {
        assert!(list.contains("bob") && !list.contains("ann"), "{list}");
    }
}

#[tokio::test]
async fn an_old_copy_rejoins_and_topics_with_few_replicas_are_rebuilt() {
    let mut cluster = Cluster::started(3, FAST).await;
    let (first, snapshot) =
        (&cluster.brokers[0], cluster.brokers[2].folder.path().join("snapshot"));
    first.cli("topic create safe --partitions 3 --replication-factor 1").await;
    first.cli("topic create quick --partitions 3 --replication-factor 1 --config storage.mode=replicated").await;
    cluster.brokers[2].stop().await;
    copy(&cluster.brokers[2].data_dir(), &snapshot);
    cluster.brokers[2].start().await;
    let lines =
        String::from_iter((0..3).map(|at| format!("{{\"partition\":{at},\"value\":\"{at}\"}}\n")));
    for topic in ["safe", "quick"] {
        let arguments = ["produce", topic, "--input", "json"];
        assert!(cluster.brokers[0].try_cli(&arguments, lines.as_bytes()).await.status.success());
    }
    cluster.brokers[0].reconciled().await;
    cluster.brokers[2].kill();
    copy(&snapshot, &cluster.brokers[2].data_dir());
    cluster.brokers[2].start().await;
    assert!(cluster.brokers[2].log().contains("rejoins as an empty one"));

    let first = &cluster.brokers[0];
    let is_stranded =
        async || first.cli_error("cluster health").await.contains("has lost its quorum");
    eventually("health names the partition", is_stranded).await;
    let stake = first.cli_error("storage repair").await;
    assert!(
        stake.contains("quick-")
            && stake.contains("inline from offset 1")
            && !stake.contains("safe-"),
        "{stake}"
    );
    assert!(first.cli("storage repair --accept-loss").await.contains("it is rebuilt"));
    cluster.healthy().await;
    for topic in ["safe", "quick"] {
        let mut values =
            Vec::from_iter(first.cli(&format!("consume {topic}")).await.lines().map(str::to_owned));
        values.sort();
        assert_eq!(values, ["0", "1", "2"]);
    }
}
