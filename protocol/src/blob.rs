//! Keys, values and headers as JSON has them: a string if they are UTF-8, and otherwise
//! `{"base64": ...}`.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blob(pub Vec<u8>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub key: Blob,
    pub value: Option<Blob>,
}

impl Blob {
    /// Roughly. A control character takes six.
    pub fn json_bytes(&self) -> usize {
        self.0.len() + 5 * self.0.iter().filter(|byte| **byte < b' ').count()
    }
}

impl Header {
    pub fn of((key, value): (Vec<u8>, Option<Vec<u8>>)) -> Self {
        Self { key: Blob(key), value: value.map(Blob) }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected a string or {"base64": "..."}"#)]
enum Spelled<T> {
    Text(T),
    Binary { base64: String },
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_bytes(&self.0);
        }
        match str::from_utf8(&self.0) {
            Ok(text) => Spelled::Text(text),
            Err(_) => Spelled::Binary { base64: BASE64_STANDARD.encode(&self.0) },
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Ok(Self(bytes::Bytes::deserialize(deserializer)?.into()));
        }
        Ok(Self(match Spelled::<String>::deserialize(deserializer)? {
            Spelled::Text(text) => text.into_bytes(),
            Spelled::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map_err(|_| de::Error::custom("bad base64"))?
            }
        }))
    }
}
