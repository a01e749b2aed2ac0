//! A table's columns: those that every table has, and how the others follow the records' schemas. A column
//! is never dropped, so that no change of schema hides a value.

use alluvion_columns::Binding;
use alluvion_metadata::controller::tables::{Side, Table};
use alluvion_protocol::table::{Partitioning, Transform};
use alluvion_schema::{Scalar, Shape};
use uuid::Uuid;

use crate::{
    contents::TIMESTAMP_ID,
    iceberg::{
        metadata::Metadata,
        types::{Field, Primitive, Type},
    },
};

pub const KAFKA: &str = "kafka";
/// Of the column `value`, which has the bytes of values that have no schema.
pub const BYTES_ID: i32 = 10;
const MAX_COLUMN_ID: i32 = 5000;
/// Spark reads no table in which a column has the name of one that Iceberg adds to queries.
const METADATA_COLUMNS: [&str; 10] = [
    "_file",
    "_pos",
    "_deleted",
    "_spec_id",
    "_partition",
    "_row_id",
    "_last_updated_sequence_number",
    "_change_type",
    "_change_ordinal",
    "_commit_snapshot_id",
];

/// It is the last column.
fn kafka() -> Field {
    let header = vec![
        Field::required(8, "key", Type::Primitive(Primitive::String)),
        Field::optional(9, "value", Primitive::Binary),
    ];
    let element = Type::Struct { fields: header }.into();
    let fields = vec![
        Field::required(2, "partition", Type::Primitive(Primitive::Int)),
        Field::required(3, "offset", Type::Primitive(Primitive::Long)),
        Field::optional(TIMESTAMP_ID, "timestamp", Primitive::Timestamptz),
        Field::optional(5, "key", Primitive::Binary),
        Field::required(
            6,
            "headers",
            Type::List { element_id: 7, element_required: true, element },
        ),
    ];
    Field::required(1, KAFKA, Type::Struct { fields })
}

pub fn bytes_column() -> Field {
    Field::optional(BYTES_ID, "value", Primitive::Binary)
}

pub fn partitioning_of_rejects() -> Partitioning {
    Partitioning(vec![(Transform::Day, format!("{KAFKA}.timestamp"))])
}

/// A side before its first record.
pub fn first_metadata(table: &Table, side: Side, partitioning: &Partitioning) -> Metadata {
    let uuid = Uuid::from_u128(table.id.0.as_u128() ^ side as u128);
    let (fields, last_id) = match side {
        Side::Rows => (vec![kafka()], BYTES_ID),
        Side::Rejects => {
            let cause = Field::optional(BYTES_ID + 1, "cause", Primitive::String);
            (vec![bytes_column(), cause, kafka()], BYTES_ID + 1)
        }
    };
    let mut metadata = Metadata::new(uuid, &table.name, fields, last_id);
    metadata.partition_by(partitioning);
    metadata
}

/// The names that no new column of a table may have.
pub fn reserved_names(metadata: &Metadata) -> Vec<&str> {
    let partitions = metadata.partition_fields().map(|it| &*it.name);
    partitions.chain(METADATA_COLUMNS).chain([KAFKA]).collect()
}

/// Gives ids to new columns.
pub struct Evolution {
    pub last_id: i32,
}

/// The type that holds the values of both, if the column is of it or Iceberg lets it be widened to that.
fn widened(column: Primitive, field: Primitive) -> Option<Primitive> {
    use Primitive::*;
    match (column, field) {
        (Int, Long) | (Float, Double) => Some(field),
        (Long, Int) | (Double, Float | Int | Long) => Some(column),
        (Decimal(a, scale), Decimal(b, other)) => {
            (scale == other).then_some(Decimal(a.max(b), scale))
        }
        _ => (column == field).then_some(column),
    }
}

/// A column's `doc`, which tells its field. Text and JSON have one type in Iceberg, and must not share a column.
fn doc_of(field: &str, mut shape: &Shape) -> String {
    while let Shape::List(inner) | Shape::Map(inner) = shape {
        shape = inner;
    }
    match shape {
        Shape::Scalar(Scalar::Json) => format!("JSON of the field {field}"),
        _ => plain_doc(field),
    }
}

/// It is left out for a column that has its field's name.
fn plain_doc(field: &str) -> String {
    format!("The field {field}")
}

