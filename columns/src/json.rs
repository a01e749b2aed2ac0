//! From a decoded record's JSON into columns, in one pass.

use std::{collections::BTreeMap, fmt};

use alluvion_schema::{Scalar, Text};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::Column;

/// Of one list or map. Two bytes of JSON can stand for a struct of a thousand nulls.
const MAX_LIST_BYTES: usize = 32 << 20;

/// Where the parts of one schema's records go.
#[derive(Debug)]
pub enum Binding {
    Scalar(Scalar),
    /// For each member, the place of its column. Other members are left out.
    Struct(BTreeMap<String, (usize, Binding)>),
    List(Box<Binding>),
    Map(Box<Binding>),
    /// The column has another type, so only null fits. It says why.
    Misfit(String),
}

impl Binding {
    /// Adds a row to `column`, or else nothing. The error names the field.
    pub fn fill(&self, column: &mut Column, json: &str) -> Result<(), String> {
        let (rows, mut path) = (column.rows(), Vec::new());
        let mut parser = serde_json::Deserializer::from_str(json);
        let filled = Filler { binding: self, column, path: &mut path }.deserialize(&mut parser);
        filled.and_then(|()| parser.end()).map_err(|error| {
            column.truncate(rows);
            path.reverse();
            let text = error.to_string();
            let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
            match (error.is_data(), path.join(".")) {
                (false, _) => format!("it is not JSON: {error}"),
                (_, path) if path.is_empty() => text.to_owned(),
                (_, path) => format!("field {path}: {text}"),
            }
        })
    }
}

struct Filler<'a> {
    binding: &'a Binding,
    column: &'a mut Column,
    /// The members that an error has passed, the innermost first.
    path: &'a mut Vec<String>,
}

impl<'de> DeserializeSeed<'de> for Filler<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        let (Binding::Scalar(_) | Binding::Misfit(_)) = self.binding else {
            return parser.deserialize_any(self);
        };
        match (self.binding, <&RawValue>::deserialize(parser)?.get()) {
            (_, "null") => self.column.push_null(),
            (Binding::Misfit(why), _) => return Err(Error::custom(why)),
            (Binding::Scalar(scalar), json)
                if scalar.read(json).is_some_and(|it| self.column.push(it)) => {}
            (_, json) => return Err(Error::custom(format!("{json:.60} does not fit its type"))),
        }
        Ok(())
    }
}

fn check_size<E: Error>(items: &Column, bytes_before: &mut Option<usize>) -> Result<(), E> {
    let bytes = items.bytes();
    match bytes - *bytes_before.get_or_insert(bytes) <= MAX_LIST_BYTES {
        true => Ok(()),
        false => Err(E::custom("it would expand too much")),
    }
}

impl<'de> Visitor<'de> for Filler<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if let Binding::List(_) = self.binding {
            "an array"
        } else {
            "an object"
        })
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.column.push_null();
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Binding::List(binding) = self.binding else {
            return Err(Error::custom("expected an object"));
        };
        let (column, mut before) = (&mut self.column.children()[0], None);
        while items.next_element_seed(Filler { binding, column, path: self.path })?.is_some() {
            check_size(column, &mut before)?;
        }
        self.column.end_row(true);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let Self { binding, column, path } = self;
        match binding {
            Binding::Struct(fields) => {
                let rows = column.rows();
                while let Some(Text(name)) = members.next_key()? {
                    let Some((at, binding)) = fields.get(&*name) else {
                        members.next_value::<IgnoredAny>()?;
                        continue;
                    };
                    let column = &mut column.children()[*at];
                    // Of members with one name, the last counts.
                    if column.rows() > rows {
                        column.truncate(rows);
                    }
                    let filled = members.next_value_seed(Filler { binding, column, path });
                    filled.inspect_err(|_| path.push(name.into_owned()))?;
                }
            }
            Binding::Map(binding) => {
                let (entries, mut before) = (&mut column.children()[0], None);
                let first = entries.rows();
                while let Some(Text(key)) = members.next_key()? {
                    entries.children()[0].push_bytes(Some(key.as_bytes()));
                    members.next_value_seed(Filler {
                        binding,
                        column: &mut entries.children()[1],
                        path,
                    })?;
                    entries.end_row(true);
                    check_size(entries, &mut before)?;
                }
                let keys = &entries.children()[0];
                let mut keys = Vec::from_iter((first..keys.rows()).map(|row| keys.value(row)));
                keys.sort_unstable();
                if keys.windows(2).any(|pair| pair[0] == pair[1]) {
                    return Err(Error::custom("a map has one key twice"));
                }
            }
            _ => return Err(Error::custom("expected an array")),
        }
        column.end_row(true);
        Ok(())
    }
}
