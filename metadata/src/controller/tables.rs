//! The Iceberg tables. A table's files are in the bucket, and a commit takes effect here. Readers, retention
//! and collection go only by a commit that a checkpoint has, so that a restore undoes nothing that was seen.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_protocol::{Offset, TableId, TopicId, table::Mode};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Cluster, Refusal};

pub const MAX_TABLES: usize = 10_000;
const MAX_LOST_FILES: usize = 1000;
const REJECTED: &str = "_rejected";

/// A topic has two of Iceberg's tables, which are committed together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Rows,
    Rejects,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Rows, Self::Rejects];
}

/// One side as of a commit.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pointer {
    /// The name of its metadata file.
    pub metadata: String,
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// It counts from 1, and is in the name of each file that was written for it.
    pub version: u64,
    /// For each partition, the next offset to take.
    pub offsets: Vec<Offset>,
    /// How many offsets the topic has deleted before the table took them.
    pub missed: u64,
    /// The starts of the partitions that begin after their offset. What lies before is counted in `missed`, or
    /// is older than the table.
    pub starts: BTreeMap<i32, Offset>,
    pub at_ms: i64,
    /// By [`Side`]. That of the rejects begins with the first one.
    pub sides: [Option<Pointer>; 2],
}

impl Commit {
    pub fn offset(&self, partition: i32) -> Offset {
        self.offsets.get(partition as usize).copied().unwrap_or_default()
    }

    /// Every offset before this one has been taken, or is known to be deleted.
    pub fn settled(&self, partition: i32) -> Offset {
        self.offset(partition).max(self.starts.get(&partition).copied().unwrap_or_default())
    }
}

/// What may be wrong with a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Concern {
    Building,
    Publishing,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    pub topic: TopicId,
    pub mode: Mode,
    pub newest: Commit,
    previous: Commit,
    /// The entry that made the newest commit, or else that created or deleted the table.
    entry: u64,
    /// The data files that an operator has given up.
    pub lost: Vec<String>,
    /// By [`Concern`].
    pub problems: [Option<String>; 2],
}

impl Table {
    pub fn name_of(&self, side: Side) -> String {
        [&self.name, ["", REJECTED][side as usize]].concat()
    }

    /// All its files are under this.
    pub fn folder(&self) -> String {
        format!("tables/{}-{}", &self.name[..self.name.len().min(200)], self.id.0.simple())
    }

    /// A table keeps the mode that it was made with.
    pub fn check_mode(&self, mode: Mode) -> Result<(), String> {
        (self.mode == mode).then_some(()).ok_or_else(|| {
            format!(
                "the table was made with iceberg.mode={}; to change that, set iceberg.enable=false and run `alluvion table delete {}`",
                self.mode.name(),
                self.name
            )
        })
    }

