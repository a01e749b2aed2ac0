//! The example settings, and the brokers that the files in `packaging/` describe.

mod kubernetes;

use std::{collections::BTreeMap, fs, path::Path};

use alluvion_config::{Settings, Sources};
use alluvion_harness::{Port, binary, repository};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::compat::program::run;

type Variables = BTreeMap<String, String>;

/// They are only loaded, since most name a cloud.
#[test]
fn each_example_loads_also_as_windows_saves_it() {
    let folder = TempDir::new().unwrap();
    let load =
        |file: &Path| Sources { file: Some(file.into()), ..Default::default() }.load().unwrap();
    for (name, store, logins) in [
        ("local", "alluvion-data/", false),
        ("s3", "s3://", false),
        ("gcs", "gs://", false),
        ("azure", "az://", false),
        ("secured-cluster", "s3://", true),
    ] {
        let file = repository(&format!("config/examples/{name}.toml"));
        let (settings, saved) = (load(&file), folder.path().join(name));
        assert!(settings.store_location().starts_with(store), "{name}");
        assert_eq!(settings.listeners().unwrap()[0].authenticates(), logins, "{name}");
        let text = fs::read_to_string(file).unwrap().replace('\n', "\r\n\r\n");
        fs::write(&saved, format!("\u{feff}# Für Zürich\r\n{text}")).unwrap();
        assert_eq!(load(&saved).given, settings.given);
    }
}

/// Starts a broker in `folder`, which holds its store too, with each of `addresses` moved to loopback.
fn serve(folder: &Path, mut variables: Variables, addresses: &[(String, &Port)]) -> Child {
    variables.retain(|name, _| name.starts_with("ALLUVION_"));
    for (name, value) in &mut variables {
        // The broker would pass over a misspelt one.
        assert!(Settings::ALL.iter().any(|setting| setting.variable() == *name), "{name}");
        addresses.iter().for_each(|(from, to)| *value = value.replace(from, &to.to_string()));
        assert!(!value.contains("0.0.0.0") && !value.contains(".svc"), "{name}={value}");
    }
    let data = format!("data{}", variables.get("ALLUVION_NODE_ID").map_or("", String::as_str));
    let mut command = Command::new(binary());
    command.args([
        "serve",
        "--store",
        "bucket",
        "--data-dir",
        &data,
        "--set",
        "logging.level=error",
    ]);
    command.env_clear().envs(variables).current_dir(folder).kill_on_drop(true).spawn().unwrap()
}

/// Waits for health, and writes and reads a record.
async fn use_through(port: &Port, login: &str) -> String {
    let script = format!(
        "alluvion cluster health --wait --timeout 2m {login} >/dev/null
        echo record | alluvion produce t {login} >/dev/null
        alluvion consume t --count 1 {login} && alluvion cluster status {login}"
    );
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", &script]).env_clear().env("PATH", binary().parent().unwrap());
    shell
        .env("ALLUVION_BOOTSTRAP_SERVER", port.to_string())
        .env("ALLUVION_SASL_PASSWORD", "password");
    let printed = run(&mut shell).await;
    assert!(printed.starts_with("record\n"), "{printed}");
    printed
}

#[tokio::test]
async fn the_broker_of_the_compose_file_serves_both_its_listeners() {
    let file = fs::read_to_string(repository("packaging/compose.yaml")).unwrap();
    let pairs = file.lines().filter_map(|line| line.trim().split_once(": "));
    let variables = pairs.map(|(name, value)| (name.to_owned(), value.replace('"', ""))).collect();
    let (folder, [host, inside, admin, peer]) =
        (TempDir::new().unwrap(), [(); 4].map(|()| Port::reserve()));
    let mut variables: Variables = variables;
    variables.insert("ALLUVION_PEER_LISTEN".to_owned(), peer.to_string());
    let addresses = [
        ("127.0.0.1:9092", &host),
        ("0.0.0.0:9092", &host),
        ("alluvion:19092", &inside),
        ("0.0.0.0:19092", &inside),
        ("0.0.0.0:9644", &admin),
    ];
    let _broker =
        serve(folder.path(), variables, &addresses.map(|(from, to)| (from.to_owned(), to)));
    use_through(&host, "").await;
    use_through(&inside, "").await;
}
