//! A table's files in the bucket. A file's name has the version of the commit that it was written for, a
//! random number, and the file's checksum.

use std::{collections::VecDeque, io, sync::Arc};

use alluvion_maintenance::Body;
use alluvion_metadata::controller::tables::{Side, Table};
use alluvion_protocol::envelope::{FormatError, checksum};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, Parked, Scratch, StoreError, Streamed};
use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use parquet::file::reader::{ChunkReader, Length};

pub const PARQUET: &str = "parquet";
pub const AVRO: &str = "avro";
pub const METADATA: &str = "metadata.json";
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Folder {
    pub runtime: Runtime,
    pub bucket: Arc<Bucket>,
    /// The bucket's key for it.
    pub key: String,
    /// What readers call it.
    pub url: String,
}

/// The last step of a key or a URL.
pub fn name_in(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The version and the checksum. `None` unless the file is one of ours.
pub fn parse(name: &str) -> Option<(u64, u32)> {
    let [version, _, checksum] = Vec::from_iter(name.split_once('.')?.0.split('-'))[..] else {
        return None;
    };
    Some((
        version.parse().ok().filter(|_| version.len() == 12)?,
        u32::from_str_radix(checksum, 16).ok()?,
    ))
}

impl Folder {
    /// `store` is what readers call the whole store.
    pub fn new(
        runtime: &Runtime,
        bucket: &Arc<Bucket>,
        store: &str,
        table: &Table,
        side: Side,
    ) -> Self {
        let key = table.folder() + ["/rows", "/rejected"][side as usize];
        Self {
            runtime: runtime.clone(),
            bucket: bucket.clone(),
            url: format!("{store}/{key}"),
            key,
        }
    }

    pub fn new_name(&self, version: u64, checksum: u32, kind: &str) -> String {
        format!("{version:012}-{:016x}-{checksum:08x}.{kind}", self.runtime.random())
    }

    fn within(folder: &str, name: &str) -> String {
        format!("{folder}/{}/{name}", if name.ends_with(PARQUET) { "data" } else { "metadata" })
    }

    pub fn key_of(&self, name: &str) -> String {
        Self::within(&self.key, name)
    }

    pub fn url_of(&self, name: &str) -> String {
        Self::within(&self.url, name)
    }

    /// Returns its name.
    pub async fn put(
        &self,
        version: u64,
        kind: &str,
        bytes: Vec<u8>,
    ) -> Result<String, StoreError> {
        let name = self.new_name(version, checksum(&bytes), kind);
        self.bucket.put(&self.key_of(&name), bytes.into()).await.map(|()| name)
    }

    fn check(&self, name: &str, checksum: u32) -> Result<(), StoreError> {
        let is_sound = parse(name).is_some_and(|(_, expected)| expected == checksum);
        is_sound
            .then_some(())
            .ok_or_else(|| StoreError::damaged(self.key_of(name), FormatError::Checksum))
    }

    pub async fn get(&self, name: &str) -> Result<Bytes, StoreError> {
        let bytes = self.bucket.get(&self.key_of(name)).await?;
        self.check(name, checksum(&bytes)).map(|()| bytes)
    }

    /// Reads a file of any size and checks it. It is copied to `place`, if there is one.
    pub async fn scrub(&self, name: &str, size: u64, place: Option<&Parked>) -> anyhow::Result<()> {
        let mut body = Streamed::new(&*self.bucket, self.key_of(name), 0..size);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        for position in (0..size as usize).step_by(PIECE_BYTES) {
            let piece = body.read(PIECE_BYTES.min(size as usize - position)).await?;
            digest.update(&piece);
            if let Some(place) = place.cloned() {
                self.runtime.blocking(move || place.write(position, &piece)).await?;
            }
        }
        Ok(self.check(name, digest.finalize() as u32)?)
    }

    pub async fn download(
        &self,
        name: &str,
        size: u64,
        scratch: &Scratch,
    ) -> anyhow::Result<Downloaded> {
        let place = scratch.reserve(size, PIECE_BYTES / 4)?;
        self.scrub(name, size, Some(&place)).await?;
        Ok(Downloaded { place, position: 0, size: size as usize })
    }
}

/// A sound copy of a file, for Parquet's reader.
#[derive(Clone)]
pub struct Downloaded {
    place: Parked,
    position: usize,
    size: usize,
}

impl io::Read for Downloaded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.size - self.position);
        self.place.read(self.position, &mut buffer[..count])?;
        self.position += count;
        Ok(count)
    }
}

impl Length for Downloaded {
    fn len(&self) -> u64 {
        self.size as u64
    }
}

impl ChunkReader for Downloaded {
    type T = io::BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::BufReader::with_capacity(
            256,
            Self { position: self.size.min(start as usize), ..self.clone() },
        ))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let mut bytes = vec![0; length];
        io::Read::read_exact(&mut self.get_read(start)?, &mut bytes)?;
        Ok(bytes.into())
    }
}

/// A file that is being written, and waits on the local disk for its upload.
pub struct Staged {
    runtime: Runtime,
    scratch: Arc<Scratch>,
    /// Each with its size.
    pieces: VecDeque<(Parked, usize)>,
    pub size: u64,
    digest: Digest,
    /// Of what has been read back.
    sent: Digest,
}

impl Staged {
    pub fn new(runtime: Runtime, scratch: Arc<Scratch>) -> Self {
        let digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        Self { runtime, scratch, pieces: VecDeque::new(), size: 0, digest, sent: digest }
    }

    pub fn checksum(&self) -> u32 {
        self.digest.finalize() as u32
    }
}

impl io::Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pieces.push_back((self.scratch.write_if_room(bytes)?, bytes.len()));
        self.digest.update(bytes);
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Body for Staged {
    type Error = anyhow::Error;

    async fn next_part(mut self, size: usize) -> anyhow::Result<(Self, Bytes)> {
        let runtime = self.runtime.clone();
        let read = move || {
            let mut part = Vec::new();
            while part.len() < size
                && let Some((piece, length)) = self.pieces.pop_front()
            {
                let start = part.len();
                part.resize(start + length, 0);
                piece.read(0, &mut part[start..])?;
            }
            // Some stores want parts of one size.
            let rest = part.split_off(size.min(part.len()));
            if let length @ 1.. = rest.len() {
                self.pieces.push_front((Bytes::from(rest).into(), length));
            }
            self.sent.update(&part);
            let is_sound = !self.is_done() || self.sent.finalize() == self.digest.finalize();
            anyhow::ensure!(is_sound, "a scratch file has been damaged on the local disk");
            Ok((self, part.into()))
        };
        runtime.blocking(read).await
    }

    fn is_done(&self) -> bool {
        self.pieces.is_empty()
    }
}
