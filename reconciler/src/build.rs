//! Builds an L1 file from staged objects and uploads it, a part at a time.

use std::{collections::VecDeque, io, sync::Arc};

use alluvion_metadata::partition::{Contents, Run};
use alluvion_partition::Services;
use alluvion_protocol::{
    PartitionId,
    batch::{Batch, Summary},
};
use alluvion_storage::{
    Multipart,
    l1::{Extent, FileBuilder, L1Id},
};
use bytes::Bytes;

use crate::{Error, plan::File, staging::Staging};

const MIN_PART_BYTES: usize = 16 << 20;
const MAX_PART_BYTES: usize = 32 << 20;
/// Room for the run that crosses the end of a part, so that the buffer seldom has to grow.
const SLACK_BYTES: usize = 1 << 20;

struct Source {
    staging: Arc<Staging>,
    runs: VecDeque<(PartitionId, Arc<Run>)>,
    builder: FileBuilder,
    /// Set once the last run has been built.
    extents: Option<Vec<Extent>>,
}

impl Source {
    /// Builds the next `size` bytes, or the rest if that is less. Blocks.
    fn build(&mut self, size: usize) -> io::Result<Bytes> {
        let mut buffer = Vec::new();
        while self.builder.buffered() < size && self.extents.is_none() {
            let Some((partition, run)) = self.runs.pop_front() else {
                self.extents = Some(self.builder.finish());
                break;
            };
            let (start, end) =
                (run.batches[0].range().start, run.batches[run.batches.len() - 1].range().end);
            let contents = run.contents();
            let bytes = match &contents {
                Contents::L0(object) => self.staging.read(object.id, start..end, &mut buffer)?,
                Contents::Inline(bytes) => bytes,
            };
            for placed in &run.batches {
                let bytes = &bytes[placed.range().start - start..placed.range().end - start];
                // L0 is deleted on the strength of this copy, and it has been through a local disk.
                let header = Summary { transaction: None, ..placed.summary };
                if !Batch::first(bytes)
                    .is_some_and(|batch| batch.summary == header && batch.crc_matches())
                {
                    return Err(io::Error::other("the staged copy of an L0 object is damaged"));
                }
                self.builder.push(
                    partition,
                    (placed.base_offset, run.leader_epoch),
                    &placed.summary,
                    bytes,
                );
            }
        }
        Ok(self.builder.take(size))
    }

    async fn next_part(
        mut self,
        services: &Services,
        size: usize,
        capacity: usize,
    ) -> io::Result<(Self, Bytes)> {
        let build = move || {
            self.builder.reserve(capacity);
            self.build(size).map(|part| (self, part))
        };
        services.runtime.blocking(build).await
    }
}

pub(crate) async fn upload(
    services: &Services,
    staging: Arc<Staging>,
    file: &File,
    id: L1Id,
) -> Result<Vec<Extent>, Error> {
    let runs = file
        .stretches
        .iter()
        .flat_map(|stretch| stretch.runs.iter().map(|run| (stretch.partition, run.clone())));
    let source =
        Source { staging, runs: runs.collect(), builder: FileBuilder::new(id), extents: None };
    let (key, size) = (id.to_string(), file.size() as usize);
    let part_bytes = (services.budget.uploads.capacity_bytes() / 4 - SLACK_BYTES)
        .clamp(MIN_PART_BYTES, MAX_PART_BYTES);
    // Beginning and completing a multipart upload are billed as PUTs, so two parts go as one.
    if size <= 2 * part_bytes {
        let capacity = size + size / 1024 + 256 * file.stretches.len();
        let _memory = services.budget.uploads.reserve(capacity).await;
        let (source, body) = source.next_part(services, usize::MAX, capacity).await?;
        services.bucket.put(&key, body).await?;
        return Ok(source.extents.unwrap_or_default());
    }
    let mut multipart = services.bucket.multipart(&key).await?;
    let result = upload_parts(services, source, &mut multipart, part_bytes).await;
    if result.is_err() {
        multipart.abort().await;
    }
    result
}

async fn upload_parts(
    services: &Services,
    mut source: Source,
    multipart: &mut Multipart,
    part_bytes: usize,
) -> Result<Vec<Extent>, Error> {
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
    Ok(source.extents.unwrap_or_default())
}
