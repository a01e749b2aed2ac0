//! Plans a round: which L0 objects it takes, and which L1 files it writes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alluvion_metadata::partition::Run;
use alluvion_protocol::{PartitionId, Shard};
use alluvion_storage::l0::L0Object;

const MAX_FILE_BYTES: u64 = 256 << 20;
/// Shared files stay smaller: one deleted topic leaves them partly dead.
const MAX_SHARED_FILE_BYTES: u64 = 64 << 20;

/// Consecutive runs of one partition.
#[derive(Debug, Clone)]
pub(crate) struct Stretch {
    pub partition: PartitionId,
    pub runs: Vec<Arc<Run>>,
}

impl Stretch {
    pub fn size(&self) -> u64 {
        self.runs.iter().map(|run| run.size()).sum()
    }
}

#[derive(Debug)]
pub(crate) struct File {
    pub shard: Shard,
    pub stretches: Vec<Stretch>,
}

impl File {
    pub fn size(&self) -> u64 {
        self.stretches.iter().map(Stretch::size).sum()
    }
}

/// Cuts the backlog down to its oldest objects, `max_bytes` of them or a little more, and returns
/// those, oldest first.
pub(crate) fn take_objects(backlog: &mut [Stretch], max_bytes: u64) -> Vec<L0Object> {
    // A run's age is that of the youngest run up to it, so that a cut by age leaves no gap.
    let mut by_age = Vec::new();
    for (number, stretch) in backlog.iter().enumerate() {
        let mut age = None;
        for (at, run) in stretch.runs.iter().enumerate() {
            age = age.max(Some((run.appended_at_ms, run.object())));
            by_age.push((age, number, at));
        }
    }
    by_age.sort_unstable();
    let (mut taken, mut objects, mut bytes) = (BTreeSet::new(), Vec::new(), 0);
    let mut lengths = vec![0; backlog.len()];
    for (_, number, at) in by_age {
        let object = backlog[number].runs[at].object();
        if lengths[number] == at
            && (bytes < max_bytes || object.is_none_or(|it| taken.contains(&it.id)))
        {
            lengths[number] += 1;
            if let Some(object) = object.filter(|object| taken.insert(object.id)) {
                objects.push(object);
                bytes += u64::from(object.size);
            }
        }
    }
    backlog.iter_mut().zip(lengths).for_each(|(stretch, length)| stretch.runs.truncate(length));
    objects
}

/// Gives files of its own to each partition with `min_bytes`, and packs the rest by shard. A
/// partition's files come in offset order.
pub(crate) fn files(backlog: Vec<Stretch>, shards: u32, min_bytes: u64) -> Vec<File> {
    let (mut files, mut shared) = (Vec::new(), BTreeMap::<Shard, (u64, Vec<Stretch>)>::new());
    for stretch in backlog.into_iter().filter(|stretch| !stretch.runs.is_empty()) {
        let (shard, size) = (stretch.partition.shard(shards), stretch.size());
        if size >= min_bytes {
            files.extend(
                split(stretch, size).map(|stretch| File { shard, stretches: vec![stretch] }),
            );
            continue;
        }
        let (bytes, stretches) = shared.entry(shard).or_default();
        stretches.push(stretch);
        *bytes += size;
        if *bytes >= MAX_SHARED_FILE_BYTES {
            files.extend(shared.remove(&shard).map(|(_, stretches)| File { shard, stretches }));
        }
    }
    files.extend(shared.into_iter().map(|(shard, (_, stretches))| File { shard, stretches }));
    files
}

/// Into equal pieces, so that no small remainder is left.
fn split(Stretch { partition, runs }: Stretch, size: u64) -> impl Iterator<Item = Stretch> {
    let target = size.div_ceil(size.div_ceil(MAX_FILE_BYTES));
    let mut runs = runs.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let next = || runs.next_if(|_| bytes < target).inspect(|run| bytes += run.size());
        let runs: Vec<_> = std::iter::from_fn(next).collect();
        (!runs.is_empty()).then_some(Stretch { partition, runs })
    })
}

#[cfg(test)]
mod tests {
    use alluvion_metadata::partition::{Placed, Source};
    use alluvion_protocol::{Offset, batch::BatchInfo};
    use alluvion_storage::l0::{L0Id, WriterId};

    use super::*;

    /// A partition with `size` bytes in each of the first `objects` objects, which have 4 MiB.
    fn stretch(index: i32, objects: u64, size: u32) -> Stretch {
        let run = |sequence| {
            let writer = WriterId { node: Default::default(), boot: Default::default() };
            let id = L0Id { writer, sequence, ..L0Id::default() };
            let info = BatchInfo { size, offsets: 1, ..BatchInfo::default() };
            let batches = vec![Placed { base_offset: Offset(sequence as i64), position: 0, info }];
            let (object, leader_epoch) = (L0Object { id, size: 4 << 20 }, Default::default());
            // The clock steps back now and then.
            let appended_at_ms = (sequence + sequence % 3 * 2) as i64;
            Arc::new(Run { source: Source::L0(object), leader_epoch, appended_at_ms, batches })
        };
        Stretch {
            partition: PartitionId { topic: Default::default(), index },
            runs: (0..objects).map(run).collect(),
        }
    }

    #[test]
    fn a_round_takes_the_oldest_objects_with_all_their_partitions() {
        let mut backlog = [stretch(0, 50, 10), stretch(1, 4, 10), stretch(2, 30, 10)];
        let objects = take_objects(&mut backlog, 40 << 20);
        assert!(objects.iter().map(|object| object.id.sequence).eq(0..10));
        assert_eq!(backlog.map(|stretch| stretch.runs.len()), [10, 4, 10]);
    }

    #[test]
    fn busy_partitions_get_large_files_and_slow_ones_share() {
        let small = || (0..1000).map(|index| stretch(index, 2, 100));
        let backlog = || small().chain([stretch(1000, 300, 2 << 20)]).collect();
        let files = super::files(backlog(), 4, 8 << 20);
        let shapes: Vec<_> =
            files.iter().map(|file| (file.stretches.len(), file.size() >> 20)).collect();
        assert_eq!(shapes, [(1, 200), (1, 200), (1, 200), (250, 0), (250, 0), (250, 0), (250, 0)]);
        assert_eq!(files[1].stretches[0].runs[0].base_offset(), Offset(100));
        assert!(files.iter().all(|file| {
            file.stretches.iter().all(|stretch| stretch.partition.shard(4) == file.shard)
        }));
        assert_eq!(super::files(backlog(), 4, 0).len(), 1003);
    }
}
