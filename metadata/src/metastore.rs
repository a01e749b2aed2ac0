//! One partition of the metastore's topic: which L1 files exist, and which offsets lie where.

mod apply;
mod keys;
mod transaction;

use std::{io, sync::Arc};

use alluvion_protocol::{Incarnation, LeaderEpoch, Offset, PartitionId, Shard, TopicId, envelope};
use alluvion_replication::{Applied, StateMachine};
use alluvion_storage::{
    l0::{L0Id, WriterId},
    l1::{Extent, L1Id},
};
use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::{
    checkpoints::{Chain, Written},
    partition::{Aborted, Producers},
    view::View,
};
use keys::Key;
use transaction::Transaction;

const EXTENTS_PER_LOOKUP: usize = 32;
const FILES_PER_LOOKUP: usize = 1000;

/// Each is safe to send again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    /// Names files about to be uploaded. Answered with a `Vec<L1Id>`.
    Register {
        incarnation: Incarnation,
        writer: WriterId,
        count: u32,
        now_ms: i64,
    },
    /// Answered with a [`Tip`] for each extent's partition, whether or not the extent was taken.
    Commit {
        file: L1Id,
        extents: Vec<(Extent, Carried, Vec<Aborted>)>,
        now_ms: i64,
        forget_before_ms: i64,
    },
    /// Marks files dead, unless they have been committed.
    Abandon {
        files: Vec<L1Id>,
        now_ms: i64,
    },
    /// Abandons what earlier runs of this writer's broker registered.
    Restarted {
        writer: WriterId,
        now_ms: i64,
    },
    /// Forgets dead files that have been deleted.
    Purge(Vec<L1Id>),
    /// Removes some of a deleted topic's extents. Answered with whether that was all.
    DropTopic {
        topic: TopicId,
        now_ms: i64,
    },
    Checkpointed(Written),
    /// Removes some of the extents that end at or before `start`. Answered with the [`Tip`] if that
    /// was all of them.
    Start {
        partition: PartitionId,
        start: Offset,
        now_ms: i64,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// Consecutive extents, from the one that holds an offset: a `(Tip, Vec<Extent>)`.
    Extents(PartitionId, Offset),
    /// From an offset on, the first extent with a record at or after a time: an `Option<Extent>`.
    Time(PartitionId, i64, Offset),
    /// A `Vec<Tip>`.
    Tips(Vec<PartitionId>),
    /// The [`Head`].
    Head,
    /// Those that end at or after one offset and begin before another: an [`AbortedPage`].
    Aborted(PartitionId, Offset, Offset),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AbortedPage {
    pub tip: Tip,
    pub aborted: Vec<Aborted>,
    /// Where to ask for more.
    pub next: Option<Offset>,
}

/// What outlives the Raft log of an extent's partition, so that a restore can go on from there.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Carried {
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub producers: Producers,
    /// Each recent writer's last L0 object whose batches are in L1, oldest writer first.
    pub sources: Vec<L0Id>,
}

impl Carried {
    /// Enough for every writer whose objects can still be in L0, short of a crash loop.
    const MAX_SOURCES: usize = 32;

    pub fn add_source(&mut self, object: L0Id) {
        self.sources.retain(|source| source.writer != object.writer);
        self.sources.push(object);
        self.sources.drain(..self.sources.len().saturating_sub(Self::MAX_SOURCES));
    }
}

/// Where a partition's L1 ends.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    /// Nothing is kept of what lies wholly before this.
    pub trimmed_offset: Offset,
    pub next_offset: Offset,
    pub bytes: u64,
    pub max_timestamp: Option<i64>,
    /// Counts the rewrites that have removed records.
    pub generation: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileState {
    Registered {
        writer: WriterId,
        at_ms: i64,
    },
    Live {
        extents: u32,
        bytes: u64,
    },
    /// Final. The file may be deleted once a checkpoint reflects entry `index`.
    Dead {
        index: u64,
        at_ms: i64,
    },
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The last entry in the view, written in the same batch as its changes.
    pub applied: u64,
    /// The last entry that changed something which checkpoints hold.
    pub changed: u64,
    pub checkpoints: Chain,
}

