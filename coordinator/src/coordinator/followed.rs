//! Offsets that a mirror brings from another cluster. A group takes them only while it has no members.

use alluvion_protocol::PartitionId;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::{Commit, Coordinator, Identity, World};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Followed {
    pub commit: Commit,
    /// What the mirror last brought. An offset goes back only from there, so that what the group has read
    /// here is not undone.
    pub before: Option<i64>,
}

impl Followed {
    fn partition(&self) -> PartitionId {
        PartitionId { topic: self.commit.committed.topic_id, index: self.commit.partition }
    }
}

impl Coordinator {
    /// Returns in how many partitions the group is further on here.
    pub fn follow(
        &mut self,
        world: World<'_>,
        group_id: &str,
        is_share: bool,
        mut all: Vec<Followed>,
    ) -> Result<usize, ResponseError> {
        let (shares, committed, mut ahead) =
            (self.share_offsets(group_id), self.offsets(group_id, None).ok(), 0);
        all.retain(|it| {
            let (Commit { topic, partition, committed: new }, before) = (&it.commit, it.before);
            let old = committed.and_then(|all| all.get(topic)?.get(partition));
            let here = old.map(|old| old.offset).or_else(|| shares.get(&it.partition())?.start);
            let is_ahead = here > Some(new.offset) && here != before;
            ahead += usize::from(is_ahead);
            !is_ahead
                && (here != Some(new.offset) || old.is_some_and(|old| old.metadata != new.metadata))
        });
        match is_share {
            _ if all.is_empty() => {}
            true => {
                let starts = all.iter().map(|it| (it.partition(), it.commit.committed.offset));
                self.alter_share_offsets(world, group_id, starts.collect())
                    .map_err(|it| it.error)?
            }
            false => {
                let commits = all.into_iter().map(|it| it.commit).collect();
                let results =
                    self.commit_offsets(world, group_id, Identity::new("", &None, -1), 0, commits)?;
                results.into_iter().collect::<Result<(), _>>()?
            }
        }
        Ok(ahead)
    }
}
