//! What is particular to Debezium's records: the envelope of a change, and the identity of a key.

use alluvion_protocol::schema::{Framed, Side};
use alluvion_registry::Decoder;
use alluvion_schema::{Shape, Text};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::iceberg::metadata::Metadata;

/// What Debezium sends for a large value that an update has not changed, unless the source logs whole rows.
/// It has a form for each type of column: text, JSON within text, bytes, integers, and UUIDs.
const UNAVAILABLE: [&str; 5] = [
    "\"__debezium_unavailable_value\"",
    "\"__debezium_unavailable_value\\\"",
    "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\"",
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
    "\"b68a35a7-17ad-35b3-af2a-ae46edb4545a\"",
];
/// A table's property: whether its keys begin with a schema's id.
const FRAMED_KEYS: &str = "alluvion.framed-keys";

/// A change that Debezium has seen.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    op: Text<'a>,
    after: Option<&'a RawValue>,
}

/// The row that a change leaves. `None` if it deletes the row.
pub fn after(json: &str) -> Result<Option<&str>, String> {
    let Envelope { op: Text(operation), after } = serde_json::from_str(json)
        .map_err(|error| format!("it is not a change from Debezium: {error}"))?;
    match (&*operation, after.map(RawValue::get)) {
        ("d", _) => Ok(None),
        ("u", Some(row)) if UNAVAILABLE.iter().any(|it| row.contains(it)) => {
            Err("the source has left an unchanged value out; give its table REPLICA IDENTITY FULL"
                .to_owned())
        }
        ("c" | "r" | "u", Some(row)) => Ok(Some(row)),
        (operation, _) => {
            Err(format!("the operation {operation:.10?} has no row, and is not applied"))
        }
    }
}

pub fn has_framed_keys(metadata: &Metadata) -> bool {
    metadata.properties.get(FRAMED_KEYS).is_some_and(|it| it == "true")
}

/// A key that is a plain number may look as if it named a schema. So the first such key settles, for good,
/// whether a table's keys do: they do if the registry decodes it to a struct. Returns whether `key` has settled it.
pub fn settle_framing(metadata: &mut Metadata, key: &[u8], decoder: &Decoder) -> bool {
    let framed = Framed::of::<&[u8]>(Side::Key, key, &[]);
    let Some(framed) = framed.filter(|_| !metadata.properties.contains_key(FRAMED_KEYS)) else {
        return false;
    };
    let is_framed = decoder.parsed(framed.name).is_ok_and(|schema| {
        schema.decode(framed).is_ok()
            && matches!(schema.shape(schema.choice(framed)), Ok(Shape::Struct(_)))
    });
    metadata.properties.insert(FRAMED_KEYS.to_owned(), is_framed.to_string());
    true
}

/// The bytes that tell one key from another. They stay the same when its schema changes.
pub fn identity(key: &[u8], is_framed: bool) -> &[u8] {
    const PAYLOAD: &[u8] = b"},\"payload\":";
    if key.starts_with(b"{\"schema\":") {
        return key
            .windows(PAYLOAD.len())
            .position(|it| it == PAYLOAD)
            .map_or(key, |at| &key[at..]);
    }
    Framed::of::<&[u8]>(Side::Key, key, &[]).filter(|_| is_framed).map_or(key, |it| it.payload)
}
