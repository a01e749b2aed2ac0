//! One group's Raft log, as a part of the shared write-ahead log.

use std::{
    collections::VecDeque,
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    sync::Arc,
};

use alluvion_protocol::{RaftGroupId, envelope::Format};
use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    Disk, GroupSpec, Op, ReplicaId, Wal,
    agenda::Agenda,
    codec::{self, Position},
    types::{Entry, LogId, Types, Vote},
};

const HEAD: Format = Format { magic: *b"ALVH", version: 1 };
const ENTRY: Format = Format { magic: *b"ALVE", version: 1 };
/// Roughly the most that one replication request carries.
const MAX_SEND_BYTES: usize = 1 << 20;
/// Entries that are on disk stay in memory until they are applied, up to this much. To read one back would
/// block a thread that serves requests.
const UNAPPLIED_BYTES: usize = 4 << 20;
const UNAPPLIED_ENTRIES: usize = 64;
/// So many stay after that too, for a follower that is a moment behind, if they are small.
const RECENT_ENTRIES: usize = 2;
const RECENT_ENTRY_BYTES: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    replica_id: ReplicaId,
    vote: Option<codec::Vote>,
    purged: Option<Position>,
    /// The disk cannot drop a suffix until the next append overwrites it. Until then, entries from
    /// this index on do not count.
    truncated_at: Option<u64>,
    committed: Option<Position>,
}

struct State {
    head: Head,
    last: Option<Position>,
    /// The log's newest entries, including all that the disk does not have yet.
    recent: VecDeque<codec::Entry>,
    flushing: usize,
    /// The index after the last entry that has been applied.
    applied: u64,
    /// A change of members whose commit has yet to be stored. Without that, a replica that restarts could
    /// not tell that the old voters commit nothing more, and a rebuild would wait for an operator.
    uncommitted_members: Option<u64>,
}

impl State {
    /// Truncations only shorten `recent`, so its last `flushing` entries cover those that are not on disk.
    fn shed(&mut self) {
        let mut bytes: usize = self.recent.iter().map(codec::Entry::command_bytes).sum();
        while let Some(flushed) = self.recent.len().checked_sub(self.flushing + 1) {
            let is_applied = self.recent[0].position.index < self.applied;
            let is_spare = flushed >= RECENT_ENTRIES || bytes > RECENT_ENTRIES * RECENT_ENTRY_BYTES;
            if !(is_applied && is_spare || bytes > UNAPPLIED_BYTES || flushed >= UNAPPLIED_ENTRIES)
            {
                break;
            }
            bytes -= self.recent.pop_front().map_or(0, |entry| entry.command_bytes());
        }
    }
}

#[derive(Clone)]
pub(crate) struct LogStore {
    group: RaftGroupId,
    wal: Arc<Wal>,
    agenda: Arc<Agenda>,
    keep_commit: bool,
    state: Arc<Mutex<State>>,
}

fn next_index(position: Option<Position>) -> u64 {
    position.map_or(0, |position| position.index + 1)
}

fn stored_head(disk: &dyn Disk, group: RaftGroupId) -> io::Result<Option<Head>> {
    Ok(disk.head(group).map(|head| HEAD.open(&head)).transpose()?)
}

/// The last entry that the disk has of a group, in its log or in its snapshot.
pub(crate) fn last_stored(disk: &dyn Disk, group: RaftGroupId) -> io::Result<Option<Position>> {
    let Some(head) = stored_head(disk, group)? else { return Ok(None) };
    let stored_end = disk.last_index(group).map_or(0, |last| last + 1);
    let end = stored_end.min(head.truncated_at.unwrap_or(u64::MAX));
    if end <= next_index(head.purged) {
        return Ok(head.purged);
    }
    stored_entry(disk, group, end - 1).map(|entry| Some(entry.position))
}

pub(crate) fn stored_entry(
    disk: &dyn Disk,
    group: RaftGroupId,
    index: u64,
) -> io::Result<codec::Entry> {
    let entries = disk.entries(group, index..index + 1, usize::MAX)?;
    Ok(ENTRY.open(entries.first().ok_or(io::ErrorKind::UnexpectedEof)?)?)
}

/// Leaves a log with no entries, which goes on after a snapshot of `last`.
pub(crate) fn begin_after(replica_id: ReplicaId, last: Position) -> [Op; 2] {
    let vote = Some(Vote::new(last.term, replica_id).into());
    let head = Head { replica_id, vote, purged: Some(last), truncated_at: None, committed: None };
    [Op::Head(HEAD.seal(&head)), Op::Trim(last.index + 1)]
}

impl LogStore {
    /// Opens the log of `replica_id`. A new log of one of the `founders` starts with the entry that
    /// makes them the voters; they all write the same one, so any majority can go ahead.
    pub async fn open(wal: Arc<Wal>, agenda: Arc<Agenda>, spec: &GroupSpec) -> io::Result<Self> {
        let GroupSpec { id: group, replica_id, ref founders, after_term, keep_commit, .. } = *spec;
        let head = match stored_head(&*wal.disk, group)? {
            Some(head) if head.replica_id == replica_id => head,
            stored => {
                if stored.is_some() {
                    wal.write(group, vec![Op::Remove]).await;
                }
                let vote = (after_term > 0).then(|| Vote::new(after_term, replica_id).into());
                let head =
                    Head { replica_id, vote, purged: None, truncated_at: None, committed: None };
                let mut ops = vec![Op::Head(HEAD.seal(&head))];
                if founders.contains(&replica_id) {
                    let voters = vec![founders.iter().copied().collect()];
                    let payload = codec::Payload::Membership(codec::Membership {
                        voters,
                        learners: Vec::new(),
                    });
                    let entry = codec::Entry { position: Position { term: 0, index: 0 }, payload };
                    ops.push(Op::Append(0, vec![ENTRY.seal(&entry)]));
                }
                wal.write(group, ops).await;
                head
            }
        };
        // The disk may have forgotten a trim, and would then keep those entries for good.
        let first = next_index(head.purged);
        if !wal.disk.entries(group, 0..first, 1)?.is_empty() {
            drop(wal.write(group, vec![Op::Trim(first)]));
        }
        let last = last_stored(&*wal.disk, group)?;
        let state = State {
            head,
            last,
            recent: VecDeque::new(),
            flushing: 0,
            applied: 0,
            uncommitted_members: None,
        };
        Ok(Self { group, wal, agenda, keep_commit, state: Arc::new(Mutex::new(state)) })
    }

