//! Writes checkpoints of the controller, the metastore and the offsets topic, where this broker
//! leads.

mod of_controller;

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use alluvion_metadata::{
    checkpoints::{Chain, Written},
    controller,
    metastore::{self, Head, Query},
};
use alluvion_partition::{Replicas, Services};
use alluvion_protocol::{GroupId, envelope};
use alluvion_replication::{Call, CallError};
use alluvion_storage::checkpoint::{Checkpoint, Series};
use bytes::Bytes;
use tokio::time::Instant;

pub(crate) use of_controller::ControllerCheckpointer;

use crate::{Error, Task};

/// Deleted records are checkpointed this soon, and no sooner: Kafka Streams deletes some all the time.
const DELETIONS_EVERY: Duration = Duration::from_secs(5);

type Records = Vec<(Bytes, Option<Bytes>)>;

/// What a state machine gives for its next checkpoint.
struct Capture {
    chain: Chain,
    /// The entry that the records reflect.
    index: u64,
    full: bool,
    records: Records,
}

/// For the metastore and the offsets topic.
pub(crate) struct Checkpointer {
    replicas: Arc<Replicas>,
    writer: SeriesWriter,
}

impl Task for Checkpointer {
    const NAME: &'static str = "checkpoint";
    const RESTORES: bool = true;

    async fn step(&mut self) -> Result<(), Error> {
        let (interval, mut result) = (self.replicas.services.settings.checkpoint_interval, Ok(()));
        for (_, metastore) in self.replicas.led_shards() {
            let (head, series) = (metastore.head(), Series::Metastore(metastore.shard));
            let has_deleted = metastore.last_deletion() > head.checkpoints.index;
            let interval = if has_deleted { interval.min(DELETIONS_EVERY) } else { interval };
            let is_due = self.writer.is_due(series, head.changed, head.checkpoints, interval);
            let capture = move || {
                let (Head { checkpoints: chain, applied, .. }, records) = metastore.capture()?;
                Ok(Capture { chain, index: applied, full: chain.wants_full(), records })
            };
            result = result
                .and(self.checkpoint(series, head.checkpoints, is_due.then_some(capture)).await);
        }
        for (_, (index, store)) in self.replicas.led_offsets() {
            let (head, series) = (store.head(), Series::Offsets(index));
            let is_due = self.writer.is_due(series, head.version, head.checkpoints, interval);
            let capture = move || {
                let (head, records) = store.capture();
                let chain = head.checkpoints;
                Ok(Capture { chain, index: head.version, full: chain.wants_full(), records })
            };
            result = result
                .and(self.checkpoint(series, head.checkpoints, is_due.then_some(capture)).await);
        }
        result
    }
}

impl Checkpointer {
    pub fn new(replicas: Arc<Replicas>) -> Self {
        Self { writer: SeriesWriter::new(replicas.services.clone()), replicas }
    }

    async fn checkpoint(
        &mut self,
        series: Series,
        chain: Chain,
        capture: Option<impl FnOnce() -> io::Result<Capture> + Send + 'static>,
    ) -> Result<(), Error> {
        if let Some(capture) = capture {
            let capture = self.replicas.services.runtime.blocking(capture).await?;
            self.writer.write(series, capture).await?;
        }
        self.writer.prune(series, chain).await
    }
}

fn group_of(services: &Services, series: Series) -> Result<GroupId, CallError> {
    let cluster = services.controller.read();
    let group = match series {
        Series::Controller => Some(&controller::GROUP),
        Series::Metastore(shard) => cluster.shards.get(shard.0 as usize),
        Series::Offsets(index) => cluster.offsets.get(index as usize),
    };
    group.copied().ok_or(CallError::NoLeader)
}

/// Tells a state machine of its next checkpoint, or with `None` that its series is broken.
pub(crate) async fn record(
    services: &Services,
    series: Series,
    written: Option<Written>,
) -> Result<(), Error> {
    let command = match series {
        Series::Controller => {
            return Ok(drop(services.control(&controller::Command::Checkpointed(written)).await?));
        }
        Series::Metastore(_) => envelope::encode(&metastore::Command::Checkpointed(written)),
        Series::Offsets(_) => {
            envelope::encode(&alluvion_coordinator::Command::Checkpointed(written))
        }
    };
    services.node.call(group_of(services, series)?, Call::Propose(command)).await?;
    Ok(())
}

