//! The collectors of L0 and L1, which wait for checkpoints and for the grace period.

use std::sync::Arc;

use alluvion_cluster::Hosted;
use alluvion_maintenance::{
    Chains, Checkpointer, ControllerCheckpointer, L0Collector, L1Collector, SeriesWriter, Task,
};
use alluvion_metadata::controller::{Cluster, Command};
use alluvion_protocol::{Incarnation, Shard};
use alluvion_storage::{
    StoreError,
    checkpoint::{Checkpoint, Place, Series},
    marker::Marker,
};

use super::{PARTITIONS, Parts, compaction::VALUES, pass, reconciler::step, with_parts};
use crate::simulation::store::{Fate, Verb};

impl Parts {
    fn chains(&self) -> Chains {
        Chains { controller: self.controller.clone(), metastore: self.metastore.clone() }
    }

    async fn checkpoint(&self) {
        let writer = || SeriesWriter {
            runtime: self.runtime.clone(),
            controller: self.controller.clone(),
            bucket: self.bucket.clone(),
            chains: self.chains(),
            state: Default::default(),
        };
        let mut of_shards = Checkpointer {
            runtime: self.runtime.clone(),
            settings: self.settings.clone(),
            controller: self.controller.clone(),
            shards: self.shards.clone(),
            offsets: Arc::new(Hosted::new(&self.node)),
            writer: writer(),
        };
        step(&mut of_shards).await;
        let (controller, interval) = (self.controller.clone(), self.settings.checkpoint_interval);
        step(&mut ControllerCheckpointer::new(controller, interval, writer())).await;
    }
}

/// For longer than the grace period.
async fn step_for_a_while(task: &mut impl Task) {
    for _ in 0..15 {
        step(task).await;
    }
}

#[test]
fn l0_goes_once_its_epoch_has_ended_and_a_checkpoint_has_its_records() {
    with_parts(async |parts| {
        let mut collector = L0Collector {
            runtime: parts.runtime.clone(),
            settings: parts.settings.clone(),
            controller: parts.controller.clone(),
            bucket: parts.bucket.clone(),
            chains: parts.chains(),
            state: Default::default(),
        };
        parts.write_small_extents().await;
        let from = parts.controller.image().epochs.current;
        parts.controller.change(&Command::RaiseEpoch { from }).await.unwrap();
        step_for_a_while(&mut collector).await;
        assert_eq!(parts.count("l0"), VALUES.len());
        parts.checkpoint().await;
        step(&mut collector).await;
        assert_eq!(parts.count("l0"), 0);
    });
}

#[test]
fn files_that_were_merged_go_once_a_checkpoint_calls_them_dead() {
    with_parts(async |parts| {
        let mut collector = L1Collector {
            runtime: parts.runtime.clone(),
            settings: parts.settings.clone(),
            controller: parts.controller.clone(),
            metastore: parts.metastore.clone(),
            shards: parts.shards.clone(),
            bucket: parts.bucket.clone(),
            chains: parts.chains(),
            state: Default::default(),
        };
        let mut compactor = parts.compactor();
        parts.write_small_extents().await;
        pass(20_000).await;
        step(&mut compactor).await;
        step_for_a_while(&mut collector).await;
        assert_eq!(parts.count("l1"), VALUES.len() + 1);
        parts.checkpoint().await;
        step(&mut collector).await;
        assert_eq!(parts.count("l1"), 1);
        assert_eq!(parts.values_in_l1(PARTITIONS[0]), VALUES);
    });
}

/// The newest checkpoint is deleted, a restore's fence takes its number, and an old broker writes the next.
#[test]
fn a_fence_in_the_place_of_a_deleted_checkpoint_is_a_gap() {
    with_parts(async |parts| {
        let (bucket, series, old) = (&parts.bucket, Series::Offsets(7), Incarnation(1));
        for (number, by) in [(1, old), (2, Incarnation(2)), (3, old)] {
            let empty = Checkpoint::fence(Default::default(), by, series, number);
            Checkpoint { index: number, full: number == 1, ..empty }
                .create(bucket, old)
                .await
                .unwrap();
        }
        let (replayed, gap) = series.replay_to_gap(bucket, old).await.unwrap();
        assert_eq!(replayed.index, 1);
        assert!(matches!(gap, Some(StoreError::Supplanted { key }) if key == series.key(old, 2)));
        assert!(series.replay(bucket, old).await.is_err());
    });
}

