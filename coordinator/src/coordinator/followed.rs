//! Offsets that a mirror brings from another cluster. A group takes them only while it has no members.
//! They replace whatever a mirror has brought before, but never undo what the group has read here.

use alluvion_protocol::PartitionId;
use kafka_protocol::ResponseError;

use crate::{Commit, Committed, Coordinator, Identity, World};

fn partition(commit: &Commit) -> PartitionId {
    PartitionId { topic: commit.committed.topic_id, index: commit.partition }
}

impl Coordinator {
    /// Returns in how many partitions the group is further on here.
    pub fn follow(
        &mut self,
        world: World<'_>,
        group_id: &str,
        is_share: bool,
        mut all: Vec<Commit>,
    ) -> Result<usize, ResponseError> {
        let (share, committed, mut ahead) =
            (self.share(group_id).ok(), self.offsets(group_id, None).ok(), 0);
        all.retain(|Commit { topic, partition, committed: new }| {
            let old = committed.and_then(|all| all.get(topic)?.get(partition));
            let kept = share.and_then(|it| it.partitions.get(&(new.topic_id, *partition)));
            let here = old.map(|old| old.offset).or_else(|| Some(kept?.saved.as_ref()?.start));
            let was_read_here = old.is_some_and(|it| it.expires_ms != Committed::FOLLOWED)
                || kept.is_some_and(|it| it.holder.is_some());
            let is_ahead = was_read_here && here > Some(new.offset);
            ahead += usize::from(is_ahead);
            !is_ahead
                && (here != Some(new.offset) || old.is_some_and(|old| old.metadata != new.metadata))
        });
        match is_share {
            _ if all.is_empty() => {}
            true => {
                let starts = all.iter().map(|it| (partition(it), it.committed.offset));
                self.alter_share_offsets(world, group_id, starts.collect())
                    .map_err(|it| it.error)?
            }
            false => {
                all.iter_mut().for_each(|it| it.committed.expires_ms = Committed::FOLLOWED);
                let results =
                    self.commit_offsets(world, group_id, Identity::new("", &None, -1), 0, all)?;
                results.into_iter().collect::<Result<(), _>>()?
            }
        }
        Ok(ahead)
    }
}
