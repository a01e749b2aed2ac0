//! `alluvion group reset-offsets`.

use alluvion_client::Client;
use alluvion_protocol::group::Kind;
use anyhow::{Context, anyhow};
use clap::{ArgGroup, Args};
use kafka_protocol::ResponseError::{NonEmptyGroup, UnknownMemberId, UnknownTopicOrPartition};
use serde_json::{Value, json};

use super::protocols::find;
use crate::{
    confirm::Confirm,
    offsets::{Coordinator, EARLIEST, LATEST, Offsets, offsets_at, parse_offset},
    output::table,
    units,
};

#[derive(Args)]
#[command(group = ArgGroup::new("place").required(true))]
pub struct Reset {
    /// The group's id.
    group: String,
    /// The topic whose offsets move.
    #[arg(long, short)]
    topic: String,
    /// Move only this partition's offset. May be repeated.
    #[arg(long, short)]
    partition: Vec<i32>,
    /// To start, end or an offset. One outside a partition becomes its start or its end.
    #[arg(long, group = "place", value_parser = parse_offset)]
    to: Option<i64>,
    /// To the first record from this time on: 2h (ago), 2026-05-01T09:00:00Z, or Unix milliseconds.
    #[arg(long, group = "place", value_name = "TIME", value_parser = units::time)]
    to_time: Option<i64>,
    /// If the group does not exist, create a share group instead of a consumer group.
    #[arg(long)]
    share: bool,
    /// Show the new offsets, and change nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirm: Confirm,
}

impl Reset {
    pub fn confirm(&self) -> anyhow::Result<()> {
        let deed = format!("replace the offsets of {:?} in {:?}", self.group, self.topic);
        if self.dry_run { Ok(()) } else { self.confirm.ask(&deed) }
    }

    pub async fn run(&self, client: &mut Client) -> anyhow::Result<(Value, String)> {
        let topic = client.topic(&self.topic, false).await?;
        let count = topic.partitions.len() as i32;
        if self.partition.iter().any(|partition| !(0..count).contains(partition)) {
            let message = format!("{} has partitions 0 to {}", self.topic, count - 1);
            return Err(anyhow!(UnknownTopicOrPartition).context(message));
        }
        let wanted = |index| self.partition.is_empty() || self.partition.contains(&index);
        let at = async |timestamp| offsets_at(client, &topic, wanted, timestamp).await;
        let (starts, ends) = (at(EARLIEST).await?, at(LATEST).await?);
        let timed = match self.to_time {
            Some(timestamp) => at(timestamp).await?,
            None => Offsets::new(),
        };
        let offsets = starts.iter().zip(ends.values()).map(|((index, start), end)| {
            // No record after a time gives -1, which is also what the end is asked for by.
            let offset = self.to.or(timed.get(index).copied()).filter(|offset| *offset != LATEST);
            (*index, offset.map_or(*end, |offset| offset.min(*end).max(*start)))
        });
        let offsets: Offsets = offsets.collect();

        let mut coordinator = Coordinator::find(client, &self.group).await?;
        let is_share =
            find(&mut coordinator).await?.map_or(self.share, |group| group.kind == Kind::Share);
        let before = match is_share {
            true => coordinator.share_offsets().await?.remove(&self.topic).unwrap_or_default().0,
            false => coordinator.committed().await?.remove(&self.topic).unwrap_or_default(),
        };
        if !self.dry_run {
            let committed = match is_share {
                true => coordinator.set_share_offsets(&self.topic, &offsets).await,
                false => coordinator.commit(None, &self.topic, &offsets).await,
            };
            let has_members = committed.as_ref().is_err_and(|it| {
                matches!(it.downcast_ref(), Some(UnknownMemberId | NonEmptyGroup))
            });
            committed.with_context(|| match has_members {
                true => format!("group {:?} has members; stop them first", self.group),
                false => format!("cannot reset {:?}", self.group),
            })?;
        }
        let rows = offsets.iter().map(|(index, offset)| {
            json!({ "topic": self.topic, "partition": index, "before": before.get(index), "offset": offset })
        });
        let rows: Value = rows.collect();
        let text = table(&rows, &["topic", "partition", "before", "offset"]);
        Ok((rows, if self.dry_run { text + "\nnothing was changed\n" } else { text }))
    }
}
