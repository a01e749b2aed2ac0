//! Avro's container files, which manifests and their lists are. Each block has one record.

use alluvion_protocol::schema::{Bundle, Framed, Name};
use alluvion_schema::{Schema, put_long, take_long};
use anyhow::Context;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const MAGIC: &[u8] = b"Obj\x01";
/// Readers go by the sizes of blocks, and only check this.
const SYNC: &[u8; 16] = b"alluvion.iceberg";
/// What [`Schema::encode`] puts before a record.
const ID_BYTES: usize = 5;

pub fn field(id: i32, name: &str, of: impl Serialize) -> Value {
    json!({ "name": name, "type": of, "field-id": id })
}

pub fn optional(id: i32, name: &str, of: impl Serialize) -> Value {
    json!({ "name": name, "type": ["null", of], "default": null, "field-id": id })
}

pub fn record(name: &str, fields: impl Serialize) -> Value {
    json!({ "type": "record", "name": name, "fields": fields })
}

fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend(bytes);
}

fn take_sized<'a>(bytes: &mut &'a [u8]) -> anyhow::Result<&'a [u8]> {
    let size = take_long(bytes)? as usize;
    bytes.split_off(..size).context("it is cut short")
}

/// Without its logical types, so that a date stays a number in JSON.
fn parse(schema: &str) -> anyhow::Result<Schema> {
    Schema::parse(&Bundle {
        text: schema.replace("\"logicalType\"", "\"logical\""),
        ..Bundle::default()
    })
}

pub fn write<T: Serialize>(
    schema: &Value,
    notes: &[(&str, String)],
    records: &[T],
) -> anyhow::Result<Vec<u8>> {
    let (text, mut out) = (schema.to_string(), MAGIC.to_vec());
    let (schema, own) = (parse(&text)?, [("avro.codec", "null".to_owned()), ("avro.schema", text)]);
    put_long(&mut out, (own.len() + notes.len()) as i64);
    for (key, value) in own.iter().chain(notes) {
        [key.as_bytes(), value.as_bytes()].iter().for_each(|it| put_sized(&mut out, it));
    }
    out.extend([&[0][..], SYNC].concat());
    for record in records {
        put_long(&mut out, 1);
        put_sized(&mut out, &schema.encode(1, None, &serde_json::to_vec(record)?)?[ID_BYTES..]);
        out.extend(SYNC);
    }
    Ok(out)
}

/// Reads what [`write`] has written.
pub fn read<T: DeserializeOwned>(file: &[u8]) -> anyhow::Result<Vec<T>> {
    let (mut rest, mut schema) = (file.strip_prefix(MAGIC).context("it is not Avro")?, None);
    for _ in 0..take_long(&mut rest)? {
        if let (b"avro.schema", text) = (take_sized(&mut rest)?, take_sized(&mut rest)?) {
            schema = Some(parse(str::from_utf8(text)?)?);
        }
    }
    let (schema, mut records) = (schema.context("it has no schema")?, Vec::new());
    take_long(&mut rest)?;
    loop {
        rest = rest.strip_prefix(SYNC).context("a block does not end where it should")?;
        if rest.is_empty() {
            return Ok(records);
        }
        take_long(&mut rest)?;
        let framed = Framed { name: Name::Id(1), in_header: None, payload: take_sized(&mut rest)? };
        records.push(serde_json::from_slice(&schema.decode(framed)?)?);
    }
}
