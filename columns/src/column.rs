//! A column that is being filled. Unlike Arrow's builders it can be cut back, for a record that turns out
//! halfway not to fit.

use alluvion_schema::Datum;
use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};

pub struct Column {
    kind: DataType,
    valid: Vec<bool>,
    values: Values,
}

enum Values {
    Booleans(Vec<bool>),
    /// Numbers of this many bytes each.
    Numbers(usize, Vec<u8>),
    /// Where each value begins, and where the last one ends.
    Bytes(Vec<i32>, Vec<u8>),
    /// Also for a map, whose items are its entries.
    List(Vec<i32>, Box<Column>),
    Struct(Vec<Column>),
}

impl Column {
    pub fn new(kind: &DataType) -> Self {
        let values = match kind {
            DataType::Boolean => Values::Booleans(Vec::new()),
            DataType::List(item) | DataType::Map(item, _) => {
                Values::List(vec![0], Self::new(item.data_type()).into())
            }
            DataType::Struct(fields) => {
                Values::Struct(fields.iter().map(|it| Self::new(it.data_type())).collect())
            }
            _ => match kind.primitive_width() {
                Some(width) => Values::Numbers(width, Vec::new()),
                None => Values::Bytes(vec![0], Vec::new()),
            },
        };
        Self { kind: kind.clone(), valid: Vec::new(), values }
    }

    pub fn rows(&self) -> usize {
        self.valid.len()
    }

    /// What its rows take in memory.
    pub fn bytes(&self) -> usize {
        self.rows()
            + match &self.values {
                Values::Booleans(all) => all.len(),
                Values::Numbers(_, all) => all.len(),
                Values::Bytes(starts, all) => 4 * starts.len() + all.len(),
                Values::List(starts, items) => 4 * starts.len() + items.bytes(),
                Values::Struct(fields) => fields.iter().map(Self::bytes).sum(),
            }
    }

    /// A struct's fields, or a list's one column of items.
    pub fn children(&mut self) -> &mut [Self] {
        match &mut self.values {
            Values::Struct(fields) => fields,
            Values::List(_, items) => std::slice::from_mut(items),
            _ => &mut [],
        }
    }

    /// Ends a row of a struct or a list, with what its children have been given. Other fields are null.
    pub fn end_row(&mut self, is_valid: bool) {
        self.valid.push(is_valid);
        match &mut self.values {
            Values::Booleans(all) => all.resize(self.valid.len(), false),
            Values::Numbers(width, all) => all.resize(*width * self.valid.len(), 0),
            Values::Bytes(starts, all) => starts.push(all.len() as i32),
            Values::List(starts, items) => starts.push(items.rows() as i32),
            Values::Struct(fields) => {
                let lacking = fields.iter_mut().filter(|it| it.rows() < self.valid.len());
                lacking.for_each(Self::push_null)
            }
        }
    }

    pub fn push_null(&mut self) {
        self.end_row(false)
    }

    /// Returns false, and adds nothing, unless the column's type holds the value exactly.
    pub fn push(&mut self, datum: Datum<'_>) -> bool {
        use {DataType::*, Datum::*};
        match (&mut self.values, &self.kind, datum) {
            (Values::Booleans(all), _, Datum::Boolean(it)) => all.push(it),
            (Values::Bytes(_, all), _, Bytes(it)) => all.extend_from_slice(&it),
            (Values::Numbers(_, all), kind, datum) => match (kind, datum) {
                (Int32 | Date32, Integer(it)) if i32::try_from(it).is_ok() => {
                    all.extend((it as i32).to_ne_bytes())
                }
                (Int64 | Timestamp(..), Integer(it)) => all.extend(it.to_ne_bytes()),
                (Float32, Float(it)) => all.extend((it as f32).to_ne_bytes()),
                (Float64, Float(it)) => all.extend(it.to_ne_bytes()),
                (Float64, Integer(it)) if it as f64 as i128 == i128::from(it) => {
                    all.extend((it as f64).to_ne_bytes())
                }
                (Decimal128(..), Decimal(it)) => all.extend(it.to_ne_bytes()),
                _ => return false,
            },
            _ => return false,
        }
        self.end_row(true);
        true
    }

    /// For a column of integers or times. What it cannot hold is null.
    pub fn push_integer(&mut self, integer: Option<i64>) {
        if !integer.is_some_and(|it| self.push(Datum::Integer(it))) {
            self.push_null()
        }
    }

    /// For a column of bytes, or of text, which gets U+FFFD for what is not UTF-8.
    pub fn push_bytes(&mut self, bytes: Option<&[u8]>) {
        match (&mut self.values, bytes) {
            (Values::Bytes(_, all), Some(bytes)) if self.kind == DataType::Utf8 => {
                all.extend_from_slice(String::from_utf8_lossy(bytes).as_bytes())
            }
            (Values::Bytes(_, all), Some(bytes)) => all.extend_from_slice(bytes),
            _ => {}
        }
        self.end_row(bytes.is_some())
    }

    /// For a list of structs, each with a key and a value.
    pub fn push_headers(&mut self, headers: &[(Vec<u8>, Option<Vec<u8>>)]) {
        for (key, value) in headers {
            let header = &mut self.children()[0];
            header.children()[0].push_bytes(Some(key));
            header.children()[1].push_bytes(value.as_deref());
            header.end_row(true);
        }
        self.end_row(true)
    }

    /// The bytes of a row that has them.
    pub(crate) fn value(&self, row: usize) -> &[u8] {
        match &self.values {
            Values::Bytes(starts, all) => &all[starts[row].as_usize()..starts[row + 1].as_usize()],
            _ => &[],
        }
    }

    /// Keeps so many rows, and nothing of one that has not been ended.
    pub fn truncate(&mut self, rows: usize) {
        self.valid.truncate(rows);
        match &mut self.values {
            Values::Booleans(all) => all.truncate(rows),
            Values::Numbers(width, all) => all.truncate(*width * rows),
            Values::Bytes(starts, all) => {
                starts.truncate(rows + 1);
                all.truncate(starts[rows].as_usize())
            }
            Values::List(starts, items) => {
                starts.truncate(rows + 1);
                items.truncate(starts[rows].as_usize())
            }
            Values::Struct(fields) => fields.iter_mut().for_each(|it| it.truncate(rows)),
        }
    }

    /// Returns the rows, and begins again.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        std::mem::replace(self, Self::new(&self.kind)).into_data().map(make_array)
    }

    fn into_data(self) -> Result<ArrayData, ArrowError> {
        let data = ArrayData::builder(self.kind).len(self.valid.len());
        let data = data.nulls(Some(NullBuffer::from(self.valid)).filter(|it| it.null_count() > 0));
        let data = match self.values {
            Values::Booleans(all) => data.add_buffer(BooleanBuffer::from(all).into_inner()),
            Values::Numbers(_, all) => data.add_buffer(Buffer::from_vec(all)).align_buffers(true),
            Values::Bytes(starts, all) => {
                data.add_buffer(Buffer::from_vec(starts)).add_buffer(Buffer::from_vec(all))
            }
            Values::List(starts, items) => {
                data.add_buffer(Buffer::from_vec(starts)).add_child_data(items.into_data()?)
            }
            Values::Struct(fields) => {
                data.child_data(fields.into_iter().map(Self::into_data).collect::<Result<_, _>>()?)
            }
        };
        data.build()
    }
}
