//! Reads any partition's L1, on any broker.

use std::{ops::Range, sync::Arc};

use alluvion_cluster::MetastoreClient;
use alluvion_maintenance::Error;
use alluvion_metadata::metastore::Query;
use alluvion_protocol::{Offset, PartitionId};
use alluvion_storage::{Gather, ObjectReader, Urgency, l1::Extent};

use crate::committed::Stretch;

const READ_BYTES: usize = 1 << 20;
const EXTENTS_PER_READ: usize = 8;

#[derive(Clone)]
pub struct L1Reader {
    pub metastore: MetastoreClient,
    pub objects: Arc<ObjectReader>,
}

impl L1Reader {
    /// Slow partitions have a small extent each, and waiting for one GET after another would not keep up.
    pub const PREFETCHES: usize = 16;

    /// The first few that hold these offsets. None if the first offset has been deleted meanwhile.
    pub async fn extents(
        &self,
        partition: PartitionId,
        offsets: &Range<Offset>,
    ) -> Result<Vec<Extent>, Error> {
        let query = |to| Query::Extents(partition, offsets.start, to);
        let (_, mut extents) = self.metastore.of(partition).query(query).await?;
        extents.truncate(EXTENTS_PER_READ);
        let is_there = extents.first().is_some_and(|first| first.base_offset <= offsets.start);
        extents.retain(|extent| is_there && extent.base_offset < offsets.end);
        Ok(extents)
    }

    /// Where the first extent begins that has a record at or after this time.
    pub async fn first_since(
        &self,
        partition: PartitionId,
        time_ms: i64,
    ) -> Result<Option<Offset>, Error> {
        let query = |to| Query::Time(partition, time_ms, Offset(0), to);
        Ok(self.metastore.of(partition).query(query).await?.map(|it| it.base_offset))
    }

    /// Brings a small extent into the cache. An error is met again by the read.
    pub async fn prefetch(&self, extent: Extent, from: Offset) {
        if extent.size <= READ_BYTES as u64 {
            let mut nothing = Gather::new(from, 0, false);
            let _ = self.objects.read_l1(&[extent], &mut nothing, Urgency::Optional).await;
        }
    }

    /// The first of these offsets. `extents` are those that [`Self::extents`] has found, and at least one.
    pub async fn read(&self, extents: &[Extent], offsets: Range<Offset>) -> Result<Stretch, Error> {
        let mut gather = Gather::new(offsets.start, READ_BYTES, true);
        gather.before = offsets.end;
        self.objects.read_l1(extents, &mut gather, Urgency::Needed).await?;
        let offsets = offsets.start..gather.next.min(offsets.end);
        let aborted = self.metastore.aborted_in(extents[0].partition, offsets.clone()).await?;
        Ok(Stretch { batches: gather.records.to_vec(), aborted, offsets })
    }
}
