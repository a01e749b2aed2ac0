//! Series that name a partition or a group. They are rendered here because a registered gauge would
//! outlive what it names.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use alluvion_metadata::controller::{Cluster, Owner};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::catalog::heading;
use crate::{Inquiry, inquiry::groups, status::NORMAL_LAG_EPOCHS};

const MAX_NAMED_PARTITIONS: usize = 20;
const MAX_GROUP_SERIES: usize = 1000;
/// Longer ids are cut off, and those that begin alike then share a series.
const MAX_GROUP_CHARS: usize = 256;
/// Anyone may scrape, and each look at the groups costs their leaders a round trip.
const KEEP_FOR: Duration = Duration::from_secs(2);
/// The other metrics matter most just when coordinators cannot answer.
const AWAIT_GROUPS_FOR: Duration = Duration::from_secs(1);

/// The partitions that hold collection back, whoever leads them.
pub(super) fn of_collection(cluster: &Cluster) -> String {
    const NAME: &str = "alluvion_collection_lag_epochs";

    let series = cluster.epochs.holds.iter().filter_map(|(group, hold)| {
        let lag =
            Some(cluster.epochs.current.0 - hold.floor.0).filter(|lag| *lag > NORMAL_LAG_EPOCHS)?;
        let Owner::Partition(partition) = cluster.placements.get(group)?.owner else {
            return None;
        };
        // A topic's name has no character that needs escaping.
        let (topic, index) =
            (&cluster.topics.get(&partition.topic)?.descriptor.name, partition.index);
        Some(format!("{NAME}{{topic=\"{topic}\",partition=\"{index}\"}} {lag}\n"))
    });
    heading(NAME) + &series.take(MAX_NAMED_PARTITIONS).collect::<String>()
}

/// The tables that this broker keeps, each with its lag.
pub(super) fn of_tables(tables: &[(alluvion_protocol::table::Status, i64)]) -> String {
    let names = ["lag_records", "rows", "files", "rejected_records", "missed_offsets", "problems"]
        .map(|it| format!("alluvion_table_{it}"));
    let metric = |(at, name): (usize, &String)| {
        let series = tables.iter().map(|(it, lag)| {
            let value =
                [*lag as u64, it.rows, it.files, it.rejected, it.missed, it.problems.len() as u64]
                    [at];
            format!("{name}{{table=\"{}\"}} {value}\n", it.table)
        });
        heading(name) + &series.collect::<String>()
    };
    names.iter().enumerate().map(metric).collect()
}

/// The groups that this broker coordinates, those furthest behind first.
#[derive(Default)]
pub(super) struct GroupLag(Mutex<Option<(Instant, String)>>);

impl GroupLag {
    pub async fn render(&self, inquiry: &Inquiry) -> String {
        let mut kept = self.0.lock().await;
        kept.take_if(|(at, _)| at.elapsed() > KEEP_FOR);
        match &*kept {
            Some((_, text)) => text.clone(),
            None => {
                let text = timeout(AWAIT_GROUPS_FOR, of_groups(inquiry)).await.unwrap_or_default();
                kept.insert((Instant::now(), text)).1.clone()
            }
        }
    }
}

async fn of_groups(inquiry: &Inquiry) -> String {
    const NAME: &str = "alluvion_group_lag_records";
    let Ok(mut groups) = inquiry.groups_here().await else { return String::new() };
    inquiry.add_lag(&mut groups).await;
    let mut lags = BTreeMap::<_, i64>::new();
    for group in &groups {
        for (topic, positions) in &group.topics {
            // A sum that lacked a partition would look like progress.
            let Some(lag) = groups::total_lag(positions) else { continue };
            let sum = lags.entry((format!("{:.MAX_GROUP_CHARS$}", group.name), topic)).or_default();
            *sum = sum.saturating_add(lag);
        }
    }
    let mut lags = Vec::from_iter(lags);
    lags.sort_by_key(|(_, lag)| Reverse(*lag));
    let series = lags.into_iter().take(MAX_GROUP_SERIES).map(|((group, topic), lag)| {
        let group = group.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        format!("{NAME}{{group=\"{group}\",topic=\"{topic}\"}} {lag}\n")
    });
    heading(NAME) + &series.collect::<String>()
}
