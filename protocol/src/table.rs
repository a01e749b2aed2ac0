//! Iceberg tables: what a topic's settings ask of one, and what the CLI is told about it.

mod connect;

use std::{fmt, ops::Range, str::FromStr};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::Offset;

pub const NAMESPACE: &str = "alluvion";
const MAX_PARTITION_FIELDS: usize = 4;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Append,
    Upsert,
    Debezium,
}

impl Mode {
    pub const NAMES: &[&str] = &["append", "upsert", "debezium"];

    pub fn named(name: &str) -> Option<Self> {
        [Self::Append, Self::Upsert, Self::Debezium].into_iter().find(|it| it.name() == name)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// How a column's value becomes that of a partition field. It is written as Iceberg's metadata has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(i32),
    Truncate(i32),
}

impl Transform {
    /// Spark's plurals are taken too.
    fn named(name: &str, number: Option<&str>) -> anyhow::Result<Self> {
        let count = |text: &str| {
            let count = text.trim().parse().ok().filter(|it| *it > 0);
            count.with_context(|| format!("{name} takes a positive number and a column"))
        };
        Ok(match (name.to_lowercase().trim_end_matches('s'), number) {
            ("identity", None) => Self::Identity,
            ("year", None) => Self::Year,
            ("month", None) => Self::Month,
            ("day", None) => Self::Day,
            ("hour", None) => Self::Hour,
            ("bucket", number) => Self::Bucket(count(number.unwrap_or(""))?),
            ("truncate", number) => Self::Truncate(count(number.unwrap_or(""))?),
            _ => bail!(
                "expected COLUMN, year(COLUMN), month(COLUMN), day(COLUMN), hour(COLUMN), bucket(N, COLUMN) or truncate(N, COLUMN)"
            ),
        })
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{self:?}").to_lowercase().replace('(', "[").replace(')', "]");
        formatter.write_str(&text)
    }
}

impl From<Transform> for String {
    fn from(transform: Transform) -> Self {
        transform.to_string()
    }
}

impl TryFrom<String> for Transform {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        match text.trim_end_matches(']').split_once('[') {
            Some((name, number)) => Self::named(name, Some(number)),
            None => Self::named(&text, None),
        }
    }
}

/// The value of `iceberg.partition.by`: for each partition field, a transform and the path of a column.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Partitioning(pub Vec<(Transform, String)>);

impl FromStr for Partitioning {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (mut fields, mut is_inside) = (Vec::new(), false);
        let items = text.split(|letter| {
            is_inside = letter == '(' || (is_inside && letter != ')');
            letter == ',' && !is_inside
        });
        for item in items.map(str::trim).filter(|it| !it.is_empty()) {
            let call = item.strip_suffix(')').and_then(|it| it.split_once('('));
            let (name, arguments) = call.unwrap_or(("identity", item));
            let (number, column) =
                arguments.split_once(',').map_or((None, arguments), |(a, b)| (Some(a), b));
            let field = (Transform::named(name.trim(), number)?, column.trim().to_owned());
            ensure!(
                !field.1.is_empty() && !field.1.contains(['(', ')', ',']),
                "{item:?} does not name one column"
            );
            ensure!(!fields.contains(&field), "{item} is there twice");
            ensure!(fields.len() < MAX_PARTITION_FIELDS, "expected 4 fields at most");
            fields.push(field);
        }
        Ok(Self(fields))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    /// Answered with a [`Listing`] of the tables whose topics the caller may describe.
    List,
    Delete(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listing {
    /// Where the answering broker serves the catalog.
    pub admin: crate::Address,
    pub has_tls: bool,
    /// Whether the catalog asks for a login.
    pub has_logins: bool,
    /// What readers call the store.
    pub store: String,
    pub tables: Vec<Status>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Status {
    pub table: String,
    pub mode: Mode,
    /// `active`; `paused` while `iceberg.enable` is off; or `kept` once its topic has been deleted.
    pub state: String,
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
    pub rejected: u64,
    /// How many offsets the topic has deleted before the table took them.
    pub missed: u64,
    /// For each partition, the next offset that the table takes.
    pub offsets: Vec<Offset>,
    pub committed_ms: Option<i64>,
    /// In the store.
    pub folder: Option<String>,
    pub problems: Vec<String>,
}

impl Status {
    /// How many of a partition's `readable` offsets the table has yet to take.
    pub fn lag_in(&self, partition: i32, readable: Range<i64>) -> i64 {
        let taken = self.offsets.get(partition as usize).map_or(0, |it| it.0);
        (readable.end - taken.max(readable.start)).max(0)
    }
}

#[cfg(test)]
mod tests {
    use super::{Transform::*, *};

    #[test]
    fn partitioning_is_read_as_people_type_it_and_transforms_as_iceberg_writes_them() {
        let Partitioning(fields) =
            " Days( kafka.timestamp ),bucket(16 , id), région ,truncate(2,a.b),".parse().unwrap();
        let expected = [
            (Day, "kafka.timestamp"),
            (Bucket(16), "id"),
            (Identity, "région"),
            (Truncate(2), "a.b"),
        ];
        assert_eq!(fields, expected.map(|(transform, column)| (transform, column.to_owned())));
        for (transform, _) in fields {
            assert_eq!(Transform::try_from(transform.to_string()).unwrap(), transform);
        }
        assert_eq!(Bucket(16).to_string(), "bucket[16]");
        for bad in [
            "day(",
            "day()",
            "bucket(id)",
            "bucket(0,id)",
            "day(1,a)",
            "a,a",
            "week(a)",
            "a,b,c,d,e",
        ] {
            assert!(bad.parse::<Partitioning>().is_err(), "{bad}");
        }
    }
}
