//! From Avro's bytes straight to JSON. A union is its value alone, and bytes are in base64.

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use super::{Avro, Id, Node, Type};
use crate::text::{MAX_DEPTH, TOO_DEEP, TOO_LARGE, max_json_bytes, take_long};

struct Decoder<'a> {
    avro: &'a Avro,
    rest: &'a [u8],
    out: Vec<u8>,
    max_bytes: usize,
    /// The innermost field that an error has passed.
    failed_in: Option<&'a str>,
}

impl Avro {
    pub fn decode(&self, bytes: &[u8]) -> anyhow::Result<Vec<u8>> {
        let (out, max_bytes) =
            (Vec::with_capacity(2 * bytes.len() + 64), max_json_bytes(bytes.len()));
        let mut decoder = Decoder { avro: self, rest: bytes, out, max_bytes, failed_in: None };
        match (decoder.value(self.root, 0), decoder.failed_in) {
            (Err(error), Some(field)) => return Err(error.context(format!("field {field}"))),
            (result, _) => result?,
        }
        ensure!(decoder.rest.is_empty(), "{} bytes follow its end", decoder.rest.len());
        Ok(decoder.out)
    }
}

impl<'a> Decoder<'a> {
    fn take(&mut self, count: usize) -> anyhow::Result<&'a [u8]> {
        self.rest.split_off(..count).context("it is cut short")
    }

    /// A length, or a place in a list.
    fn count(&mut self) -> anyhow::Result<usize> {
        usize::try_from(take_long(&mut self.rest)?).ok().context("a length or an index is negative")
    }

    fn sized(&mut self) -> anyhow::Result<&'a [u8]> {
        self.count().and_then(|size| self.take(size))
    }

    fn put(&mut self, value: impl Serialize) -> anyhow::Result<()> {
        Ok(serde_json::to_writer(&mut self.out, &value)?)
    }

    fn string(&mut self) -> anyhow::Result<()> {
        let text = str::from_utf8(self.sized()?).ok().context("a string is not UTF-8")?;
        self.put(text)
    }

    fn float(&mut self, number: impl Serialize + Into<f64> + Copy) -> anyhow::Result<()> {
        match number.into() {
            it if it.is_finite() => self.put(number),
            it if it.is_nan() => self.put("NaN"),
            it => self.put(if it > 0.0 { "Infinity" } else { "-Infinity" }),
        }
    }

    fn binary(&mut self, node: &Node, bytes: &[u8]) -> anyhow::Result<()> {
        let Some(decimal) = node.logical else { return self.put(BASE64_STANDARD.encode(bytes)) };
        let number = super::logical::number_in(bytes);
        self.put(number.and_then(|it| decimal.show(it)).context("a decimal is too large")?)
    }

    /// Ends an array or an object, whose last item has a comma after it.
    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn items(&mut self, of: Id, has_keys: bool, depth: usize) -> anyhow::Result<()> {
        self.out.push(if has_keys { b'{' } else { b'[' });
        while let count @ (..=-1 | 1..) = take_long(&mut self.rest)? {
            if count < 0 {
                self.count()?;
            }
            for _ in 0..count.unsigned_abs() {
                if has_keys {
                    self.string()?;
                    self.out.push(b':');
                }
                self.value(of, depth + 1)?;
                self.out.push(b',');
            }
        }
        self.close(if has_keys { b'}' } else { b']' });
        Ok(())
    }

    fn value(&mut self, id: Id, depth: usize) -> anyhow::Result<()> {
        ensure!(depth <= MAX_DEPTH, TOO_DEEP);
        ensure!(self.out.len() <= self.max_bytes, TOO_LARGE);
        let node = &self.avro.nodes[id];
        match &node.kind {
            Type::Null => self.put(()),
            Type::Boolean => {
                let byte = self.take(1)?[0];
                ensure!(byte <= 1, "a boolean is neither 0 nor 1");
                self.put(byte == 1)
            }
            Type::Int | Type::Long => {
                let number = take_long(&mut self.rest)?;
                ensure!(
                    matches!(node.kind, Type::Long) || i32::try_from(number).is_ok(),
                    "an int is too large"
                );
                match node.logical.and_then(|it| it.show(number.into())) {
                    Some(text) => self.put(text),
                    None => self.put(number),
                }
            }
            Type::Float => {
                self.take(4).and_then(|it| self.float(f32::from_le_bytes(it.try_into()?)))
            }
            Type::Double => {
                self.take(8).and_then(|it| self.float(f64::from_le_bytes(it.try_into()?)))
            }
            Type::String => self.string(),
            Type::Bytes => self.sized().and_then(|it| self.binary(node, it)),
            Type::Fixed(size) => self.take(*size).and_then(|it| self.binary(node, it)),
            Type::Array(of) => self.items(*of, false, depth),
            Type::Map(of) => self.items(*of, true, depth),
            Type::Enum { symbols, .. } => {
                let symbol = symbols.get(self.count()?).context("an enum has no such symbol")?;
                self.put(symbol)
            }
            Type::Union(branches) => {
                let branch = branches.get(self.count()?).context("a union has no such branch")?;
                self.value(*branch, depth)
            }
            Type::Record(fields) => {
                self.out.push(b'{');
                for field in fields {
                    // A name needs no escapes.
                    [b"\"", field.name.as_bytes(), b"\":"]
                        .iter()
                        .for_each(|it| self.out.extend_from_slice(it));
                    self.value(field.of, depth + 1)
                        .inspect_err(|_| _ = self.failed_in.get_or_insert(&field.name))?;
                    self.out.push(b',');
                }
                self.close(b'}');
                Ok(())
            }
        }
    }
}
