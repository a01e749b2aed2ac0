//! Spark's Kafka sink.

use tempfile::TempDir;

use crate::{Application, repository, tool};

/// Writes `rows` records of 1 KB to each bootstrap address and topic in turn, from one JVM. Each value begins
/// with its row's number. Returns the seconds that each took.
pub async fn write(rows: usize, targets: &[(String, String)]) -> Vec<f64> {
    let (folder, source) = (TempDir::new().unwrap(), repository("tests/ecosystem/SparkWrite.java"));
    let opened = ["java.lang", "java.nio", "sun.nio.ch"]
        .map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED"));
    let (source, rows) = (source.display().to_string(), rows.to_string());
    let mut arguments = Vec::from_iter(opened.iter().chain([&source, &rows]).map(String::as_str));
    arguments.extend(targets.iter().flat_map(|(bootstrap, topic)| [bootstrap.as_str(), topic]));
    let mut spark =
        Application::at_full_speed(&[&tool("spark").join("*")], folder.path(), &arguments);
    assert!(spark.exited().await.success());
    spark.output().lines().filter_map(|line| line.strip_prefix("seconds ")?.parse().ok()).collect()
}
