//! One partition of the metastore's topic: which L1 files exist, and which offsets lie where.

mod adopt;
mod apply;
pub mod fragments;
mod keys;
mod lookup;
mod remove;
mod transaction;
mod values;

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use alluvion_protocol::{Incarnation, Offset, PartitionId, Shard, TopicId, envelope};
use alluvion_replication::{Applied, Machine, Returns, StateMachine};
use alluvion_storage::{
    l0::WriterId,
    l1::{Extent, L1Id},
};
use bytes::Bytes;
use parking_lot::{RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};

use crate::{
    checkpoints::{Records, Tracked, Written},
    partition::{Aborted, Log},
    view::{MemoryView, View},
};
use keys::Key;

pub use adopt::{Adopted, Adoption};
pub use lookup::{AbortedPage, Standing};
pub use remove::Replacement;
pub use transaction::Transaction;
pub use values::{Cleaned, FileState, Head, L1State, Loss, ResumeState};

const EXTENTS_PER_LOOKUP: usize = 32;

/// Each is safe to send again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    /// Names files about to be uploaded.
    Register { incarnation: Incarnation, writer: WriterId, count: u32, returns: Returns<Vec<L1Id>> },
    /// Answered for each extent's partition, whether or not the extent was taken.
    Commit {
        file: L1Id,
        extents: Vec<(Extent, ResumeState, Vec<Aborted>)>,
        forget_before_ms: i64,
        returns: Returns<Vec<L1State>>,
    },
    /// Marks files dead, unless they have been committed.
    Abandon { files: Vec<L1Id> },
    /// Abandons what earlier runs of this writer's broker registered.
    Restarted { writer: WriterId },
    /// Forgets dead files that have been deleted.
    Purge(Vec<L1Id>),
    /// Removes some of a deleted topic's extents. Answered with whether that was all.
    DropTopic { topic: TopicId, returns: Returns<bool> },
    /// `None` says that the series in the bucket is broken.
    Checkpointed(Option<Written>),
    /// Notes that the records before an offset are to go.
    Start(PartitionId, Offset),
    /// Answered with whether each replacement's output is now live.
    Swap { file: L1Id, replacements: Vec<Replacement>, returns: Returns<Vec<bool>> },
    /// Notes how far compaction has come.
    Cleaned(PartitionId, Cleaned),
    /// Notes records whose loss an operator has accepted.
    Lost(Loss),
    /// Some records of the incarnation that is being restored.
    Load(Vec<(Bytes, Bytes)>),
    /// Removes some of the extents that end at or before `start`. Answered with the [`L1State`] if that
    /// was all of them.
    Trim { partition: PartitionId, start: Offset, returns: Returns<Option<L1State>> },
    /// A change to a topic's search fragments.
    Fragments(fragments::Change),
    /// From version 2: an object has this file's key, and nothing here accounts for it. It is never deleted.
    Keep(L1Id),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// Consecutive extents, from the one that holds an offset.
    Extents(PartitionId, Offset, Returns<(L1State, Vec<Extent>)>),
    /// From an offset on, the first extent with a record at or after a time.
    Time(PartitionId, i64, Offset, Returns<Option<Extent>>),
    L1States(Vec<PartitionId>, Returns<Vec<L1State>>),
    Head(Returns<Head>),
    /// The aborted transactions that end at or after one offset, and begin before another.
    Aborted(PartitionId, Offset, Offset, Returns<AbortedPage>),
    Losses(PartitionId, Returns<Vec<Loss>>),
    /// What each file is to this incarnation.
    Standings(Incarnation, Vec<L1Id>, Returns<Vec<Standing>>),
    /// From version 2: the partition's log as it was where its L1 ends.
    End(PartitionId, Returns<(Log, ResumeState)>),
}

impl Machine for Metastore {
    type Command = Command;
    type Reply = ();
    type Query = Query;
}

