//! The names of a record's fields, and the predicates on them.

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
}

/// How a topic's fragments are made. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub sort: Vec<Field>,
    /// The fields with a column besides those that every fragment has. The sort fields come first.
    pub columns: Vec<Field>,
    pub bucket_ms: i64,
}

/// `FIELD=TEXT`, or `FIELD^=TEXT` for a prefix. No character of the text is special.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predicate {
    pub field: Field,
    pub is_prefix: bool,
    pub text: String,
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
    fn new(text: &str, at: usize, reason: &'static str) -> Self {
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

    /// The field is `text` up to `end`.
    fn parse(text: &str, end: usize) -> Result<Self, SyntaxError> {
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

    pub fn bucket_of(&self, timestamp: i64) -> i64 {
        timestamp.div_euclid(self.bucket_ms)
    }
}

impl FromStr for Predicate {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        let equals = text.find('=').unwrap_or(text.len());
        let end = text[..equals].find(['^', '!', '<', '>', '~']).unwrap_or(equals);
        let field = Field::parse(text, end)?;
        match (text[end..].strip_prefix('='), text[end..].strip_prefix("^=")) {
            (Some(rest), _) => Ok(Self { field, is_prefix: false, text: rest.to_owned() }),
            (_, Some(rest)) => Ok(Self { field, is_prefix: true, text: rest.to_owned() }),
            _ => Err(SyntaxError::new(text, end, "expected = or ^=")),
        }
    }
}

impl Predicate {
    /// A null satisfies none.
    pub fn holds_for(&self, value: Option<&[u8]>) -> bool {
        let text = self.text.as_bytes();
        value.is_some_and(|it| if self.is_prefix { it.starts_with(text) } else { it == text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_after_the_operator_is_text() {
        let predicate: Predicate = "value.a.b^==.*|^= ".parse().unwrap();
        assert_eq!((predicate.field.to_string(), predicate.is_prefix), ("value.a.b".into(), true));
        assert!(predicate.holds_for(Some(b"=.*|^= and more")) && !predicate.holds_for(Some(b"=x")));
        let empty: Predicate = "header.a.b=".parse().unwrap();
        assert_eq!(empty.field, Field::Header("a.b".into()));
        assert!(empty.holds_for(Some(b"")) && !empty.holds_for(None));
    }

    #[test]
    fn an_error_points_at_the_fault() {
        for (text, caret, reason) in [
            ("service=api", "^", FIELDS),
            ("", "^", FIELDS),
            ("value.é!=1", "       ^", "expected = or ^="),
            ("value.a", "       ^", "expected = or ^="),
            ("key^api", "   ^", "expected = or ^="),
            ("value.a..b=1", "        ^", "expected a member's name"),
            ("header.=1", "       ^", "expected the header's name"),
            ("key = 1", "   ^", "a field's name cannot end in a space"),
        ] {
            let message = text.parse::<Predicate>().unwrap_err().to_string();
            assert_eq!(message, format!("{reason}\n  {text}\n  {caret}"));
        }
        let long = format!("value.{}", "é".repeat(100_000));
        assert!(long.parse::<Predicate>().unwrap_err().to_string().len() < 300);
    }
}
