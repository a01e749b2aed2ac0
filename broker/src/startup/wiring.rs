//! Builds every stage from the parts that it uses. Only this file sees them all.

use std::sync::Arc;

use alluvion_admin::{Backend, ClientMetrics, Gauges, Health, Inquiry, Status};
use alluvion_cluster::{
    Access, Clock, Controller, Coordinators, Hosted, MetastoreClient, Replicas, Steering,
};
use alluvion_columns::L1Reader;
use alluvion_config::Settings;
use alluvion_maintenance::{
    Chains, Checkpointer, CompactionWorker, Compactor, ControllerCheckpointer, Jobs, L0Collector,
    L1Collector, L1Sweeper, Pace, Retention, Scheduler, SeriesWriter, Stamper, Workers,
    rewrite::Rewriter,
};
use alluvion_metadata::view::PageStore;
use alluvion_mirror::{Importer, Mirrors, OpenStore};
use alluvion_partition::{
    Grants, Lenders, Markers, Outcomes, PartitionBuilder, Partitions, Producers, Shares, Uncopied,
    Uploader, Writer,
};
use alluvion_protocol::BootId;
use alluvion_reconciler::{InputLoader, LedPartitions, Reconciler};
use alluvion_recovery::{Auditor, Rebuilder, Responder, StrandedGroups, Verifier};
use alluvion_registry::Registry;
use alluvion_replication::Node;
use alluvion_runtime::{Budget, Network, Runtime};
use alluvion_search::{Demands, FragmentWorker, Indexer, Searcher};
use alluvion_security::settings::Authentication;
use alluvion_storage::{Bucket, Lease, Location, ObjectReader, Scratch, l0::WriterId};
use alluvion_tables::{Catalog, Keeper, Publisher, TableCollector};

use crate::Broker;

/// Builds a stage from its parts. A bare name is a clone of that variable. `state` is the stage's own
/// memory, and begins as its default.
macro_rules! wire {
    ($stage:ident: $($field:ident $(= $value:expr)?),*) => {
        $stage { $($field: wire!($field $($value)?)),* }
    };
    (state) => { Default::default() };
    ($field:ident) => { $field.clone() };
    ($field:ident $value:expr) => { $value };
}
pub(super) use wire;

/// What a broker has once it has joined its cluster.
pub(super) struct Joined {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub bucket: Arc<Bucket>,
    pub pages: Arc<dyn PageStore>,
    pub network: Arc<dyn Network>,
    pub open_store: OpenStore,
    pub authentication: Authentication,
}

