//! The schema registry's state. It is part of the controller, so every broker can read it, and a checkpoint
//! has each change at once. Its rules are the proposer's: a change applies only to the revision that it has seen.

use std::{ops::Bound, sync::Arc};

use alluvion_protocol::{
    envelope::encode,
    schema::{Kind, Reference},
};
use bytes::Bytes;
use imbl::{OrdMap, OrdSet, ordmap::DiffItem};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Refusal;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub kind: Kind,
    pub text: String,
    pub references: Vec<Reference>,
    /// In JSON.
    pub metadata: Option<String>,
    pub guid: Uuid,
    /// It is the same for schemas that differ only in how they are written.
    pub digest: Uuid,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub id: i32,
    pub is_deleted: bool,
}

/// Of a subject, or of the registry. The texts are Confluent's.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub compatibility: Option<String>,
    pub normalizes: Option<bool>,
    pub mode: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    /// The greatest id that there has ever been.
    LastId,
    Schema(i32),
    Version(String, i32),
    Config(Option<String>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    LastId(i32),
    Schema(Arc<Stored>),
    Version(Version),
    Config(Config),
}

pub type Edit = (Key, Option<Value>);

/// What follows from the entries.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Link {
    /// A GUID or a digest, and its schema's id.
    Names(Uuid, i32),
    /// An id, and a subject's version that has it.
    Uses(i32, String, i32),
    /// A subject's version, and the id of a schema that refers to it.
    Refers(String, i32, i32),
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schemas {
    /// The last entry of the log that changed them.
    pub revision: u64,
    /// Of all subjects, deleted ones too.
    pub version_count: usize,
    /// About what all takes of memory.
    pub bytes: usize,
    entries: OrdMap<Key, Value>,
    links: OrdSet<Link>,
    /// The ids that no checkpoint has with all their versions, each with the last entry that gave it one.
    unsaved: OrdMap<i32, u64>,
}

fn links_of(key: &Key, value: &Value) -> Vec<Link> {
    match (key, value) {
        (Key::Schema(id), Value::Schema(stored)) => {
            let refers = stored
                .references
                .iter()
                .map(|it| Link::Refers(it.subject.clone(), it.version, *id));
            refers.chain([stored.guid, stored.digest].map(|it| Link::Names(it, *id))).collect()
        }
        (Key::Version(subject, number), Value::Version(it)) => {
            vec![Link::Uses(it.id, subject.clone(), *number)]
        }
        _ => Vec::new(),
    }
}

/// About what an entry and its links take of memory.
pub fn weight(key: &Key, value: &Value) -> usize {
    200 + match (key, value) {
        (_, Value::Schema(it)) => {
            let references =
                it.references.iter().map(|it| 150 + it.name.len() + 2 * it.subject.len());
            200 + it.text.len()
                + it.metadata.as_ref().map_or(0, String::len)
                + references.sum::<usize>()
        }
        (Key::Version(subject, _) | Key::Config(Some(subject)), _) => 2 * subject.len(),
        _ => 0,
    }
}

impl Schemas {
    /// Without a `revision` it applies to any, as in a restore.
    pub(super) fn edit(
        &mut self,
        index: u64,
        revision: Option<u64>,
        edits: Vec<Edit>,
    ) -> Result<(), Refusal> {
        if revision.is_some_and(|it| it != self.revision) {
            return Err(Refusal::Outdated);
        }
        for (key, value) in edits {
            if let Some(old) = self.entries.remove(&key) {
                links_of(&key, &old).iter().for_each(|link| drop(self.links.remove(link)));
                self.version_count -= usize::from(matches!(old, Value::Version(_)));
                self.bytes -= weight(&key, &old);
            }
            let Some(value) = value else { continue };
            if let Value::Version(version) = value {
                self.unsaved.insert(version.id, index);
                self.version_count += 1;
            }
            self.links.extend(links_of(&key, &value));
            self.bytes += weight(&key, &value);
            self.entries.insert(key, value);
        }
        self.revision = index;
        Ok(())
    }

    /// A checkpoint has all up to this entry.
    pub(super) fn saved(&mut self, index: u64) {
        self.unsaved =
            self.unsaved.iter().filter(|(_, at)| **at > index).map(|(id, at)| (*id, *at)).collect();
    }

    /// The entry that a checkpoint must have before anyone is told of this id.
    pub fn needs(&self, id: i32) -> u64 {
        self.unsaved.get(&id).copied().unwrap_or(0)
    }