pub struct Metastore {
    pub shard: Shard,
    view: Arc<dyn View>,
    /// Taken for writing while the view changes, so that readers of several keys see one state.
    head: RwLock<Head>,
    /// Once set, the empty view must not be taken for the truth by work that is still under way.
    is_cleared: AtomicBool,
    /// The last entry that deleted records, which a restore should not bring back.
    last_deletion: AtomicU64,
}

impl Metastore {
    pub fn open(shard: Shard, view: Arc<dyn View>) -> io::Result<Self> {
        let transaction = Transaction::new(shard, &*view);
        let head = match transaction.get(Key::Head)? {
            Some(head) => head,
            None => transaction.replace_all(Vec::new()).map(|()| Head::default())?,
        };
        let (is_cleared, last_deletion) = Default::default();
        Ok(Self { shard, view, head: RwLock::new(head), is_cleared, last_deletion })
    }

    pub fn head(&self) -> Head {
        *self.head.read()
    }

    pub fn last_deletion(&self) -> u64 {
        self.last_deletion.load(Ordering::Relaxed)
    }

    fn transaction(&self) -> Transaction<'_> {
        Transaction::new(self.shard, &*self.view)
    }

    /// One in memory, to read a checkpoint's records with.
    pub fn of_records(shard: Shard, records: &BTreeMap<Bytes, Bytes>) -> io::Result<Self> {
        let metastore = Self::open(shard, Arc::new(MemoryView::default()))?;
        metastore.transaction().replace_all(records.clone().into_iter().collect())?;
        Ok(metastore)
    }

    /// Reads this replica, which may be behind.
    pub fn look<T>(&self, look: impl FnOnce(&Transaction<'_>) -> io::Result<T>) -> io::Result<T> {
        look(&self.read()?.1)
    }

    fn read(&self) -> io::Result<(RwLockReadGuard<'_, Head>, Transaction<'_>)> {
        let head = self.head.read();
        if self.is_cleared.load(Ordering::Relaxed) {
            return Err(io::Error::other("the metastore's replica has moved to another broker"));
        }
        Ok((head, self.transaction()))
    }

    /// The records for the next checkpoint: all of them if its chain wants a full one.
    pub fn capture(&self) -> io::Result<(Head, Records)> {
        let (head, transaction) = self.read()?;
        Ok((*head, transaction.next_checkpoint(head.checkpoints)?))
    }

    /// Frees the view of a replica that has moved to another broker.
    pub fn clear(&self) -> io::Result<()> {
        let mut head = self.head.write();
        *head = Head::default();
        self.is_cleared.store(true, Ordering::Relaxed);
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
        let command = envelope::decode(command)?;
        if let Command::Start(..) = command {
            self.last_deletion.store(index, Ordering::Relaxed);
        }
        let reply = transaction.apply(&mut head, index, command)?;
        transaction.commit(&mut head, index)?;
        Ok(reply.into())
    }

    fn query(&self, query: &[u8]) -> io::Result<Bytes> {
        let (head, transaction) = (self.head.read(), self.transaction());
        Ok(match envelope::decode(query)? {
            Query::Extents(partition, offset, returns) => {
                let extents = transaction.extents(partition, offset, EXTENTS_PER_LOOKUP)?;
                returns.with(&(transaction.l1_state(partition)?, extents))
            }
            Query::Aborted(partition, from, before, returns) => {
                returns.with(&transaction.aborted(partition, from, before)?)
            }
            Query::Time(partition, timestamp, from, returns) => {
                returns.with(&transaction.extent_at_time(partition, timestamp, from)?)
            }
            Query::L1States(partitions, returns) => {
                let l1_states = partitions.iter().map(|it| transaction.l1_state(*it));
                returns.with(&l1_states.collect::<io::Result<_>>()?)
            }
            Query::Losses(partition, returns) => returns.with(&transaction.losses(partition)?),
            Query::Standings(incarnation, files, returns) => {
                let standing = |it: &L1Id| transaction.standing(*it, it.incarnation < incarnation);
                returns.with(&files.iter().map(standing).collect::<io::Result<_>>()?)
            }
            Query::Head(returns) => returns.with(&head),
            Query::End(partition, returns) => returns.with(&transaction.end(partition)?),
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
