//! Kafka's four codecs. Decompression streams, so its memory does not grow with its output.

use std::io::{self, BufRead, BufReader, Read, Write};

use bytes::Buf;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// The Java client's snappy framing: a magic, then its version and the oldest compatible one.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's best case is a 3-byte copy of 64 bytes, so a block that claims more is lying.
const SNAPPY_MAX_RATIO: usize = 22;

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn from_id(id: i16) -> Option<Self> {
        Self::ALL.into_iter().find(|codec| *codec as i16 == id)
    }

    pub fn decompress<'a>(self, bytes: &'a [u8]) -> io::Result<Box<dyn BufRead + 'a>> {
        Ok(match self {
            Self::None => Box::new(bytes),
            Self::Gzip => Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(bytes))),
            Self::Snappy => Box::new(BufReader::new(Snappy::new(bytes))),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(bytes)),
            Self::Zstd => Box::new(BufReader::new(zstd::Decoder::with_buffer(bytes)?)),
        })
    }

    pub fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        self.compress_at(0, plain, out)
    }

    /// Only gzip and zstd have levels. At 0, or for gzip below it, each takes its default.
    pub fn compress_at(self, level: i32, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(plain),
            Self::Gzip => {
                let level = (level > 0).then(|| flate2::Compression::new(level as u32));
                let level = level.unwrap_or_default();
                let mut encoder = flate2::write::GzEncoder::new(out, level);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                out.extend_from_slice(XERIAL_HEADER);
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = snap::raw::Encoder::new().compress_vec(block)?;
                    out.extend((block.len() as u32).to_be_bytes());
                    out.extend(block);
                }
            }
            Self::Lz4 => {
                use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
                let info = FrameInfo::new().block_size(BlockSize::Max64KB);
                let info = info.block_mode(BlockMode::Independent);
                let mut encoder = FrameEncoder::with_frame_info(info, out);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Zstd => zstd::stream::copy_encode(plain, out, level)?,
        }
        Ok(())
    }
}

/// Snappy as clients send it: one raw block, or xerial's length-prefixed blocks.
struct Snappy<'a> {
    rest: &'a [u8],
    framed: bool,
    block: io::Cursor<Vec<u8>>,
}

impl<'a> Snappy<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let framed = bytes.len() >= XERIAL_HEADER.len() && bytes[..8] == XERIAL_HEADER[..8];
        let rest = if framed { &bytes[XERIAL_HEADER.len()..] } else { bytes };
        Self { rest, framed, block: Default::default() }
    }
}

impl Read for Snappy<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while !self.block.has_remaining() && !self.rest.is_empty() {
            let size =
                if self.framed { self.rest.try_get_u32()? as usize } else { self.rest.len() };
            let block = self.rest.split_off(..size).ok_or(io::ErrorKind::UnexpectedEof)?;
            if snap::raw::decompress_len(block)? > size * SNAPPY_MAX_RATIO {
                return Err(io::Error::other("a snappy block claims an impossible size"));
            }
            self.block = io::Cursor::new(snap::raw::Decoder::new().decompress_vec(block)?);
        }
        self.block.read(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn framing_is_what_the_java_client_can_read() {
        let (plain, mut lz4, mut snappy) = (vec![7; 200_000], Vec::new(), Vec::new());
        Codec::Lz4.compress_at(0, &plain, &mut lz4).unwrap();
        assert_eq!(lz4[..4], [0x04, 0x22, 0x4d, 0x18]);
        assert_eq!(lz4[4] & 0x20, 0x20, "the flag of independent blocks");

        Codec::Snappy.compress_at(0, &plain, &mut snappy).unwrap();
        let (mut rest, mut read) =
            (snappy.strip_prefix(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01").unwrap(), Vec::new());
        while let Some((size, after)) = rest.split_first_chunk() {
            let block;
            (block, rest) = after.split_at(u32::from_be_bytes(*size) as usize);
            read.extend(snap::raw::Decoder::new().decompress_vec(block).unwrap());
        }
        assert_eq!(read, plain);
    }
}