/// As a mirror does.
#[test]
fn a_reader_goes_on_only_from_the_checkpoint_that_the_next_builds_on() {
    with_parts(async |parts| {
        let (bucket, series, of) = (&parts.bucket, Series::Offsets(7), Incarnation(1));
        let empty = Checkpoint::fence(Default::default(), of, series, 17);
        Checkpoint { index: 90, base: Some(82), ..empty }.create(bucket, of).await.unwrap();
        let after = |index| series.changes_after(bucket, of, Place { number: 16, index }, 17);
        assert_eq!(after(82).await.unwrap().reached, Place { number: 17, index: 90 });
        assert!(after(78).await.is_err());

        let full = Checkpoint::fence(Default::default(), of, series, 16);
        Checkpoint { index: 82, full: true, ..full }.create(bucket, of).await.unwrap();
        assert!(after(78).await.unwrap().is_full);
    });
}

/// A leader's write is delayed until its group has been rebuilt. That leaves the chain broken, or further on.
#[test]
fn a_late_checkpoint_of_an_earlier_history_is_not_built_on() {
    for is_broken in [true, false] {
        with_parts(async move |parts| {
            let (series, chains) = (Series::Metastore(Shard(0)), parts.chains());
            let Cluster { id, incarnation: of, .. } = **parts.controller.image();
            parts.write_small_extents().await;
            parts.checkpoint().await;
            let mut index = chains.chain(series).await.unwrap().unwrap().index;
            if is_broken {
                chains.record(series, None).await.unwrap();
            } else {
                let mut compactor = parts.compactor();
                pass(20_000).await;
                step(&mut compactor).await;
                index -= 1;
            }
            let late = Checkpoint { index, full: true, ..Checkpoint::fence(id, of, series, 2) };
            late.create(&parts.bucket, of).await.unwrap();
            parts.checkpoint().await;
            parts.checkpoint().await;
            let replayed = series.replay(&parts.bucket, of).await.unwrap().unwrap();
            assert_eq!(replayed.records, parts.shards.led()[0].1.records().unwrap());
        });
    }
}

/// A reader has listed checkpoints 1 and 2. Before it reads them, a full one takes their place.
#[test]
fn a_checkpoint_that_was_replaced_after_a_listing_is_not_missing() {
    with_parts(async |parts| {
        let (bucket, series, of) = (&parts.bucket, Series::Offsets(7), Incarnation(1));
        for number in 1..=3 {
            let empty = Checkpoint::fence(Default::default(), of, series, number);
            Checkpoint { full: number != 2, ..empty }.create(bucket, of).await.unwrap();
        }
        series.prune(bucket, of, 3).await.unwrap();
        let changes = series.changes_after(bucket, of, Place::default(), 2).await.unwrap();
        assert_eq!((changes.is_full, changes.reached.number), (true, 3));

        series.prune(bucket, of, 4).await.unwrap();
        assert!(series.changes_after(bucket, of, Place::default(), 3).await.is_err());
    });
}

/// Each reader's GET is so slow that a full checkpoint takes the place of the one that it asks for.
#[test]
fn every_reader_of_a_series_reads_on_when_it_is_pruned() {
    with_parts(async |parts| {
        let (bucket, series, of) = (&parts.bucket, Series::Offsets(7), Incarnation(1));
        parts.world.store.remove("cluster");
        parts.world.store.set_rule(|verb, key| {
            if verb == Verb::Get && key.starts_with("meta") {
                Fate::after(2000)
            } else {
                Fate::QUICK
            }
        });
        let write = async |number| {
            let empty = Checkpoint::fence(Default::default(), of, series, number);
            Checkpoint { full: true, index: number, ..empty }.create(bucket, of).await.unwrap();
            series.prune(bucket, of, number).await.unwrap();
        };
        write(1).await;
        let (marker, replayed, fenced, ()) = tokio::join!(
            biased;
            Marker::read(bucket),
            series.replay_to_gap(bucket, of),
            series.fence(bucket, Default::default(), of, Incarnation(2)),
            async {
                pass(200).await;
                write(2).await;
            }
        );
        assert!(marker.unwrap().unwrap().is_missing());
        let (replayed, gap) = replayed.unwrap();
        assert_eq!((replayed.index, gap.is_some()), (2, false));
        fenced.unwrap();
        let newest = series.newest(bucket, of).await.unwrap().unwrap();
        assert_eq!((newest.number, newest.incarnation), (3, Incarnation(2)));
    });
}
