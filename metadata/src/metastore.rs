//! One partition of the metastore's topic: which L1 files exist, and which offsets lie where.

mod adopt;
mod apply;
pub mod fragments;
mod import;
mod keys;
mod lookup;
mod remove;
mod snapshot;
mod transaction;
mod values;

use std::{
    collections::BTreeMap,
    io,
    sync::atomic::{AtomicU64, Ordering},
};

use alluvion_protocol::{
    Incarnation, Offset, PartitionId, Shard, TopicId,
    envelope::{self, List},
};
use alluvion_replication::{Applied, Machine, Returns, StateMachine};
use alluvion_storage::{
    l0::WriterId,
    l1::{Extent, L1Id},
};
use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::{
    checkpoints::{Tracked, Written},
    partition::{Aborted, Log},
    view::View,
};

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
    /// From version 2: as `Commit`, for a mirror. Each [`ResumeState`] is whole, and a partition that is
    /// sealed takes no extent. Answered for each extent, with its partition's state if it is live.
    Import {
        file: L1Id,
        extents: Vec<(Extent, ResumeState, Vec<Aborted>)>,
        returns: Returns<Vec<Option<L1State>>>,
    },
    /// From version 2: ends a partition's imports for good, unless it has an open transaction. Answered with
    /// whether it is sealed.
    Seal(PartitionId, Returns<bool>),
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
    /// From version 2: whether any of these partitions is sealed.
    Sealed(Vec<PartitionId>, Returns<bool>),
    /// From version 2: for each partition, the offsets in L1 whose transactions have also ended in L1.
    Stable(Vec<PartitionId>, Returns<Vec<std::ops::Range<Offset>>>),
}

impl Machine for Metastore {
    type Command = Command;
    type Reply = ();
    type Query = Query;
}

pub struct Metastore {
    pub shard: Shard,
    /// Readers and the one writer each work on a clone, so that none waits for another.
    state: RwLock<State>,
    /// Whether every broker that may be sent a snapshot reads one of pages.
    is_at_version_2: Box<dyn Fn() -> bool + Send + Sync>,
    /// The last entry that deleted records or sealed a partition, which a restore should not undo.
    last_deletion: AtomicU64,
}

#[derive(Clone)]
struct State {
    head: Head,
    view: View,
    /// Once set, the empty view must not be taken for the truth by work that is still under way.
    is_cleared: bool,
}

impl Metastore {
    pub fn new(
        shard: Shard,
        view: View,
        is_at_version_2: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let state = RwLock::new(State { head: Head::default(), view, is_cleared: false });
        let (is_at_version_2, last_deletion) = (Box::new(is_at_version_2), AtomicU64::new(0));
        Self { shard, state, is_at_version_2, last_deletion }
    }

    /// One in memory, to read a checkpoint's records with.
    pub fn of_records(shard: Shard, records: &BTreeMap<Bytes, Bytes>) -> io::Result<Self> {
        let pairs = records.iter().map(|(key, value)| Ok((key.clone(), value.clone())));
        Ok(Self::new(shard, View::in_memory().of_pairs(pairs)?, || false))
    }

    /// For one in memory: takes in a checkpoint's changes.
    pub fn follow(&self, changes: BTreeMap<Bytes, Option<Bytes>>) -> io::Result<()> {
        let mut state = self.current();
        state.view.write(changes)?;
        self.publish(state);
        Ok(())
    }

    pub fn head(&self) -> Head {
        self.state.read().head
    }

    pub fn last_deletion(&self) -> u64 {
        self.last_deletion.load(Ordering::Relaxed)
    }

    fn current(&self) -> State {
        self.state.read().clone()
    }

    /// The old state's pages are freed after the lock is.
    fn publish(&self, state: State) {
        let _old = std::mem::replace(&mut *self.state.write(), state);
    }

    /// Reads one state of this replica, which may be behind.
    pub fn look<T>(&self, look: impl FnOnce(&Transaction<'_>) -> io::Result<T>) -> io::Result<T> {
        self.look_with_head(|_, transaction| look(transaction))
    }

    fn look_with_head<T>(
        &self,
        look: impl FnOnce(Head, &Transaction<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let State { head, view, is_cleared } = self.current();
        if is_cleared {
            return Err(io::Error::other("the metastore's replica has moved to another broker"));
        }
        look(head, &Transaction::new(self.shard, &view))
    }

    /// Makes the changes of the entry at `index`. Calls must not overlap.
    fn change_at<T>(
        &self,
        index: u64,
        change: impl FnOnce(&mut Head, &mut Transaction<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut state = self.current();
        let mut transaction = Transaction::new(self.shard, &state.view);
        let result = change(&mut state.head, &mut transaction)?;
        let changes = transaction.commit(&mut state.head, index);
        state.view.write(changes)?;
        self.publish(state);
        Ok(result)
    }

    /// The records for the next checkpoint: all of them if its chain wants a full one.
    pub fn capture(&self) -> io::Result<(Head, List)> {
        self.look_with_head(|head, it| Ok((head, it.next_checkpoint(head.checkpoints)?)))
    }

    /// Frees the view of a replica that has moved to another broker.
    pub fn clear(&self) {
        let view = self.current().view.emptied();
        self.publish(State { head: Head::default(), view, is_cleared: true });
    }
}

impl StateMachine for Metastore {
    fn is_heavy(&self) -> bool {
        true
    }

    fn apply(&self, index: u64, command: &[u8]) -> io::Result<Applied> {
        // A snapshot of release 0.1.0 may reflect entries that follow it in the log.
        if index <= self.head().applied {
            return Ok(Bytes::new().into());
        }
        let command = envelope::decode(command)?;
        if let Command::Start(..) | Command::Seal(..) = command {
            self.last_deletion.store(index, Ordering::Relaxed);
        }
        self.change_at(index, |head, it| it.apply(head, index, command)).map(Applied::from)
    }

    fn query(&self, query: &[u8]) -> io::Result<Bytes> {
        let State { head, view, .. } = self.current();
        let transaction = Transaction::new(self.shard, &view);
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
            Query::Sealed(partitions, returns) => {
                let seals = partitions.iter().map(|it| transaction.sealed_at(*it));
                returns.with(&seals.collect::<io::Result<Vec<_>>>()?.iter().any(Option::is_some))
            }
            Query::Stable(partitions, returns) => {
                let ranges = partitions.iter().map(|it| transaction.stable(*it));
                returns.with(&ranges.collect::<io::Result<_>>()?)
            }
            Query::End(partition, returns) => returns.with(&transaction.end(partition)?),
        })
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        let mut state = self.current();
        state.view.flush()?;
        self.publish(state.clone());
        let encode = if (self.is_at_version_2)() { snapshot::of_pages } else { snapshot::of_pairs };
        encode(state.head, &state.view)
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        let (head, view) = snapshot::open(snapshot, &self.current().view)?;
        self.publish(State { head, view, is_cleared: false });
        Ok(())
    }
}

#[cfg(test)]
mod tests;
