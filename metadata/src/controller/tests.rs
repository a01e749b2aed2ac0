use alluvion_protocol::Address;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use uuid::Uuid;

use super::{planner::Planner, *};

fn broker(node: i32, rack: Option<i32>) -> Broker {
    let address = Address { host: "broker".into(), port: 1 };
    Broker {
        node: NodeId(node),
        disk: DiskId(1),
        listeners: vec![("PLAINTEXT".into(), address.clone())],
        peer_address: address,
        rack: rack.map(|rack| rack.to_string()),
        versions: 1..=1,
    }
}

fn run(cluster: &mut Cluster, command: Command) -> Result<Reply, Refusal> {
    cluster.apply(cluster.applied + 1, command)
}

fn cluster_of(brokers: impl IntoIterator<Item = Broker>) -> Cluster {
    let mut cluster = Cluster::default();
    for broker in brokers {
        let (id, incarnation) = Default::default();
        run(&mut cluster, Command::Found { id, incarnation, shards: 1, founder: broker.clone() })
            .unwrap();
        run(&mut cluster, Command::Register(broker)).unwrap();
    }
    cluster
}

fn create(
    cluster: &mut Cluster,
    name: &str,
    partitions: i32,
    factor: Option<i16>,
) -> Result<Vec<RaftGroupId>, Refusal> {
    let count = factor.map_or(cluster.default_replicas(), |factor| factor as usize);
    let replicas = Planner::new(cluster, |_| true).place(partitions as usize, count);
    let (id, configs) = (TopicId(Uuid::from_u128(cluster.applied.into())), BTreeMap::new());
    let descriptor =
        TopicDescriptor { id, name: name.into(), partitions, replication_factor: factor, configs };
    run(cluster, Command::CreateTopic { descriptor, replicas })?;
    Ok(cluster.topics[&id].groups.clone())
}

/// Plans, moves and settles. Returns how many replicas went to another broker.
fn rebalance(cluster: &mut Cluster) -> usize {
    let moves = Planner::new(cluster, |_| true).moves(true);
    let settled = moves.iter().map(|(group, revision, _)| (*group, revision + 1)).collect();
    run(cluster, Command::Move { moves, balanced: cluster.rebalance_asked }).unwrap();
    let moved = cluster.placements.values().map(|placement| placement.retiring.len()).sum();
    run(cluster, Command::Settled(settled)).unwrap();
    moved
}

/// The gap between the most and the least loaded broker, counting each group's first `depth`.
fn spread(cluster: &Cluster, groups: &[RaftGroupId], depth: usize) -> usize {
    let loads = cluster.staying().map(|member| {
        let replica_ids =
            groups.iter().flat_map(|group| cluster.placements[group].replicas.iter().take(depth));
        replica_ids.filter(|replica_id| replica_id.node == member.broker.node).count()
    });
    loads.clone().max().unwrap() - loads.min().unwrap()
}

#[test]
fn replicas_spread_over_racks_and_leaders_over_brokers() {
    let mut cluster = cluster_of((0..6).map(|node| broker(node, Some(node / 2))));
    let groups = create(&mut cluster, "a.b", 60, None).unwrap();
    for group in &groups {
        let racks: BTreeSet<_> =
            cluster.placements[group].nodes().iter().map(|node| node.0 / 2).collect();
        assert_eq!(racks.len(), 3);
    }
    assert_eq!((spread(&cluster, &groups, 3), spread(&cluster, &groups, 1)), (0, 0));
    assert_eq!(create(&mut cluster, "a.b", 1, None), Err(Refusal::TopicExists));
    assert_eq!(create(&mut cluster, "a_b", 1, None), Err(Refusal::NameCollides("a.b".into())));
}

