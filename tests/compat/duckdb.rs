//! DuckDB reads the files that `alluvion search files` lists.

use alluvion_harness::{Broker, FAST, tool};
use tokio::process::Command;

use super::program::{run, source};
use crate::search::{CREATE, SETTINGS, settled, write_logs};

/// The options of a search, and the same in SQL.
const QUESTIONS: &[(&str, &str)] = &[
    ("--since 0", "true"),
    ("-w value.service=api", r#""value.service" = 'api'"#),
    (
        "-w value.service^=a -w value.http.status=500",
        r#"starts_with("value.service", 'a') AND "value.http.status" = '500'"#,
    ),
    ("-w header.trace^=0a", r#"starts_with(decode("header.trace"), '0a')"#),
    (
        "-w header.trace^=0b",
        "headers[1].key = 'trace' AND starts_with(decode(headers[1].value), '0b')",
    ),
    ("-w key=user-3 --until 3700000", "key = 'user-3' AND epoch_ms(timestamp) < 3700000"),
    ("-w value^={", "value <> '\\xFF'::BLOB"),
    ("-w value.number=2017", "partition = 0 AND \"offset\" = 684"),
];

#[tokio::test]
#[ignore = "needs DuckDB"]
async fn duckdb_gets_the_same_counts_from_the_listed_files() {
    let broker = Broker::started(&[FAST, SETTINGS].concat()).await;
    broker.cli(CREATE).await;
    for round in 0..3 {
        write_logs(&broker, round * 2000..(round + 1) * 2000).await;
    }
    settled(&broker, "logs").await;
    let (list, mut counts) = (broker.folder.path().join("files"), String::new());
    std::fs::write(&list, broker.cli("search files logs").await).unwrap();
    for (options, _) in QUESTIONS {
        counts += &broker.cli(&format!("search logs --count {options}")).await;
    }
    assert!(counts.starts_with("6000\n1200\n") && !counts.contains("\n0\n"), "{counts}");
    let mut duckdb = Command::new(tool("duckdb/bin/python"));
    duckdb.arg(source("python/count_rows.py")).arg(list).args(QUESTIONS.iter().map(|it| it.1));
    assert_eq!(run(&mut duckdb).await, counts);
}
