//! From JSON, as [`super::decode`] writes it, to Avro's bytes. A union takes its first branch that fits.

use anyhow::{Context, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Avro, Field, Id, Node, Type};
use crate::text::{MAX_DEPTH, MAX_STEPS, TOO_DEEP, TOO_LARGE, put_long};

struct Encoder<'a> {
    avro: &'a Avro,
    out: &'a mut Vec<u8>,
    steps: usize,
    /// Set within a field's default, where Avro writes each byte as a character.
    in_default: bool,
}

impl Avro {
    pub fn check_defaults(&self) -> anyhow::Result<()> {
        let mut encoder = Encoder { avro: self, out: &mut Vec::new(), steps: 0, in_default: true };
        let fields = self
            .nodes
            .iter()
            .filter_map(|it| if let Type::Record(fields) = &it.kind { Some(fields) } else { None });
        fields
            .flatten()
            .filter(|it| it.default.is_some())
            .try_for_each(|it| encoder.field(it, None, 0))
            .context("a default does not fit")
    }

    pub fn encode(&self, json: &Value, out: &mut Vec<u8>) -> anyhow::Result<()> {
        Encoder { avro: self, out, steps: 0, in_default: false }.value(self.root, json, 0)
    }
}

/// False for a number that the type would round.
fn is_exact(node: &Node, json: &Value) -> bool {
    let (Some(number), whole) = (json.as_f64(), json.as_i64()) else { return true };
    match node.kind {
        Type::Float | Type::Double if whole.is_some_and(|it| number as i128 != i128::from(it)) => {
            false
        }
        Type::Float => (number as f32).to_string().parse() == Ok(number),
        _ => true,
    }
}

fn integer(node: &Node, json: &Value) -> Option<i64> {
    let number = json.as_i64().or_else(|| node.logical?.read(json.as_str()?)?.try_into().ok())?;
    (matches!(node.kind, Type::Long) || i32::try_from(number).is_ok()).then_some(number)
}

fn float(json: &Value) -> Option<f64> {
    json.as_f64().or_else(|| {
        json.as_str().filter(|it| ["NaN", "Infinity", "-Infinity"].contains(it))?.parse().ok()
    })
}

/// The shortest two's complement, or else one of this size.
fn twos_complement(number: i128, size: Option<usize>) -> Option<Vec<u8>> {
    let needed = (128 - (number ^ (number >> 127)).leading_zeros() as usize) / 8 + 1;
    let padding = size.unwrap_or(needed).checked_sub(needed).filter(|it| *it <= 1024)?;
    Some([&vec![(number >> 127) as u8; padding], &number.to_be_bytes()[16 - needed..]].concat())
}

impl Encoder<'_> {
    fn sized(&mut self, bytes: &[u8]) {
        put_long(self.out, bytes.len() as i64);
        self.out.extend(bytes);
    }

    fn binary(&self, node: &Node, json: &Value, size: Option<usize>) -> Option<Vec<u8>> {
        let bytes = match (node.logical, json) {
            (_, Value::String(text)) if self.in_default => {
                text.chars().map(|it| it.try_into().ok()).collect()
            }
            (None, Value::String(text)) => BASE64_STANDARD.decode(text).ok(),
            (Some(decimal), Value::String(text)) => twos_complement(decimal.read(text)?, size),
            // A number of more digits has been rounded.
            (Some(decimal), Value::Number(number)) => {
                let text =
                    Some(number.to_string()).filter(|it| !number.is_f64() || it.len() <= 16)?;
                twos_complement(decimal.read(&text)?, size)
            }
            _ => None,
        };
        bytes.filter(|it| size.is_none_or(|size| it.len() == size))
    }

    /// `None` if it does not fit.
    fn scalar(&mut self, node: &Node, json: &Value) -> Option<()> {
        match &node.kind {
            Type::Null => json.as_null()?,
            Type::Boolean => self.out.push(json.as_bool()?.into()),
            Type::Int | Type::Long => put_long(self.out, integer(node, json)?),
            Type::Float => {
                let number = float(json).filter(|it| it.is_finite() == (*it as f32).is_finite())?;
                self.out.extend((number as f32).to_le_bytes())
            }
            Type::Double => self.out.extend(float(json)?.to_le_bytes()),
            Type::String => self.sized(json.as_str()?.as_bytes()),
            Type::Bytes => self.sized(&self.binary(node, json, None)?),
            Type::Fixed(size) => {
                self.binary(node, json, Some(*size)).map(|it| self.out.extend(it))?
            }
            Type::Enum { symbols, .. } => {
                put_long(self.out, symbols.iter().position(|it| json == it)? as i64)
            }
            _ => return None,
        }
        Some(())
    }

    fn field(&mut self, field: &Field, given: Option<&Value>, depth: usize) -> anyhow::Result<()> {
        let in_default = self.in_default;
        self.in_default |= given.is_none();
        let result = match given.or(field.default.as_ref()) {
            Some(json) => self.value(field.of, json, depth + 1),
            None => self
                .value(field.of, &Value::Null, depth + 1)
                .map_err(|_| anyhow!("it is missing, and has no default")),
        };
        self.in_default = in_default;
        result.with_context(|| format!("field {}", field.name))
    }

    fn union(&mut self, branches: &[Id], json: &Value, depth: usize) -> anyhow::Result<()> {
        let (start, mut errors) = (self.out.len(), Vec::new());
        let mut branches = Vec::from_iter(branches.iter().enumerate());
        branches.sort_by_key(|(_, it)| !is_exact(&self.avro.nodes[**it], json));
        for (index, branch) in branches {
            put_long(self.out, index as i64);
            let Err(error) = self.value(*branch, json, depth) else { return Ok(()) };
            ensure!(self.steps <= MAX_STEPS, TOO_LARGE);
            self.out.truncate(start);
            errors.push(error);
        }
        // The branch that it came furthest in is most likely the one that was meant.
        Err(errors.into_iter().max_by_key(|it| it.chain().count()).context("its union is empty")?)
    }

    fn value(&mut self, id: Id, json: &Value, depth: usize) -> anyhow::Result<()> {
        self.steps += 1;
        ensure!(depth <= MAX_DEPTH, TOO_DEEP);
        ensure!(self.steps <= MAX_STEPS, TOO_LARGE);
        let node = &self.avro.nodes[id];
        match (&node.kind, json) {
            (Type::Union(branches), _) => self.union(branches, json, depth)?,
            (Type::Record(fields), Value::Object(members)) => {
                if let Some(name) =
                    members.keys().find(|name| fields.iter().all(|it| it.name != **name))
                {
                    return Err(anyhow!("{} has no such field", node.name)
                        .context(format!("field {name:?}")));
                }
                fields.iter().try_for_each(|it| self.field(it, members.get(&it.name), depth))?;
            }
            (Type::Array(of), Value::Array(items)) => {
                (!items.is_empty()).then(|| put_long(self.out, items.len() as i64));
                items.iter().try_for_each(|it| self.value(*of, it, depth + 1))?;
                self.out.push(0);
            }
            (Type::Map(of), Value::Object(members)) => {
                (!members.is_empty()).then(|| put_long(self.out, members.len() as i64));
                for (key, json) in members {
                    self.sized(key.as_bytes());
                    self.value(*of, json, depth + 1)?;
                }
                self.out.push(0);
            }
            _ if self.scalar(node, json).is_some() => {}
            (_, Value::Array(_) | Value::Object(_)) => bail!("expected {}", node.name),
            _ => bail!("{:.60} does not fit its type, {}", json.to_string(), node.name),
        }
        Ok(())
    }
}
