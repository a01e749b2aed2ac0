//! Takes back the L1 files that a metastore's checkpoints lack: those written since the last one, and
//! any number more if checkpoints have been deleted. Each file's own directory says what it has.

mod path;
mod scan;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use alluvion_maintenance::Error;
use alluvion_metadata::metastore::{Adopted, Adoption, FileState, Metastore};
use alluvion_protocol::{Incarnation, Offset, PartitionId, batch::NO_TIMESTAMP};
use alluvion_storage::{
    Bucket, StoreError,
    l1::{self, Extent, L1Id},
};
use futures::{StreamExt, stream};

use super::objects::{Tail, Within};
use path::Step;
use scan::Scan;

const AT_ONCE: usize = 32;
/// How many offsets of a hole L0 must have, for each that only the files behind the hole have.
const GAIN_FOR_LOSS: i64 = 1000;

/// One shard's files.
#[derive(Default)]
pub(crate) struct Strays {
    /// All that are in the bucket.
    listed: BTreeSet<L1Id>,
    /// The extents of those that the metastore does not have, by file.
    directories: BTreeMap<L1Id, Vec<Extent>>,
    unreadable: Vec<(L1Id, StoreError)>,
    has_checkpoint: bool,
}

/// What taking them back has shown.
#[derive(Default)]
pub(crate) struct Taken {
    /// Whether each transaction whose marker is in them committed.
    pub decisions: BTreeMap<Within, bool>,
    /// Offsets that no file has any more. A consumer stops at them until they are repaired.
    pub holes: Vec<(PartitionId, Range<Offset>)>,
    /// Partitions of which no checkpoint has anything, and whose first file begins after offset 0.
    pub starts: Vec<(PartitionId, Offset)>,
}

struct Found {
    adopted: Option<Adopted>,
    decisions: BTreeMap<Within, bool>,
    holes: Vec<Range<Offset>>,
    start: Option<Offset>,
    tail: Tail,
}

