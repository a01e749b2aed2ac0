//! What a schema's records look like once they are JSON, in terms that columns can hold.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, NaiveDateTime};
use serde::Deserialize;

use crate::avro::logical::{Logical, number_in};

/// A few named types can stand for billions of fields. What lies beyond these limits is [`Scalar::Json`].
const MAX_FIELDS: usize = 2000;
const MAX_DEPTH: usize = 16;
const MICROS_PER_SECOND: i64 = 1_000_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shape {
    Scalar(Scalar),
    /// It has at least one field.
    Struct(Vec<(String, Shape)>),
    List(Box<Shape>),
    /// Its keys are text.
    Map(Box<Shape>),
}

/// A time has the number of its units in a second, for where the JSON has a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// Kafka Connect's JSON has it as bytes `in_base64`.
    Decimal {
        precision: u32,
        scale: u32,
        in_base64: bool,
    },
    Date,
    /// Of the day. It is read as text.
    Time(i64),
    Timestamp(i64),
    LocalTimestamp(i64),
    String,
    /// A name, or a number that has none.
    Symbol,
    Bytes,
    /// Any value, which is read as its JSON.
    Json,
}

/// A scalar's value. A date counts days, and a timestamp microseconds.
#[derive(Debug, PartialEq)]
pub enum Datum<'a> {
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Decimal(i128),
    Bytes(Cow<'a, [u8]>),
}

/// A JSON string, which is copied only if it has escapes.
#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Also of `1.0` and `1e3`, which JSON Schema calls integers.
fn integer(json: &str) -> Option<i64> {
    let is_exact = |it: &f64| it.fract() == 0.0 && it.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    json.parse().ok().or_else(|| json.parse().ok().filter(is_exact).map(|it| it as i64))
}

impl Scalar {
    /// `json` is one valid value other than null. `None` if it is not of this type.
    pub fn read(self, json: &str) -> Option<Datum<'_>> {
        let Some(inner) = json
            .strip_prefix('"')
            .and_then(|it| it.strip_suffix('"'))
            .filter(|_| self != Self::Json)
        else {
            return self.read_bare(json);
        };
        let text = match inner.contains('\\') {
            true => serde_json::from_str::<Text<'_>>(json).ok()?.0,
            false => inner.into(),
        };
        Some(match (self, text) {
            (Self::String | Self::Symbol | Self::Time(_), Cow::Borrowed(text)) => {
                Datum::Bytes(text.as_bytes().into())
            }
            (Self::String | Self::Symbol | Self::Time(_), Cow::Owned(text)) => {
                Datum::Bytes(text.into_bytes().into())
            }
            (Self::Bytes, text) => Datum::Bytes(BASE64_STANDARD.decode(&*text).ok()?.into()),
            (Self::Float | Self::Double, text) => {
                Datum::Float(text.parse().ok().filter(|it: &f64| !it.is_finite())?)
            }
            (Self::Decimal { precision, in_base64: true, .. }, text) => {
                let number = number_in(&BASE64_STANDARD.decode(&*text).ok()?)?;
                (number.unsigned_abs() < 10u128.pow(precision)).then_some(Datum::Decimal(number))?
            }
            (Self::Decimal { precision, scale, .. }, text) => {
                Datum::Decimal(Logical::Decimal { precision, scale }.read(&text)?)
            }
            (Self::Date, text) => Datum::Integer(Logical::Date.read(&text)?.try_into().ok()?),
            (Self::Timestamp(_), text) => {
                Datum::Integer(DateTime::parse_from_rfc3339(&text).ok()?.timestamp_micros())
            }
            (Self::LocalTimestamp(_), text) => {
                Datum::Integer(text.parse::<NaiveDateTime>().ok()?.and_utc().timestamp_micros())
            }
            _ => return None,
        })
    }

    fn read_bare(self, json: &str) -> Option<Datum<'_>> {
        Some(match self {
            Self::Json => Datum::Bytes(json.as_bytes().into()),
            Self::Symbol => integer(json).map(|_| Datum::Bytes(json.as_bytes().into()))?,
            Self::Boolean => Datum::Boolean(json.parse().ok()?),
            Self::Int | Self::Date => Datum::Integer(i32::try_from(integer(json)?).ok()?.into()),
            Self::Long => Datum::Integer(integer(json)?),
            Self::Float => {
                Datum::Float(json.parse::<f32>().ok().filter(|it| it.is_finite())?.into())
            }
            Self::Double => Datum::Float(json.parse::<f64>().ok().filter(|it| it.is_finite())?),
            Self::Decimal { precision, scale, .. } => {
                Datum::Decimal(Logical::Decimal { precision, scale }.read(json)?)
            }
            Self::Time(units) => {
                Datum::Bytes(Logical::Time(units).show(integer(json)?.into())?.into_bytes().into())
            }
            Self::Timestamp(units) | Self::LocalTimestamp(units) => {
                let scaled = i128::from(integer(json)?) * i128::from(MICROS_PER_SECOND);
                Datum::Integer(scaled.div_euclid(units.into()).try_into().ok()?)
            }
            Self::String | Self::Bytes => return None,
        })
    }

    /// The logical types of Kafka Connect and Debezium.
    pub(crate) fn of_connect(name: &str) -> Option<Self> {
        let prefixes = ["io.debezium.time.", "org.apache.kafka.connect.data."];
        let (is_debezium, kind) = prefixes
            .iter()
            .enumerate()
            .find_map(|(at, it)| Some((at == 0, name.strip_prefix(it)?)))?;
        let (units, kind) = [("Micro", MICROS_PER_SECOND), ("Nano", 1_000_000_000), ("", 1000)]
            .into_iter()
            .find_map(|(prefix, units)| Some((units, kind.strip_prefix(prefix)?)))?;
        match kind {
            "Date" => Some(Self::Date),
            "Time" => Some(Self::Time(units)),
            "Timestamp" if is_debezium => Some(Self::LocalTimestamp(units)),
            "Timestamp" | "ZonedTimestamp" => Some(Self::Timestamp(units)),
            _ => None,
        }
    }
}

