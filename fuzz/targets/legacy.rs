//! Kafka's message formats 0 and 1, as a mirror's source may send them.

use alluvion_protocol::{Offset, compression::Codec, legacy::into_batches};

/// `body` begins with the magic.
fn message(offset: i64, body: &[u8]) -> Vec<u8> {
    let mut sum = flate2::Crc::new();
    sum.update(body);
    let size = body.len() as u32 + 4;
    [&offset.to_be_bytes()[..], &size.to_be_bytes(), &sum.sum().to_be_bytes(), body].concat()
}

/// With a null key.
fn body(magic: u8, attributes: u8, value: &[u8]) -> Vec<u8> {
    let timestamp = &1000i64.to_be_bytes()[..8 * usize::from(magic)];
    [&[magic, attributes], timestamp, &[0xff; 4], &(value.len() as u32).to_be_bytes(), value]
        .concat()
}

/// Each part of the input is the step to a message's offset, and its body.
pub fn run(mode: u8, input: &[u8]) {
    let mut offset = 0i64;
    let messages = crate::parts(input).filter_map(<[u8]>::split_first).flat_map(|(step, body)| {
        offset = offset.wrapping_add(i64::from(*step as i8) << ((mode >> 6) * 20));
        message(offset, body)
    });
    let (mut bytes, codec) = (Vec::from_iter(messages), mode >> 3 & 3);
    match mode % 4 {
        0 => bytes = input.to_vec(),
        1 => {}
        _ => {
            let mut value = Vec::new();
            Codec::ALL[usize::from(codec)].compress(&bytes, &mut value).unwrap();
            bytes = message(offset, &body(mode % 2, codec | (mode & 4) << 1, &value));
        }
    }
    for batch in into_batches(&bytes.into(), Offset(1))
        .into_iter()
        .flatten()
        .filter(|_| !mode.is_multiple_of(4))
    {
        // A batch of today's format is passed on as it is, and is checked later.
        if !input.contains(&2) {
            crate::batches::read(&batch);
        }
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let two = |mode: u8| {
        let one = [&[1][..], &body(mode % 2, 0, b"a value")].concat();
        [&[mode][..], &one, &[0xfe], &one].concat()
    };
    (0..32).map(two).collect()
}
