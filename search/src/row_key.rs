//! A row's key: its sort fields and then its place, as bytes that compare in the rows' order. This
//! is a stored format.

use alluvion_protocol::search::{Field, Operator, Place, Predicate};

/// The rest of a value has no say in the order, which bounds the keys in the metastore.
const SORTED_BYTES: usize = 128;

/// A null comes first. A zero is escaped, so that two of them can end the value.
pub fn push_value(key: &mut Vec<u8>, value: Option<&[u8]>) {
    match value {
        None => key.push(0),
        Some(value) => {
            push_start(key, value);
            key.extend([0, 0]);
        }
    }
}

fn push_start(key: &mut Vec<u8>, value: &[u8]) {
    key.push(1);
    for piece in value[..value.len().min(SORTED_BYTES)].split_inclusive(|byte| *byte == 0) {
        key.extend_from_slice(piece);
        key.extend(piece.ends_with(&[0]).then_some(u8::MAX));
    }
}

pub fn push_place(key: &mut Vec<u8>, place: Place) {
    key.extend((place.timestamp as u64 ^ 1 << 63).to_be_bytes());
    key.extend(place.partition.to_be_bytes());
    key.extend(place.offset.0.to_be_bytes());
}

/// What the key of every row that satisfies the predicates begins with.
pub fn prefix(sort: &[Field], predicates: &[Predicate]) -> Vec<u8> {
    let mut key = Vec::new();
    for field in sort {
        match predicates
            .iter()
            .filter(|it| it.field == *field && it.prunes())
            .min_by_key(|it| it.operator)
        {
            Some(it) if it.operator == Operator::Equal => {
                push_value(&mut key, Some(it.text.as_bytes()))
            }
            last => {
                last.inspect(|it| push_start(&mut key, it.text.as_bytes()));
                break;
            }
        }
    }
    key
}

/// Whether anything from `least` to `greatest` begins with `prefix`.
pub fn may_begin_with((least, greatest): (&[u8], &[u8]), prefix: &[u8]) -> bool {
    prefix <= greatest && (least <= prefix || least.starts_with(prefix))
}
