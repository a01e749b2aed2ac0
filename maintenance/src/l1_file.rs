//! Builds an L1 file a part at a time, and chooses the size of its parts.

use std::{io, time::Duration};

use alluvion_runtime::Runtime;
use alluvion_storage::l1::{Extent, FileBuilder, L1Id};
use bytes::Bytes;

use crate::{Body, Error, Job};

const MIN_PART_BYTES: usize = 16 << 20;
const MAX_PART_BYTES: usize = 32 << 20;
/// Beginning and completing a multipart upload are billed as PUTs, so two parts go as one.
pub const MAX_REQUEST_BYTES: usize = 2 * MAX_PART_BYTES;
/// About what S3 takes in over one connection.
const CONNECTION_BYTES_PER_SECOND: f64 = 50e6;
/// Room for what crosses the end of a part, so that the buffer seldom has to grow.
const SLACK_BYTES: usize = 1 << 20;

/// A file's contents.
pub trait Feed: Send + 'static {
    /// Adds a few more batches, or returns false. It may block.
    fn feed(&mut self, builder: &mut FileBuilder) -> io::Result<bool>;
}

struct Source<F> {
    runtime: Runtime,
    feed: F,
    builder: FileBuilder,
    capacity: usize,
    /// Set once the last batch has been built.
    extents: Option<Vec<Extent>>,
}

impl<F: Feed> Body for Source<F> {
    type Error = Error;

    async fn next_part(mut self, size: usize) -> Result<(Self, Bytes), Error> {
        let runtime = self.runtime.clone();
        let build = move || {
            self.builder.reserve(self.capacity);
            while self.builder.buffered() < size && self.extents.is_none() {
                if !self.feed.feed(&mut self.builder)? {
                    self.extents = Some(self.builder.finish());
                }
            }
            let part = self.builder.take(size);
            Ok((self, part))
        };
        runtime.blocking(build).await
    }

    fn is_done(&self) -> bool {
        self.extents.is_some() && self.builder.buffered() == 0
    }
}

/// The largest requests with which a round's uploads end in half of its interval. Smaller ones cost
/// more, but the same memory then keeps more connections busy.
pub fn request_bytes(memory_bytes: usize, interval: Duration, round_bytes: u64) -> usize {
    let seconds = interval.as_secs_f64() / 2.0;
    let connections = round_bytes as f64 / seconds / CONNECTION_BYTES_PER_SECOND;
    (memory_bytes as f64 / connections) as usize
}

/// `None` for a single PUT.
fn part_bytes(file_bytes: usize, request_bytes: usize) -> Option<usize> {
    let parts = file_bytes.div_ceil(request_bytes.clamp(MIN_PART_BYTES, MAX_PART_BYTES));
    let is_whole = file_bytes <= request_bytes.clamp(2 * MIN_PART_BYTES, MAX_REQUEST_BYTES);
    (!is_whole).then(|| file_bytes.div_ceil(parts).max(MIN_PART_BYTES))
}

/// `size` and `extents` are about what the file will have.
pub async fn upload<F: Feed>(
    job: &Job,
    id: L1Id,
    feed: F,
    size: u64,
    extents: usize,
    request_bytes: usize,
) -> Result<(F, Vec<Extent>), Error> {
    let file_bytes = (size + size / 1024) as usize + 256 * extents;
    let request_bytes = request_bytes.min(job.jobs.uploads.capacity_bytes() / 2 - SLACK_BYTES);
    let (part_bytes, capacity) = match part_bytes(file_bytes, request_bytes) {
        Some(part_bytes) => (part_bytes, part_bytes + SLACK_BYTES),
        None => (usize::MAX, file_bytes),
    };
    let (runtime, builder) = (job.jobs.runtime.clone(), FileBuilder::new(id));
    let source = Source { runtime, feed, builder, capacity, extents: None };
    let source = job.upload(id, source, part_bytes, capacity).await?;
    Ok((source.feed, source.extents.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_even_and_smaller_in_a_hurry() {
        let mib =
            |file: usize, request: usize| part_bytes(file << 20, request << 20).map(|it| it >> 20);
        assert_eq!([mib(64, 900), mib(66, 900), mib(256, 900)], [None, Some(22), Some(32)]);
        assert_eq!([mib(32, 0), mib(33, 0), mib(60, 24)], [None, Some(16), Some(20)]);
    }
}
