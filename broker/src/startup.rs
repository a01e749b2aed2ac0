//! From a machine's parts to a broker that serves.

mod listeners;
mod wiring;

use std::{sync::Arc, time::Duration};

use alluvion_cluster::{Controller, Formation, balance, stop_if_old_copy};
use alluvion_config::Settings;
use alluvion_metadata::{
    controller::{self, planner::Planner},
    view::PageStore,
};
use alluvion_protocol::DiskId;
use alluvion_recovery::{Auditor, Restorer, may_be_stranded};
use alluvion_replication::{Disk, Node, PeerConfig, Peers, ReplicaId, Wal};
use alluvion_runtime::{Budget, Network, Runtime};
use alluvion_security::settings::{Authentication, *};
use alluvion_storage::{Bucket, marker::Marker};
use anyhow::{Context, ensure};
use futures::future::{OptionFuture, join};

use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use crate::Broker;
use listeners::{bind, listen};
use wiring::{Joined, start_stages, wire};

pub(crate) use listeners::Port;

/// Clients are let in after this, even if some partitions still have no leader.
const ADMIT_AFTER: Duration = Duration::from_secs(3);
const AWAIT_LEADERS_FOR: Duration = Duration::from_secs(60);
const AWAIT_REBUILD_FOR: Duration = Duration::from_secs(5);
const AWAIT_SEEDS_FOR: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// All that a broker touches outside itself.
pub struct Platform {
    pub runtime: Runtime,
    pub network: Arc<dyn Network>,
    pub disk: Arc<dyn Disk>,
    pub pages: Arc<dyn PageStore>,
    pub store: alluvion_storage::Store,
    pub open_store: alluvion_mirror::OpenStore,
}

/// Returns once the broker is ready. It must run inside `platform.runtime`.
pub async fn start(settings: Settings, platform: Platform) -> anyhow::Result<Arc<Broker>> {
    let Platform { runtime, network, disk, pages, store, open_store } = platform;
    let (settings, node_id) = (Arc::new(settings.clone()), settings.node_id);
    let logins = Authentication::start(&settings, &runtime)?;
    let (mut openers, mut listeners) = (Vec::new(), Vec::new());
    for listener in settings.listeners()? {
        let (socket, address) = bind(&*network, Port::for_clients(&settings, &listener)).await?;
        listeners.push((listener.name.clone(), address));
        let (open, opened) = oneshot::channel();
        runtime.spawn(listen(socket, listener, opened));
        openers.push(open);
    }

    let secrets = cluster_secrets(&settings, &runtime)?;
    let port = Port::for_peers(&settings, !secrets.get().is_empty());
    let tls = peer_tls(&settings, &runtime)?;
    let (peer_listener, peer_address) = bind(&*network, port).await?;

    let (wal, bucket) = (Wal::start(disk, &runtime), Arc::new(Bucket::new(store, runtime.clone())));
    let mut formation = Formation::open(&settings, &runtime, &wal, &bucket).await?;
    let config = PeerConfig {
        node: node_id,
        disk: formation.disk(),
        wal: wal.clone(),
        address: peer_address.clone(),
        secrets,
        tls,
    };
    let peers = Peers::start(config, network.clone(), peer_listener, &runtime);
    let marker = formation.find_cluster(&peers, &peer_address).await?;

    let disk = formation.disk();
    runtime.spawn(stop_if_old_copy(peers.clone(), wal.clone(), runtime.clone()));
    let node = Node::start(wal.clone(), peers, &runtime);
    let founder = ReplicaId { node: marker.founder.0, number: marker.founder.1.0 };
    let (rack, versions) = (settings.rack.clone(), controller::VERSIONS);
    let own = controller::Broker { node: node_id, disk, listeners, peer_address, rack, versions };
    let controller =
        Controller::start(node.clone(), settings.clone(), own.replica_id(), founder).await;
    let controller = controller.context("cannot read the controller's log")?;
    let budget = Budget::new(settings.memory_bytes());

    runtime.spawn(balance(controller.clone()));
    let is_new = formation.join(&controller, marker, own.clone()).await?;

    let joined = wire!(Joined: runtime, settings, budget, node, controller, bucket, pages, network, open_store,
        authentication = logins);
    let running = start_stages(joined);
    // Another restore may take the place of the one that this broker waits for.
    runtime.spawn(running.lease.clone().watch(sign_of_doubt(node, controller)));
    await_restore(&running, marker, disk).await?;
    if marker.is_missing() || (is_new && marker.restores.is_some()) {
        runtime.spawn(put_back_markers(running.verifier.auditor.clone()));
    }

    running.access.bootstrap().await?;
    running.coordinators.start();
    if is_new {
        let _ = timeout(AWAIT_SEEDS_FOR, seeds_have_joined(&running)).await;
    }
    // With the stamp, a copy of the disk from before this run is found out whatever the run writes.
    let stamped = OptionFuture::from((!is_new).then(|| running.stamper.stamp_now()));
    let _ = timeout(ADMIT_AFTER, join(leaders_are_elected(&running), stamped)).await;
    openers.into_iter().for_each(|open| drop(open.send(running.clone())));
    let _ = timeout(AWAIT_LEADERS_FOR, leaders_are_elected(&running)).await;
    tracing::info!(node = %node_id, address = %own.addresses(), store = settings.store_location(), "ready");
    Ok(running)
}

