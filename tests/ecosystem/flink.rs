//! Flink's exactly-once sink, which commits a transaction from another process than wrote it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use alluvion_harness::tool;
use tempfile::TempDir;

use super::{
    Application, assert_same, cluster_on_minio, compile, has_open_transaction, lines, read, sorted,
    write,
};

const LINES: usize = 4000;

fn last_checkpoint(folder: &Path) -> PathBuf {
    let all = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let number = |path: &PathBuf| path.to_str()?.rsplit_once("chk-")?.1.parse::<u32>().ok();
    all.filter(|path| path.join("_metadata").exists()).max_by_key(number).unwrap()
}

async fn resumes_its_transaction(naming: &str) {
    let (lines, classes) = (lines(LINES), compile("flink", "FlinkCopy"));
    let (mut cluster, _minio) = cluster_on_minio().await;
    let (bootstrap, folder) = (cluster.bootstrap(), TempDir::new().unwrap());
    cluster.brokers[0].cli("topic create lines --partitions 3").await;
    cluster.brokers[0].cli("topic create copies").await;
    let (class_path, checkpoints) =
        ([&*classes, &tool("flink").join("*")], folder.path().join("checkpoints"));
    let start = |restore: &[&str]| {
        let arguments = ["FlinkCopy", &bootstrap, naming, checkpoints.to_str().unwrap()];
        Application::start(&class_path, folder.path(), &[&arguments, restore].concat())
    };
    write(&bootstrap, "lines", &lines[..LINES / 2]).await;
    let mut first = start(&[]);
    assert_eq!(first.exited().await.code(), Some(9));
    assert!(has_open_transaction(&cluster).await);
    assert_same(&read(&bootstrap, "copies", "%s", None).await, &[]);

    cluster.brokers.iter_mut().for_each(|broker| broker.kill());
    cluster.start().await;
    write(&bootstrap, "lines", &lines[LINES / 2..]).await;
    let mut second = start(&[last_checkpoint(&checkpoints).to_str().unwrap()]);
    second.during(read(&bootstrap, "copies", "", Some(LINES))).await;
    second.kill().await;
    assert_same(&sorted(&read(&bootstrap, "copies", "%s", None).await), &sorted(&lines));
    // What the first process wrote was committed, and not aborted and written again.
    assert_eq!(read(&bootstrap, "copies", "%o", Some(1)).await, ["0"]);
}

#[tokio::test]
#[ignore = "needs MinIO, kcat and Flink; make ecosystem runs it"]
async fn flink_resumes_a_transaction_with_an_id_for_each_checkpoint() {
    resumes_its_transaction("INCREMENTING").await;
}

#[tokio::test]
#[ignore = "needs MinIO, kcat and Flink; make ecosystem runs it"]
async fn flink_resumes_a_transaction_with_a_pool_of_ids() {
    resumes_its_transaction("POOLING").await;
}
