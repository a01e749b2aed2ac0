//! A record as a line of JSON, which `consume` writes and `produce` reads.

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

/// Unknown fields are refused, or a file of other JSON would become empty records.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonRecord {
    /// `produce` passes over this and the offset.
    pub topic: Option<String>,
    pub partition: Option<u32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<Field>,
    /// A null one deletes its key, so it has to be written out.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Field>,
    #[serde(default)]
    pub headers: Vec<Header>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub key: Field,
    pub value: Option<Field>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected a string or {"base64": "..."}"#)]
pub enum Field {
    Text(String),
    Binary { base64: String },
}

impl From<Vec<u8>> for Field {
    fn from(bytes: Vec<u8>) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) => Self::Text(text),
            Err(error) => Self::Binary { base64: BASE64_STANDARD.encode(error.as_bytes()) },
        }
    }
}

impl Field {
    pub fn into_bytes(self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::Text(text) => Ok(text.into_bytes()),
            Self::Binary { base64 } => BASE64_STANDARD.decode(base64).context("bad base64"),
        }
    }
}
