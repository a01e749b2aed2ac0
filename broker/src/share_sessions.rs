//! Share sessions (KIP-932): the partitions that a member of a share group reads from this broker. A session
//! ends with its connection.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use alluvion_protocol::PartitionId;
use kafka_protocol::ResponseError::*;

use crate::failure::Failure;

/// In all sessions together.
const MAX_PARTITIONS: usize = 200_000;
/// The epochs of the requests that open and close a session.
pub(crate) const OPENING: i32 = 0;
pub(crate) const CLOSING: i32 = -1;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Member {
    pub group: Arc<str>,
    pub id: Arc<str>,
}

/// Each with whether no fetch has read it yet.
pub(crate) type Partitions = BTreeMap<PartitionId, bool>;

struct Session {
    next_epoch: i32,
    client: SocketAddr,
    partitions: Partitions,
}

#[derive(Default)]
pub(crate) struct ShareSessions {
    all: BTreeMap<Member, Session>,
    partitions: usize,
}

impl ShareSessions {
    /// It takes the place of any that the member has, whose locks stay.
    pub fn open(
        &mut self,
        member: &Member,
        client: SocketAddr,
        limit: usize,
    ) -> Result<(), Failure> {
        self.close(member);
        if self.all.len() >= limit {
            return Err(Failure::new(
                ShareSessionLimitReached,
                "the broker has reached group.share.max.share.sessions",
            ));
        }
        self.all.insert(
            member.clone(),
            Session { next_epoch: 1, client, partitions: Partitions::new() },
        );
        Ok(())
    }

    /// Checks the epoch of a request that does not open its session.
    pub fn advance(&mut self, member: &Member, epoch: i32) -> Result<(), Failure> {
        match self.all.get_mut(member).ok_or(ShareSessionNotFound)? {
            _ if epoch == CLOSING => {}
            session if epoch == session.next_epoch => {
                session.next_epoch = epoch.checked_add(1).unwrap_or(1)
            }
            _ => return Err(InvalidShareSessionEpoch.into()),
        }
        Ok(())
    }

    /// Adds and drops partitions, and returns all that the session then has. With `reads`, they count as read.
    pub fn update(
        &mut self,
        member: &Member,
        added: impl Iterator<Item = PartitionId>,
        dropped: impl Iterator<Item = PartitionId>,
        reads: bool,
    ) -> Result<Partitions, Failure> {
        let session = self.all.get_mut(member).ok_or(ShareSessionNotFound)?;
        let mut partitions = session.partitions.clone();
        added.for_each(|partition| _ = partitions.entry(partition).or_insert(true));
        dropped.for_each(|partition| _ = partitions.remove(&partition));
        let total = self.partitions - session.partitions.len() + partitions.len();
        if total > MAX_PARTITIONS {
            let message = format!(
                "a broker's share sessions have at most {MAX_PARTITIONS} partitions in all"
            );
            return Err(Failure::new(ShareSessionLimitReached, message));
        }
        self.partitions = total;
        session.partitions =
            partitions.iter().map(|(id, is_new)| (*id, *is_new && !reads)).collect();
        Ok(partitions)
    }

    pub fn close(&mut self, member: &Member) -> Partitions {
        let partitions =
            self.all.remove(member).map(|session| session.partitions).unwrap_or_default();
        self.partitions -= partitions.len();
        partitions
    }

    pub fn opened_by(&self, client: SocketAddr) -> Vec<Member> {
        self.all
            .iter()
            .filter(|(_, it)| it.client == client)
            .map(|(member, _)| member.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sessions_and_their_partitions_have_limits() {
        let (mut sessions, client) = (ShareSessions::default(), "127.0.0.1:1".parse().unwrap());
        let [a, b, c] = ["a", "b", "c"].map(|id| Member { group: "g".into(), id: id.into() });
        let opened =
            [&a, &b, &a, &c].map(|it| sessions.open(it, client, 2).err().map(|it| it.error));
        assert_eq!(opened, [None, None, None, Some(ShareSessionLimitReached)]);
        let partitions = |count: usize| {
            (0..count as i32).map(|index| PartitionId { topic: Default::default(), index })
        };
        assert!(sessions.update(&a, partitions(MAX_PARTITIONS), partitions(0), true).is_ok());
        assert!(sessions.update(&b, partitions(1), partitions(0), true).is_err());
        sessions.close(&a);
        assert!(sessions.update(&b, partitions(1), partitions(0), true).is_ok());
    }
}
