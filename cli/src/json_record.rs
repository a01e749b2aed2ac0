//! A record as a line of JSON, which `consume` writes and `produce` reads.

use alluvion_protocol::blob::{Blob, Header};
use serde::{Deserialize, Serialize};

/// Unknown fields are refused, or a file of other JSON would become empty records.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, bound(deserialize = "T: Deserialize<'de>"))]
pub struct JsonRecord<T = Blob> {
    /// `produce` passes over this and the offset.
    pub topic: Option<String>,
    pub partition: Option<u32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<T>,
    /// A null one deletes its key, so it has to be written out.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<T>,
    #[serde(default)]
    pub headers: Vec<Header>,
}

/// JSON that has been decoded, and so is valid.
pub fn raw(json: Vec<u8>) -> Option<Box<serde_json::value::RawValue>> {
    serde_json::value::RawValue::from_string(String::from_utf8(json).ok()?).ok()
}