#[test]
fn a_new_broker_takes_its_share_and_a_leaving_one_gives_all_back() {
    let mut cluster = cluster_of([broker(1, None)]);
    let groups = create(&mut cluster, "grows", 48, None).unwrap();
    let pinned = create(&mut cluster, "pinned", 12, Some(1)).unwrap();
    for node in 2..=4 {
        run(&mut cluster, Command::Register(broker(node, None))).unwrap();
        let moved = rebalance(&mut cluster);
        assert!(moved <= 42, "{moved} replicas moved");
        let width = |group| cluster.placements[group].replicas.len();
        assert!(groups.iter().all(|group| width(group) == node.min(3) as usize));
        assert!(spread(&cluster, &groups, 3) <= 1 && spread(&cluster, &groups, 1) <= 1);
        assert_eq!((spread(&cluster, &pinned, 3), cluster.rebalance_asked), (0, None));
    }
    run(&mut cluster, Command::Decommission(NodeId(1))).unwrap();
    run(&mut cluster, Command::Remove(NodeId(1))).unwrap();
    assert_eq!(cluster.members.len(), 4);
    rebalance(&mut cluster);
    run(&mut cluster, Command::Remove(NodeId(1))).unwrap();
    assert_eq!(run(&mut cluster, Command::Register(broker(1, None))), Err(Refusal::Retired));
    create(&mut cluster, "wide", 1, Some(3)).unwrap();
    let refusal = run(&mut cluster, Command::Decommission(NodeId(2)));
    assert_eq!(refusal, Err(Refusal::TooFewBrokers("topic wide".into())));
}

#[test]
fn a_broker_without_its_disk_gets_new_replica_ids() {
    let mut cluster = cluster_of((1..=3).map(|node| broker(node, None)));
    let group = create(&mut cluster, "topic", 1, None).unwrap()[0];
    run(&mut cluster, Command::Register(Broker { disk: DiskId(2), ..broker(2, None) })).unwrap();
    let placement = &cluster.placements[&group];
    assert!(!placement.founders.contains(&placement.replica_on(NodeId(2)).unwrap()));
    assert!(placement.moving_from.is_some());
    assert_eq!(run(&mut cluster, Command::Register(broker(2, None))), Err(Refusal::Retired));
}

#[test]
fn the_version_rises_only_once_every_member_supports_it() {
    let mut cluster = cluster_of((1..=2).map(|node| broker(node, None)));
    let upgraded = |node| Command::Register(Broker { versions: 1..=2, ..broker(node, None) });
    run(&mut cluster, upgraded(1)).unwrap();
    assert_eq!(run(&mut cluster, Command::RaiseVersion(2)), Err(Refusal::Version(NodeId(2), 2)));
    run(&mut cluster, Command::Register(broker(1, None))).expect("a rollback is still allowed");
    for command in [upgraded(1), upgraded(2), Command::RaiseVersion(2)] {
        run(&mut cluster, command).unwrap();
    }
    assert_eq!(
        run(&mut cluster, Command::Register(broker(1, None))),
        Err(Refusal::Version(NodeId(1), 2))
    );
}

/// Grants, reports and fences arrive late, twice and out of order.
#[test]
fn nothing_live_is_deleted_since_the_fence_never_passes_a_partition() {
    use crate::partition::{Command as Entry, Log};
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut cluster = cluster_of([broker(1, None)]);
        let group = create(&mut cluster, "topic", 1, None).unwrap()[0];
        let (mut log, mut grants, mut reports) = (Log::default(), Vec::new(), Vec::new());
        for _ in 0..200 {
            let current = cluster.epochs.current;
            let stale = ClusterEpoch(random.random_range(0..=current.0));
            let pick = random.random_range(0..4);
            match random.random_range(0..8) {
                0 => drop(run(&mut cluster, Command::RaiseEpoch { from: current })),
                1 => {
                    match run(&mut cluster, Command::Grant { floor: stale, groups: vec![group] }) {
                        Ok(Reply::Granted(grant)) => grants.insert(0, grant),
                        other => panic!("{other:?}"),
                    }
                }
                2 => drop(grants.get(pick).map(|grant| log.apply(Entry::Open(*grant)))),
                3 => drop(log.apply(Entry::Close)),
                4 => {
                    let (offset, l1_bytes, forget_before_ms) = Default::default();
                    let floor = stale;
                    log.apply(Entry::Reconciled { offset, l1_bytes, floor, forget_before_ms });
                }
                5 => reports.insert(0, (group, log.ticket, log.holds())),
                6 => drop(run(
                    &mut cluster,
                    Command::Report(reports.get(pick).into_iter().copied().collect()),
                )),
                _ => drop(run(&mut cluster, Command::Fence(current))),
            }
            assert!(
                log.holds().is_none_or(|oldest| oldest >= cluster.epochs.fenced),
                "seed {seed}"
            );
        }
    }
}
