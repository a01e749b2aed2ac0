//! A partition of the offsets topic: the newest value of each key, on every replica.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use alluvion_metadata::checkpoints::{Chain, Tracked, Written};
use alluvion_protocol::{Offset, envelope, records::Record};
use alluvion_replication::{Applied, Machine, Returns, StateMachine};
use bytes::Bytes;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::{Coordinator, Records, World, journal::Journal};

/// What a record takes beyond its bytes, here and in the leader's coordinator.
const RECORD_OVERHEAD_BYTES: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Applies only to the `version` that its coordinator has seen, which fences every other
    /// coordinator, and any write whose outcome was given up on. The reply says whether it did.
    Write { version: u64, topics_version: u64, records: Records },
    /// Notes the newest checkpoint. `None` says that the series in the bucket is broken.
    Checkpointed(Option<Written>),
    /// Some records of the incarnation that is being restored. No coordinator runs yet.
    Load(Vec<(Bytes, Bytes)>),
    /// From version 2: begins the log that clients read, with the values that there are.
    StartJournal,
}

#[derive(Serialize, Deserialize)]
pub enum Query {
    /// Release 0.1.0 does not answer this.
    Head(Returns<Head>),
}

impl Machine for Store {
    type Command = Command;
    type Reply = bool;
    type Query = Query;
}

#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct Head {
    /// The entry of the last write.
    pub version: u64,
    /// The newest topics that a writer knew. A leader that knew fewer would take a new topic for a
    /// deleted one, and drop its offsets.
    pub topics_version: u64,
    pub checkpoints: Chain,
    bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    head: Head,
    values: BTreeMap<Bytes, Bytes>,
    /// The keys that the last checkpoint lacks the value of, each with the entry that wrote it.
    unsaved: BTreeMap<Bytes, u64>,
    /// If there is one, it follows the rest in a snapshot.
    #[serde(skip)]
    journal: Option<Journal>,
}

#[derive(Default)]
pub struct Store {
    state: RwLock<State>,
    unstored_bytes: AtomicUsize,
    /// The last write that this leader wants checkpointed soon.
    pub urgent_version: AtomicU64,
    on_change: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Store {
    /// Has `tell` called after each change.
    pub fn report_changes(&self, tell: impl Fn() + Send + Sync + 'static) {
        self.on_change.get_or_init(|| Box::new(tell));
    }

    /// The end of the log that clients read. `None` until that has been started.
    pub fn journal_end(&self) -> Option<Offset> {
        self.state.read().journal.as_ref().map(|journal| Offset(journal.end))
    }

    /// Hands that log's records to `take`, until it returns false.
    pub fn read_journal(&self, from: Offset, take: impl FnMut(Record) -> bool) {
        let state = self.state.read();
        state.journal.iter().flat_map(|journal| journal.read(from.0, &state.values)).all(take);
    }

    pub fn head(&self) -> Head {
        self.state.read().head
    }

    /// One with these records, for a group that is founded again at entry `index`.
    pub fn refounded(records: BTreeMap<Bytes, Bytes>, index: u64, head: Head) -> Self {
        let mut state = State { head: Head { bytes: 0, ..head }, ..State::default() };
        state.write(index, records.into_iter().map(|(key, value)| (key, Some(value))).collect());
        Self { state: state.into(), ..Self::default() }
    }

    pub fn records(&self) -> BTreeMap<Bytes, Bytes> {
        self.state.read().values.clone()
    }

    pub fn load(&self, world: World<'_>) -> io::Result<(Head, Coordinator)> {
        let state = self.state.read();
        Ok((state.head, Coordinator::load(&state.values, world)?))
    }

    /// The next checkpoint: all records or the changed ones, as the chain wants.
    pub fn capture(&self) -> io::Result<(Head, envelope::List)> {
        let state = self.state.read();
        Ok((state.head, state.next_checkpoint(state.head.checkpoints)?))
    }

    /// The memory that this partition takes on this broker.
    pub fn used_bytes(&self) -> usize {
        let state = self.state.read();
        let unsaved_bytes = state.unsaved.len() * RECORD_OVERHEAD_BYTES / 2;
        let journal_bytes = state.journal.as_ref().map_or(0, Journal::used_bytes);
        state.head.bytes
            + unsaved_bytes
            + journal_bytes
            + self.unstored_bytes.load(Ordering::Relaxed)
    }

    /// Takes [`Coordinator::unstored_bytes`] into account.
    pub fn set_unstored_bytes(&self, bytes: usize) {
        self.unstored_bytes.store(bytes, Ordering::Relaxed);
    }
}

impl State {
    fn write(&mut self, index: u64, records: Records) {
        for (key, value) in records {
            let size = |value: &Bytes| 2 * (key.len() + value.len()) + RECORD_OVERHEAD_BYTES;
            self.head.bytes += value.as_ref().map_or(0, size);
            let old = match value.clone() {
                Some(value) => self.values.insert(key.clone(), value),
                None => self.values.remove(&key),
            };
            self.head.bytes -= old.as_ref().map_or(0, size);
            if let Some(journal) = &mut self.journal {
                journal.note(&key, old, value.as_ref());
            }
            self.unsaved.insert(key, index);
        }
        self.head.version = index;
    }
}

impl Tracked for State {
    fn all_records(&self) -> impl Iterator<Item = io::Result<(Bytes, Bytes)>> {
        self.values.iter().map(|(key, value)| Ok((key.clone(), value.clone())))
    }