pub struct Metastore {
    pub shard: Shard,
    view: Arc<dyn View>,
    /// Taken for writing while the view changes, so that readers of several keys see one state.
    head: RwLock<Head>,
}

impl Metastore {
    pub fn open(shard: Shard, view: Arc<dyn View>) -> io::Result<Self> {
        let head = Transaction::new(shard, &*view).get(Key::Head)?.unwrap_or_default();
        Ok(Self { shard, view, head: RwLock::new(head) })
    }

    pub fn head(&self) -> Head {
        *self.head.read()
    }

    fn transaction(&self) -> Transaction<'_> {
        Transaction::new(self.shard, &*self.view)
    }

    /// Some of the files that are registered or dead.
    pub fn unsettled_files(&self) -> io::Result<Vec<(L1Id, FileState)>> {
        let _head = self.head.read();
        self.transaction().scan(Key::Unsettled(0), Key::Unsettled(u64::MAX), FILES_PER_LOOKUP)
    }

    /// Whether a file has been registered, has died and has been forgotten. An object of that name
    /// is an upload that landed late.
    pub fn is_purged(&self, file: L1Id) -> io::Result<bool> {
        let (_head, transaction) = (self.head.read(), self.transaction());
        let issued = file.number < transaction.get(Key::NextFile)?.unwrap_or(0);
        Ok(issued && transaction.file(file)?.is_none())
    }

    /// The records for the next checkpoint: all of them if its chain wants a full one.
    #[expect(clippy::type_complexity)]
    pub fn capture(&self) -> io::Result<(Head, Vec<(Bytes, Option<Bytes>)>)> {
        let (head, transaction) = (self.head.read(), self.transaction());
        let records = match head.checkpoints.wants_full() {
            true => transaction.all_records()?,
            false => transaction.changed_records()?,
        };
        Ok((*head, records))
    }

    /// Frees the view of a replica that has moved to another broker.
    pub fn clear(&self) -> io::Result<()> {
        let mut head = self.head.write();
        *head = Head::default();
        self.transaction().replace_all(Vec::new())
    }
}

impl StateMachine for Metastore {
    fn apply(&self, index: u64, command: &[u8]) -> io::Result<Applied> {
        let mut head = self.head.write();
        // After a restart the log is replayed from the snapshot, over a view that may be ahead.
        if index <= head.applied {
            return Ok(Bytes::new().into());
        }
        let mut transaction = self.transaction();
        let reply = transaction.apply(&mut head, index, envelope::decode(command)?)?;
        transaction.commit(&mut head, index)?;
        Ok(reply.into())
    }

    fn query(&self, query: &[u8]) -> io::Result<Bytes> {
        let (head, transaction) = (self.head.read(), self.transaction());
        Ok(match envelope::decode(query)? {
            Query::Extents(partition, offset) => {
                let extents = transaction.extents(partition, offset, EXTENTS_PER_LOOKUP)?;
                envelope::encode(&(transaction.tip(partition)?, extents))
            }
            Query::Aborted(partition, from, before) => {
                envelope::encode(&transaction.aborted(partition, from, before)?)
            }
            Query::Time(partition, timestamp, from) => {
                envelope::encode(&transaction.extent_at_time(partition, timestamp, from)?)
            }
            Query::Tips(partitions) => envelope::encode(&transaction.tips(&partitions)?),
            Query::Head => envelope::encode(&*head),
        })
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        let head = self.head.read();
        Ok(envelope::encode(&(*head, self.transaction().dump()?)))
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        let (restored, pairs): (Head, _) = envelope::decode(snapshot)?;
        let mut head = self.head.write();
        if head.applied < restored.applied {
            self.transaction().replace_all(pairs)?;
            *head = restored;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
