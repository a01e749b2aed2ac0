//! `alluvion group`.

mod describe;
mod protocols;
mod reset;

use alluvion_client::only;
use std::collections::BTreeSet;

use alluvion_client::{Client, check};
use anyhow::Context;
use clap::Subcommand;
use kafka_protocol::{
    ResponseError::{self, GroupIdNotFound, NonEmptyGroup},
    messages::{DeleteGroupsRequest, ListGroupsRequest},
};
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    offsets::Coordinator,
    output::{Output, table},
    retry::Retry,
};
use describe::{Bounds, describe};

#[derive(Subcommand)]
pub enum Command {
    /// List the groups, with how far behind each is.
    List,
    /// Show a group's members, offsets and lag.
    Describe {
        /// The group's id.
        group: String,
    },
    /// Move the offsets of a group that has no members.
    ResetOffsets(reset::Reset),
    /// Delete a group that has no members, and its offsets.
    Delete {
        /// The group's id.
        group: String,
        #[command(flatten)]
        confirm: Confirm,
    },
}

impl Command {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        // A coordinator that is moving is waited for; a cluster that cannot be reached is not.
        client.any().await?;
        match &self {
            Self::ResetOffsets(reset) => reset.confirm()?,
            Self::Delete { group, confirm } => {
                confirm.ask(&format!("delete group {group:?} and its offsets"))?
            }
            Self::List | Self::Describe { .. } => {}
        }
        let mut retry = Retry::default();
        let (value, text) = loop {
            match self.attempt(&mut client).await {
                Ok(done) => break done,
                Err(error) => retry.after(error).await?,
            }
        };
        output.show(&value, || text)
    }

    async fn attempt(&self, client: &mut Client) -> anyhow::Result<(Value, String)> {
        match self {
            Self::List => {
                let groups = list(client).await?;
                let text = table(&groups, &["group", "type", "state", "members", "lag"]);
                Ok((groups, text))
            }
            Self::Describe { group } => {
                let described = describe(client, group, &mut Bounds::new()).await?;
                let members = ["member", "instance", "client", "host", "partitions"];
                let partitions = ["topic", "partition", "offset", "end_offset", "lag", "member"];
                let text = [
                    table(&json!([described]), &["group", "type", "state", "assignor", "lag"]),
                    table(&described["members"], &members),
                    table(&described["partitions"], &partitions),
                ];
                Ok((described, text.join("\n")))
            }
            Self::ResetOffsets(reset) => reset.run(client).await,
            Self::Delete { group, .. } => {
                let mut coordinator = Coordinator::find(client, group).await?;
                let request =
                    DeleteGroupsRequest::default().with_groups_names(vec![coordinator.group]);
                let result =
                    only(coordinator.connection.call(2, &request).await?.results, "group")?;
                let context = match ResponseError::try_from_code(result.error_code) {
                    Some(GroupIdNotFound) => format!("group {group:?} does not exist"),
                    Some(NonEmptyGroup) => format!("group {group:?} has members; stop them first"),
                    _ => format!("cannot delete {group:?}"),
                };
                check(result.error_code, None).context(context)?;
                Ok((json!({ "group": group, "deleted": true }), format!("deleted {group}\n")))
            }
        }
    }
}

async fn list(client: &mut Client) -> anyhow::Result<Value> {
    let mut names = BTreeSet::new();
    for broker in client.metadata(Some(&[]), false).await?.brokers {
        let listed =
            client.to(broker.node_id.0).await?.call(4, &ListGroupsRequest::default()).await?;
        check(listed.error_code, None)?;
        names.extend(listed.groups.iter().map(|group| group.group_id.to_string()));
    }
    let (mut groups, mut bounds) = (Vec::new(), Bounds::new());
    for name in names {
        let group = match describe(client, &name, &mut bounds).await {
            Err(error) if error.downcast_ref() == Some(&GroupIdNotFound) => continue,
            described => described?,
        };
        let members = group["members"].as_array().map(Vec::len);
        groups.push(json!({
            "group": name,
            "type": group["type"],
            "state": group["state"],
            "members": members,
            "lag": group["lag"],
        }));
    }
    Ok(groups.into())
}
