//! The reconciler, over a source of placeholders that is only a map.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_harness::kafka;
use alluvion_maintenance::{Error, Task};
use alluvion_metadata::partition::{Placed, Run, Source};
use alluvion_protocol::{Incarnation, LeaderEpoch, Offset, PartitionId, batch::Batch};
use alluvion_reconciler::{InputLoader, L1States, Placeholders, Reconciler, Waiting};
use alluvion_storage::{
    ObjectReader, StoreError,
    l0::{L0Id, L0Object, Sections, Span, WriterId},
};
use parking_lot::Mutex;

use super::{PARTITIONS, Parts, pass, with_parts};

#[derive(Default)]
pub struct Logs {
    runs: BTreeMap<PartitionId, Vec<Arc<Run>>>,
    ends: BTreeMap<PartitionId, Offset>,
    stuck: Mutex<BTreeMap<PartitionId, bool>>,
    objects: u64,
}

impl Placeholders for Logs {
    fn is_pressing(&self) -> bool {
        false
    }

    async fn begin_round(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn waiting(&mut self) -> BTreeMap<PartitionId, Waiting> {
        let waiting = |runs| Waiting { runs, epochs: Vec::new(), aborted: Vec::new() };
        self.runs.iter().map(|(id, runs)| (*id, waiting(runs.clone()))).collect()
    }

    fn set_stuck(&self, partition: PartitionId, cause: Option<&StoreError>) {
        self.stuck.lock().insert(partition, cause.is_some());
    }

    async fn end_round(&mut self, l1_states: &L1States) -> Result<(), Error> {
        self.runs.retain(|id, runs| {
            runs.retain(|run| run.end_offset() > l1_states[id].next_offset);
            !runs.is_empty()
        });
        Ok(())
    }
}

impl Parts {
    pub(super) fn reconciler(&self) -> Reconciler<Logs> {
        let loader = InputLoader {
            runtime: self.runtime.clone(),
            budget: self.budget.clone(),
            objects: ObjectReader::new(self.bucket.clone(), self.runtime.clone(), &self.budget),
            scratch: self.scratch(),
            writer_id: self.jobs().writer_id,
        };
        Reconciler {
            runtime: self.runtime.clone(),
            settings: self.settings.clone(),
            clock: self.clock(),
            metastore: self.metastore.clone(),
            source: Logs::default(),
            loader,
            jobs: self.jobs(),
            state: Default::default(),
        }
    }

    /// Puts a record in an L0 object of its own, and its placeholder in the log. Returns the object's key.
    pub(super) fn append(&self, logs: &mut Logs, partition: PartitionId, value: &str) -> String {
        logs.objects += 1;
        let (epoch, writer) = (self.controller.image().epochs.current, WriterId::default());
        let id = L0Id { incarnation: Incarnation(1), epoch, writer, sequence: logs.objects };
        let (batch, now_ms, leader_epoch) =
            (kafka::batch(value), self.world.now_ms(), LeaderEpoch(0));
        let info = Batch::first(&batch).unwrap().info;
        let span = Span {
            partition,
            leader_epoch,
            position: 0,
            batches: vec![info],
            follows_inline: false,
        };
        let (topics, topics_version, outcomes, stamps, copies, not_before) = Default::default();
        let sections = Sections {
            id,
            written_at_ms: now_ms,
            spans: vec![span],
            topics,
            topics_version,
            outcomes,
            stamps,
            copies,
            not_before,
        };
        let bytes = sections.build([&batch[..]].into_iter());
        let source = Source::L0(L0Object { id, size: bytes.len() as u32 });
        self.world.store.plant(&id.to_string(), bytes);

        let end = logs.ends.entry(partition).or_default();
        let batches =
            vec![Placed { base_offset: std::mem::replace(end, *end + 1), position: 0, info }];
        let run = Run { source, leader_epoch, appended_at_ms: now_ms, batches };
        logs.runs.entry(partition).or_default().push(Arc::new(run));
        id.to_string()
    }
}

/// Waits until a task's work is due, and has it done.
pub async fn step(task: &mut impl Task) {
    pass(1000).await;
    task.step().await.unwrap();
}

#[test]
fn a_round_sorts_interleaved_objects_into_one_file() {
    with_parts(async |parts| {
        let mut reconciler = parts.reconciler();
        for (number, value) in ["a", "x", "b", "y", "c"].into_iter().enumerate() {
            parts.append(&mut reconciler.source, PARTITIONS[number % 2], value);
        }
        step(&mut reconciler).await;
        assert_eq!(parts.values_in_l1(PARTITIONS[0]), ["a", "b", "c"]);
        assert_eq!(parts.values_in_l1(PARTITIONS[1]), ["x", "y"]);
        assert_eq!((parts.count("l1"), reconciler.source.runs.len()), (1, 0));
    });
}

#[test]
fn a_missing_object_stops_only_its_own_partition_and_only_from_there_on() {
    with_parts(async |parts| {
        let (mut reconciler, [first, second]) = (parts.reconciler(), PARTITIONS);
        let keys = ["a", "b", "c"].map(|value| parts.append(&mut reconciler.source, first, value));
        parts.append(&mut reconciler.source, second, "x");
        parts.world.store.remove(&keys[1]);
        step(&mut reconciler).await;
        assert_eq!([parts.values_in_l1(first), parts.values_in_l1(second)], [["a"], ["x"]]);
        assert_eq!(*reconciler.source.stuck.lock(), [(first, true), (second, false)].into());
    });
}