    /// A checkpoint's records for what differs from `base`. It takes time for those alone.
    pub fn changes_since<'a>(
        &'a self,
        base: &'a Self,
    ) -> impl Iterator<Item = (Bytes, Option<Bytes>)> + 'a {
        base.entries.diff(&self.entries).map(|change| {
            let (key, value) = match change {
                DiffItem::Add(key, value) | DiffItem::Update { new: (key, value), .. } => {
                    (key, Some(value))
                }
                DiffItem::Remove(key, _) => (key, None),
            };
            (
                [b"schemas/", &encode(key)[..]].concat().into(),
                value.map(|value| encode(&(key, value))),
            )
        })
    }

    pub fn last_id(&self) -> i32 {
        if let Some(Value::LastId(id)) = self.entries.get(&Key::LastId) { *id } else { 0 }
    }

    pub fn schema(&self, id: i32) -> Option<&Arc<Stored>> {
        if let Value::Schema(stored) = self.entries.get(&Key::Schema(id))? {
            Some(stored)
        } else {
            None
        }
    }

    pub fn version(&self, subject: &str, number: i32) -> Option<Version> {
        let value = self.entries.get(&Key::Version(subject.to_owned(), number))?;
        if let Value::Version(version) = value { Some(*version) } else { None }
    }

    pub fn config(&self, subject: Option<&str>) -> Config {
        let value = self.entries.get(&Key::Config(subject.map(str::to_owned)));
        if let Some(Value::Config(config)) = value { config.clone() } else { Config::default() }
    }

    /// In order, and deleted ones too.
    pub fn versions(
        &self,
        subject: &str,
    ) -> impl DoubleEndedIterator<Item = (i32, Version)> + use<'_> {
        let key = |number| Key::Version(subject.to_owned(), number);
        self.entries.range(key(0)..=key(i32::MAX)).filter_map(|entry| match entry {
            (Key::Version(_, number), Value::Version(version)) => Some((*number, *version)),
            _ => None,
        })
    }

    pub fn latest(&self, subject: &str) -> Option<(i32, Version)> {
        self.versions(subject).rfind(|(_, it)| !it.is_deleted)
    }

    /// In order, and deleted ones too.
    pub fn subjects(&self, prefix: &str) -> impl Iterator<Item = &str> {
        let first_after = |subject: &str, number| {
            let mut later = self.entries.range((
                Bound::Excluded(Key::Version(subject.to_owned(), number)),
                Bound::Unbounded,
            ));
            if let (Key::Version(subject, _), _) = later.next()? {
                Some(subject.as_str())
            } else {
                None
            }
        };
        std::iter::successors(first_after(prefix, 0), move |it| first_after(it, i32::MAX))
            .take_while(move |it| it.starts_with(prefix))
    }

    /// The ids that have this GUID or digest.
    pub fn named(&self, name: Uuid) -> impl Iterator<Item = i32> {
        let links = self.links.range(Link::Names(name, 0)..=Link::Names(name, i32::MAX));
        links.filter_map(|it| if let Link::Names(_, id) = it { Some(*id) } else { None })
    }

    /// The versions that have this id, deleted ones too: of one subject, or of all.
    pub fn uses(&self, id: i32, only: Option<&str>) -> impl Iterator<Item = (&str, i32)> {
        self.links.range(Link::Uses(id, only.unwrap_or_default().to_owned(), 0)..).map_while(
            move |link| match link {
                Link::Uses(it, subject, number)
                    if *it == id && only.is_none_or(|it| it == subject) =>
                {
                    Some((subject.as_str(), *number))
                }
                _ => None,
            },
        )
    }

    /// The same, but not the deleted ones.
    pub fn live_uses(&self, id: i32, only: Option<&str>) -> impl Iterator<Item = (&str, i32)> {
        self.uses(id, only).filter(|(subject, number)| {
            self.version(subject, *number).is_some_and(|it| !it.is_deleted)
        })
    }

    /// The ids of the schemas that refer to a version.
    pub fn referrers(&self, subject: &str, number: i32) -> impl Iterator<Item = i32> + use<'_> {
        let link = |id| Link::Refers(subject.to_owned(), number, id);
        self.links
            .range(link(0)..=link(i32::MAX))
            .filter_map(|it| if let Link::Refers(.., id) = it { Some(*id) } else { None })
    }
}
