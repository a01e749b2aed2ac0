//! Runs a group's state machine for openraft, and keeps its snapshots.

use std::{io, sync::Arc};

use alluvion_protocol::{RaftGroupId, envelope::Format};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Applied, Op, StateMachine, Wal,
    agenda::Agenda,
    codec::{self, Position},
    log_store::LogStore,
    types::{LogId, Snapshot, SnapshotMeta, StoredMembership, Types},
};

pub(crate) const SNAPSHOT: Format = Format { magic: *b"ALVS", version: 1 };
/// A snapshot is due once it would free more of the log than both its own size and this.
const MIN_LOG_BYTES: usize = 32 << 10;
/// For a heavy machine, one is also due once it would free this much, and this part of its own size.
const HEAVY_LOG_BYTES: usize = 2 << 20;
const HEAVY_LOG_SHARE: usize = 32;
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// Bytes that leave the state count this much less towards a snapshot. More of them are always on their
/// way out, and each snapshot copies those.
const FREED_DISCOUNT: usize = 16;

pub(crate) type Raft = openraft::Raft<Types, Adapter>;

#[derive(Clone)]
struct Snapshots {
    group: RaftGroupId,
    wal: Arc<Wal>,
    /// The last entry of the newest snapshot that is stored or queued.
    newest: Arc<Mutex<Option<LogId>>>,
}

impl Snapshots {
    async fn save(&self, snapshot: Snapshot) {
        let last = snapshot.meta.last_log_id;
        let sealed = SNAPSHOT.seal(&codec::Snapshot::from(snapshot));
        metrics::histogram!("alluvion_raft_snapshot_bytes").record(sealed.len() as f64);
        let written = {
            let mut newest = self.newest.lock();
            // One that was being built must not replace a later one from the leader.
            let ops = if last >= *newest { vec![Op::Snapshot(sealed)] } else { Vec::new() };
            *newest = last.max(*newest);
            self.wal.write(self.group, ops)
        };
        written.await;
    }

    fn load(&self) -> io::Result<Option<Snapshot>> {
        let Some(sealed) = self.wal.disk.snapshot(self.group)? else { return Ok(None) };
        Ok(Some(SNAPSHOT.open::<codec::Snapshot>(&sealed)?.into()))
    }
}

/// Presents a [`StateMachine`] to openraft.
pub(crate) struct Adapter {
    machine: Arc<dyn StateMachine>,
    snapshots: Snapshots,
    log: LogStore,
    agenda: Arc<Agenda>,
    pub applied: watch::Sender<Option<Position>>,
    membership: StoredMembership,
    snapshot_bytes: usize,
    log_bytes: usize,
}

impl Adapter {
    pub async fn open(
        group: RaftGroupId,
        machine: Arc<dyn StateMachine>,
        wal: Arc<Wal>,
        log: LogStore,
        agenda: Arc<Agenda>,
    ) -> io::Result<Self> {
        let mut adapter = Self {
            machine,
            log,
            snapshots: Snapshots { group, wal, newest: Default::default() },
            agenda,
            applied: watch::Sender::new(None),
            membership: Default::default(),
            snapshot_bytes: 0,
            log_bytes: 0,
        };
        if let Some(snapshot) = adapter.snapshots.load()? {
            *adapter.snapshots.newest.lock() = snapshot.meta.last_log_id;
            adapter.restore(snapshot).await?;
        }
        Ok(adapter)
    }

    async fn restore(&mut self, Snapshot { meta, snapshot }: Snapshot) -> io::Result<()> {
        (self.snapshot_bytes, self.log_bytes) = (snapshot.len(), 0);
        let machine = self.machine.clone();
        self.agenda.runtime.blocking(move || machine.restore(&snapshot)).await?;
        self.membership = meta.last_membership;
        self.applied.send_replace(meta.last_log_id.map(Into::into));
        Ok(())
    }

    async fn apply_command(&self, index: u64, command: Bytes) -> io::Result<Applied> {
        if !self.machine.is_heavy() {
            return self.machine.apply(index, &command);
        }
        let machine = self.machine.clone();
        self.agenda.runtime.blocking(move || machine.apply(index, &command)).await
    }

    fn is_snapshot_due(&self) -> bool {
        let is_long = self.log_bytes > HEAVY_LOG_BYTES.max(self.snapshot_bytes / HEAVY_LOG_SHARE);
        self.log_bytes > self.snapshot_bytes.max(MIN_LOG_BYTES)
            || (is_long && self.machine.is_heavy())
    }

    fn last_applied(&self) -> Option<LogId> {
        self.applied.borrow().map(Into::into)
    }

    fn checked<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.agenda.fail(self.snapshots.group, error))
    }
}

impl RaftStateMachine<Types> for Adapter {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.last_applied(), self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + openraft::OptionalSend,
    {
        let group = self.snapshots.group;
        let (mut trim_log, mut reshaped) = (false, false);
        while let Some((entry, responder)) = entries.try_next().await? {
            let position = Position::from(entry.log_id);
            self.log_bytes += ENTRY_OVERHEAD_BYTES;
            let mut reply = Bytes::new();
            match entry.payload {
                EntryPayload::Blank => {
                    self.machine.begin_term(position.term);
                    reshaped = true;
                }
                EntryPayload::Membership(membership) => {
                    self.membership = StoredMembership::new(Some(entry.log_id), membership);
                    reshaped = true;
                }
                EntryPayload::Normal(command) => {
                    let applied = self.apply_command(position.index, command.0.clone()).await;
                    let applied = self.checked(applied)?;
                    self.log_bytes += command.0.len().saturating_sub(applied.kept_bytes);
                    self.log_bytes += applied.freed_bytes / FREED_DISCOUNT;
                    self.snapshot_bytes = (self.snapshot_bytes + applied.kept_bytes)
                        .saturating_sub(applied.freed_bytes);
                    trim_log |= applied.trim_log;
                    reply = applied.reply;
                }
            }
            self.applied.send_replace(Some(position));
            if let Some(responder) = responder {
                responder.send(reply);
            }
        }
        self.last_applied().inspect(|last| self.log.forget_applied(last.index));
        if trim_log || self.is_snapshot_due() {
            self.agenda.snapshot(group);
        }
        if reshaped {
            self.agenda.now(group);
        } else {
            self.agenda.soon(group);
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let machine = self.machine.clone();
        let state = self.agenda.runtime.blocking(move || machine.snapshot()).await;
        let meta = SnapshotMeta {
            last_log_id: self.last_applied(),
            last_membership: self.membership.clone(),
        };
        let snapshot = self.checked(state).ok().map(|snapshot| Snapshot { meta, snapshot });
        self.snapshot_bytes = snapshot.as_ref().map_or(0, |snapshot| snapshot.snapshot.len());
        self.log_bytes = 0;
        Builder { snapshot, snapshots: self.snapshots.clone() }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, snapshot: Bytes) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot };
        self.snapshots.save(snapshot.clone()).await;
        let restored = self.restore(snapshot).await;
        self.agenda.now(self.snapshots.group);
        self.checked(restored)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.checked(self.snapshots.load())
    }
}

pub(crate) struct Builder {
    snapshot: Option<Snapshot>,
    snapshots: Snapshots,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.snapshot.clone().ok_or_else(|| io::Error::other("no state to save"))?;
        self.snapshots.save(snapshot.clone()).await;
        Ok(snapshot)
    }
}
