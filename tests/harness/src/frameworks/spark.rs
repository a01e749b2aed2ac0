//! Spark's Kafka source and sink.

use tempfile::TempDir;

use crate::{Application, repository, tool};

/// Writes `rows` records of 1 KB to each bootstrap address and topic in turn, from one JVM. Each value begins
/// with its row's number. Returns the seconds that each took.
pub async fn write(rows: usize, targets: &[(String, String)]) -> Vec<f64> {
    let (folder, rows) = (TempDir::new().unwrap(), rows.to_string());
    let targets = targets.iter().flat_map(|(bootstrap, topic)| [bootstrap.as_str(), topic]);
    let output =
        run("SparkWrite", folder.path(), &Vec::from_iter([&*rows].into_iter().chain(targets)))
            .await;
    output.lines().filter_map(|line| line.strip_prefix("seconds ")?.parse().ok()).collect()
}

/// Runs a class of `tests/ecosystem` in `folder`, and returns what it has printed.
pub async fn run(class: &str, folder: &std::path::Path, arguments: &[&str]) -> String {
    run_with("spark", class, folder, arguments).await
}

/// The same, on the jars in another folder of `target/tools`.
pub async fn run_with(
    jars: &str,
    class: &str,
    folder: &std::path::Path,
    arguments: &[&str],
) -> String {
    let source = repository(&format!("tests/ecosystem/{class}.java")).display().to_string();
    let opened = ["java.lang", "java.nio", "sun.nio.ch", "sun.util.calendar"]
        .map(|it| format!("--add-opens=java.base/{it}=ALL-UNNAMED"));
    let all = Vec::from_iter(
        opened.iter().chain([&source]).map(String::as_str).chain(arguments.iter().copied()),
    );
    let mut spark = Application::at_full_speed(&[&tool(jars).join("*")], folder, &all);
    assert!(spark.exited().await.success());
    spark.output()
}