    /// As a checkpoint holds it.
    pub(super) fn recorded(&self) -> Self {
        Self { previous: Commit::default(), entry: 0, problems: Default::default(), ..self.clone() }
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tables {
    pub live: OrdMap<TableId, Arc<Table>>,
    /// Those whose files have yet to go.
    pub deleted: OrdMap<TableId, Arc<Table>>,
    by_name: OrdMap<String, TableId>,
    by_topic: OrdMap<TopicId, TableId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Change {
    Create(TableId, TopicId, Mode),
    /// Takes effect only if it has the next version, and a checkpoint has the one before.
    Commit(TableId, Box<Commit>),
    Note(TableId, Concern, Option<String>),
    GiveUp(TableId, String),
    Delete(TableId),
    /// A deleted table's files have gone.
    Forget(TableId),
    /// A table of the incarnation that is being restored.
    Inherit {
        table: Box<Table>,
        is_deleted: bool,
    },
}

impl Change {
    /// Whether checkpoints hold what it changes.
    pub fn is_recorded(&self) -> bool {
        !matches!(self, Self::Note(..))
    }
}

impl Tables {
    /// Also by the name of its rejects.
    pub fn named(&self, name: &str) -> Option<(&Arc<Table>, Side)> {
        let find = |name| self.live.get(self.by_name.get(name)?);
        let rejects = || Some((find(name.strip_suffix(REJECTED)?)?, Side::Rejects));
        find(name).map(|it| (it, Side::Rows)).or_else(rejects)
    }

    /// Why a topic of this name cannot be given a table.
    pub fn obstacle(&self, name: &str) -> Option<String> {
        match self.named(name).or(self.named(&[name, REJECTED].concat())) {
            Some((other, _)) => Some(format!(
                "its name clashes with another topic's table; `alluvion table delete {}` frees it",
                other.name
            )),
            None => (self.live.len() >= MAX_TABLES)
                .then(|| format!("a cluster holds {MAX_TABLES} tables at most")),
        }
    }

    fn insert(&mut self, table: Table) {
        self.by_name.insert(table.name.clone(), table.id);
        self.by_topic.insert(table.topic, table.id);
        self.live.insert(table.id, Arc::new(table));
    }

    fn edit(&mut self, id: TableId) -> Result<&mut Table, Refusal> {
        self.live.get_mut(&id).map(Arc::make_mut).ok_or(Refusal::Outdated)
    }
}

impl Cluster {
    pub fn table_of(&self, topic: TopicId) -> Option<&Arc<Table>> {
        self.tables.live.get(self.tables.by_topic.get(&topic)?)
    }

    /// Whether a restore would find the table as it is now.
    pub fn is_saved(&self, table: &Table) -> bool {
        self.checkpoints.covers(table.entry)
    }

    /// The newest commit that a checkpoint has.
    pub fn saved<'a>(&self, table: &'a Table) -> &'a Commit {
        if self.checkpoints.index >= table.entry { &table.newest } else { &table.previous }
    }

    pub(super) fn change_table(&mut self, change: Change) -> Result<(), Refusal> {
        let (entry, tables) = (self.applied, &mut self.tables);
        match change {
            Change::Create(id, topic, mode) => {
                let name = &self.topics.get(&topic).ok_or(Refusal::UnknownTopic)?.descriptor.name;
                if tables.obstacle(name).is_some() || tables.deleted.contains_key(&id) {
                    return Err(Refusal::Outdated);
                }
                tables.insert(Table {
                    id,
                    name: name.clone(),
                    topic,
                    mode,
                    entry,
                    ..Table::default()
                });
            }
            Change::Commit(id, commit) => match tables.edit(id)? {
                table if table.newest == *commit => {}
                table
                    if commit.version == table.newest.version + 1
                        && self.checkpoints.index >= table.entry =>
                {
                    (table.previous, table.entry) =
                        (std::mem::replace(&mut table.newest, *commit), entry)
                }
                _ => return Err(Refusal::Outdated),
            },
            Change::Note(id, concern, text) => tables.edit(id)?.problems[concern as usize] = text,
            Change::GiveUp(id, file) => {
                let lost = &mut tables.edit(id)?.lost;
                lost.drain(..lost.len().saturating_sub(MAX_LOST_FILES - 1));
                lost.push(file);
            }
            Change::Delete(id) => {
                if let Some(table) = tables.live.remove(&id) {
                    tables.by_name.remove(&table.name);
                    tables.by_topic.remove(&table.topic);
                    tables.deleted.insert(id, Arc::new(Table { entry, ..table.recorded() }));
                }
            }
            Change::Forget(id) => drop(tables.deleted.remove(&id)),
            Change::Inherit { table, is_deleted } if self.is_restoring => {
                let table = Table { entry, previous: table.newest.clone(), ..*table };
                match is_deleted {
                    true => drop(tables.deleted.insert(table.id, Arc::new(table))),
                    false => tables.insert(table),
                }
            }
            Change::Inherit { .. } => {}
        }
        Ok(())
    }
}
