//! Stages that are built from their own few parts and stepped by hand. There is no broker: only a bucket,
//! and a controller and a metastore of one replica each.

mod collection;
mod compaction;
mod reconciler;

use std::{io, sync::Arc};

use alluvion_cluster::{Clock, Controller, Hosted, MetastoreClient, PartitionHost, Replicas};
use alluvion_config::Settings;
use alluvion_maintenance::Jobs;
use alluvion_metadata::{
    controller::{self, Command},
    metastore::Metastore,
    view::MemoryPages,
};
use alluvion_protocol::{
    Address, ClusterId, DiskId, Incarnation, NodeId, PartitionId, RaftGroupId, TopicId, envelope,
};
use alluvion_replication::{
    Applied, Group, MemoryDisk, Node, PeerConfig, Peers, StateMachine, Wal,
};
use alluvion_runtime::{Budget, Network, Runtime};
use alluvion_security::settings::cluster_secrets;
use alluvion_storage::{
    Bucket, Scratch,
    l0::{TopicDescriptor, WriterId},
    l1::Extent,
};
use bytes::Bytes;

use super::{
    host::Machine,
    network::Socket,
    promises::values_in,
    world::{self, World, pass},
};

const NODE: NodeId = NodeId(1);
const TOPIC: TopicId = TopicId(uuid::Uuid::from_u128(7));
const PARTITIONS: [PartitionId; 2] =
    [PartitionId { topic: TOPIC, index: 0 }, PartitionId { topic: TOPIC, index: 1 }];

/// Stands for the partitions' logs, which none of these stages reads.
#[derive(Default)]
struct NoLogs;

impl StateMachine for NoLogs {
    fn apply(&self, _: u64, _: &[u8]) -> io::Result<Applied> {
        Ok(envelope::encode(&Vec::<()>::new()).into())
    }

    fn query(&self, _: &[u8]) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    fn snapshot(&self) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }

    fn restore(&self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

impl PartitionHost for NoLogs {
    type Machine = Self;

    fn new_machine(&self) -> Arc<Self> {
        Arc::default()
    }

    fn add(&self, _: PartitionId, _: Arc<Group>, _: Arc<Self>) {}

    fn add_offsets(&self, _: PartitionId, _: Arc<Group>, _: Arc<alluvion_coordinator::Store>) {}

    fn remove(&self, _: RaftGroupId) -> Option<Arc<Self>> {
        None
    }

    fn release(_: &Self) {}
}

/// What the stages are built from.
struct Parts {
    world: Arc<World>,
    runtime: Runtime,
    settings: Arc<Settings>,
    budget: Budget,
    node: Arc<Node>,
    controller: Arc<Controller>,
    metastore: MetastoreClient,
    shards: Arc<Hosted<Metastore>>,
    bucket: Arc<Bucket>,
}

impl Parts {
    /// The cluster has one topic, with `PARTITIONS`.
    async fn start(world: Arc<World>, runtime: Runtime) -> Self {
        let mut settings = Settings::default();
        let given = [
            ("reconciler.interval.ms", "1s"),
            ("metastore.checkpoint.interval.ms", "1s"),
            ("log.retention.check.interval.ms", "1s"),
            ("gc.grace.ms", "10s"),
        ];
        given.iter().for_each(|(key, value)| settings.set(key, value).unwrap());
        let (budget, settings) = (Budget::new(settings.memory_bytes()), Arc::new(settings));

        let address = Address { host: "alone".to_owned(), port: 9093 };
        let network = Arc::new(Socket { world: world.clone(), host: address.host.clone() });
        let listener = network.bind(&address.to_string()).await.unwrap();
        let (disk, wal) = (DiskId(1), Wal::start(Arc::<MemoryDisk>::default(), &runtime));
        let secrets = cluster_secrets(&settings, &runtime).unwrap();
        let config = PeerConfig {
            node: NODE,
            disk,
            wal: wal.clone(),
            address: address.clone(),
            secrets,
            tls: None,
        };
        let node = Node::start(wal, Peers::start(config, network, listener, &runtime), &runtime);

        let founder = controller::Broker {
            node: NODE,
            disk,
            listeners: Vec::new(),
            peer_address: address,
            rack: None,
            versions: controller::VERSIONS,
        };
        let own = founder.replica_id();
        let controller = Controller::start(node.clone(), settings.clone(), own, own).await.unwrap();
        let shards = Arc::new(Hosted::new(&node));
        let replicas = Replicas {
            runtime: runtime.clone(),
            settings: settings.clone(),
            node: node.clone(),
            controller: controller.clone(),
            pages: Arc::<MemoryPages>::default(),
            view_changes_bytes: budget.view_changes_bytes,
            shards: shards.clone(),
            offsets: Arc::new(Hosted::new(&node)),
            partitions: NoLogs,
            state: Default::default(),
        };
        runtime.spawn(Arc::new(replicas).run());
        let (id, incarnation) = (ClusterId::default(), Incarnation(1));
        controller.change(&Command::Found { id, incarnation, shards: 1, founder }).await.unwrap();
        let descriptor = TopicDescriptor {
            id: TOPIC,
            name: "t".to_owned(),
            partitions: 2,
            replication_factor: None,
            configs: Default::default(),
        };
        let create = Command::CreateTopic { descriptor, replicas: vec![vec![NODE]; 2] };
        controller.change(&create).await.unwrap();
        pass(1000).await;

        let metastore =
            MetastoreClient { runtime: runtime.clone(), controller: controller.clone() };
        let bucket = Arc::new(Bucket::new(
            alluvion_storage::Store::with_parts(world.store.clone()),
            runtime.clone(),
        ));
        Self { world, runtime, settings, budget, node, controller, metastore, shards, bucket }
    }

    fn clock(&self) -> Clock {
        let producer_expiration = self.settings.producer_expiration;
        Clock { peers: self.node.peers.clone(), producer_expiration }
    }

    fn scratch(&self) -> Arc<Scratch> {
        Arc::new(Scratch::new(std::env::temp_dir(), self.settings.reconciler_round_bytes))
    }

    fn jobs(&self) -> Jobs {
        Jobs {
            runtime: self.runtime.clone(),
            controller: self.controller.clone(),
            metastore: self.metastore.clone(),
            bucket: self.bucket.clone(),
            uploads: self.budget.uploads.clone(),
            writer_id: WriterId { node: NODE, ..Default::default() },
        }
    }

    fn extents(&self, partition: PartitionId) -> Vec<Extent> {
        self.shards.led()[0].1.extents_while(partition, |_| true).unwrap()
    }

    /// A partition's records in the bucket, where the metastore says that they are.
    fn values_in_l1(&self, partition: PartitionId) -> Vec<String> {
        let files = self.world.store.peek("l1");
        let read = |extent: Extent| {
            let (_, file) = files.iter().find(|(key, _)| *key == extent.file.to_string()).unwrap();
            values_in(&file[extent.position as usize..][..extent.size as usize])
        };
        self.extents(partition).into_iter().flat_map(read).collect()
    }

    fn count(&self, folder: &str) -> usize {
        self.world.store.peek(folder).len()
    }
}

fn with_parts<F: Future<Output = ()> + Send>(script: impl FnOnce(Parts) -> F + Send + 'static) {
    let report = world::run(1, async |world| {
        let runtime = Runtime::new(Machine::new(&world, "alone".to_owned()));
        let parts = Parts::start(world, runtime.clone());
        runtime.start(async move { script(parts.await).await }).await;
    });
    assert_eq!(report.violations, [""; 0]);
}
