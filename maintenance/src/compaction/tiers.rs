//! Plans size-tiered merges. An extent's class is the number of merges that it has been through, so
//! each class is up to 64 times as large as the one before.

use alluvion_config::TopicConfig;
use alluvion_storage::l1::{Extent, MIN_UNMERGED_BYTES, NEVER_MERGED};

use crate::rewrite::Rewrite;

/// An extent of this size is merged no further.
const FINAL_BYTES: u64 = 64 << 20;
const MANY: usize = 64;
/// The fewest that are worth merging while their time bucket is still open.
const FEW: usize = 4;
/// The most extents in one swap's Raft entry.
pub(super) const MAX_INPUTS: usize = 4096;

/// Extents merge only within a bucket, so that none keeps a record long past its retention.
pub(super) fn bucket(config: &TopicConfig, at_ms: i64) -> i64 {
    let width = config.retention_ms.map_or(i64::MAX, |ms| ms / 8).min(config.segment_ms);
    at_ms.div_euclid(width.max(1))
}

/// The size past which an extent is not merged again, so that retention by size stays close.
pub(super) fn final_bytes(config: &TopicConfig) -> u64 {
    config.retention_bytes.map_or(FINAL_BYTES, |bytes| FINAL_BYTES.min(bytes / 4))
}

/// Cuts a run into pieces that each end once they have `bytes`, and says whether each is full.
pub(super) fn cut(mut run: &[Extent], bytes: u64) -> impl Iterator<Item = (&[Extent], bool)> {
    std::iter::from_fn(move || {
        let mut size = 0;
        let full_at = run.iter().enumerate().position(|(at, extent)| {
            size += extent.size;
            size >= bytes || at + 1 == MAX_INPUTS
        });
        let piece = run.split_off(..full_at.map_or(run.len(), |at| at + 1))?;
        (!piece.is_empty()).then_some((piece, full_at.is_some()))
    })
}

/// `extents` are all of one partition's. It is quiet if it has had no append for `quiet_ms`.
pub(super) fn merges(
    extents: &[Extent],
    config: &TopicConfig,
    now_ms: i64,
    quiet_ms: i64,
) -> Vec<Rewrite> {
    let (final_bytes, mut rewrites) = (final_bytes(config), Vec::new());
    let bucket_of = |extent: &Extent| bucket(config, extent.appended_ms.1);
    let is_final = |it: &Extent| {
        it.size >= final_bytes || (it.merges == NEVER_MERGED && it.size >= MIN_UNMERGED_BYTES)
    };
    let stretches =
        extents.chunk_by(|a, b| bucket_of(a) == bucket_of(b) && !is_final(a) && !is_final(b));
    for stretch in stretches {
        let last = &stretch[stretch.len() - 1];
        let is_quiet = now_ms - last.appended_ms.1 >= quiet_ms;
        let is_closed =
            Some(last) != extents.last() || (is_quiet && bucket_of(last) < bucket(config, now_ms));
        // What is left when a stretch closes is merged in one go, and nothing for a third time.
        let class = |extent: &Extent| extent.merges.max(is_closed.into());
        for run in stretch.chunk_by(|a, b| class(a) == class(b)) {
            let fewest = match class(&run[0]) {
                1 if is_closed => 2,
                0 if is_quiet => FEW,
                _ => MANY,
            };
            let due = cut(run, final_bytes)
                .filter(|(inputs, is_full)| inputs.len() >= if *is_full { 2 } else { fewest });
            rewrites.extend(due.map(|(inputs, _)| {
                let merges =
                    inputs.iter().map(|input| input.merges).fold(0, u8::max).min(NEVER_MERGED - 2)
                        + 1;
                Rewrite { inputs: inputs.to_vec(), merges }
            }));
        }
    }
    rewrites
}

/// Into files. An output of `min_bytes` gets its own, and smaller ones share.
pub(super) fn pack(rewrites: Vec<Rewrite>, min_bytes: u64) -> Vec<Vec<Rewrite>> {
    let (mut files, mut shared, mut bytes, mut inputs) = (Vec::new(), Vec::new(), 0, 0);
    for rewrite in rewrites {
        if rewrite.size() >= min_bytes {
            files.push(vec![rewrite]);
            continue;
        }
        (bytes, inputs) = (bytes + rewrite.size(), inputs + rewrite.inputs.len());
        shared.push(rewrite);
        if bytes >= FINAL_BYTES || inputs >= MAX_INPUTS {
            files.push(std::mem::take(&mut shared));
            (bytes, inputs) = (0, 0);
        }
    }
    files.extend((!shared.is_empty()).then_some(shared));
    files
}
