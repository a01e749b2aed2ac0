//! Compaction, of what the reconciler has written.

use alluvion_maintenance::{CompactionWorker, Compactor, Pace, Workers, rewrite::Rewriter};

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
        let Self { runtime, settings, budget, node, controller, .. } = self;
        let worker = CompactionWorker {
            runtime: runtime.clone(),
            settings: settings.clone(),
            budget: budget.clone(),
            controller: controller.clone(),
            clock: self.clock(),
            metastore: self.metastore.clone(),
            rewriter,
            pace: Pace { budget: budget.clone(), bytes_per_second: u64::MAX },
            state: Default::default(),
        };
        let (runtime, controller) = (|| runtime.clone(), || controller.clone());
        let state = Default::default();
        Compactor {
            runtime: runtime(),
            settings: settings.clone(),
            controller: controller(),
            clock: self.clock(),
            shards: self.shards.clone(),
            bucket: self.bucket.clone(),
            workers: Workers {
                runtime: runtime(),
                node: node.clone(),
                controller: controller(),
                state,
            },
            worker: worker.start(node),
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

#[test]
fn a_pass_reaches_the_last_partition_though_a_plan_has_room_for_only_one() {
    with_parts(async |mut parts| {
        let mut reconciler = parts.reconciler();
        for value in VALUES {
            PARTITIONS.iter().for_each(|it| _ = parts.append(&mut reconciler.source, *it, value));
            step(&mut reconciler).await;
        }
        parts.budget.key_map_bytes = 1;
        let mut compactor = parts.compactor();
        pass(20_000).await;
        step(&mut compactor).await;
        assert_eq!(PARTITIONS.map(|partition| parts.extents(partition).len()), [1, 1]);
    });
}
