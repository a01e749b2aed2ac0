//! What a record means to its table: a row, a deletion, or a reject. All of it blocks.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alluvion_columns::{Binding, Column};
use alluvion_protocol::{
    records::Record,
    schema::{Framed, Name, Side},
    table::Mode,
};
use alluvion_registry::Decoder;
use alluvion_schema::Shape;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    debezium,
    layout::{self, BYTES_ID, Evolution},
    sink::{Sink, empty_values},
};
use Fault::*;

const MAX_BINDINGS: usize = 100;

/// Why a record has not been given a row.
pub enum Fault {
    Rejected(String),
    /// Its schema may yet come.
    Waiting(String),
    Failed(anyhow::Error),
}

/// What Kafka Connect's JSON converter writes by default.
#[derive(Deserialize)]
struct WithSchema<'a> {
    #[serde(borrow)]
    schema: &'a RawValue,
    payload: &'a RawValue,
}

/// Where a record's schema comes from.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// With the bytes that choose a message.
    Registry(Name, Vec<u8>),
    Record(Arc<str>),
}

/// Set if the values are no structs, so that they have one column.
struct Bound {
    binding: Binding,
    is_single: bool,
}

impl Bound {
    /// Adds a row to `values`, or else nothing.
    fn fill(&self, values: &mut Column, json: &str) -> Result<(), Fault> {
        let row: Cow<'_, str> = if self.is_single {
            format!("{{\"value\":{}}}", serde_json::from_str::<&RawValue>(json).map_err(rejected)?)
                .into()
        } else if json.trim_start().starts_with("null") {
            serde_json::from_str(json).map(|()| "{}".into()).map_err(rejected)?
        } else {
            json.into()
        };
        self.binding.fill(values, &row).map_err(Rejected)
    }
}

pub struct Values {
    pub mode: Mode,
    pub decoder: Decoder,
    /// The schema of values that name none.
    pub default: Option<Name>,
    /// Whether the registry has a subject for the topic's values.
    pub has_subject: bool,
    /// While a mirror follows a registry: the names that it has been asked about.
    pub vouched: Option<BTreeSet<Name>>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// The name that the last record waits for the mirror's source to vouch for.
    pub doubted: Option<Name>,
    bindings: BTreeMap<Source, Bound>,
    /// The last schema that came within a record, and all of that record before its payload.
    within: Option<(Arc<str>, String)>,
}

fn rejected(error: impl Into<anyhow::Error>) -> Fault {
    Rejected(format!("{:#}", error.into()))
}

impl Values {
    pub fn take(&mut self, sink: &mut Sink, partition: i32, record: &Record) -> Result<(), Fault> {
        if self.mode != Mode::Append && record.key.is_none() {
            return Err(Rejected("it has no key".to_owned()));
        }
        let has_row = match &record.value {
            Some(value) => self.fill(sink, value, record)?,
            None => (self.mode == Mode::Append).then(|| sink.values.end_row(true)).is_some(),
        };
        if let Some(key) = record.key.as_deref().filter(|_| self.mode == Mode::Debezium)
            && !record.headers.iter().any(|(name, _)| name == Side::Key.header())
            && debezium::settle_framing(&mut sink.metadata, key, &self.decoder)
            && let Some(index) = &mut sink.index
        {
            index.has_framed_keys = debezium::has_framed_keys(&sink.metadata);
        }
        if has_row { sink.end_row(partition, record) } else { sink.delete(partition, record) }
            .map_err(Failed)
    }

    /// Whether the record deletes its key's row, in a table with upserts.
    pub fn deletes(&mut self, record: &Record) -> bool {
        record.value.as_ref().is_none_or(|value| {
            self.mode == Mode::Debezium
                && self
                    .decode(value, record)
                    .is_ok_and(|(_, json)| debezium::after(&json) == Ok(None))
        })
    }

    /// Returns false if the value asks for a deletion.
    fn fill(&mut self, sink: &mut Sink, value: &[u8], record: &Record) -> Result<bool, Fault> {
        let has_column =
            |is_of_bytes| sink.value_fields().iter().any(|it| (it.id == BYTES_ID) == is_of_bytes);
        // Bytes that have no schema may well begin as if they named one.
        if !(self.has_subject
            || self.default.is_some()
            || self.mode == Mode::Debezium
            || has_column(false))
        {
            let has_bytes = has_column(true);
            match (!has_bytes).then(|| self.decode_vouched(value, record)) {
                Some(Ok(_)) => {}
                Some(Err(waiting @ Waiting(_))) => return Err(waiting),
                _ => {
                    if !has_bytes {
                        sink.evolve(vec![layout::bytes_column()], sink.metadata.last_column_id)
                            .map_err(Failed)?;
                    }
                    sink.values.children()[0].push_bytes(Some(value));
                    sink.values.end_row(true);
                    return Ok(true);
                }
            }
        }
        let (source, json) = self.decode_vouched(value, record)?;
        let row = if self.mode == Mode::Debezium {
            debezium::after(&json).map_err(Rejected)?
        } else {
            Some(&*json)
        };
        let Some(row) = row else { return Ok(false) };
        if let Some(bound) = self.state.bindings.get(&source) {
            return bound.fill(&mut sink.values, row).map(|()| true);
        }
        let bound = self.bind(&source, sink, row)?;
        bound.fill(&mut sink.values, row)?;
        if self.state.bindings.len() > MAX_BINDINGS {
            self.state.bindings.clear();
        }
        self.state.bindings.insert(source, bound);
        Ok(true)
    }

