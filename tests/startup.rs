//! Starts that must be refused, with one line that says why.

use std::{fs, net::TcpListener};

use alluvion_harness::{Broker, Cluster};

async fn refused(broker: &mut Broker, reason: &str) {
    let said = broker.refusal().await;
    assert!(
        said.starts_with("error: ") && said.lines().count() == 1 && said.contains(reason),
        "{said}"
    );
}

fn with(setting: String) -> Broker {
    Broker::new(&[&setting])
}

#[tokio::test]
async fn a_taken_port_or_a_bad_setting() {
    for port in [
        |broker: &Broker| broker.port.to_string(),
        |broker: &Broker| broker.admin_port.to_string(),
        |broker: &Broker| broker.peer_port.to_string(),
    ] {
        let mut broker = Broker::new(&[]);
        let (_taken, reason) = (
            TcpListener::bind(port(&broker)).unwrap(),
            format!("cannot listen on {}", port(&broker)),
        );
        refused(&mut broker, &reason).await;
    }
    refused(&mut with("l0.windows.ms=5".into()), "the nearest is l0.window.ms").await;
    refused(&mut with("store=ftp://host/path".into()), "expected s3://").await;
    refused(&mut with("advertise=0.0.0.0:9092".into()), "--advertise").await;
    refused(&mut with("advertise=OTHER://host:9092".into()), "no such listener").await;
}

#[tokio::test]
async fn a_data_directory_and_a_prefix_each_have_one_owner() {
    let mut owner = Broker::started(&[]).await;
    let mut second = Broker::new(&[]);
    std::os::unix::fs::symlink(owner.data_dir(), second.data_dir()).unwrap();
    refused(&mut second, "locked by another broker").await;

    let store = format!("store={}", owner.data_dir().join("bucket").display());
    refused(&mut with(store.clone()), "this empty data directory is not part of").await;
    let mut foreign = Broker::started(&[]).await;
    foreign.stop().await;
    foreign.settings = vec![store];
    refused(&mut foreign, "but the data directory to cluster").await;

    owner.stop().await;
    owner.settings = vec!["node.id=2".into()];
    refused(&mut owner, "belongs to node 1").await;
    owner.settings = vec!["store=elsewhere".into()];
    refused(&mut owner, "it has no marker").await;
    owner.settings.clear();
    fs::remove_dir_all(owner.data_dir().join("raft")).unwrap();
    refused(&mut owner, "this empty data directory is not part of").await;
}

#[tokio::test]
async fn a_broker_that_does_not_belong_in_a_cluster() {
    let mut cluster = Cluster::started(2, &["cluster.secret=right"]).await;
    let elsewhere = Broker::started(&[]).await;
    let foreign_store = format!("store={}", elsewhere.data_dir().join("bucket").display());
    let cases = [
        ("node.id=1", "node id 1 is already in use"),
        ("cluster.secret=wrong", "another cluster.secret"),
        ("store=empty", "do not see the same store"),
        (&foreign_store, "different clusters"),
    ];
    cases.iter().for_each(|(setting, _)| cluster.add().settings.push(setting.to_string()));
    let strangers =
        cluster.brokers[2..].iter_mut().zip(cases).map(async |(broker, (_, reason))| {
            let said = broker.refusal().await;
            assert!(said.lines().last().unwrap().contains(reason), "{said}");
        });
    futures::future::join_all(strangers).await;
    cluster.healthy().await;
    assert_eq!(
        cluster.brokers[0].cli_json("cluster status").await["brokers"].as_array().unwrap().len(),
        2
    );
}

#[tokio::test]
async fn probes_and_json_logs() {
    let mut broker = Broker::started(&["logging.format=json"]).await;
    assert_eq!(broker.http("/healthz").await, (200, "ok\n".into()));
    assert_eq!(broker.metric("alluvion_live_brokers", &[]).await, 1.0);
    broker.stop().await;
    let lines: Vec<serde_json::Value> =
        broker.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (&lines[0]["message"], &lines[0]["address"]),
        (&"ready".into(), &broker.address().into())
    );
}
