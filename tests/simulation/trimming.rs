//! Inline records leave the logs and snapshots of all replicas once they are in L1.

use std::sync::Arc;

use alluvion_client::Connection;
use alluvion_harness::kafka::{self, Requests};
use alluvion_replication::Disk;

use super::world::{self, World, pass};

const RECORD: &str = "a record that must not linger";

/// The brokers whose Raft entries or snapshots have the record.
fn holders(world: &World) -> Vec<usize> {
    let holds = |node: &usize| {
        let disk = world.disk(*node);
        let mut stored = disk.groups().into_iter().flat_map(|group| {
            let entries = disk.entries(group, 0..u64::MAX, usize::MAX).unwrap();
            entries.into_iter().chain(disk.snapshot(group).unwrap())
        });
        stored.any(|bytes| bytes.windows(RECORD.len()).any(|it| it == RECORD.as_bytes()))
    };
    (0..3).filter(holds).collect()
}

async fn write(leader: &mut Connection) {
    let answer = leader.produce("t", 0, kafka::sequenced(1, 0, RECORD)).await.unwrap();
    assert_eq!((answer.error_code, answer.base_offset), (0, 0));
}

async fn reconciled(world: &Arc<World>, leader: usize) {
    let partition = world.broker(leader).unwrap().partitions.led().remove(0);
    world.until("the record is in L1", async || partition.log().reconciled_offset.0 == 1).await;
}

/// The script is given the node that leads the one partition.
fn with_replicated_topic(script: impl AsyncFnOnce(&Arc<World>, usize)) {
    let report = world::run(1, async |world| {
        world.start_cluster(3, &["storage.mode=replicated", "reconciler.interval.ms=500"]).await;
        world.connect(0).await.create("t", 1).await.unwrap();
        world.until("the replicas are in sync", async || world.is_healthy().await).await;
        let leader = world.client().topic("t", false).await.unwrap().partitions[0].leader_id.0;
        script(&world, leader as usize).await;
    });
    assert_eq!(report.violations, [""; 0]);
}

#[test]
fn a_reconciled_record_leaves_every_log_as_does_its_retry_and_then_nothing_is_written() {
    with_replicated_topic(async |world, leader| {
        for _attempt in 0..2 {
            write(&mut world.connect(leader).await).await;
            pass(100).await;
            assert_eq!(holders(world), [0, 1, 2]);
            pass(25_000).await;
            assert_eq!(holders(world), [0; 0]);
        }
        // Checkpoints and collection come to rest.
        pass(900_000).await;
        let writes = || [0, 1, 2].map(|node| world.disk(node).writes());
        let before = writes();
        pass(600_000).await;
        assert_eq!(writes(), before);
    });
}

#[test]
fn a_follower_that_is_a_moment_behind_is_sent_entries_and_not_the_snapshot() {
    with_replicated_topic(async |world, leader| {
        let follower = world.machine((leader + 1) % 3).unwrap();
        follower.pause();
        // It has an append waiting, so the record's entry is not sent before the snapshot is taken.
        let mut connection = world.connect(leader).await;
        connection.produce("t", 0, kafka::batch("earlier")).await.unwrap();
        connection.produce("t", 0, kafka::batch(RECORD)).await.unwrap();
        let partition = world.broker(leader).unwrap().partitions.led().remove(0);
        world.until("both are in L1", async || partition.log().inline_bytes == 0).await;
        pass(500).await;
        assert_eq!(holders(world).len(), 2);
        follower.resume();
        pass(3000).await;
        assert_eq!(holders(world), [0, 1, 2]);
    });
}

#[test]
fn neither_a_restart_nor_a_follower_that_is_down_keeps_a_record_in_a_log() {
    with_replicated_topic(async |world, leader| {
        let (down, restarted) = ((leader + 1) % 3, (leader + 2) % 3);
        write(&mut world.connect(leader).await).await;
        pass(20).await;
        world.crash(down);
        reconciled(world, leader).await;
        pass(1000).await;
        world.restart(restarted).await;
        pass(60_000).await;
        assert_eq!(holders(world), [down]);
        world.restart(down).await;
        pass(2000).await;
        assert_eq!(holders(world), [0; 0], "the snapshot is sent as soon as it is back");
    });
}