    fn decode_vouched<'a>(
        &mut self,
        value: &'a [u8],
        record: &'a Record,
    ) -> Result<(Source, Cow<'a, str>), Fault> {
        if let Some(vouched) = &self.vouched
            && let Some(Framed { name, .. }) = Framed::of(Side::Value, value, &record.headers)
            && !vouched.contains(&name)
        {
            self.state.doubted = Some(name);
            return Err(Waiting(format!("{name} is in doubt")));
        }
        self.decode(value, record)
    }

    fn decode<'a>(
        &mut self,
        value: &'a [u8],
        record: &'a Record,
    ) -> Result<(Source, Cow<'a, str>), Fault> {
        if let Some(framed) = Framed::of(Side::Value, value, &record.headers) {
            let schema = self.decoder.parsed(framed.name).map_err(rejected)?;
            let json =
                String::from_utf8(schema.decode(framed).map_err(rejected)?).map_err(rejected)?;
            return Ok((
                Source::Registry(framed.name, schema.choice(framed).to_vec()),
                json.into(),
            ));
        }
        if self.default.is_none() && self.mode != Mode::Debezium {
            return Err(Rejected(
                "it names no schema; iceberg.schema can give plain JSON one".to_owned(),
            ));
        }
        let json = str::from_utf8(value)
            .map_err(|_| Rejected("it names no schema, and is not JSON".to_owned()))?;
        let json = json.trim_start_matches('\u{feff}');
        match self.default {
            Some(name) => Ok((Source::Registry(name, Vec::new()), json.into())),
            None => {
                self.split(json).map(|(schema, payload)| (Source::Record(schema), payload.into()))
            }
        }
    }

    /// Most of such a record is its schema, which is mostly that of the record before.
    fn split<'a>(&mut self, json: &'a str) -> Result<(Arc<str>, &'a str), Fault> {
        if let Some((schema, start)) = &self.state.within
            && let Some(payload) = json.strip_prefix(start).and_then(|it| it.strip_suffix('}'))
        {
            return Ok((schema.clone(), payload));
        }
        let WithSchema { schema, payload } = serde_json::from_str(json).map_err(|_| {
            Rejected(
                "it has no schema within it and names none; iceberg.schema can give it one"
                    .to_owned(),
            )
        })?;
        let schema = Arc::<str>::from(schema.get());
        self.state.within = Some((schema.clone(), format!("{{\"schema\":{schema},\"payload\":")));
        Ok((schema, payload.get()))
    }

    fn shape(&self, source: &Source) -> anyhow::Result<Shape> {
        let shape = match source {
            Source::Registry(name, choice) => self.decoder.parsed(*name)?.shape(choice)?,
            Source::Record(schema) => Shape::of_connect(&serde_json::from_str(schema)?),
        };
        let is_envelope = self.mode == Mode::Debezium && shape.field("op").is_some();
        Ok(shape.field("after").filter(|_| is_envelope).cloned().unwrap_or(shape))
    }

    /// Gives the table the columns that the schema needs, if `row` fits them.
    fn bind(&self, source: &Source, sink: &mut Sink, row: &str) -> Result<Bound, Fault> {
        let (fields, is_single) = match self.shape(source).map_err(rejected)? {
            Shape::Struct(fields) => (fields, false),
            shape => (vec![("value".to_owned(), shape)], true),
        };
        let (mut columns, mut evolution) =
            (sink.value_fields().to_vec(), Evolution { last_id: sink.metadata.last_column_id });
        let reserved = layout::reserved_names(&sink.metadata);
        let binding = evolution.bind(&mut columns, &fields, &reserved).map_err(Rejected)?;
        let bound = Bound { binding, is_single };
        if columns != sink.value_fields() {
            bound.fill(&mut empty_values(&columns), row)?;
            sink.evolve(columns, evolution.last_id).map_err(Failed)?;
        }
        Ok(bound)
    }
}
