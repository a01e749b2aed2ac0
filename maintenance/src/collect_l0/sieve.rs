//! Collects L0 around the partitions that the fence has passed. Each object says which partitions it
//! has, so a partition that is stuck, even without a leader, holds only the objects that it needs.

use std::collections::BTreeMap;

use alluvion_protocol::{ClusterEpoch, Incarnation, PartitionId};
use alluvion_storage::{
    Bucket, StoreError,
    l0::{self, L0Id, Outcome, Sections},
};
use futures::{StreamExt, stream};

const READS_AT_ONCE: usize = 16;

/// The partitions whose holds are below the fence, and those holds.
pub(super) type Passed = BTreeMap<PartitionId, ClusterEpoch>;

/// It goes through the epochs in order, once.
#[derive(Default)]
pub(super) struct Sieve {
    pub passed: Passed,
    pub next: ClusterEpoch,
    /// The objects that stay, by name, and whether each may have batches that are needed.
    kept: BTreeMap<String, bool>,
}

/// An outcome names an object by its writer and sequence, which are its key without the epoch.
fn name(key: &str) -> String {
    key.rsplit('/').next().unwrap_or_default().to_owned()
}

impl Sieve {
    pub fn new(passed: Passed, first: ClusterEpoch) -> Self {
        Self { passed, next: first, kept: BTreeMap::new() }
    }

    /// Whether what it has kept for one partition may no longer be needed.
    pub fn is_outdated_by(&self, passed: &Passed) -> bool {
        self.passed.iter().any(|(partition, hold)| passed.get(partition) != Some(hold))
    }

    /// The keys of the next epoch's objects that nothing needs.
    pub async fn sift(
        &mut self,
        bucket: &Bucket,
        of: Incarnation,
    ) -> Result<Vec<String>, StoreError> {
        let objects = bucket.list_sizes(&l0::folder(of, self.next)).await?;
        let read = |(key, size): (String, u64)| async move {
            (Sections::read(bucket, &key, size).await, key)
        };
        let (mut reads, mut unneeded) =
            (stream::iter(objects).map(read).buffered(READS_AT_ONCE), Vec::new());
        while let Some((sections, key)) = reads.next().await {
            // Whose an unreadable object is cannot be told.
            match sections.map_or(Some(true), |sections| self.keeps(&sections)) {
                Some(has_batches) => drop(self.kept.insert(name(&key), has_batches)),
                None => unneeded.push(key),
            }
        }
        Ok(unneeded)
    }

    /// `None` if the object can go, and otherwise whether it has batches that are needed.
    ///
    /// A restore also needs the offsets that the needed batches got. And it must not take a batch that was
    /// rejected for one that was appended, in any object that it finds.
    fn keeps(&self, &Sections { id, ref spans, ref outcomes, .. }: &Sections) -> Option<bool> {
        let holds = |partition| self.passed.get(partition).is_some_and(|hold| *hold <= id.epoch);
        let has_batches = spans.iter().any(|span| holds(&span.partition));
        let kept =
            |&sequence: &u64| self.kept.get(&name(&L0Id { sequence, ..id }.to_string())).copied();
        // An upload can overtake the one before it, and so have its outcome in that.
        let may_stay = |sequence| kept(sequence).is_some() || *sequence > id.sequence;
        let keeps = has_batches
            || outcomes.iter().any(|outcome| match outcome {
                Outcome::Decided { sequence, offsets, .. } => {
                    kept(sequence) == Some(true) || (offsets.contains(&None) && may_stay(sequence))
                }
                Outcome::Abandoned { sequence } => may_stay(sequence),
                Outcome::Marked { partition, .. } => holds(partition),
                Outcome::Unknown { .. } => false,
            });
        keeps.then_some(has_batches)
    }
}
