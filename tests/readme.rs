//! The README's first commands, and the manual's links.

use std::{fs, path::Path};

use alluvion_harness::{Port, binary, eventually, repository};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{compat::program::run, console::client};

/// Runs them in an empty folder, on ports of their own, with this `alluvion` as the one installed.
pub async fn follow(readme: &Path, alluvion: &Path) {
    let page = fs::read_to_string(readme).unwrap();
    let mut blocks = page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let (install, serve) = blocks.next().unwrap().split_once('\n').unwrap();
    assert_eq!(install, "cargo install --locked --path cli");
    let (folder, [kafka, peer, admin]) =
        (TempDir::new().unwrap(), [(); 3].map(|()| Port::reserve()));
    let shell = |script: &str| {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", script]).current_dir(&folder).env_clear().kill_on_drop(true);
        shell.env("PATH", alluvion.parent().unwrap()).env("ALLUVION_LOGGING_LEVEL", "warn");
        for (name, port) in [
            ("LISTEN", &kafka),
            ("BOOTSTRAP_SERVER", &kafka),
            ("PEER_LISTEN", &peer),
            ("ADMIN_LISTEN", &admin),
        ] {
            shell.env(format!("ALLUVION_{name}"), port.to_string());
        }
        shell
    };
    let _broker = shell(&format!("exec {serve}")).spawn().unwrap();
    let get = async |path| client().get(format!("http://{admin}{path}")).send().await?.text().await;
    eventually("it is ready", async || get("/readyz").await.is_ok_and(|it| it == "ready\n")).await;
    let printed = run(&mut shell(blocks.next().unwrap())).await;
    assert!(printed.contains("wrote 1 record to events\nhello\nTOPIC "), "{printed}");
    let described = run(&mut shell(blocks.next().unwrap())).await;
    assert!(described.contains("SELECT * FROM lake.alluvion.\"events\""), "{described}");
    assert!(get("/").await.unwrap().contains("<title>Alluvion</title>"));
    assert!(get("/api/records?name=events&partition=0").await.unwrap().contains("hello"));
}

#[tokio::test]
async fn its_commands_work() {
    follow(&repository("README.md"), &binary()).await;
}

#[test]
fn it_lists_every_page_and_all_links_lead_somewhere() {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_else(|_| panic!("{path:?}"));
    let mut pages =
        Vec::from_iter(fs::read_dir(repository("docs")).unwrap().map(|it| it.unwrap().path()));
    pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
    pages.extend(["CONTRIBUTING.md", "CHANGELOG.md"].map(repository));
    let readme = repository("README.md");
    for name in pages.iter().map(|page| page.file_name().unwrap().display()) {
        assert!(read(&readme).contains(&format!("{name})")), "the README does not list {name}");
    }
    for page in pages.iter().chain([&readme]) {
        let text = read(page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_it = |line: &str| {
                let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                title.replace(|it: char| !it.is_alphanumeric() && it != '-', "") == anchor
            };
            let is_there =
                target.exists() && (anchor.is_empty() || read(&target).lines().any(is_it));
            assert!(is_there, "{} links to {link}", page.display());
        }
    }
}
