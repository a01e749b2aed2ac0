//! A setting of a topic, a group or a subscription to clients' metrics, and the check of its values.

use alluvion_protocol::search::Field;

use crate::{ConfigError, Setting, value::flag};
use Kind::*;

pub(crate) const MAX_INT: i64 = i32::MAX as i64;
pub(crate) const GZIP_LEVEL: &str = "compression.gzip.level";

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Boolean,
    /// An integer within these bounds.
    Int(i64, i64),
    /// A long integer of at least this.
    Long(i64),
    Ratio,
    OneOf(&'static [&'static str]),
    SomeOf(&'static [&'static str]),
    /// `*`, or `PARTITION:BROKER,...`.
    Replicas,
    /// Up to this many fields of a record.
    Fields(usize),
    /// The partition fields of a table.
    Partitioning,
    /// Any text.
    Text,
    /// Any texts, between commas.
    Texts,
}

#[derive(Debug, Clone, Copy)]
pub struct Key {
    /// Its `doc` is empty if the setting is only stored and reported.
    pub setting: Setting,
    pub kind: Kind,
    /// The broker setting that gives its default.
    pub broker_name: Option<&'static str>,
}

pub(crate) const fn key(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    broker_name: &'static str,
    doc: &'static str,
) -> Key {
    let broker_name = if broker_name.is_empty() { None } else { Some(broker_name) };
    Key { setting: Setting { name, default, doc }, kind, broker_name }
}

/// The items of a list setting.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Key {
    /// `keys` are sorted by name.
    pub fn among(keys: &'static [Self], name: &str) -> Result<&'static Self, ConfigError> {
        let found = keys.binary_search_by_key(&name, |key| key.setting.name).map(|at| &keys[at]);
        found.map_err(|_| ConfigError::unknown(name, keys.iter().map(|key| key.setting.name)))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, SomeOf(_) | Replicas | Fields(_) | Texts)
    }

    /// Returns the value as Kafka reports it.
    pub fn check(&self, value: &str) -> Result<String, ConfigError> {
        let text = value.trim();
        let number = |min: i64, max: i64| {
            let number = text.parse::<i64>().ok().filter(|number| (min..=max).contains(number));
            number
                .map(|number| number.to_string())
                .ok_or_else(|| format!("expected a whole number from {min} to {max}"))
        };
        let list = |fits: &dyn Fn(&str) -> bool, expected: String| {
            items(text).all(fits).then(|| items(text).collect::<Vec<_>>().join(",")).ok_or(expected)
        };
        let checked = match self.kind {
            Boolean => flag(text).map(|flag| flag.to_string()),
            Int(..) if self.setting.name == GZIP_LEVEL && text.parse() == Ok(0) => {
                Err("expected 1 to 9, or -1 for gzip's default".to_owned())
            }
            Int(min, max) => number(min, max),
            Long(min) => number(min, i64::MAX),
            Ratio => {
                let ratio = text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                ratio
                    .map(|ratio| format!("{ratio:?}"))
                    .ok_or_else(|| "expected a number from 0 to 1".to_owned())
            }
            OneOf(choices) if choices.contains(&text) => Ok(text.to_owned()),
            OneOf(choices) => Err(format!("expected one of {}", choices.join(", "))),
            SomeOf(choices) => list(
                &|item| choices.contains(&item),
                format!("expected some of {}", choices.join(", ")),
            ),
            Text => Ok(text.to_owned()),
            Partitioning => match text.parse::<alluvion_protocol::table::Partitioning>() {
                Ok(_) => Ok(text.to_owned()),
                Err(error) => Err(error.to_string()),
            },
            Texts => list(&|_| true, String::new()),
            Fields(most) => check_fields(text, most),
            Replicas => {
                let is_pair = |item: &str| {
                    item.split_once(':')
                        .is_some_and(|(a, b)| a.parse::<u32>().and(b.parse::<u32>()).is_ok())
                };
                list(
                    &|item| text == "*" || is_pair(item),
                    "expected * or PARTITION:BROKER,...".to_owned(),
                )
            }
        };
        let key = self.setting.name;
        checked.map_err(|reason| ConfigError::Value { key, value: value.to_owned(), reason })
    }
}

fn check_fields(list: &str, most: usize) -> Result<String, String> {
    let mut names = Vec::new();
    for name in items(list) {
        name.parse::<Field>().map_err(|error| error.to_string())?;
        if names.contains(&name) {
            return Err(format!("{name} is named twice"));
        }
        if names.len() == most {
            return Err(format!("expected {most} fields at most"));
        }
        names.push(name);
    }
    Ok(names.join(","))
}