fn fits(column: &Type, shape: &Shape) -> bool {
    match (column, shape) {
        (Type::Primitive(column), Shape::Scalar(it)) => widened(*column, (*it).into()).is_some(),
        (Type::List { element: column, .. }, Shape::List(it))
        | (Type::Map { value: column, .. }, Shape::Map(it)) => fits(column, it),
        (column, shape) => matches!((column, shape), (Type::Struct { .. }, Shape::Struct(_))),
    }
}

impl Evolution {
    fn next_id(&mut self) -> i32 {
        self.last_id += 1;
        self.last_id
    }

    /// A struct gets its fields when it is bound.
    fn new_type(&mut self, shape: &Shape) -> Type {
        match shape {
            Shape::Scalar(it) => Type::Primitive((*it).into()),
            Shape::Struct(_) => Type::Struct { fields: Vec::new() },
            Shape::List(it) => Type::List {
                element_id: self.next_id(),
                element_required: false,
                element: self.new_type(it).into(),
            },
            Shape::Map(it) => Type::Map {
                key_id: self.next_id(),
                key: Primitive::String,
                value_id: self.next_id(),
                value_required: false,
                value: self.new_type(it).into(),
            },
        }
    }

    /// The column [`fits`] the shape.
    fn bind_type(&mut self, column: &mut Type, shape: &Shape) -> Result<Binding, String> {
        Ok(match (column, shape) {
            (Type::Primitive(column), Shape::Scalar(it)) => {
                *column = widened(*column, (*it).into()).unwrap_or(*column);
                Binding::Scalar(*it)
            }
            (Type::List { element, .. }, Shape::List(it)) => {
                Binding::List(self.bind_type(element, it)?.into())
            }
            (Type::Map { value, .. }, Shape::Map(it)) => {
                Binding::Map(self.bind_type(value, it)?.into())
            }
            (Type::Struct { fields }, Shape::Struct(members)) => self.bind(fields, members, &[])?,
            _ => unreachable!("the column fits"),
        })
    }

    /// Adds and widens `columns` until they hold these fields. A field whose type has changed in a way that
    /// Iceberg cannot follow gets another column. None gets a `reserved` name.
    pub fn bind(
        &mut self,
        columns: &mut Vec<Field>,
        fields: &[(String, Shape)],
        reserved: &[&str],
    ) -> Result<Binding, String> {
        let mut bindings = std::collections::BTreeMap::new();
        for (name, shape) in fields {
            let doc = doc_of(name, shape);
            let is_own = |it: &Field| {
                it.id != BYTES_ID && it.doc.clone().unwrap_or_else(|| plain_doc(&it.name)) == doc
            };
            let (at, binding) = match columns
                .iter()
                .position(|it| fits(&it.of, shape) && is_own(it))
            {
                Some(at) => (at, self.bind_type(&mut columns[at].of, shape)?),
                _ if self.last_id >= MAX_COLUMN_ID => {
                    return Err(format!("the table would have more than {MAX_COLUMN_ID} columns"));
                }
                _ => {
                    let own = free_name(
                        name,
                        columns.iter().map(|it| &*it.name).chain(reserved.iter().copied()),
                    );
                    let (id, mut of) = (self.next_id(), self.new_type(shape));
                    let (binding, doc) =
                        (self.bind_type(&mut of, shape)?, (doc != plain_doc(&own)).then_some(doc));
                    columns.push(Field { id, name: own, required: false, of, doc });
                    (columns.len() - 1, binding)
                }
            };
            bindings.insert(name.clone(), (at, binding));
        }
        Ok(Binding::Struct(bindings.into()))
    }
}

/// Engines ignore the case of names. A dot would read as a step into a struct, and Java's library refuses
/// a table in which two columns have one path.
fn free_name<'a>(name: &str, taken: impl Iterator<Item = &'a str>) -> String {
    let (name, taken) = (name.replace('.', "_"), Vec::from_iter(taken.map(str::to_lowercase)));
    let names =
        (1..).map(|count| if count == 1 { name.clone() } else { format!("{name}_{count}") });
    names
        .into_iter()
        .find(|it| !it.is_empty() && !taken.contains(&it.to_lowercase()))
        .unwrap_or_default()
}
