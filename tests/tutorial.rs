//! The tutorial, as it is written.

use std::fs;

use alluvion_harness::{binary, eventually, repository, tool};
use tokio::process::Command;

use crate::{
    compat::program::{run, source},
    readme::{Terminal, blocks},
};

#[tokio::test]
#[ignore = "needs DuckDB; make compat runs it"]
async fn it_goes_from_a_schema_to_a_query() {
    let page = fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    let [serve, create, write, list] = blocks(&page, "sh")[..] else {
        panic!("it has other steps")
    };
    let ([records, rows], [query]) =
        (blocks(&page, "text").try_into().unwrap(), blocks(&page, "sql").try_into().unwrap());
    let terminal = Terminal::new(&binary());
    let _broker = terminal.serve(serve).await;
    terminal.run(create).await;
    assert_eq!(terminal.run(write).await, records);
    let has_no_lag = async || {
        let listed = terminal.run(list).await;
        let [names, values] =
            [0, 1].map(|line| listed.lines().nth(line).unwrap_or_default().split_whitespace());
        names.zip(values).any(|cell| cell == ("LAG", "0"))
    };
    eventually("the table has no lag", has_no_lag).await;
    let mut python = Command::new(tool("tables/bin/python"));
    python
        .env_clear()
        .env("HOME", terminal.folder.path())
        .arg("-B")
        .arg(source("python/tables.py"));
    let query = query.replace("127.0.0.1:9644", &terminal.admin.to_string());
    assert_eq!(run(python.args(["sql", &query])).await, rows);
}
