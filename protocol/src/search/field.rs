//! The names of a record's fields.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 255;
/// An error shows this much of the text before the fault, and as much after it.
const SHOWN_CHARS: usize = 60;
const FIELDS: &str = "expected key, value, header.NAME or value.NAME";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Field {
    Key,
    Value,
    /// The last header of this name.
    Header(String),
    /// The steps that lead to it from the top of a JSON value. A dot within a step is either part
    /// of a member's name or stands between two names.
    ///
    /// A field that is parsed is one step. Cluster version 1 stores a step for each name, which
    /// finds only nested members. The two are not equal, so a search never trusts such a column.
    Json(Vec<String>),
    /// From version 2, it takes the place of `Json`. A value that names its schema is decoded first.
    Member(String),
    /// Null unless the value cannot be decoded, or the record is too large for a fragment. Only a layout has it.
    Undecoded,
}

/// How a topic's fragments are made. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub sort: Vec<Field>,
    /// The fields with a column besides those that every fragment has.
    pub columns: Vec<Field>,
    pub bucket_ms: i64,
}

/// It displays as the reason, the text, and a caret under the fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}\n  {before}{after}\n  {:column$}^", "", column = before.chars().count())]
pub struct SyntaxError {
    pub reason: &'static str,
    before: String,
    after: String,
}

impl SyntaxError {
    pub(super) fn new(text: &str, at: usize, reason: &'static str) -> Self {
        let shown = |letter: char| if letter.is_control() { '?' } else { letter };
        let (before, after) = text.split_at(at);
        let hidden = before.chars().count().saturating_sub(SHOWN_CHARS);
        Self {
            reason,
            before: before.chars().skip(hidden).map(shown).collect(),
            after: after.chars().take(SHOWN_CHARS).map(shown).collect(),
        }
    }
}

impl Field {
    /// Whether members with dots in their names can match it. Cluster version 1 misses those.
    pub fn is_dotted(&self) -> bool {
        matches!(self, Self::Json(steps) if steps.iter().any(|step| step.contains('.')))
    }

    pub fn is_member(&self) -> bool {
        matches!(self, Self::Member(_))
    }

    /// Makes it the field of cluster version 2.
    pub fn decode(&mut self) {
        if let Self::Json(steps) = self {
            *self = Self::Member(steps.join("."));
        }
    }

    /// The field is `text` up to `end`.
    pub(super) fn parse(text: &str, end: usize) -> Result<Self, SyntaxError> {
        let (name, fault) = (&text[..end], |at, reason| Err(SyntaxError::new(text, at, reason)));
        if name.len() > MAX_NAME_BYTES {
            return fault(0, "a field's name may have 255 bytes at most");
        }
        if name.trim_end().len() < end {
            return fault(name.trim_end().len(), "a field's name cannot end in a space");
        }
        match name.split_once('.') {
            None if name == "key" => Ok(Self::Key),
            None if name == "value" => Ok(Self::Value),
            Some(("header", "")) => fault(end, "expected the header's name"),
            Some(("header", header)) => Ok(Self::Header(header.to_owned())),
            Some(("value", path)) if !path.split('.').any(str::is_empty) => {
                Ok(Self::Json(vec![path.to_owned()]))
            }
            Some(("value", _)) => {
                fault(name.find("..").map_or(end, |at| at + 1), "expected a member's name")
            }
            _ => fault(0, FIELDS),
        }
    }
}

impl FromStr for Field {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        Self::parse(text, text.len())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => formatter.write_str("key"),
            Self::Value => formatter.write_str("value"),
            Self::Header(name) => write!(formatter, "header.{name}"),
            Self::Json(path) => write!(formatter, "value.{}", path.join(".")),
            Self::Member(path) => write!(formatter, "value.{path}"),
            Self::Undecoded => formatter.write_str("undecoded"),
        }
    }
}

impl Layout {
    pub fn new(sort: Vec<Field>, others: Vec<Field>, bucket_ms: i64) -> Self {
        let mut columns = Vec::new();
        for field in sort.iter().cloned().chain(others) {
            if !matches!(field, Field::Key | Field::Value) && !columns.contains(&field) {
                columns.push(field);
            }
        }
        Self { sort, columns, bucket_ms }
    }

    /// The field as cluster version 1 reads it: each dot leads to a nested member.
    pub fn nested_only(mut self) -> Self {
        for field in self.sort.iter_mut().chain(&mut self.columns) {
            if let Field::Json(steps) = field {
                *steps = steps.iter().flat_map(|step| step.split('.')).map(str::to_owned).collect();
            }
        }
        self
    }

    /// The layout of cluster version 2. As a sort field, `Undecoded` has an automaton, which tells a search
    /// the fragments whose columns do not speak for all their rows.
    pub fn decoded(mut self) -> Self {
        self.sort.iter_mut().chain(&mut self.columns).for_each(Field::decode);
        self.sort.push(Field::Undecoded);
        self.columns.push(Field::Undecoded);
        self
    }

    pub fn bucket_of(&self, timestamp: i64) -> i64 {
        timestamp.div_euclid(self.bucket_ms)
    }
}
