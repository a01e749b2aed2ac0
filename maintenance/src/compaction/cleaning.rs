//! Key compaction of one partition. A pass maps the keys that are new since the last, as many as
//! fit in memory, and then rewrites the log from its start up to there.

use std::{io, ops::Range};

use alluvion_config::TopicConfig;
use alluvion_metadata::{
    metastore::{Cleaned, Metastore},
    partition::Producers,
};
use alluvion_protocol::{Offset, PartitionId};
use alluvion_storage::l1::Extent;
use serde::{Deserialize, Serialize};

use super::{keys::KeyFilter, tiers};
use crate::rewrite::Rewrite;

/// Dropping a horizon only makes its tombstones wait for the next.
const MAX_HORIZONS: usize = 64;
/// The time of a horizon that has expired, and of whose tombstones only the log's last record is
/// left. It calls for a pass once the log has grown past it.
const HELD_OVER_MS: i64 = 0;

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub dirty: Range<Offset>,
    /// Tombstones and spent markers before this have had their time.
    pub expired_before: Offset,
    /// The offset of the last record in L1. It stays, so that consumers get to the log's end.
    pub last: Offset,
    pub groups: Vec<Rewrite>,
    pub producers: Producers,
    cleaned: Cleaned,
}

/// `None` unless Kafka's rules call for a pass, or `goes_on` from one that ran out of memory. Blocks.
pub(super) fn plan(
    metastore: &Metastore,
    partition: PartitionId,
    config: &TopicConfig,
    now_ms: i64,
    held_from: Offset,
    goes_on: bool,
) -> io::Result<Option<Plan>> {
    let (l1, mut cleaned, resume) = metastore.look(|it| {
        Ok((it.l1_state(partition)?, it.cleaned(partition)?, it.resume_state(partition)?))
    })?;
    let is_expired = |&(offset, at_ms): &(Offset, i64)| {
        now_ms.saturating_sub(at_ms) >= config.delete_retention_ms
            && offset <= held_from
            && (offset, at_ms) != (l1.next_offset, HELD_OVER_MS)
    };
    let expired_before =
        cleaned.horizons.iter().rfind(|it| is_expired(it)).map(|(offset, _)| *offset);
    cleaned.horizons.retain(|(offset, _)| Some(*offset) > expired_before);
    if cleaned.offset >= l1.next_offset && expired_before.is_none() {
        return Ok(None);
    }
    let stable = resume.producers.first_unstable().unwrap_or(l1.next_offset).min(held_from);
    let is_ripe = |it: &Extent| {
        config.min_lag_ms == 0 || now_ms.saturating_sub(it.latest_ms()) >= config.min_lag_ms
    };
    let extents = metastore.extents_while(partition, |extent| {
        extent.base_offset < stable && (extent.end_offset <= cleaned.offset || is_ripe(extent))
    })?;
    let Some(last) = extents.last() else { return Ok(None) };
    let dirty = cleaned.offset..last.end_offset.min(stable).max(cleaned.offset);
    let new =
        &extents[extents.partition_point(|it| it.end_offset <= dirty.start || dirty.is_empty())..];
    let bytes = |extents: &[Extent]| extents.iter().map(|it| it.size).sum::<u64>() as f64;
    let is_due = new.first().is_some_and(|oldest| {
        goes_on
            || bytes(new) > config.dirty_ratio * bytes(&extents)
            || now_ms.saturating_sub(oldest.appended_ms.0.min(oldest.latest_ms()))
                > config.max_lag_ms
    });
    if !is_due && expired_before.is_none() {
        return Ok(None);
    }
    let bucket = |it: &Extent| config.retention_ms.map(|_| tiers::bucket(config, it.appended_ms.1));
    let groups = extents
        .chunk_by(|a, b| bucket(a) == bucket(b))
        .flat_map(|run| tiers::cut(run, tiers::final_bytes(config)));
    let groups = groups.map(|(inputs, _)| Rewrite { inputs: inputs.to_vec(), merges: 1 }).collect();
    let (expired_before, last) = (expired_before.unwrap_or_default(), Offset(l1.next_offset.0 - 1));
    Ok(Some(Plan { dirty, expired_before, last, groups, producers: resume.producers, cleaned }))
}

impl Plan {
    /// What to record once every group up to the map's end has been swapped in.
    pub fn outcome(&self, filter: &KeyFilter, now_ms: i64) -> Cleaned {
        let (offset, mut horizons) = (filter.map.end, self.cleaned.horizons.clone());
        horizons.extend(filter.has_held_over.then_some((self.last + 1, HELD_OVER_MS)));
        let covered = horizons.last().map(|(offset, _)| *offset);
        horizons.extend(
            (filter.last_waiting.is_some() && filter.last_waiting >= covered)
                .then_some((offset, now_ms)),
        );
        if horizons.len() > MAX_HORIZONS {
            let closest = (1..horizons.len()).min_by_key(|at| horizons[*at].1 - horizons[at - 1].1);
            horizons.remove(closest.unwrap_or(1) - 1);
        }
        Cleaned { offset, horizons }
    }
}
