//! Rebuilds a cluster from its bucket.
//!
//! The founder of the new incarnation waits until the old one's brokers have stopped, fences its
//! checkpoints, reads them, the L1 files that they lack and the L0 objects,
//! and proposes what it finds to the new Raft groups. The reconciler then takes the tail to L1 as
//! usual. The restore is complete with the controller's first checkpoint; until then nothing is
//! deleted and no client is served, so every step may be repeated.

mod findings;
mod topics;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_cluster::{Controller, MetastoreClient};
use alluvion_config::Settings;
use alluvion_maintenance::Error;
use alluvion_metadata::{
    controller::{Command, schemas, tables},
    metastore::{self, L1State, Query},
    partition::{self, Verdict},
};
use alluvion_protocol::{Incarnation, Offset, PartitionId, Shard};
use alluvion_replication::CallError;
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, Lease, StoreError, checkpoint::Series, marker::Marker};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

pub use findings::{Findings, Report};

const RECORDS_PER_ENTRY: usize = 2000;
const SCHEMA_BYTES_PER_ENTRY: usize = 1 << 20;
const PARTITIONS_AT_ONCE: usize = 64;
const POLL: Duration = Duration::from_millis(100);

async fn fence(bucket: &Bucket, marker: Marker, old: Incarnation) -> Result<(), StoreError> {
    let mut all = Series::written(bucket, old).await?;
    all.extend(
        (0..marker.shards).map(|shard| Series::Metastore(Shard(shard))).chain([Series::Controller]),
    );
    let fences = stream::iter(all)
        .map(|series| series.fence(bucket, marker.cluster, old, marker.incarnation));
    fences.buffered(16).try_collect().await
}

fn in_entries(records: BTreeMap<Bytes, Bytes>) -> impl Iterator<Item = Vec<(Bytes, Bytes)>> {
    let mut records = records.into_iter();
    std::iter::from_fn(move || {
        Some(Vec::from_iter(records.by_ref().take(RECORDS_PER_ENTRY))).filter(|it| !it.is_empty())
    })
}

pub struct Restorer {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub controller: Arc<Controller>,
    pub metastore: MetastoreClient,
    pub bucket: Arc<Bucket>,
}

impl Restorer {
    /// Runs on the founder. It waits out what may pass, and fails only on what is damaged, missing or refused.
    pub async fn run(&self, marker: Marker, old: Incarnation) -> Result<Report, Error> {
        // The new marker is in the bucket, so after this no old broker acknowledges an upload.
        sleep(Lease::LENGTH).await;
        loop {
            match self.attempt(marker, old).await {
                Ok(report) => return Ok(report),
                Err(error) if error.is_final() => return Err(error),
                Err(error) => tracing::warn!(%error, "the restore will be tried again"),
            }
            sleep(10 * POLL).await;
        }
    }

    async fn attempt(&self, marker: Marker, old: Incarnation) -> Result<Report, Error> {
        let Self { runtime, settings, bucket, .. } = self;
        fence(bucket, marker, old).await?;
        runtime.step("restore-fenced");
        let mut findings = Findings::read(bucket, marker.shards, old, settings, runtime).await?;
        self.create_topics(&findings).await?;
        runtime.step("restore-topics-created");
        for (shard, records) in
            self.metastore.shards().into_iter().zip(std::mem::take(&mut findings.shards))
        {
            for records in in_entries(records) {
                shard.propose(&metastore::Command::Load(records)).await?;
            }
        }
        let offsets = self.controller.offsets();
        for (store, records) in
            offsets.iter().zip(findings.restored.records(offsets.len(), runtime.now_ms()))
        {
            for records in in_entries(records) {
                store.propose(&alluvion_coordinator::Command::Load(records)).await?;
            }
        }
        runtime.step("restore-loaded");
        let installs = stream::iter(findings.logs).map(|(id, log)| self.install(id, log));
        let ends: Vec<_> = installs.buffered(PARTITIONS_AT_ONCE).try_collect().await?;
        runtime.step("restore-installed");
        self.await_checkpoints(ends).await?;
        runtime.step("restore-checkpointed");
        self.controller.change(&Command::Restored).await?;
        Ok(findings.report)
    }

