//! From a decoded record's JSON into columns, in one pass.

use std::{collections::BTreeMap, fmt};

use alluvion_schema::{Scalar, Text};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::Column;

/// Of all the lists and maps of one record. Two bytes of JSON can stand for a struct of a thousand nulls.
const MAX_LIST_BYTES: usize = 32 << 20;

/// Where the parts of one schema's records go.
#[derive(Debug)]
pub enum Binding {
    Scalar(Scalar),
    Struct(Members),
    List(Box<Binding>),
    Map(Box<Binding>),
}

/// For each member, the place of its column. Other members are left out.
#[derive(Debug)]
pub struct Members {
    /// Sorted. Most lookups are decided by these, with no comparison of text.
    digests: Vec<u64>,
    members: Vec<(String, (usize, Binding))>,
}

fn digest(name: &str) -> u64 {
    name.bytes().fold(0, |digest: u64, byte| digest.rotate_left(7) ^ u64::from(byte))
}

impl From<BTreeMap<String, (usize, Binding)>> for Members {
    fn from(members: BTreeMap<String, (usize, Binding)>) -> Self {
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|(name, _)| digest(name));
        Self { digests: members.iter().map(|(name, _)| digest(name)).collect(), members }
    }
}

impl Members {
    fn get(&self, name: &str) -> Option<&(usize, Binding)> {
        let wanted = digest(name);
        let first = self.digests.partition_point(|it| *it < wanted);
        let alike = self.digests[first..].iter().take_while(|it| **it == wanted);
        alike.zip(&self.members[first..]).find(|(_, it)| it.0 == name).map(|(_, it)| &it.1)
    }
}

impl Binding {
    /// Adds a row to `column`, or else nothing. The error names the field.
    pub fn fill(&self, column: &mut Column, json: &str) -> Result<(), String> {
        let (rows, mut walk) = (column.rows(), Walk::default());
        let mut parser = serde_json::Deserializer::from_str(json);
        let filled = Filler { binding: self, column, walk: &mut walk }.deserialize(&mut parser);
        filled.and_then(|()| parser.end()).map_err(|error| {
            column.truncate(rows);
            walk.path.reverse();
            let text = error.to_string();
            let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
            match (error.is_data(), walk.path.join(".")) {
                (false, _) => format!("it is not JSON: {error}"),
                (_, path) if path.is_empty() => text.to_owned(),
                (_, path) => format!("field {path}: {text}"),
            }
        })
    }
}

/// What is noted on the way through one record.
#[derive(Default)]
struct Walk {
    /// The members that an error has passed, the innermost first.
    path: Vec<String>,
    /// What its lists and maps take so far.
    list_bytes: usize,
}

impl Walk {
    /// Returns the check to make after each item of a list that begins now.
    fn size_check<E: Error>(
        &self,
        items: &Column,
    ) -> impl Fn(&mut Self, &Column) -> Result<(), E> + use<E> {
        let (of_others, before) = (self.list_bytes, items.bytes());
        move |walk, items| {
            walk.list_bytes = of_others + items.bytes() - before;
            match walk.list_bytes <= MAX_LIST_BYTES {
                true => Ok(()),
                false => Err(E::custom("it would expand too much")),
            }
        }
    }
}

struct Filler<'a> {
    binding: &'a Binding,
    column: &'a mut Column,
    walk: &'a mut Walk,
}

impl<'de> DeserializeSeed<'de> for Filler<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        let scalar = match self.binding {
            // Text is most of most records, and this way it is scanned only once.
            Binding::Scalar(Scalar::String) => {
                let text = Option::<Text<'_>>::deserialize(parser)?;
                self.column.push_bytes(text.as_ref().map(|it| it.0.as_bytes()));
                return Ok(());
            }
            Binding::Scalar(scalar) => scalar,
            _ => return parser.deserialize_any(self),
        };
        match <&RawValue>::deserialize(parser)?.get() {
            "null" => self.column.push_null(),
            json if scalar.read(json).is_some_and(|it| self.column.push(it)) => {}
            json => return Err(Error::custom(format!("{json:.60} does not fit its type"))),
        }
        Ok(())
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
        let column = &mut self.column.children()[0];
        let check_size = self.walk.size_check::<A::Error>(column);
        while items.next_element_seed(Filler { binding, column, walk: self.walk })?.is_some() {
            check_size(self.walk, column)?;
        }
        self.column.end_row(true);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let Self { binding, column, walk } = self;
        match binding {
            Binding::Struct(fields) => {
                let rows = column.rows();
                while let Some(Text(name)) = members.next_key()? {
                    let Some((at, binding)) = fields.get(&name) else {
                        members.next_value::<IgnoredAny>()?;
                        continue;
                    };
                    let column = &mut column.children()[*at];
                    // Of members with one name, the last counts.
                    if column.rows() > rows {
                        column.truncate(rows);
                    }
                    let filled = members.next_value_seed(Filler { binding, column, walk });
                    filled.inspect_err(|_| walk.path.push(name.into_owned()))?;
                }
            }
            Binding::Map(binding) => {
                let entries = &mut column.children()[0];
                let (first, check_size) = (entries.rows(), walk.size_check::<A::Error>(entries));
                while let Some(Text(key)) = members.next_key()? {
                    entries.children()[0].push_bytes(Some(key.as_bytes()));
                    members.next_value_seed(Filler {
                        binding,
                        column: &mut entries.children()[1],
                        walk,
                    })?;
                    entries.end_row(true);
                    check_size(walk, entries)?;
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