async fn put_back_markers(auditor: Auditor) {
    while let Err(error) = auditor.put_back_markers().await {
        tracing::warn!(%error, "a marker that is missing will be written later");
        sleep(ADMIT_AFTER).await;
    }
}

/// Whether the broker has written since it was last asked, or lacks a peer. A restore begins only where
/// the old brokers do not answer, so one that it replaces has mostly lost its peers.
fn sign_of_doubt(node: Arc<Node>, controller: Arc<Controller>) -> impl FnMut() -> bool {
    let mut writes = node.wal.writes();
    move || {
        std::mem::replace(&mut writes, node.wal.writes()) != writes
            || controller.image().members.keys().any(|member| !node.is_live(*member))
    }
}

/// Returns at once unless a restore is under way, which its founder carries out.
async fn await_restore(broker: &Broker, marker: Marker, disk: DiskId) -> anyhow::Result<()> {
    let is_ours =
        marker.founder == (broker.node.id, disk) && broker.controller.image().is_restoring;
    if let Some(old) = marker.restores.filter(|_| is_ours) {
        tracing::info!(%old, new = %marker.incarnation, "restoring from the bucket");
        let _ = timeout(AWAIT_LEADERS_FOR, seeds_have_joined(broker)).await;
        let Broker { runtime, settings, controller, metastore, bucket, .. } = broker;
        let restorer =
            wire!(Restorer: runtime, settings, controller, metastore, bucket = bucket.patient());
        let report = restorer.run(marker, old).await.context("cannot restore")?;
        report.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let (topics, groups, l0_objects) = (report.topics.len(), report.groups, report.l0_objects);
        tracing::info!(topics, groups, l0_objects, "restored");
    }
    let has_lost_founder = || {
        let cluster = broker.controller.image();
        cluster.is_restoring && cluster.is_retired(marker.founder.0, marker.founder.1)
    };
    while !broker.controller.image().is_open() {
        ensure!(
            !has_lost_founder(),
            "the restore's founder has lost its disk; empty every data directory, and start again"
        );
        sleep(5 * POLL).await;
    }
    Ok(())
}

/// So that the first records of a new cluster are already replicated.
async fn seeds_have_joined(broker: &Broker) {
    let joined = || {
        let cluster = broker.controller.image();
        broker.settings.seeds.iter().all(|seed| cluster.members.contains_key(&seed.node))
            && cluster.rebalance_asked.is_none()
            && cluster.shards.iter().all(|shard| cluster.placements[shard].moving_from.is_none())
            && broker.controller.group.has_members(&Planner::new(&cluster, |_| true).controller())
    };
    while !joined() {
        sleep(5 * POLL).await;
    }
}

/// Waits for a leader of each group that has a replica here, and a majority of its replicas up.
async fn leaders_are_elected(broker: &Broker) {
    let (node, controller) = (&broker.node, &broker.controller);
    broker.replicas.caught_up().await;
    let began = Instant::now();
    for group in node.groups() {
        let can_elect = || {
            let nodes =
                controller.image().placements.get(&group.id).map(|placement| placement.nodes());
            nodes.is_some_and(|nodes| {
                2 * nodes.iter().filter(|other| node.is_live(**other)).count() > nodes.len()
            })
        };
        let waits_for_repair = || {
            let group = node.group(group.id).filter(|_| began.elapsed() >= AWAIT_REBUILD_FOR);
            group.is_some_and(|group| may_be_stranded(node, &controller.image(), &group))
        };
        while node.leader(group.id).is_none() && can_elect() && !waits_for_repair() {
            sleep(POLL).await;
        }
    }
}
