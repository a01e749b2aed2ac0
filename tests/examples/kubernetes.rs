//! Three brokers with the settings of the Helm chart, which are rolled as Kubernetes would roll them.

use std::{fs, process::Stdio, time::Duration};

use alluvion_harness::{Port, binary, eventually, repository};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command, time::sleep};

use super::{Variables, serve, use_through};
use crate::{compat::program::run, console::client};

/// As Kubernetes gives them to a pod: from the secret, and then in their order.
fn pod_variables(ordinal: usize) -> Variables {
    let secret =
        [("ALLUVION_CLUSTER_SECRET", "secret"), ("ALLUVION_BOOTSTRAP_PASSWORD", "password")];
    let mut variables = Variables::from(secret.map(|(name, value)| (name.into(), value.into())));
    let (manifest, mut last_name) =
        (fs::read_to_string(repository("packaging/kubernetes.yaml")).unwrap(), "");
    for line in manifest.lines().map(str::trim) {
        let within = |start| line.strip_prefix(start)?.strip_suffix("\" }");
        last_name = line.strip_prefix("- name: ").unwrap_or(last_name);
        if let Some(field) = within("fieldRef: { fieldPath: \"") {
            let value = match field {
                "metadata.labels['apps.kubernetes.io/pod-index']" => ordinal.to_string(),
                "metadata.labels['topology.kubernetes.io/zone']" => format!("zone-{ordinal}"),
                "metadata.namespace" => "test".to_owned(),
                _ => panic!("a pod has no {field}"),
            };
            variables.insert(last_name.to_owned(), value);
        } else if let Some((name, value)) =
            within("- { name: ").and_then(|it| it.split_once(", value: \""))
        {
            let expand = |text: String, (name, value): (&String, &String)| {
                text.replace(&format!("$({name})"), value)
            };
            variables.insert(name.to_owned(), variables.iter().fold(value.to_owned(), expand));
        }
    }
    variables
}

fn cli(port: &Port, words: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(words.split(' ')).args([
        "--sasl-user",
        "admin",
        "--bootstrap-server",
        &port.to_string(),
    ]);
    command.env_clear().env("ALLUVION_SASL_PASSWORD", "password").kill_on_drop(true);
    command
}

#[tokio::test]
async fn the_charts_brokers_form_a_cluster_in_zones_and_survive_a_rollout_under_load() {
    let (folder, ports) =
        (TempDir::new().unwrap(), [(); 3].map(|()| [(); 3].map(|()| Port::reserve())));
    let of = |host: String, pod: usize| {
        [9092, 9093, 9644].map(|port| format!("{host}:{port}")).into_iter().zip(&ports[pod])
    };
    let start = |own| {
        let pods =
            (0..3).flat_map(|pod| of(format!("alluvion-{pod}.alluvion-brokers.test.svc"), pod));
        let addresses = Vec::from_iter(pods.chain(of("0.0.0.0".to_owned(), own)));
        serve(folder.path(), pod_variables(own), &addresses)
    };
    let mut brokers = [0, 1, 2].map(start);
    use_through(&ports[2][0], "--sasl-user admin").await;
    let status = async |pod: usize| {
        let printed = run(&mut cli(&ports[pod][0], "cluster status --output json")).await;
        serde_json::from_str::<Value>(&printed).unwrap()
    };
    for (pod, broker) in status(0).await["brokers"].as_array().unwrap().iter().enumerate() {
        assert_eq!(broker["rack"], format!("zone-{pod}"));
        assert_eq!(broker["release"], env!("CARGO_PKG_VERSION"));
    }

    run(&mut cli(
        &ports[0][0],
        "topic create load --partitions 12 --config storage.mode=replicated",
    ))
    .await;
    let mut producer = cli(&ports[0][0], "produce load --key-separator :");
    let mut producer = producer.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let (mut input, mut sent) = (producer.stdin.take().unwrap(), 0);
    let load = async {
        loop {
            // A write this small is whole or not made at all.
            let lines = String::from_iter((sent..sent + 20).map(|it| format!("{it}:{it}\n")));
            input.write_all(lines.as_bytes()).await.unwrap();
            sent += 20;
            sleep(Duration::from_millis(10)).await;
        }
    };
    // From the last to the first, and each as soon as the one before is ready.
    let rollout = async {
        for pod in [2, 1, 0] {
            kill_process(Pid::from_raw(brokers[pod].id().unwrap() as i32).unwrap(), Signal::TERM)
                .unwrap();
            assert!(brokers[pod].wait().await.unwrap().success());
            brokers[pod] = start(pod);
            let get =
                async |path| client().get(format!("http://{}/{path}", ports[pod][2])).send().await;
            eventually("it is ready", async || {
                get("readyz").await.is_ok_and(|it| it.status() == 200)
            })
            .await;
            let metrics = get("metrics").await.unwrap().text().await.unwrap();
            assert!(metrics.contains("\nalluvion_under_replicated_partitions 0\n"), "pod {pod}");
        }
    };
    tokio::select! {
        () = load => {}
        () = rollout => {}
    }
    drop(input);
    assert!(producer.wait().await.unwrap().success());
    let read = run(&mut cli(&ports[1][0], "consume load")).await;
    let mut numbers = Vec::from_iter(read.lines().map(|line| line.parse::<u32>().unwrap()));
    numbers.sort_unstable();
    assert!(sent > 0 && numbers.into_iter().eq(0..sent));
}