/// As its leader has it. `None` from a leader that runs 0.1.0, and does not say.
pub(crate) async fn chain(services: &Services, series: Series) -> Result<Option<Chain>, CallError> {
    let group = group_of(services, series)?;
    Ok(match series {
        Series::Controller => {
            services.refresh().await?;
            Some(services.controller.read().checkpoints)
        }
        Series::Metastore(_) => {
            Some(services.ask_metastore::<Head>(group, &Query::Head).await?.checkpoints)
        }
        Series::Offsets(_) => {
            let answer =
                services.node.call(group, Call::Query(Bytes::from_static(b"chain"))).await?;
            envelope::decode(&answer.body).ok()
        }
    })
}

/// For the controller and then each shard, the last entry that has changed it, and the last that is
/// checkpointed.
#[derive(Clone)]
pub(crate) struct Heads(Vec<(u64, u64)>);

impl Heads {
    pub async fn read(services: &Services) -> Result<Self, CallError> {
        let (mut heads, shards) = {
            let cluster = services.controller.read();
            (vec![(cluster.changed, cluster.checkpoints.index)], cluster.shards.clone())
        };
        for shard in shards {
            let head: Head = services.ask_metastore(shard, &Query::Head).await?;
            heads.push((head.changed, head.checkpoints.index));
        }
        Ok(Self(heads))
    }

    /// Whether the checkpoints have all that there was when `earlier` were read.
    pub fn cover(&self, earlier: &Self) -> bool {
        self.0
            .iter()
            .zip(&earlier.0)
            .all(|((_, checkpointed), (changed, _))| checkpointed >= changed)
    }
}

struct SeriesWriter {
    services: Arc<Services>,
    last_written: BTreeMap<Series, Instant>,
    /// For each series, the full checkpoint before which all have been deleted.
    pruned: BTreeMap<Series, u64>,
}

impl SeriesWriter {
    fn new(services: Arc<Services>) -> Self {
        Self { services, last_written: BTreeMap::new(), pruned: BTreeMap::new() }
    }

    fn is_due(&self, series: Series, changed: u64, chain: Chain, interval: Duration) -> bool {
        let has_waited = self.last_written.get(&series).is_none_or(|at| at.elapsed() >= interval);
        !chain.covers(changed)
            && (has_waited || chain.is_broken || self.services.controller.read().is_restoring)
    }

    /// If the number is taken by this cluster, by an earlier leader or by an attempt whose reply was
    /// lost, that checkpoint is as good as ours, and is the one to record.
    async fn write(&mut self, series: Series, capture: Capture) -> Result<(), Error> {
        let (services, Capture { chain, index, full, records }) = (&self.services, capture);
        let (cluster, incarnation) = {
            let cluster = services.controller.read();
            (cluster.id, cluster.incarnation)
        };
        let (number, key) = (chain.number + 1, series.key(incarnation, chain.number + 1));
        let checkpoint = Checkpoint { cluster, incarnation, series, number, index, full, records };
        let stored = checkpoint.create(&services.bucket, incarnation).await?;
        let objection = if (stored.cluster, stored.incarnation) != (cluster, incarnation) {
            let Checkpoint { cluster, incarnation, .. } = stored;
            Some(format!(
                "was written by incarnation {incarnation} of cluster {cluster}, which now owns the store"
            ))
        } else if stored.index > index {
            let group =
                services.node.group(group_of(services, series)?).ok_or(CallError::NoLeader)?;
            let why = "has entries that the Raft log lacks, so the data directories are old copies; use --restore";
            (stored.index > group.confirm().await?).then(|| why.to_owned())
        } else {
            None
        };
        if let Some(objection) = objection {
            services.runtime.fail(format!("{key} {objection}"));
            std::future::pending::<()>().await;
        }
        services.runtime.step("checkpoint-written");
        self.last_written.insert(series, Instant::now());
        record(services, series, Some((&stored).into())).await
    }

    async fn prune(&mut self, series: Series, chain: Chain) -> Result<(), Error> {
        if chain.full_number > 1 && self.pruned.get(&series) != Some(&chain.full_number) {
            let incarnation = self.services.controller.read().incarnation;
            series.prune(&self.services.bucket, incarnation, chain.full_number).await?;
            self.pruned.insert(series, chain.full_number);
        }
        Ok(())
    }
}