    fn value(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.values.get(key).cloned())
    }

    fn changes(&self) -> io::Result<Vec<(Bytes, u64)>> {
        Ok(self.unsaved.clone().into_iter().collect())
    }

    fn forget_change(&mut self, key: &[u8]) {
        self.unsaved.remove(key);
    }
}

impl StateMachine for Store {
    fn apply(&self, index: u64, command: &[u8]) -> io::Result<Applied> {
        let (command, mut guard) = (envelope::decode(command)?, self.state.write());
        let state = &mut *guard;
        let applies = match command {
            Command::Write { version, .. } if version != state.head.version => false,
            Command::Write { topics_version, records, .. } => {
                state.head.topics_version = state.head.topics_version.max(topics_version);
                state.write(index, records);
                true
            }
            Command::Load(records) => {
                let new = records.into_iter().filter(|(key, _)| !state.values.contains_key(key));
                let records = new.map(|(key, value)| (key, Some(value))).collect();
                state.write(index, records);
                true
            }
            Command::StartJournal => {
                state.journal.get_or_insert_with(|| {
                    let mut journal = Journal::default();
                    state
                        .values
                        .iter()
                        .for_each(|(key, value)| journal.note(key, None, Some(value)));
                    journal
                });
                true
            }
            Command::Checkpointed(written) => {
                let extends = state.head.checkpoints.extend(written);
                state.mark_checkpointed(state.head.checkpoints)?;
                extends
            }
        };
        drop(guard);
        self.on_change.get().inspect(|tell| tell());
        Ok(envelope::encode(&applies).into())
    }

    /// Release 0.1.0 sends an empty query, which asks whether the checkpoints have everything.
    fn query(&self, query: &[u8]) -> io::Result<Bytes> {
        let head = self.head();
        Ok(match envelope::decode(query) {
            Ok(Query::Head(returns)) => returns.with(&head),
            Err(_) => envelope::encode(&head.checkpoints.covers(head.version)),
        })
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        let state = self.state.read();
        Ok(match &state.journal {
            Some(journal) => envelope::encode(&(&*state, journal)),
            None => envelope::encode(&*state),
        })
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        let (state, rest) = envelope::decode_start(snapshot)?;
        let journal = (!rest.is_empty()).then(|| envelope::decode(rest)).transpose()?;
        *self.state.write() = State { journal: journal.map(Journal::indexed), ..state };
        Ok(())
    }
}
