//! A record as the console shows it: as text where that can be done, and cut to size.

use std::fmt::Write;

use alluvion_protocol::{
    Offset,
    records::{self, Field},
    schema::{Framed, Side},
};
use alluvion_registry::Decoder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const SHOWN_BYTES: usize = 4 << 10;
const SHOWN_HEADERS: usize = 20;
/// Text has at most one stray control character in this many bytes.
const BYTES_PER_CONTROL: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub offset: Offset,
    pub timestamp: i64,
    key: Option<Shown>,
    value: Option<Shown>,
    headers: Vec<(Shown, Option<Shown>)>,
    header_count: usize,
    /// The key and the value as their schemas show them, with those schemas' ids.
    by_schemas: [Option<(Option<i32>, Shown)>; 2],
}

#[derive(Clone, Serialize, Deserialize)]
struct Shown {
    text: String,
    is_hex: bool,
    is_cut: bool,
    bytes: usize,
    /// Set if the text is not the record's own, but the JSON that this schema makes of it.
    decoded_by: Option<String>,
    /// Why it was not decoded, if it seems to name a schema.
    undecoded: Option<String>,
}

/// The first bytes of a key or a value, and its whole size.
#[derive(Default)]
pub struct Head(Vec<u8>, usize);

impl AsRef<[u8]> for Head {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Field for Head {
    fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(&bytes[..bytes.len().min(SHOWN_BYTES - self.0.len())]);
        self.1 += bytes.len();
    }
}

/// White space and a terminal's colour codes are part of any text.
fn is_text(text: &str) -> bool {
    let strays = text
        .match_indices(char::is_control)
        .filter(|(at, letter)| !"\t\r\n".contains(letter) && !text[*at..].starts_with("\x1b["));
    !text.starts_with('\0') && strays.count() <= text.len() / BYTES_PER_CONTROL
}

fn hex(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(3 * bytes.len());
    bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x} "));
    text.pop();
    text
}

impl From<Head> for Shown {
    fn from(Head(head, bytes): Head) -> Self {
        let is_cut = head.len() < bytes;
        let text = match str::from_utf8(&head) {
            Err(error) if is_cut && error.error_len().is_none() => {
                str::from_utf8(&head[..error.valid_up_to()]).ok()
            }
            text => text.ok(),
        };
        let text = text.filter(|text| is_text(text));
        let (is_hex, text) = (text.is_none(), text.map_or_else(|| hex(&head), str::to_owned));
        Self { text, is_hex, is_cut, bytes, decoded_by: None, undecoded: None }
    }
}

impl From<Vec<u8>> for Shown {
    fn from(bytes: Vec<u8>) -> Self {
        let mut head = Head::default();
        head.push(&bytes);
        head.into()
    }
}

impl<F: Into<Shown>> From<records::Record<F>> for Record {
    fn from(record: records::Record<F>) -> Self {
        let records::Record { offset, timestamp, key, value, headers } = record;
        let (header_count, show) = (headers.len(), |field: Option<F>| field.map(Into::into));
        let headers = headers.into_iter().take(SHOWN_HEADERS);
        let headers = headers.map(|(key, value)| (key.into(), show(value))).collect();
        let (key, value, by_schemas) = (show(key), show(value), Default::default());
        Self { offset, timestamp, key, value, headers, header_count, by_schemas }
    }
}

/// The key and the value, where they name a schema.
fn framed<F: AsRef<[u8]>>(record: &records::Record<F>) -> [Option<Framed<'_>>; 2] {
    [(Side::Key, &record.key), (Side::Value, &record.value)]
        .map(|(side, field)| Framed::of(side, field.as_ref()?.as_ref(), &record.headers))
}

pub fn names_schema(record: &records::Record<Head>) -> bool {
    framed(record).iter().any(Option::is_some)
}

impl Record {
    /// Shows as JSON a key or a value that names its schema. `whole` is this record with all its bytes. It blocks.
    pub fn decode(&mut self, whole: &records::Record, decoder: &Decoder) {
        let by_schema = |shown: &Option<Shown>, framed: Option<Framed<'_>>| {
            let (shown, framed) = shown.as_ref().zip(framed)?;
            let shown = match decoder.decode(framed) {
                Ok(json) => {
                    let decoded_by = Some(framed.name.to_string());
                    Shown { bytes: shown.bytes, decoded_by, ..json.into() }
                }
                Err(error) => Shown {
                    undecoded: Some(format!("{:.200}", error.to_string())),
                    ..shown.clone()
                },
            };
            Some((decoder.id_of(framed.name), shown))
        };
        let [key, value] = framed(whole);
        self.by_schemas = [by_schema(&self.key, key), by_schema(&self.value, value)];
    }

    /// Any record can name any schema, so one that the visitor may not read decodes nothing.
    pub fn row(&self, partition: i32, may_read: impl Fn(i32) -> bool) -> Value {
        let Self { offset, timestamp, key, value, headers, header_count, by_schemas } = self;
        let choose = |plain: &Option<Shown>, by_schema: &Option<_>| match Option::clone(by_schema) {
            Some((Some(id), _)) if !may_read(id) => {
                let undecoded = Some(format!("no ACL lets you read schema {id}"));
                plain.clone().map(|it| Shown { undecoded, ..it })
            }
            Some((_, shown)) => Some(shown),
            None => plain.clone(),
        };
        let [of_key, of_value] = by_schemas;
        json!({
            "partition": partition,
            "offset": offset,
            "timestamp": timestamp,
            "key": choose(key, of_key),
            "value": choose(value, of_value),
            "headers": headers,
            "header_count": header_count,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_control_characters_do_not_make_text_binary() {
        for text in ["\x1b[31mERROR\x1b[0m", "a\tb\r\n", "the bell rings here\x07", "", "é"] {
            let shown = Shown::from(text.as_bytes().to_vec());
            assert_eq!((shown.is_hex, &*shown.text), (false, text));
        }
        for bytes in [&b"\0\0\0\x07"[..], b"\n\x05hello\x12\x03abc", b"\x1b", b"caf\xe9"] {
            assert!(Shown::from(bytes.to_vec()).is_hex, "{bytes:?}");
        }
        assert_eq!(Shown::from(vec![255, 0]).text, "ff 00");
    }
}
