//! Compaction, of what the reconciler has written.

use alluvion_maintenance::{Compactor, Pace, rewrite::Rewriter};

use super::{PARTITIONS, Parts, pass, reconciler::step, with_parts};

pub const VALUES: [&str; 4] = ["a", "b", "c", "d"];

impl Parts {
    /// Gives the first partition an extent, in a file of its own, for each of `VALUES`.
    pub(super) async fn write_small_extents(&self) {
        let mut reconciler = self.reconciler();
        for value in VALUES {
            self.append(&mut reconciler.source, PARTITIONS[0], value);
            step(&mut reconciler).await;
        }
    }

    pub(super) fn compactor(&self) -> Compactor {
        let rewriter = Rewriter {
            runtime: self.runtime.clone(),
            bucket: self.bucket.clone(),
            scratch: self.scratch(),
            jobs: self.jobs(),
            memory_bytes: self.budget.rewrite_inputs_bytes,
        };
        Compactor {
            runtime: self.runtime.clone(),
            settings: self.settings.clone(),
            budget: self.budget.clone(),
            controller: self.controller.clone(),
            clock: self.clock(),
            metastore: self.metastore.clone(),
            shards: self.shards.clone(),
            rewriter,
            pace: Pace { budget: self.budget.clone(), bytes_per_second: u64::MAX },
            state: Default::default(),
        }
    }
}

#[test]
fn small_extents_become_one_once_their_partition_is_quiet() {
    with_parts(async |parts| {
        parts.write_small_extents().await;
        let mut compactor = parts.compactor();
        step(&mut compactor).await;
        assert_eq!(parts.extents(PARTITIONS[0]).len(), VALUES.len());
        pass(20_000).await;
        step(&mut compactor).await;
        assert_eq!(parts.extents(PARTITIONS[0]).len(), 1);
        assert_eq!(parts.values_in_l1(PARTITIONS[0]), VALUES);
    });
}