impl Strays {
    pub async fn read(bucket: &Bucket, store: &Metastore, of: Incarnation) -> Result<Self, Error> {
        // An incarnation's first checkpoint has every earlier file that it needs.
        let has_checkpoint = store.look(|it| it.next_file())? > 0;
        let (mut strays, mut unknown) =
            (Self { has_checkpoint, ..Self::default() }, BTreeMap::new());
        for incarnation in (1..=of.0).map(Incarnation) {
            let [folder, _] = l1::folders(incarnation, store.shard);
            for file in bucket.list(&folder).await?.iter().filter_map(|key| L1Id::parse(key)) {
                strays.listed.insert(file);
                let (state, is_kept) = store.look(|it| Ok((it.file(file)?, it.is_kept(file)?)))?;
                let is_unknown =
                    matches!(state, None | Some(FileState::Registered { .. })) && !is_kept;
                if is_unknown && (incarnation == of || !has_checkpoint) {
                    // The metastore has room for one file of each number.
                    unknown.insert(file.number, file);
                }
            }
        }
        let read =
            |file: L1Id| async move { (file, l1::read_directory(bucket, &file.to_string()).await) };
        let mut reads = stream::iter(unknown.into_values()).map(read).buffered(AT_ONCE);
        while let Some((file, extents)) = reads.next().await {
            match extents {
                Ok(extents) if extents.iter().all(|it| it.file == file) => {
                    drop(strays.directories.insert(file, extents))
                }
                Ok(_) => {
                    strays.unreadable.push((file, StoreError::Taken { key: file.to_string() }))
                }
                Err(error @ StoreError::Damaged { .. }) => strays.unreadable.push((file, error)),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(strays)
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.directories.values().flatten().map(|extent| extent.partition)
    }

    /// Makes each partition that `exists` as long as its files allow, and takes out of its tail what is
    /// then in L1.
    pub async fn take_back(
        &self,
        bucket: &Bucket,
        store: &Metastore,
        tails: &mut BTreeMap<PartitionId, Tail>,
        exists: impl Fn(PartitionId) -> bool,
        is_mirrored: impl Fn(PartitionId) -> bool,
    ) -> Result<Taken, Error> {
        let mut offered = BTreeMap::<_, Vec<_>>::new();
        for extent in self.directories.values().flatten().filter(|it| exists(it.partition)) {
            // A mirror may have uploaded a file that the seal then refused.
            if store
                .look(|it| it.sealed_at(extent.partition))?
                .is_none_or(|first| extent.file.number >= first)
            {
                offered.entry(extent.partition).or_default().push(*extent);
            }
        }
        let searches = offered.into_iter().map(|(partition, extents)| {
            let tail = tails.remove(&partition).unwrap_or_default();
            let is_mirrored = is_mirrored(partition);
            async move { (partition, self.follow(bucket, store, extents, tail, is_mirrored).await) }
        });
        let mut searches = stream::iter(Vec::from_iter(searches)).buffered(AT_ONCE);
        let last = self.listed.iter().map(|file| file.number + 1).max().unwrap_or(0);
        let mut next_file = last.max(store.look(|it| it.next_file())?);
        let (mut taken, mut partitions) = (Taken::default(), Vec::new());
        while let Some((partition, found)) = searches.next().await {
            let Found { mut adopted, decisions, holes, start, tail } = found?;
            // A hole is an extent in a file that does not exist, so that it is an error like any other loss.
            for extent in adopted.iter_mut().flat_map(|it| &mut it.extents) {
                if holes.contains(&(extent.base_offset..extent.end_offset)) {
                    (extent.file.number, next_file) = (next_file, next_file + 1);
                }
            }
            tails.insert(partition, tail);
            partitions.extend(adopted);
            taken.decisions.extend(decisions);
            taken.holes.extend(holes.into_iter().map(|hole| (partition, hole)));
            taken.starts.extend(start.map(|start| (partition, start)));
        }
        let size = |(file, extents): (&L1Id, &Vec<Extent>)| {
            (*file, extents.iter().map(|it| it.size).sum())
        };
        let sizes = self.directories.iter().map(size).collect();
        store.adopt(Adoption { partitions, sizes, next_file })?;
        Ok(taken)
    }

    /// One partition's way through the extents that it has and those that are `offered`.
    async fn follow(
        &self,
        bucket: &Bucket,
        store: &Metastore,
        mut offered: Vec<Extent>,
        tail: Tail,
        is_mirrored: bool,
    ) -> Result<Found, Error> {
        let partition = offered[0].partition;
        let (l1, known) = store.look(|it| {
            Ok((it.l1_state(partition)?, it.extents(partition, Offset(0), usize::MAX)?))
        })?;
        'choose: loop {
            let mut steps =
                path::choose(&known, &offered, l1.next_offset, |file| self.listed.contains(&file));
            // A mirror uploads several files at once, and copies again from the first that has not landed.
            let comes_again = |at: &usize| match &steps[*at] {
                Step::Hole(hole) if is_mirrored => hole.start >= l1.next_offset,
                _ => self.is_better_in_l0(&steps[*at..], l1.next_offset, &tail),
            };
            steps.truncate((0..steps.len()).find(comes_again).unwrap_or(usize::MAX));
            // Without a checkpoint, what retention has deleted is no hole.
            let start = match steps.first() {
                Some(Step::Hole(hole)) if l1.next_offset.0 == 0 => Some(hole.end),
                _ => None,
            };
            steps.drain(..usize::from(start.is_some()));
            let new = || steps.iter().filter_map(Step::new_extent);
            let Some(model) = new().next() else {
                let (decisions, holes) = Default::default();
                return Ok(Found { adopted: None, decisions, holes, start, tail });
            };
            let mut scan = Scan::new(store, partition, tail.clone())?;
            for extent in Vec::from_iter(new()) {
                match scan.read(bucket, &extent).await {
                    Err(StoreError::Damaged { .. }) => {
                        offered.retain(|it| *it != extent);
                        continue 'choose;
                    }
                    result => result?,
                }
            }
            let (is_rewritten, mut holes) =
                (new().any(|it| it.base_offset < l1.next_offset), Vec::new());
            let extents = steps.into_iter().map(|step| match step {
                Step::Known(extent) | Step::New(extent) => extent,
                Step::Hole(Range { start, end }) => {
                    holes.push(start..end);
                    Extent {
                        base_offset: start,
                        end_offset: end,
                        max_timestamp: NO_TIMESTAMP,
                        position: 0,
                        size: 1,
                        index_size: 1,
                        ..model
                    }
                }
            });
            let (extents, (mut resume, aborted, mut decisions, tail)) =
                (extents.collect(), scan.finish());
            // The source's producers say nothing of ours that have the same ids.
            if is_mirrored {
                resume.producers.keep_open();
                decisions.clear();
            }
            let adopted = Some(Adopted { partition, extents, resume, aborted, is_rewritten });
            return Ok(Found { adopted, decisions, holes, start, tail });
        }
    }

    /// Whether `steps` begin with a hole from which on the log should come from L0, and not from the files.
    /// That is so if a round uploaded a later file and not an earlier one. But where retention may have made the
    /// hole, L0 must also have nearly all that the files have.
    fn is_better_in_l0(&self, steps: &[Step], end: Offset, tail: &Tail) -> bool {
        let [Step::Hole(hole), Step::New(next), ..] = steps else { return false };
        let later = || steps.iter().filter_map(Step::new_extent);
        let may_be_retention = !self.has_checkpoint || later().any(|it| it.merges > 0);
        let lacking = |it: Extent| {
            (it.end_offset.0 - it.base_offset.0 - tail.count_in(it.base_offset..it.end_offset))
                .max(0)
        };
        let is_worth_it =
            || GAIN_FOR_LOSS * later().map(lacking).sum::<i64>() <= tail.count_in(hole.clone());
        hole.start >= end && tail.may_fill(hole, next) && (!may_be_retention || is_worth_it())
    }

    /// Has the metastore keep, for good, each file that has records which `is_accounted_for` denies. Returns
    /// a line about each.
    pub fn keep_the_rest(
        &self,
        store: &Metastore,
        is_accounted_for: impl Fn(&Extent) -> bool,
        is_mirrored: impl Fn(PartitionId) -> bool,
    ) -> Result<Vec<String>, Error> {
        let unaccounted = self.directories.iter().filter_map(|(file, extents)| {
            let left = extents.iter().filter(|it| !is_accounted_for(it));
            let extent = left.min_by_key(|it| is_mirrored(it.partition))?;
            let advice = match is_mirrored(extent.partition) {
                true => "; delete it once the mirror has copied them again",
                false => "",
            };
            let (PartitionId { topic, index }, first) = (extent.partition, extent.base_offset);
            let offsets =
                format!("offsets {first} to {} of partition {index}", extent.end_offset.0 - 1);
            Some((
                *file,
                format!("{offsets} of the topic with id {topic} could not be taken back{advice}"),
            ))
        });
        let unreadable = self.unreadable.iter().map(|(file, error)| (*file, error.to_string()));
        let keep = |(file, why): (L1Id, String)| {
            store.keep(file)?;
            Ok(format!("{file} is kept, though it is not in use: {why}"))
        };
        unaccounted.chain(unreadable).map(keep).collect()
    }
}
