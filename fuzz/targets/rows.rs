//! A record's JSON on its way into a table's columns, and into a search's fields.

use std::sync::Arc;

use alluvion_columns::{Binding, Column};
use alluvion_protocol::records::Record;
use alluvion_schema::{Scalar, Shape};
use alluvion_search::{Document, Fields};
use arrow_schema::{DataType, Field, TimeUnit};

/// A schema of Kafka Connect, a value, and a field of that value, on a line each.
const SAMPLE: &str = concat!(
    r#"{"type":"struct","fields":[{"field":"a","type":"int32"},{"field":"b","type":"int64"},{"field":"c","type":"float"},"#,
    r#"{"field":"d","type":"double"},{"field":"e","type":"boolean"},{"field":"f","type":"bytes"},"#,
    r#"{"field":"g","type":"array","items":{"type":"struct","fields":[{"field":"x","type":"string"}]}},"#,
    r#"{"field":"h.i","type":"map","keys":{"type":"string"},"values":{"type":"int32","name":"io.debezium.time.Date"}},"#,
    r#"{"field":"j","type":"int64","name":"io.debezium.time.MicroTime"},{"field":"k","type":"int64","name":"io.debezium.time.NanoTimestamp"},"#,
    r#"{"field":"l","type":"string","name":"io.debezium.time.ZonedTimestamp"},"#,
    r#"{"field":"m","type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}}]}"#,
    "\n",
    r#"{"a":1,"b":2e3,"c":"NaN","d":0.5,"e":true,"f":"AAEC","g":[{"x":"\u00e9"},null],"h.i":{"x":3,"y":"2026-03-17"},"#,
    r#""j":1000,"k":5,"l":"2026-03-17T09:00:00+01:00","m":"BNI=","other":[1]}"#,
    "\nvalue.h.i.x",
);

fn type_of(scalar: Scalar) -> DataType {
    match scalar {
        Scalar::Boolean => DataType::Boolean,
        Scalar::Int | Scalar::Date => DataType::Int32,
        Scalar::Long => DataType::Int64,
        Scalar::Float => DataType::Float32,
        Scalar::Double => DataType::Float64,
        Scalar::Decimal { precision, scale, .. } => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        Scalar::Timestamp(_) | Scalar::LocalTimestamp(_) => {
            DataType::Timestamp(TimeUnit::Microsecond, None)
        }
        Scalar::Bytes => DataType::Binary,
        Scalar::Time(_) | Scalar::String | Scalar::Symbol | Scalar::Json => DataType::Utf8,
    }
}

fn bind(shape: &Shape) -> (Binding, DataType) {
    match shape {
        Shape::Scalar(scalar) => (Binding::Scalar(*scalar), type_of(*scalar)),
        Shape::List(item) => {
            let (binding, kind) = bind(item);
            (Binding::List(binding.into()), DataType::new_list(kind, true))
        }
        Shape::Map(value) => {
            let (binding, kind) = bind(value);
            let entry =
                vec![Field::new("key", DataType::Utf8, false), Field::new("value", kind, true)];
            (
                Binding::Map(binding.into()),
                DataType::Map(Arc::new(Field::new_struct("entry", entry, false)), false),
            )
        }
        Shape::Struct(fields) => {
            let (mut members, mut columns) = (std::collections::BTreeMap::new(), Vec::new());
            for (name, shape) in fields {
                let (binding, kind) = bind(shape);
                members.insert(name.clone(), (columns.len(), binding));
                columns.push(Field::new(name, kind, true));
            }
            (Binding::Struct(members.into()), DataType::Struct(columns.into()))
        }
    }
}

/// Returns whether the value became a row, and whether it has the field.
fn read(text: &str) -> Option<(bool, bool)> {
    let mut lines = text.splitn(3, '\n');
    let (schema, value, field) = (lines.next()?, lines.next()?, lines.next()?);
    let record = Record { value: Some(value.into()), ..Default::default() };
    let has_field =
        field.parse().is_ok_and(|it| Fields::of(&record, &Document::Plain).get(&it).is_some());
    let (binding, kind) = bind(&Shape::of_connect(&serde_json::from_str(schema).ok()?));
    let mut column = Column::new(&kind);
    let is_row = binding.fill(&mut column, value).is_ok();
    // A value that is refused must leave nothing behind.
    column.push_null();
    let array = column.finish().unwrap();
    array.to_data().validate_full().unwrap();
    assert_eq!(array.len(), 1 + usize::from(is_row));
    Some((is_row, has_field))
}

/// The input is all three lines, or only the value.
pub fn run(mode: u8, input: &[u8]) {
    let (text, mut sample) = (String::from_utf8_lossy(input), Vec::from_iter(SAMPLE.lines()));
    sample[1] = &text;
    read(&if mode.is_multiple_of(2) { text.to_string() } else { sample.join("\n") });
}

pub fn samples() -> Vec<Vec<u8>> {
    assert_eq!(read(SAMPLE), Some((true, true)));
    vec![format!("\0{SAMPLE}").into(), format!("\x01{}", SAMPLE.lines().nth(1).unwrap()).into()]
}
