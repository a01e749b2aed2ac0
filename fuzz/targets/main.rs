//! The fuzz targets, of which `FUZZ_TARGET` picks one. Each mends the checksums in its input, which
//! would otherwise keep the fuzzer from all that lies behind them.

#![no_main]

mod batches;
mod legacy;
mod machine;
mod objects;
mod peers;
mod requests;
mod rows;
mod schemas;
mod texts;

use std::{env, fs, sync::LazyLock};

/// A name, what it does with a mode and the rest of an input, and its valid inputs.
type Target = (&'static str, fn(u8, &[u8]), fn() -> Vec<Vec<u8>>);

const TARGETS: &[Target] = &[
    ("requests", requests::run, unchanged),
    ("batches", batches::run, unchanged),
    ("legacy", legacy::run, legacy::samples),
    ("l0", objects::l0, unchanged),
    ("l1", objects::l1, unchanged),
    ("peers", peers::run, unchanged),
    ("schemas", schemas::parsers, schemas::schemas),
    ("decoders", schemas::decoders, schemas::records),
    ("rows", rows::run, rows::samples),
    ("texts", texts::run, texts::samples),
];

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|it| it.0 == name).expect("FUZZ_TARGET names a target")
});

libfuzzer_sys::fuzz_target!(
    init: if let Ok(corpus) = env::var("FUZZ_CORPUS") {
        for (number, input) in TARGET.2().into_iter().enumerate() {
            fs::write(format!("{corpus}/valid-{number}"), input).unwrap();
        }
    },
    // The first byte chooses among a target's variants.
    |input: &[u8]| {
        if let Some((mode, input)) = input.split_first() {
            TARGET.1(*mode, input);
        }
    }
);

/// For a target whose input changes a valid sample: each variant, with no change.
fn unchanged() -> Vec<Vec<u8>> {
    (0..=u8::MAX).map(|mode| vec![mode]).collect()
}

/// One input as several messages.
fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == 0xfe).take(8)
}

/// Takes each three bytes as a place in `bytes` and a value for it.
fn patch(bytes: &mut [u8], patches: &[u8]) {
    for [high, low, value] in patches.as_chunks().0 {
        bytes[usize::from(u16::from_be_bytes([*high, *low])) % bytes.len()] = *value;
    }
}

/// Sets the checksum at the end of an envelope.
fn reseal(sealed: &mut [u8]) {
    if let Some((covered, stored)) = sealed.split_last_chunk_mut() {
        *stored = alluvion_protocol::envelope::checksum(covered).to_be_bytes();
    }
}