/// Starts all but the coordinators, which must not run during a restore.
pub(super) fn start_stages(joined: Joined) -> Arc<Broker> {
    let Joined {
        runtime,
        settings,
        budget,
        node,
        controller,
        bucket,
        pages,
        network,
        open_store,
        authentication,
    } = joined;
    let (peers, producer_expiration) = (node.peers.clone(), settings.producer_expiration);
    let clock = wire!(Clock: peers, producer_expiration);
    let metastore = wire!(MetastoreClient: runtime, controller);
    let lease = Lease::new(bucket.clone(), runtime.clone(), controller.image().incarnation);
    let objects = ObjectReader::new(bucket.clone(), runtime.clone(), &budget);
    let scratch =
        Arc::new(Scratch::new(settings.data_dir.clone(), settings.reconciler_round_bytes));
    let writer_id = WriterId { node: node.id, boot: BootId(runtime.random()) };

    // The replicas on this broker, and the write path.
    let (shards, offsets) = (Arc::new(Hosted::new(&node)), Arc::new(Hosted::new(&node)));
    let (partitions, outcomes) = (Arc::new(Partitions::new(&node)), Arc::<Outcomes>::default());
    let (uncopied, producers) = (Arc::<Uncopied>::default(), Arc::<Producers>::default());
    let grants = Grants::new(runtime.clone(), controller.clone());
    let lenders = Arc::new(wire!(Lenders: controller, state));
    let builder = wire!(PartitionBuilder: runtime, budget, node, clock, metastore, objects, grants,
        outcomes, uncopied, partitions, lenders);
    let replicas = Arc::new(wire!(Replicas: runtime, settings, node, controller, pages, shards,
        offsets, partitions = builder, view_changes_bytes = budget.view_changes_bytes, state));
    runtime.spawn(replicas.clone().run());
    runtime.spawn(wire!(Steering: runtime, settings, node, controller).run());
    let uploader = wire!(Uploader: runtime, node, controller, clock, lease, objects, scratch,
        outcomes);
    let writer =
        Writer::start(uploader, writer_id, &settings, budget.backlog.clone(), uncopied.clone());
    let markers = Arc::new(wire!(Markers: controller, clock, backlog = budget.backlog.clone(),
        outcomes));
    let coordinators = Arc::new(wire!(Coordinators: runtime, settings, node, controller, clock,
        offsets, markers, state));

    let shares = wire!(Shares: runtime, node, controller, coordinators, clock, partitions, writer,
        requests = budget.requests.clone(), state)
    .start();

    // Background tasks. Checkpoints and reads of L0 keep the brief bucket: clients wait for the first, and
    // one object that cannot be read must not hold up a whole round.
    let patient = || bucket.patient();
    let tasks = wire!(Scheduler: runtime, settings, controller);
    let (uploads, memory_bytes) = (budget.uploads.clone(), budget.rewrite_inputs_bytes);
    let jobs = wire!(Jobs: runtime, controller, metastore, bucket = patient(), uploads, writer_id);
    let rewriter = wire!(Rewriter: runtime, bucket = patient(), scratch, jobs, memory_bytes);
    let pace = wire!(Pace: budget, bytes_per_second = settings.compaction_bytes_per_second);
    let chains = wire!(Chains: controller, metastore);
    let led = wire!(LedPartitions: runtime, settings, budget, controller, clock, partitions, writer,
        state);
    let loader = wire!(InputLoader: runtime, budget, objects, scratch, writer_id);
    tasks.spawn(wire!(Reconciler: runtime, settings, clock, metastore, source = led, loader, jobs,
        state));
    tasks.spawn(wire!(Retention: runtime, settings, controller, clock, metastore, shards, state));
    let workers = wire!(Workers: runtime, node, controller, state);
    let worker = wire!(CompactionWorker: runtime, settings, budget, controller, clock, metastore,
        rewriter, pace, state);
    tasks.spawn(wire!(Compactor: runtime, settings, controller, clock, shards, bucket = patient(),
        workers, worker = worker.start(&node), state));
    let series = || wire!(SeriesWriter: runtime, controller, bucket, chains, state);
    let interval = settings.checkpoint_interval;
    tasks.spawn(ControllerCheckpointer::new(controller.clone(), interval, series()));
    tasks.spawn(wire!(Checkpointer: runtime, settings, controller, shards, offsets,
        writer = series()));
    tasks.spawn(wire!(L0Collector: runtime, settings, controller, bucket = patient(), chains,
        state));
    tasks.spawn(wire!(L1Collector: runtime, settings, controller, metastore, shards,
        bucket = patient(), chains, state));
    tasks.spawn(
        wire!(L1Sweeper: settings, controller, metastore, shards, bucket = patient(), state),
    );
    let stamper = Arc::new(wire!(Stamper: settings, peers, controller, bucket, state));
    tasks.spawn(stamper.clone());

    let access =
        Access::start(runtime.clone(), settings.clone(), authentication, controller.clone());
    let registry = Arc::new(wire!(Registry: runtime, controller, access, state));

    // Search and tables.
    let l1 = wire!(L1Reader: metastore, objects);
    let demands = Arc::<Demands>::default();
    let worker =
        wire!(FragmentWorker: runtime, budget, clock, l1, jobs, pace, registry).start(&node);
    tasks.spawn(wire!(Indexer: runtime, settings, budget, controller, clock, metastore, shards,
        workers, worker, demands, state));
    let searcher = wire!(Searcher: runtime, settings, budget, node, controller, bucket, shards,
        partitions, demands, registry, state);
    let searcher = searcher.start();
    let store_url = Arc::<str>::from(Location::url_of(&settings.store_location()));
    let keeper =
        wire!(Keeper: budget, node, clock, jobs, l1, scratch, pace, registry, store_url, state);
    tasks.spawn(keeper.clone());
    let withdrawn = alluvion_tables::Withdrawn::default();
    tasks.spawn(wire!(TableCollector: settings, controller, bucket = patient(), withdrawn, state));
    let catalog = wire!(Catalog: runtime, controller, bucket, store_url);
    if settings.catalog_uri.is_some() {
        tasks.spawn(wire!(Publisher: settings, catalog, withdrawn, state));
    }

    // Mirrors.
    let importer = wire!(Importer: controller, clock, metastore, jobs);
    let mirrors = wire!(Mirrors: runtime, network, open_store, node, controller, coordinators,
        partitions, objects, lenders, importer = importer, requests = budget.requests.clone(),
        registry, enforces_acls = access.authentication.enforces_acls, state)
    .start();

    // Recovery.
    let auditor = wire!(Auditor: controller, bucket, chains, state);
    let stranded = StrandedGroups::default();
    tasks.spawn(auditor.clone());
    tasks.spawn(wire!(Rebuilder: runtime, node, controller, clock, metastore, bucket = patient(),
        replicas, stranded, state));
    let _responder = wire!(Responder: runtime, node, bucket, objects, scratch, offsets).start();
    let verifier = wire!(Verifier: runtime, node, controller, metastore, bucket, objects,
        partitions, rewriter, auditor, stranded);

    // What operators see.
    let status = wire!(Status: node, controller, partitions, state);
    let replies = budget.replies.clone();
    let health = wire!(Health: node, controller, bucket, partitions, status, auditor, stranded,
        mirrors, state)
    .start();
    let inquiry = wire!(Inquiry: runtime, replies, node, controller, partitions, coordinators,
        producers, registry);
    let inquiry = inquiry.start();
    let console = Arc::new(wire!(Backend: runtime, node, controller, access, status, inquiry,
        health, searcher, registry, catalog, mirrors, state));
    let client_metrics = Arc::new(wire!(ClientMetrics: controller, state));
    let topic_traffic = Arc::<alluvion_admin::TopicTraffic>::default();
    let gauges = Arc::new(wire!(Gauges: settings, budget, controller, objects, coordinators,
        status, inquiry, producers, uncopied, keeper, client_metrics, topic_traffic));

    let broker = Arc::new(wire!(Broker: runtime, settings, budget, node, controller, partitions,
        clock, metastore, bucket, lease, replicas, writer, producers, coordinators, shares,
        client_metrics, searcher, mirrors, access, status, health, verifier = verifier, stamper, console,
        gauges, topic_traffic, registry, catalog, _responder = _responder, state));
    let this = broker.clone();
    runtime.spawn(controller.follow_settings(move |live| this.state.loggers.lock().apply(live)));
    broker
}