    async fn create_topics(&self, findings: &Findings) -> Result<(), Error> {
        let place = |partitions: usize, replicas: Option<i16>| {
            let cluster = self.controller.image();
            let replicas = replicas.map_or(cluster.default_replicas(), |count| count as usize);
            self.controller.planner(&cluster).place(partitions, replicas)
        };
        self.controller.change(&Command::Inherit(findings.inheritance.clone())).await?;
        for (of, after) in findings.named.iter().cloned() {
            let before = self.controller.image().configs(&of).cloned().unwrap_or_default();
            self.controller.change(&Command::Configure { of, before, after }).await?;
        }
        let (mut edits, mut bytes) = (Vec::new(), 0);
        for (at, (key, value)) in findings.schemas.iter().enumerate() {
            edits.push((key.clone(), Some(value.clone())));
            bytes += schemas::weight(key, value);
            if bytes >= SCHEMA_BYTES_PER_ENTRY || at + 1 == findings.schemas.len() {
                self.controller
                    .change(&Command::Schemas { revision: None, edits: std::mem::take(&mut edits) })
                    .await?;
                bytes = 0;
            }
        }
        for (table, is_deleted) in findings.tables.iter().cloned() {
            self.controller
                .change(&Command::Table(tables::Change::Inherit {
                    table: Box::new(table),
                    is_deleted,
                }))
                .await?;
        }
        for mut descriptor in findings.topics.live.values().cloned() {
            let brokers = self.controller.image().staying().count();
            if let Some(wanted) =
                descriptor.replication_factor.take_if(|count| *count as usize > brokers)
            {
                tracing::warn!(
                    topic = descriptor.name,
                    wanted,
                    "too few brokers: the topic now follows the default replication factor"
                );
            }
            let replicas = place(descriptor.partitions as usize, descriptor.replication_factor);
            self.controller.change(&Command::CreateTopic { descriptor, replicas }).await?;
        }
        if !findings.restored.groups().is_empty() {
            let replicas = place(self.settings.offsets_partitions, None);
            self.controller.change(&Command::CreateOffsetsTopic(replicas)).await?;
        }
        Ok(())
    }

    /// Returns the partition's end offset.
    async fn install(
        &self,
        id: PartitionId,
        log: partition::Log,
    ) -> Result<(PartitionId, Offset), Error> {
        let partition = self.controller.partition(id).ok_or(CallError::NoLeader)?;
        match partition.propose(&partition::Command::Install(Box::new(log))).await?.body[..] {
            [Verdict::Appended(end)] => Ok((id, end)),
            _ => Err(CallError::Unknown.into()),
        }
    }

    /// Waits until this incarnation's own checkpoints have everything, and no L0 object is needed.
    async fn await_checkpoints(&self, ends: Vec<(PartitionId, Offset)>) -> Result<(), Error> {
        for shard in self.metastore.shards() {
            let here = ends.iter().filter(|(id, _)| self.metastore.of(*id).id == shard.id);
            let (ids, ends): (Vec<_>, Vec<_>) = here.copied().unzip();
            let is_behind = |l1_states: Vec<L1State>| {
                l1_states.iter().zip(&ends).any(|(it, end)| it.next_offset < *end)
            };
            while is_behind(shard.query(|returns| Query::L1States(ids.clone(), returns)).await?) {
                sleep(POLL).await;
            }
            while let head = shard.query(Query::Head).await?
                && head.checkpoints.index < head.changed
            {
                sleep(POLL).await;
            }
        }
        for store in self.controller.offsets() {
            while let head = store.query(alluvion_coordinator::Query::Head).await?
                && !head.checkpoints.covers(head.version)
            {
                sleep(POLL).await;
            }
        }
        Ok(())
    }
}