    pub fn forget_applied(&self, index: u64) {
        let mut state = self.state.lock();
        state.applied = index + 1;
        state.shed();
    }

    fn read(&self, range: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        // Held while the disk is read, so that a truncation cannot come between the two halves.
        let state = self.state.lock();
        let start = range.start.max(next_index(state.head.purged));
        let end = range.end.min(next_index(state.last));
        let disk_end = state.recent.front().map_or(end, |entry| entry.position.index.min(end));
        let mut entries = Vec::new();
        if start < disk_end {
            let stored = self.wal.disk.entries(self.group, start..disk_end, max_bytes);
            let stored = stored.and_then(|stored| {
                stored.iter().map(|entry| Ok(ENTRY.open::<codec::Entry>(entry)?)).collect()
            });
            entries = stored.inspect_err(|error| self.agenda.fail(self.group, error))?;
        }
        let mut bytes = 0;
        if entries.last().is_none_or(|last: &codec::Entry| last.position.index + 1 == disk_end) {
            let recent =
                state.recent.iter().filter(|entry| (start..end).contains(&entry.position.index));
            entries.extend(recent.cloned().take_while(|entry| {
                let fits = bytes < max_bytes;
                bytes += entry.command_bytes();
                fits
            }));
        }
        Ok(entries.into_iter().map(Into::into).collect())
    }

    /// Changes the head, and queues it behind every earlier write of this group.
    fn update(
        &self,
        extra: Option<Op>,
        change: impl FnOnce(&mut State),
    ) -> impl Future<Output = ()> {
        let mut state = self.state.lock();
        change(&mut state);
        let ops = [Op::Head(HEAD.seal(&state.head))].into_iter().chain(extra);
        self.wal.write(self.group, ops.collect())
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + openraft::OptionalSend,
    {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, MAX_SEND_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.state.lock().head.vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.state.lock();
        let last_purged_log_id = state.head.purged.map(Into::into);
        Ok(LogState { last_purged_log_id, last_log_id: state.last.map(Into::into) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.update(None, |state| state.head.vote = Some((*vote).into())).await;
        self.agenda.now(self.group);
        Ok(())
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        let is_committed = |index: &mut u64| committed.is_some_and(|it| it.index >= *index);
        let has_new_members = self.state.lock().uncommitted_members.take_if(is_committed).is_some();
        if self.keep_commit || has_new_members {
            drop(self.update(None, |state| state.head.committed = committed.map(Into::into)));
        }
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.state.lock().head.committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + openraft::OptionalSend,
    {
        let entries: Vec<codec::Entry> = entries.into_iter().map(Into::into).collect();
        let mut state = self.state.lock();
        let mut ops = Vec::new();
        if let (Some(first), Some(last)) = (entries.first(), entries.last()) {
            if state.head.truncated_at.take().is_some() {
                ops.push(Op::Head(HEAD.seal(&state.head)));
            }
            // The disk may forget a trim that no entry follows, and would then refuse the gap.
            if state.head.purged.is_some_and(|purged| purged.index + 1 == first.position.index) {
                ops.push(Op::Trim(first.position.index));
            }
            let sealed = entries.iter().map(|entry| ENTRY.seal(entry));
            ops.push(Op::Append(first.position.index, sealed.collect()));
            state.last = Some(last.position);
        }
        let members =
            entries.iter().rfind(|it| matches!(it.payload, codec::Payload::Membership(_)));
        state.uncommitted_members =
            members.map(|it| it.position.index).or(state.uncommitted_members);
        let count = entries.len();
        state.flushing += count;
        state.recent.extend(entries);
        let (shared, agenda, group) = (self.state.clone(), self.agenda.clone(), self.group);
        self.wal.submit(self.group, ops, move || {
            let mut state = shared.lock();
            state.flushing -= count;
            state.shed();
            drop(state);
            callback.io_completed(Ok(()));
            // Even if nothing comes to be applied.
            agenda.soon(group);
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let last = last.map(Position::from);
        let written = self.update(None, |state| {
            if next_index(last) < next_index(state.last) {
                state.recent.retain(|entry| entry.position.index < next_index(last));
                state.head.truncated_at = Some(next_index(last));
                state.last = last.or(state.head.purged);
            }
        });
        written.await;
        Ok(())
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        let written = self.update(Some(Op::Trim(upto.index + 1)), |state| {
            state.recent.retain(|entry| entry.position.index > upto.index);
            state.head.purged = Some(upto.into());
            if next_index(state.last) <= upto.index + 1 {
                state.last = Some(upto.into());
            }
        });
        // Later writes queue behind this one, so nothing needs to wait for it.
        drop(written);
        Ok(())
    }
}

impl Wal {
    /// Of the newest entry that a group has here, in its log or in its snapshot.
    pub fn last_index(&self, group: RaftGroupId) -> io::Result<u64> {
        Ok(last_stored(&*self.disk, group)?.map_or(0, |last| last.index))
    }
}

#[cfg(test)]
mod tests;
