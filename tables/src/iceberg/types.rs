//! A table's columns and their types.

use std::sync::Arc;

use alluvion_schema::Scalar;
use anyhow::Context;
use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub of: Type,
    /// Which field of the records it holds, unless that is just the one with its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
pub enum Type {
    Struct {
        fields: Vec<Field>,
    },
    List {
        element_id: i32,
        element_required: bool,
        element: Box<Type>,
    },
    Map {
        key_id: i32,
        key: Primitive,
        value_id: i32,
        value_required: bool,
        value: Box<Type>,
    },
    #[serde(untagged)]
    Primitive(Primitive),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    /// Its precision and its scale.
    Decimal(u32, u32),
    Date,
    Timestamp,
    Timestamptz,
    String,
    Binary,
}

impl From<Primitive> for String {
    fn from(primitive: Primitive) -> Self {
        format!("{primitive:?}").to_lowercase()
    }
}

impl TryFrom<String> for Primitive {
    type Error = anyhow::Error;

    fn try_from(name: String) -> anyhow::Result<Self> {
        use Primitive as P;
        let numbers =
            name.strip_prefix("decimal(").and_then(|it| it.strip_suffix(')')?.split_once(", "));
        if let Some((precision, scale)) = numbers {
            return Ok(P::Decimal(precision.parse()?, scale.parse()?));
        }
        [
            P::Boolean,
            P::Int,
            P::Long,
            P::Float,
            P::Double,
            P::Date,
            P::Timestamp,
            P::Timestamptz,
            P::String,
            P::Binary,
        ]
        .into_iter()
        .find(|it| String::from(*it) == name)
        .with_context(|| format!("{name:?} is not a type"))
    }
}

impl From<Scalar> for Primitive {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Boolean => Self::Boolean,
            Scalar::Int => Self::Int,
            Scalar::Long => Self::Long,
            Scalar::Float => Self::Float,
            Scalar::Double => Self::Double,
            Scalar::Decimal { precision, scale, .. } => Self::Decimal(precision, scale),
            Scalar::Date => Self::Date,
            Scalar::Timestamp(_) => Self::Timestamptz,
            Scalar::LocalTimestamp(_) => Self::Timestamp,
            // Spark reads no table that has a column of Iceberg's type `time`.
            Scalar::Time(_) | Scalar::String | Scalar::Symbol | Scalar::Json => Self::String,
            Scalar::Bytes => Self::Binary,
        }
    }
}

impl Primitive {
    fn to_arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(precision as u8, scale as i8),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::String => DataType::Utf8,
            Self::Binary => DataType::Binary,
        }
    }
}

fn arrow_field(id: i32, name: &str, is_required: bool, of: DataType) -> arrow_schema::Field {
    let id = [(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())];
    arrow_schema::Field::new(name, of, !is_required)
        .with_metadata(std::collections::HashMap::from(id))
}

impl Type {
    fn to_arrow(&self) -> DataType {
        match self {
            Self::Primitive(it) => it.to_arrow(),
            Self::Struct { fields } => DataType::Struct(to_arrow(fields)),
            Self::List { element_id, element_required, element } => DataType::List(Arc::new(
                arrow_field(*element_id, "element", *element_required, element.to_arrow()),
            )),
            Self::Map { key_id, key, value_id, value_required, value } => {
                let entry = vec![
                    arrow_field(*key_id, "key", true, key.to_arrow()),
                    arrow_field(*value_id, "value", *value_required, value.to_arrow()),
                ];
                DataType::Map(
                    Arc::new(arrow_schema::Field::new_struct("key_value", entry, false)),
                    false,
                )
            }
        }
    }
}

impl Field {
    pub fn optional(id: i32, name: &str, of: Primitive) -> Self {
        Self { id, name: name.to_owned(), required: false, of: Type::Primitive(of), doc: None }
    }

    pub fn required(id: i32, name: &str, of: Type) -> Self {
        Self { id, name: name.to_owned(), required: true, of, doc: None }
    }
}

/// Each has its id, as Parquet wants it.
pub fn to_arrow(fields: &[Field]) -> arrow_schema::Fields {
    fields.iter().map(|it| arrow_field(it.id, &it.name, it.required, it.of.to_arrow())).collect()
}

/// The columns of a primitive type that lie in no list or map: each one's id, type, path, and place in each
/// struct on that path.
pub fn leaves(fields: &[Field]) -> Vec<(i32, Primitive, String, Vec<usize>)> {
    let of_field = |(at, field): (usize, &Field)| match &field.of {
        Type::Primitive(of) => vec![(field.id, *of, field.name.clone(), vec![at])],
        Type::Struct { fields } => {
            Vec::from_iter(leaves(fields).into_iter().map(|(id, of, path, places)| {
                (id, of, format!("{}.{path}", field.name), [vec![at], places].concat())
            }))
        }
        _ => Vec::new(),
    };
    fields.iter().enumerate().flat_map(of_field).collect()
}
