//! An L1 file's way into the bucket: it is registered, then built and uploaded a part at a time.

use std::io;

use alluvion_metadata::metastore::Command;
use alluvion_partition::Services;
use alluvion_protocol::{GroupId, Shard};
use alluvion_storage::{
    Multipart,
    l1::{Extent, FileBuilder, L1Id},
};
use bytes::Bytes;

use crate::Error;

const MIN_PART_BYTES: usize = 16 << 20;
const MAX_PART_BYTES: usize = 32 << 20;
/// Beginning and completing a multipart upload are billed as PUTs, so two parts go as one.
const MAX_REQUEST_BYTES: usize = 2 * MAX_PART_BYTES;
/// About what S3 takes in over one connection.
const CONNECTION_BYTES_PER_SECOND: f64 = 50e6;
/// Room for what crosses the end of a part, so that the buffer seldom has to grow.
const SLACK_BYTES: usize = 1 << 20;

/// A file's contents.
pub(crate) trait Feed: Send + 'static {
    /// Adds a few more batches, or returns false. It may block.
    fn feed(&mut self, builder: &mut FileBuilder) -> io::Result<bool>;
}

struct Source<F> {
    feed: F,
    builder: FileBuilder,
    /// Set once the last batch has been built.
    extents: Option<Vec<Extent>>,
}

impl<F: Feed> Source<F> {
    /// Builds the next `size` bytes, or the rest if that is less.
    async fn next_part(
        mut self,
        services: &Services,
        size: usize,
        capacity: usize,
    ) -> io::Result<(Self, Bytes)> {
        let build = move || {
            self.builder.reserve(capacity);
            while self.builder.buffered() < size && self.extents.is_none() {
                if !self.feed.feed(&mut self.builder)? {
                    self.extents = Some(self.builder.finish());
                }
            }
            let part = self.builder.take(size);
            Ok((self, part))
        };
        services.runtime.blocking(build).await
    }
}

pub(crate) fn group_of(services: &Services, shard: Shard) -> GroupId {
    services.controller.read().shards[shard.0 as usize]
}

pub(crate) async fn register(
    services: &Services,
    shard: Shard,
    count: u32,
) -> Result<Vec<L1Id>, Error> {
    let incarnation = services.controller.read().incarnation;
    let command = Command::Register { incarnation, writer: services.writer_id, count };
    Ok(services.change_metastore(group_of(services, shard), &command).await?)
}

/// If this fails, the registration expires.
pub(crate) async fn abandon(services: &Services, file: L1Id, cause: &Error) {
    if let Error::Store(error) = cause {
        services.keep_if_taken(error).await;
    }
    let command = Command::Abandon { files: vec![file] };
    let _ = services.change_metastore::<()>(group_of(services, file.shard), &command).await;
}

/// The largest requests with which a round's uploads end in half of its interval. Smaller ones cost
/// more, but the same memory then keeps more connections busy.
pub(crate) fn request_bytes(services: &Services, round_bytes: u64) -> usize {
    let seconds = services.settings.reconciler_interval.as_secs_f64() / 2.0;
    let connections = round_bytes as f64 / seconds / CONNECTION_BYTES_PER_SECOND;
    (services.budget.uploads.capacity_bytes() as f64 / connections) as usize
}

/// `None` for a single PUT.
fn part_bytes(file_bytes: usize, request_bytes: usize) -> Option<usize> {
    let parts = file_bytes.div_ceil(request_bytes.clamp(MIN_PART_BYTES, MAX_PART_BYTES));
    let is_whole = file_bytes <= request_bytes.clamp(2 * MIN_PART_BYTES, MAX_REQUEST_BYTES);
    (!is_whole).then(|| file_bytes.div_ceil(parts).max(MIN_PART_BYTES))
}

/// `size` and `extents` are about what the file will have.
pub(crate) async fn upload<F: Feed>(
    services: &Services,
    id: L1Id,
    feed: F,
    (size, extents): (u64, usize),
    request_bytes: usize,
) -> Result<(F, Vec<Extent>), Error> {
    let source = Source { feed, builder: FileBuilder::new(id), extents: None };
    let (key, size) = (id.to_string(), size as usize);
    let capacity = size + size / 1024 + 256 * extents;
    let request_bytes =
        request_bytes.min(services.budget.uploads.capacity_bytes() / 2 - SLACK_BYTES);
    let source = if let Some(part_bytes) = part_bytes(capacity, request_bytes) {
        let mut multipart = services.bucket.multipart(&key).await?;
        let result = upload_parts(services, source, &mut multipart, part_bytes).await;
        if result.is_err() {
            multipart.abort().await;
        }
        result?
    } else {
        let _memory = services.budget.uploads.reserve(capacity).await;
        let (source, body) = source.next_part(services, usize::MAX, capacity).await?;
        services.bucket.put(&key, body).await?;
        source
    };
    Ok((source.feed, source.extents.unwrap_or_default()))
}

async fn upload_parts<F: Feed>(
    services: &Services,
    mut source: Source<F>,
    multipart: &mut Multipart,
    part_bytes: usize,
) -> Result<Source<F>, Error> {
    let mut parts = Vec::new();
    while source.extents.is_none() || source.builder.buffered() > 0 {
        let memory = services.budget.uploads.reserve(part_bytes + SLACK_BYTES).await;
        let body;
        (source, body) = source.next_part(services, part_bytes, part_bytes + SLACK_BYTES).await?;
        let sent = multipart.part(body);
        parts.push(services.runtime.start(async move {
            let _memory = memory;
            sent.await
        }));
    }
    futures::future::join_all(parts).await.into_iter().collect::<Result<(), _>>()?;
    multipart.complete().await?;
    Ok(source)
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
