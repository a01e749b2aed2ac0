//! A mirror's plan and status as text.

use alluvion_protocol::mirror::{Plan, Status};
use alluvion_protocol::plural::counted;
use serde_json::json;

use crate::{
    output::{lines, table},
    progress,
};

pub const COLUMNS: [&str; 6] =
    ["mirror", "from", "state", "lag", "bytes_per_second", "seconds_left"];

pub fn plan(plan: &Plan) -> String {
    let copied = || plan.topics.iter().filter(|it| it.clashes_with.is_none());
    let bytes: Option<u64> = copied().map(|it| it.bytes).sum();
    let size =
        bytes.map(|bytes| format!(" of {} MiB", bytes.div_ceil(1 << 20))).unwrap_or_default();
    let topics = table(
        &json!(plan.topics),
        &["topic", "partitions", "bytes", "clashes_with", "ignored_settings"],
    );
    format!(
        "{topics}\n{}{size}, and {}\n",
        counted(copied().count(), "topic"),
        counted(plan.groups.len(), "group")
    )
}

pub fn bar(status: &Status) -> String {
    let (here, Some(lag)) =
        (status.topics.iter().filter_map(|it| it.offsets).sum::<i64>(), status.lag)
    else {
        return status
            .problems
            .first()
            .map_or("looking at the source".to_owned(), |it| it.replace(char::is_control, " "));
    };
    let left = status.seconds_left.map(|seconds| format!(", {seconds} s left")).unwrap_or_default();
    let bar = if lag == 0 {
        progress::bar(1, 1)
    } else {
        progress::bar(here as u64, (here + lag) as u64)
    };
    format!("{bar} {} to go{left}", counted(lag, "offset"))
}

pub fn status(status: &Status) -> String {
    let topics = table(&json!(status.topics), &["topic", "state", "partitions", "offsets", "lag"]);
    let bar = if status.lag > Some(0) { bar(status) + "\n" } else { String::new() };
    [
        table(&json!([status]), &COLUMNS) + &bar,
        topics + &lines("problem", &status.problems) + &lines("note", &status.notes),
    ]
    .join("\n")
}