impl From<Logical> for Scalar {
    fn from(logical: Logical) -> Self {
        match logical {
            Logical::Date => Self::Date,
            Logical::Time(units) => Self::Time(units),
            Logical::Timestamp(units) => Self::Timestamp(units),
            Logical::LocalTimestamp(units) => Self::LocalTimestamp(units),
            Logical::Decimal { precision, scale } => {
                Self::Decimal { precision, scale, in_base64: false }
            }
        }
    }
}

/// One step of a walk through a schema, whose types are `T`.
pub(crate) enum Step<T> {
    Scalar(Scalar),
    Struct(Vec<(String, T)>),
    List(T),
    Map(T),
}

impl Shape {
    /// Follows `step` from the root. A type that holds itself is JSON from there on.
    pub(crate) fn of<T: PartialEq>(root: T, step: impl Fn(&T) -> Step<T>) -> Self {
        Self::walk(root, &step, &mut Vec::new(), &mut { MAX_FIELDS })
    }

    fn walk<T: PartialEq>(
        at: T,
        step: &impl Fn(&T) -> Step<T>,
        path: &mut Vec<T>,
        fields_left: &mut usize,
    ) -> Self {
        let next = step(&at);
        let count = match &next {
            Step::Scalar(scalar) => return Self::Scalar(*scalar),
            Step::Struct(fields) => fields.len(),
            Step::List(_) | Step::Map(_) => 1,
        };
        if count == 0 || count > *fields_left || path.len() == MAX_DEPTH || path.contains(&at) {
            return Self::Scalar(Scalar::Json);
        }
        *fields_left -= count;
        path.push(at);
        let mut inner = |it| Self::walk(it, step, path, fields_left);
        let shape = match next {
            Step::Scalar(scalar) => Self::Scalar(scalar),
            Step::Struct(fields) => {
                Self::Struct(fields.into_iter().map(|(name, it)| (name, inner(it))).collect())
            }
            Step::List(it) => Self::List(inner(it).into()),
            Step::Map(it) => Self::Map(inner(it).into()),
        };
        path.pop();
        shape
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Struct(fields) = self else { return None };
        fields.iter().find(|(it, _)| it == name).map(|(_, shape)| shape)
    }

    /// Of the schema that Kafka Connect's JSON converter puts into each record.
    pub fn of_connect(schema: &serde_json::Value) -> Self {
        Self::of(schema, |&it| {
            let name = it["name"].as_str().unwrap_or_default();
            let parameter = |key: &str| it["parameters"][key].as_str()?.parse::<u32>().ok();
            let (precision, scale) = (
                parameter("connect.decimal.precision").unwrap_or(38).clamp(1, 38),
                parameter("scale"),
            );
            let decimal = scale
                .filter(|scale| {
                    *scale <= precision && name == "org.apache.kafka.connect.data.Decimal"
                })
                .map(|scale| Scalar::Decimal { precision, scale, in_base64: true });
            let plain = match it["type"].as_str().unwrap_or_default() {
                "struct" => {
                    let fields = it["fields"].as_array().into_iter().flatten();
                    return Step::Struct(
                        fields.filter_map(|it| Some((it["field"].as_str()?.into(), it))).collect(),
                    );
                }
                "array" => return Step::List(&it["items"]),
                "map" if it["keys"]["type"] == "string" => return Step::Map(&it["values"]),
                "boolean" => Scalar::Boolean,
                "int8" | "int16" | "int32" => Scalar::Int,
                "int64" => Scalar::Long,
                "float" => Scalar::Float,
                "double" => Scalar::Double,
                "string" => Scalar::String,
                "bytes" => Scalar::Bytes,
                _ => Scalar::Json,
            };
            Step::Scalar(decimal.or(Scalar::of_connect(name)).unwrap_or(plain))
        })
    }
}
