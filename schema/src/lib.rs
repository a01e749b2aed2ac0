//! Avro, Protobuf and JSON Schema: parsing, compatibility, and records to and from JSON. Nothing here does I/O.

mod avro;
mod json;
mod protobuf;
mod shape;
mod text;

use alluvion_protocol::schema::{Bundle, Framed, Kind};
use anyhow::{bail, ensure};

use protobuf::contained;

pub use shape::{Datum, Scalar, Shape, Text};
pub use text::{compact, put_long, take_long};

pub const MAX_TEXT_BYTES: usize = 1 << 20;

enum Form {
    Avro(avro::Avro),
    Protobuf(protobuf::Protobuf),
    Json(json::JsonSchema),
}

pub struct Schema {
    form: Form,
    /// As it was given, but with no spare spaces in JSON, and with a Protobuf descriptor as text.
    pub text: String,
    /// It is the same for schemas that differ only in how they are written.
    pub normalized: String,
}

impl Schema {
    pub fn is_protobuf(&self) -> bool {
        matches!(self.form, Form::Protobuf(..))
    }

    pub fn parse(Bundle { kind, text, dependencies }: &Bundle) -> anyhow::Result<Self> {
        ensure!(text.len() <= MAX_TEXT_BYTES, "a schema may have 1 MiB at most");
        let text = text.trim_start_matches('\u{feff}');
        ensure!(!text.trim().is_empty(), "it is empty");
        let (form, normalized) = match kind {
            Kind::Avro => avro::Avro::parse(text, dependencies)
                .map(|(it, normal)| (Form::Avro(it), normal))?,
            Kind::Json => json::JsonSchema::parse(text, dependencies)
                .map(|(it, normal)| (Form::Json(it), normal))?,
            Kind::Protobuf => {
                let (parsed, normalized) =
                    contained(|| protobuf::Protobuf::parse(text, dependencies))?;
                let text = if parsed.was_serialized { normalized.clone() } else { text.to_owned() };
                return Ok(Self { form: Form::Protobuf(parsed), text, normalized });
            }
        };
        let mut compacted = Vec::new();
        compact(text.as_bytes(), &mut compacted);
        Ok(Self { form, text: String::from_utf8(compacted)?, normalized })
    }

    /// Fails if a field of an Avro schema has a default that its type cannot hold.
    pub fn check_defaults(&self) -> anyhow::Result<()> {
        if let Form::Avro(it) = &self.form { it.check_defaults() } else { Ok(()) }
    }

    /// A Protobuf schema's descriptor, in base64.
    pub fn serialized(&self) -> Option<String> {
        if let Form::Protobuf(it) = &self.form { Some(it.serialized()) } else { None }
    }

    /// Why this schema cannot read all that `writer` allows. Empty if it can.
    pub fn faults_reading(&self, writer: &Self) -> Vec<String> {
        let mut faults = match (&self.form, &writer.form) {
            (Form::Avro(reader), Form::Avro(writer)) => reader.faults_reading(writer),
            (Form::Protobuf(reader), Form::Protobuf(writer)) => {
                contained(|| Ok(reader.faults_reading(writer)))
                    .unwrap_or_else(|error| vec![error.to_string()])
            }
            (Form::Json(reader), Form::Json(writer)) => reader.faults_reading(writer),
            _ => vec!["they are in different formats".to_owned()],
        };
        faults.truncate(text::MAX_FAULTS);
        faults
    }

    /// Gives a key or a value as one line of JSON.
    pub fn decode(&self, framed: Framed<'_>) -> anyhow::Result<Vec<u8>> {
        match &self.form {
            Form::Avro(it) => it.decode(framed.payload),
            Form::Protobuf(it) => contained(|| it.decode(framed)),
            Form::Json(_) => json::decode(framed.payload),
        }
    }

    /// The bytes by which a key or a value chooses among the schema's messages. Only Protobuf has any.
    pub fn choice<'a>(&self, framed: Framed<'a>) -> &'a [u8] {
        if let Form::Protobuf(_) = &self.form { protobuf::choice(framed) } else { &[] }
    }

    /// Of what [`Self::decode`] gives for a key or a value with this [`Self::choice`].
    pub fn shape(&self, choice: &[u8]) -> anyhow::Result<Shape> {
        match &self.form {
            Form::Avro(it) => Ok(it.shape()),
            Form::Protobuf(it) => contained(|| it.shape(choice)),
            Form::Json(it) => Ok(it.shape()),
        }
    }

    /// Fails unless the key or value is all that the schema asks of it.
    pub fn check(&self, framed: Framed<'_>) -> anyhow::Result<()> {
        match &self.form {
            Form::Avro(it) => it.decode(framed.payload).map(drop),
            Form::Protobuf(it) => contained(|| it.read(framed).map(drop)),
            Form::Json(it) => it.check(framed.payload),
        }
    }

    /// Makes a key or a value of JSON, behind the schema's `id`. `message` chooses among Protobuf's, of which
    /// the first is the default.
    pub fn encode(&self, id: i32, message: Option<&str>, json: &[u8]) -> anyhow::Result<Vec<u8>> {
        let mut out = [&[0][..], &id.to_be_bytes()].concat();
        match &self.form {
            Form::Protobuf(it) => contained(|| it.encode(message, json, &mut out))?,
            _ if message.is_some() => bail!("only a Protobuf schema has messages to choose from"),
            Form::Avro(it) => it.encode(&serde_json::from_slice(json)?, &mut out)?,
            Form::Json(it) => it.check(json).map(|()| compact(json, &mut out))?,
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests;
