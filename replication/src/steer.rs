//! Moves a group's membership towards a target, a step at a time.

use std::collections::BTreeSet;

use openraft::{ChangeMembers, EmptyNode, async_runtime::WatchReceiver};
use tokio::time::timeout;

use crate::{Group, ReplicaId, group::COMMIT_TIMEOUT};

pub struct Target {
    /// The preferred leader first.
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
}

impl Group {
    /// Whether the committed membership is `target`, with no change under way.
    pub fn has_members(&self, target: &Target) -> bool {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let membership = metrics.membership_config.membership();
        metrics.membership_config == metrics.committed_membership_config
            && *membership.get_joint_config() == [target.voters.iter().copied().collect()]
            && membership.non_write_voter_ids().collect::<BTreeSet<_>>()
                == target.learners.iter().copied().collect()
    }

    /// Takes the next step, if this replica still leads in `term`. Returns whether `target` has
    /// been reached. New members join as learners, and vote only once they have caught up.
    pub async fn steer(&self, term: u64, target: &Target) -> bool {
        if self.confirm().await.is_err() || self.leading() != Some(term) {
            return false;
        }
        if self.has_members(target) {
            return true;
        }
        let stored = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let membership = stored.membership();
        let members: BTreeSet<ReplicaId> =
            membership.nodes().map(|(replica_id, _)| *replica_id).collect();
        let wanted: BTreeSet<ReplicaId> =
            target.voters.iter().chain(&target.learners).copied().collect();
        // A leader does not remove itself: it hands over, and its successor does.
        let voters: BTreeSet<ReplicaId> =
            target.voters.iter().copied().chain([self.replica_id]).collect();
        let change = match membership.get_joint_config().as_slice() {
            [_, unfinished] => ChangeMembers::ReplaceAllVoters(unfinished.clone()),
            _ if !wanted.is_subset(&members) => ChangeMembers::AddNodes(
                wanted.difference(&members).map(|replica_id| (*replica_id, EmptyNode {})).collect(),
            ),
            [current] if *current != voters => {
                let ready =
                    voters.difference(current).all(|replica_id| self.is_in_sync(*replica_id));
                let in_sync =
                    voters.iter().filter(|replica_id| self.is_in_sync(**replica_id)).count();
                if !ready || 2 * in_sync <= voters.len() {
                    return false;
                }
                ChangeMembers::ReplaceAllVoters(voters)
            }
            _ if !target.voters.contains(&self.replica_id) => {
                if let Some(heir) =
                    target.voters.iter().find(|replica_id| self.is_in_sync(**replica_id))
                {
                    self.transfer(heir.node).await;
                }
                return false;
            }
            _ => ChangeMembers::RemoveNodes(members.difference(&wanted).copied().collect()),
        };
        if let Ok(Err(error)) =
            timeout(COMMIT_TIMEOUT, self.raft.change_membership(change, true)).await
        {
            tracing::debug!(group = %self.id, %error, "a membership change will be tried again");
        }
        false
    }
}
