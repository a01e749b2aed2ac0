//! Protobuf's records to and from its own mapping to JSON, with the names of the `.proto` text, with fields
//! that have their default values, and with 64-bit integers as numbers.

use std::io;

use alluvion_protocol::schema::Framed;
use anyhow::{Context, bail, ensure};
use prost::{
    Message,
    encoding::{self, WireType},
};
use prost_reflect::{
    DynamicMessage, Kind, MessageDescriptor, ReflectMessage, SerializeOptions, Value,
};
use serde_json::ser::Formatter;

use super::Protobuf;
use crate::text::{MAX_DEPTH, TOO_DEEP, TOO_LARGE, max_json_bytes, put_long, take_long};

/// A value may take one byte in a record, and a hundred once it is decoded.
const MAX_VALUES: usize = 500_000;

/// Writes JSON up to a size.
struct Bounded(Vec<u8>, usize);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() > self.1 { Err(io::Error::other(TOO_LARGE)) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Counts the open objects. Each `Any` is decoded apart, so the library's own limit does not hold for those.
struct Depth(usize);

impl Formatter for Depth {
    fn begin_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH { Err(io::Error::other(TOO_DEEP)) } else { out.write_all(b"{") }
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.0 -= 1;
        out.write_all(b"}")
    }
}

/// At least as many values as decoding would make. What is unknown or malformed counts one for each byte.
fn count_values(of: &MessageDescriptor, mut bytes: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while depth <= MAX_DEPTH
        && let Ok((number, wire)) = encoding::decode_key(&mut bytes)
    {
        let size = match wire {
            WireType::Varint => encoding::decode_varint(&mut bytes).ok().map(|_| 0),
            WireType::ThirtyTwoBit => Some(4),
            WireType::SixtyFourBit => Some(8),
            WireType::LengthDelimited => encoding::decode_length_delimiter(&mut bytes).ok(),
            _ => None,
        };
        let Some(inner) = size.and_then(|size| bytes.split_off(..size)) else { break };
        count += 1 + match of.get_field(number).map(|it| it.kind()) {
            Some(Kind::Message(of)) => count_values(&of, inner, depth + 1),
            Some(Kind::String | Kind::Bytes) if of.full_name() != "google.protobuf.Any" => 0,
            Some(Kind::Double | Kind::Float) => inner.len() / 4,
            _ => inner.len(),
        };
    }
    count + bytes.len()
}

fn check_required(message: &DynamicMessage) -> anyhow::Result<()> {
    if let Some(field) =
        message.descriptor().fields().find(|it| it.is_required() && !message.has_field(it))
    {
        bail!("field {} is required", field.full_name());
    }
    let values = message.fields().flat_map(|(_, value)| {
        let items = value.as_list().unwrap_or(std::slice::from_ref(value));
        items.iter().chain(value.as_map().into_iter().flat_map(|it| it.values()))
    });
    values.filter_map(Value::as_message).try_for_each(check_required)
}

/// The indexes that name a record's message. Those that are cut short are found out when they are used.
pub fn choice(framed: Framed<'_>) -> &[u8] {
    let all = framed.in_header.unwrap_or(framed.payload);
    let mut rest = all;
    let count = take_long(&mut rest).unwrap_or(0);
    let _ = (0..count).try_for_each(|_| take_long(&mut rest).map(drop));
    &all[..all.len() - rest.len()]
}

impl Protobuf {
    pub fn shape(&self, choice: &[u8]) -> anyhow::Result<crate::Shape> {
        self.take_message(&mut if choice.is_empty() { &[0] } else { choice }).map(super::shape::of)
    }

    /// Takes the message's indexes: their number and then each, or 0 alone for the first message.
    fn take_message(&self, bytes: &mut &[u8]) -> anyhow::Result<MessageDescriptor> {
        let count = take_long(bytes)?;
        let mut index = || anyhow::Ok(take_long(bytes)? as usize);
        let mut message = self.file.messages().nth(if count == 0 { 0 } else { index()? });
        for _ in 1..count {
            let Some(outer) = message else { break };
            message = outer.child_messages().nth(index()?);
        }
        message.filter(|_| count >= 0).context("it names a message that the schema does not have")
    }

    pub fn read(
        &self,
        Framed { in_header, mut payload, .. }: Framed<'_>,
    ) -> anyhow::Result<DynamicMessage> {
        let of = match in_header {
            Some([]) => self.take_message(&mut &[0][..]),
            Some(mut indexes) => self.take_message(&mut indexes),
            None => self.take_message(&mut payload),
        }?;
        ensure!(
            payload.len() <= MAX_VALUES || count_values(&of, payload, 0) <= MAX_VALUES,
            TOO_LARGE
        );
        let message = DynamicMessage::decode(of, payload)?;
        if self.file.syntax() == prost_reflect::Syntax::Proto2 {
            check_required(&message)?;
        }
        Ok(message)
    }

    pub fn decode(&self, framed: Framed<'_>) -> anyhow::Result<Vec<u8>> {
        let options = SerializeOptions::new()
            .use_proto_field_name(true)
            .skip_default_fields(false)
            .stringify_64_bit_integers(false);
        let mut out = Bounded(
            Vec::with_capacity(2 * framed.payload.len() + 64),
            max_json_bytes(framed.payload.len()),
        );
        self.read(framed)?.serialize_with_options(
            &mut serde_json::Serializer::with_formatter(&mut out, Depth(0)),
            &options,
        )?;
        Ok(out.0)
    }

    pub fn encode(&self, name: Option<&str>, json: &[u8], out: &mut Vec<u8>) -> anyhow::Result<()> {
        let pool = self.file.parent_pool();
        let of = match name {
            Some(name) => pool
                .get_message_by_name(&format!("{}.{name}", self.file.package_name()))
                .or(pool.get_message_by_name(name)),
            None => self.file.messages().next(),
        };
        let of = of
            .filter(|it| it.parent_file() == self.file)
            .context("the schema has no such message")?;
        // A descriptor's path has the number of a list before each index.
        let indexes = Vec::from_iter(of.path().iter().skip(1).step_by(2).map(|it| i64::from(*it)));
        if indexes != [0] {
            put_long(out, indexes.len() as i64);
        }
        indexes.into_iter().for_each(|it| put_long(out, it));
        let mut parser = serde_json::Deserializer::from_slice(json);
        let message = DynamicMessage::deserialize(of, &mut parser)?;
        parser.end()?;
        check_required(&message)?;
        Ok(message.encode(out)?)
    }
}
