//! Schemas as the registry keeps them, and how a record names its schema.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::records::Field;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Kind {
    #[default]
    Avro,
    Protobuf,
    Json,
}

/// A schema that another one uses, under this `name`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    pub version: i32,
}

/// All that it takes to parse a schema.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Bundle {
    pub kind: Kind,
    pub text: String,
    /// The name and text of each schema that it uses, directly or not. Each follows those that it uses.
    pub dependencies: Vec<(String, String)>,
}

/// Which schema the CLI asks for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Wanted {
    /// The one that a record of this topic names.
    Named { topic: String, name: Name },
    /// A subject's latest version.
    Subject(String),
}

/// A request of the registry's REST API.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Call {
    pub method: String,
    /// With its query.
    pub path: String,
    pub body: String,
}

/// How far an import from another registry has come.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Imported {
    pub versions: usize,
    /// Whether the import has to be repeated for the rest.
    pub has_more: bool,
    /// What was left out, and why.
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

impl Side {
    pub fn name(self) -> &'static str {
        ["key", "value"][self as usize]
    }

    /// The header that may name the schema.
    pub fn header(self) -> &'static [u8] {
        ["__key_schema_id", "__value_schema_id"][self as usize].as_bytes()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Name {
    Id(i32),
    Guid(Uuid),
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(formatter, "schema {id}"),
            Self::Guid(guid) => write!(formatter, "schema {guid}"),
        }
    }
}

impl Name {
    /// Also returns what follows it.
    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes.split_first()? {
            (0, rest) => {
                let (id, rest) = rest.split_first_chunk()?;
                Some(i32::from_be_bytes(*id)).filter(|id| *id > 0).map(|id| (Self::Id(id), rest))
            }
            (1, rest) => rest
                .split_first_chunk()
                .map(|(guid, rest)| (Self::Guid(Uuid::from_bytes(*guid)), rest)),
            _ => None,
        }
    }
}

/// A key or a value that names its schema.
#[derive(Debug, Clone, Copy)]
pub struct Framed<'a> {
    pub name: Name,
    /// What follows the name, if that is in a header. Protobuf's message indexes are there then.
    pub in_header: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Framed<'a> {
    pub fn of<F: AsRef<[u8]>>(
        side: Side,
        bytes: &'a [u8],
        headers: &'a [(F, Option<F>)],
    ) -> Option<Self> {
        let header = headers.iter().rfind(|(key, _)| key.as_ref() == side.header());
        if let Some((name, rest)) =
            header.and_then(|(_, value)| Name::split(value.as_ref()?.as_ref()))
        {
            return Some(Self { name, in_header: Some(rest), payload: bytes });
        }
        let (name, payload) = Name::split(bytes).filter(|(name, _)| matches!(name, Name::Id(_)))?;
        Some(Self { name, in_header: None, payload })
    }
}

/// As much of a key, a value or a header as it takes to find a schema's [`Name`].
#[derive(Default)]
pub struct Prefix([u8; 18], usize);

impl Field for Prefix {
    fn push(&mut self, bytes: &[u8]) {
        let count = bytes.len().min(self.0.len() - self.1);
        self.0[self.1..][..count].copy_from_slice(&bytes[..count]);
        self.1 += count;
    }
}

impl AsRef<[u8]> for Prefix {
    fn as_ref(&self) -> &[u8] {
        &self.0[..self.1]
    }
}
