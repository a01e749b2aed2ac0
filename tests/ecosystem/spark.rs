//! Spark's Kafka sink, with its default settings.

use alluvion_harness::frameworks::spark;

use super::{cluster_on_minio, inline_bytes, read};

const ROWS: usize = 50_000;

#[tokio::test]
#[ignore = "needs MinIO, kcat and Spark; make ecosystem runs it"]
async fn spark_writes_each_row_once_and_is_not_held_back() {
    let (cluster, _minio) = cluster_on_minio().await;
    spark::write(ROWS, &[(cluster.bootstrap(), "rows".to_owned())]).await;
    let values = read(&cluster.bootstrap(), "rows", "%s", None).await;
    let mut numbers = Vec::from_iter(
        values.iter().map(|it| it.split(' ').next().unwrap().parse::<usize>().unwrap()),
    );
    numbers.sort();
    assert!(numbers.into_iter().eq(0..ROWS));
    assert!(inline_bytes(&cluster).await > 900.0 * ROWS as f64);
}
