//! Founding a group again on one replica, when so many of its voters are gone for good that it can
//! never have a quorum. The caller sees to it that only one replica does, and that no other keeps its log.

use std::{collections::BTreeSet, io};

use alluvion_protocol::RaftGroupId;
use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};

use crate::{
    Group, Op, ReplicaId, StateMachine, Wal,
    codec::{self, Payload, Position},
    log_store,
    machine::SNAPSHOT,
    types::{Membership, Snapshot, SnapshotMeta, StoredMembership},
};

/// A term and an index. Of two logs, the one whose last entry has the greater reach is the better.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reach {
    pub term: u64,
    pub index: u64,
}

/// What one replica has of its group.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standing {
    pub replica_id: ReplicaId,
    /// The newest term that it has heard of.
    pub term: u64,
    /// `None` if its log is empty.
    pub last: Option<Reach>,
    /// As its last entries have them, and as the last that it knows to be committed do. Each is two
    /// sets during a change.
    voters: Vec<BTreeSet<ReplicaId>>,
    committed_voters: Vec<BTreeSet<ReplicaId>>,
}

fn has_quorum(voters: &[BTreeSet<ReplicaId>], counts: impl Fn(ReplicaId) -> bool) -> bool {
    let has_majority =
        |set: &BTreeSet<ReplicaId>| 2 * set.iter().filter(|it| counts(**it)).count() > set.len();
    !voters.is_empty() && voters.iter().all(has_majority)
}

impl Standing {
    /// Whether the replicas that are left can have committed nothing without the lost ones' knowledge, nor
    /// the lost ones without theirs.
    pub fn was_in_every_quorum(&self, is_left: impl Fn(ReplicaId) -> bool) -> bool {
        let could_do_without = |voters| has_quorum(voters, |replica_id| !is_left(replica_id));
        self.last.is_some()
            && !could_do_without(&self.voters)
            && !could_do_without(&self.committed_voters)
    }

    pub fn has_quorum(&self, is_left: impl Fn(ReplicaId) -> bool) -> bool {
        has_quorum(&self.voters, is_left)
    }
}

impl Group {
    /// Whether the replicas that are left make a quorum of the voters that this replica knows of.
    pub fn has_quorum(&self, is_left: impl Fn(ReplicaId) -> bool) -> bool {
        let metrics = self.raft.server_metrics();
        has_quorum(
            metrics.borrow_watched().membership_config.membership().get_joint_config(),
            is_left,
        )
    }

    pub fn standing(&self, wal: &Wal) -> io::Result<Standing> {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let last = log_store::last_stored(&*wal.disk, self.id)?;
        Ok(Standing {
            replica_id: self.replica_id,
            term: metrics.vote.leader_id.term,
            last: last.map(|Position { term, index }| Reach { term, index }),
            voters: metrics.membership_config.membership().get_joint_config().clone(),
            committed_voters: metrics
                .committed_membership_config
                .membership()
                .get_joint_config()
                .clone(),
        })
    }
}

impl Wal {
    /// Gives a new `machine` all that the disk has of a group, committed or not. Blocks.
    pub fn replay(&self, group: RaftGroupId, machine: &dyn StateMachine) -> io::Result<()> {
        let mut next = 0;
        if let Some(sealed) = self.disk.snapshot(group)? {
            let Snapshot { meta, snapshot } = SNAPSHOT.open::<codec::Snapshot>(&sealed)?.into();
            machine.restore(&snapshot)?;
            next = meta.last_log_id.map_or(0, |last| last.index + 1);
        }
        let end = log_store::last_stored(&*self.disk, group)?.map_or(0, |last| last.index + 1);
        for index in next..end {
            let entry = log_store::stored_entry(&*self.disk, group, index)?;
            match entry.payload {
                Payload::Blank => machine.begin_term(entry.position.term),
                Payload::Command(command) => drop(machine.apply(index, &command)?),
                Payload::Membership(_) => {}
            }
        }
        Ok(())
    }

    /// In one write, makes `replica_id` the only voter of a group that is stopped here, with `state` as of an
    /// entry that is beyond all that the group has had.
    pub async fn refound(
        &self,
        group: RaftGroupId,
        replica_id: ReplicaId,
        Reach { term, index }: Reach,
        state: Bytes,
    ) {
        let (last, voters) = (Position { term, index }, vec![BTreeSet::from([replica_id])]);
        let last_log_id = Some(last.into());
        let last_membership =
            StoredMembership::new(last_log_id, Membership::new_with_defaults(voters, []));
        let snapshot =
            Snapshot { meta: SnapshotMeta { last_log_id, last_membership }, snapshot: state };
        let snapshot = Op::Snapshot(SNAPSHOT.seal(&codec::Snapshot::from(snapshot)));
        let writes = log_store::begin_after(replica_id, last).into_iter().chain([snapshot]);
        self.write(group, writes.collect()).await;
    }
}
