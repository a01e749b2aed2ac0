//! Alluvion as people get it, away from the checkout. `make check-dist` runs these.

use std::fs;

use alluvion_harness::repository;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{compat::program::run, readme};

#[tokio::test]
#[ignore = "needs a release archive; make check-dist runs it"]
async fn the_unpacked_archive_runs_its_readme() {
    let folder = TempDir::new().unwrap();
    let unpack = r#"(cd "$1" && sha256sum --check ./*.sha256) && tar -xzf "$1"/*.tar.gz"#;
    let mut shell = Command::new("sh");
    run(shell.args(["-c", unpack, "sh"]).arg(repository("target/dist")).current_dir(&folder)).await;
    let root = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    readme::follow(&root.join("README.md"), &root.join("bin/alluvion")).await;
}

/// From outside, cargo reads none of the repository's own configuration. The archive has already
/// shown that it builds optimised.
#[tokio::test]
#[ignore = "builds everything again; make check-dist runs it"]
async fn cargo_installs_the_last_commit_from_a_git_url() {
    let (folder, source) = (TempDir::new().unwrap(), repository("").canonicalize().unwrap());
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["install", "--quiet", "--locked", "--debug", "--root", ".", "--git"]);
    cargo.args([&format!("file://{}", source.display()), "alluvion", "--target-dir"]);
    let built = cargo.arg(source.join("target/install")).current_dir(&folder).status().await;
    assert!(built.unwrap().success());
    readme::follow(&source.join("README.md"), &folder.path().join("bin/alluvion")).await;
}
