//! The fuzz targets, of which `FUZZ_TARGET` picks one. Each mends the checksums in its input, which
//! would otherwise keep the fuzzer from all that lies behind them.

#![no_main]

mod batches;
mod machine;
mod objects;
mod peers;
mod requests;
mod schemas;

use std::sync::LazyLock;

type Target = fn(u8, &[u8]);

static TARGET: LazyLock<Target> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("requests") => requests::run,
    Ok("batches") => batches::run,
    Ok("l0") => objects::l0,
    Ok("l1") => objects::l1,
    Ok("peers") => peers::run,
    Ok("schemas") => schemas::parsers,
    Ok("decoders") => schemas::decoders,
    _ => panic!("FUZZ_TARGET is requests, batches, l0, l1, peers, schemas or decoders"),
});

// The first byte chooses among a target's variants.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((mode, input)) = input.split_first() {
        TARGET(*mode, input);
    }
});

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
