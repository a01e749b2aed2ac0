//! Partition specs, and the partition that a row belongs to.

use std::collections::BTreeMap;

use alluvion_protocol::table::Transform;
use arrow_array::{
    Array, ArrayRef,
    cast::AsArray,
    types::{Date32Type, Int32Type, Int64Type, TimestampMicrosecondType},
};
use chrono::{DateTime, Datelike};
use serde::{Deserialize, Serialize};

use super::types::Primitive;

pub const FIRST_FIELD_ID: i32 = 1000;
const MICROS_PER_HOUR: i64 = 3_600_000_000;

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Spec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub name: String,
    pub transform: Transform,
    pub source_id: i32,
    pub field_id: i32,
}

/// The value of a partition field.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Cell {
    Null,
    Boolean(bool),
    Integer(i64),
    Text(String),
}

#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub spec_id: i32,
    /// By the partition field's name.
    pub cells: BTreeMap<String, Cell>,
}

/// `None` if the transform is not offered for this type.
pub fn result_of(transform: Transform, source: Primitive) -> Option<Primitive> {
    use {Primitive::*, Transform::*};
    match (transform, source) {
        (_, Float | Double | Decimal(..)) | (Identity, Binary) | (Bucket(_), Boolean) => None,
        (Identity, _) | (Truncate(_), Int | Long | String) => Some(source),
        (Day, Date | Timestamp | Timestamptz) => Some(Date),
        (Year | Month, Date) | (Year | Month | Hour, Timestamp | Timestamptz) | (Bucket(_), _) => {
            Some(Int)
        }
        _ => None,
    }
}

fn bucket(mut bytes: &[u8], count: i32) -> Cell {
    let hash = murmur3::murmur3_32(&mut bytes, 0).expect("a slice can be read");
    Cell::Integer(((hash as i32 & i32::MAX) % count).into())
}

/// `column` has a type that [`result_of`] allows.
pub fn cell_of(transform: Transform, column: &ArrayRef, row: usize) -> Cell {
    use arrow_schema::DataType::*;
    let (number, units_per_day) = match (column.data_type(), transform) {
        _ if column.is_null(row) => return Cell::Null,
        (Boolean, _) => return Cell::Boolean(column.as_boolean().value(row)),
        (Binary, Transform::Bucket(count)) => {
            return bucket(column.as_binary::<i32>().value(row), count);
        }
        (Utf8, _) => {
            let text = column.as_string::<i32>().value(row);
            return match transform {
                Transform::Bucket(count) => bucket(text.as_bytes(), count),
                Transform::Truncate(width) => {
                    Cell::Text(text.chars().take(width as usize).collect())
                }
                _ => Cell::Text(text.to_owned()),
            };
        }
        (Int32, _) => (column.as_primitive::<Int32Type>().value(row).into(), 1),
        (Date32, _) => (column.as_primitive::<Date32Type>().value(row).into(), 1),
        (Int64, _) => (column.as_primitive::<Int64Type>().value(row), 1),
        _ => (column.as_primitive::<TimestampMicrosecondType>().value(row), 24 * MICROS_PER_HOUR),
    };
    let days = number.div_euclid(units_per_day);
    let months = || {
        let date = DateTime::from_timestamp(days.clamp(-90_000_000, 90_000_000) * 86_400, 0)
            .unwrap_or_default();
        i64::from(date.year() - 1970) * 12 + i64::from(date.month0())
    };
    // Where a result is out of its type's range, it wraps as it does in Iceberg's own library.
    Cell::Integer(match transform {
        Transform::Identity => number,
        Transform::Year => months().div_euclid(12),
        Transform::Month => months(),
        Transform::Day => days,
        Transform::Hour => (number.div_euclid(MICROS_PER_HOUR) as i32).into(),
        Transform::Bucket(count) => return bucket(&number.to_le_bytes(), count),
        Transform::Truncate(width) => match number.wrapping_sub(number.rem_euclid(width.into())) {
            truncated if *column.data_type() == Int32 => (truncated as i32).into(),
            truncated => truncated,
        },
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{Date32Array, Int32Array, StringArray, TimestampMicrosecondArray};

    use super::{Transform::*, *};

    /// The hashes are those of appendix B of Iceberg's specification.
    #[test]
    fn transforms_agree_with_the_specification() {
        let ints: ArrayRef = Arc::new(Int32Array::from(vec![Some(34), Some(-1), None]));
        let texts: ArrayRef = Arc::new(StringArray::from(vec!["iceberg", "été"]));
        let dates: ArrayRef = Arc::new(Date32Array::from(vec![17_486]));
        let times: ArrayRef =
            Arc::new(TimestampMicrosecondArray::from(vec![1_510_871_468_000_000, -1]));
        for (transform, column, row, expected) in [
            (Bucket(i32::MAX), &ints, 0, 2_017_239_379),
            (Bucket(i32::MAX), &texts, 0, 1_210_000_089),
            (Bucket(i32::MAX), &dates, 0, -653_330_422 & i32::MAX),
            (Bucket(i32::MAX), &times, 0, -2_047_944_441 & i32::MAX),
            (Truncate(10), &ints, 1, -10),
            (Year, &dates, 0, 47),
            (Month, &times, 0, 47 * 12 + 10),
            (Day, &times, 0, 17_486),
            (Year, &times, 1, -1),
            (Hour, &times, 1, -1),
        ] {
            assert_eq!(
                cell_of(transform, column, row),
                Cell::Integer(expected.into()),
                "{transform}"
            );
        }
        assert_eq!(cell_of(Truncate(2), &texts, 1), Cell::Text("ét".into()));
        assert_eq!(cell_of(Bucket(4), &ints, 2), Cell::Null);
    }
}
