//! `alluvion doctor`.

use alluvion_broker::{Check, Grade};
use alluvion_runtime::Runtime;
use anyhow::ensure;
use serde_json::json;

use crate::{
    output::{Output, print},
    serve::Options,
};

pub async fn run(options: Options, output: Output) -> anyhow::Result<()> {
    let (mut checks, mut printed) = (Vec::new(), Ok(()));
    // The checks go on if printing fails, since the last of them cleans up.
    let mut report = |check: Check| {
        if output == Output::Table && printed.is_ok() {
            let grade = format!("{:?}", check.grade).to_lowercase();
            printed = print(format!("{grade:7}  {:18}  {}\n", check.name, check.detail));
        }
        checks.push(check);
    };
    match options.load() {
        Ok(settings) => alluvion_broker::examine(&settings, &Runtime::system(), &mut report).await,
        Err(error) => report(Check {
            name: "settings".to_owned(),
            grade: Grade::Failed,
            detail: format!("{error:#}"),
        }),
    }
    let printed = printed.and_then(|()| output.show(&json!(checks), String::new));
    let failed = checks.iter().filter(|check| check.grade == Grade::Failed).count();
    ensure!(failed == 0, "{failed} of {} checks failed", checks.len());
    printed
}
