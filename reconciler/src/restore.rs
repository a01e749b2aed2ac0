//! Rebuilds a cluster from its bucket.
//!
//! The founder of the new incarnation waits until the old one's brokers have stopped, fences its
//! checkpoints, reads them, the L1 files that they lack and the L0 objects,
//! and proposes what it finds to the new Raft groups. The reconciler then takes the tail to L1 as
//! usual. The restore is complete with the controller's first checkpoint; until then nothing is
//! deleted and no client is served, so every step may be repeated.

mod findings;
pub(crate) mod objects;
pub(crate) mod strays;
pub(crate) mod tail;
mod topics;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_metadata::{
    controller::{Command, planner::Planner},
    metastore::{self, Head, Query, Tip},
    partition::{self, Verdict},
};
use alluvion_partition::Services;
use alluvion_protocol::{Incarnation, Offset, PartitionId, Shard, envelope};
use alluvion_replication::{Call, CallError};
use alluvion_storage::{Bucket, Lease, StoreError, checkpoint::Series, marker::Marker};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::{Error, files};
pub use findings::{Findings, Report, fits_shards};

const RECORDS_PER_ENTRY: usize = 2000;
const PARTITIONS_AT_ONCE: usize = 64;
const POLL: Duration = Duration::from_millis(100);

/// Runs on the founder. It waits out what may pass, and fails only on what is damaged, missing or refused.
pub async fn run(
    services: &Arc<Services>,
    marker: Marker,
    old: Incarnation,
) -> Result<Report, Error> {
    // The new marker is in the bucket, so after this no old broker acknowledges an upload.
    sleep(Lease::LENGTH).await;
    loop {
        match attempt(services, marker, old).await {
            Ok(report) => return Ok(report),
            Err(error) if error.is_final() => return Err(error),
            Err(error) => tracing::warn!(%error, "the restore will be tried again"),
        }
        sleep(10 * POLL).await;
    }
}

async fn fence(bucket: &Bucket, marker: Marker, old: Incarnation) -> Result<(), StoreError> {
    let mut all = findings::written_series(bucket, old).await?;
    all.extend(
        (0..marker.shards).map(|shard| Series::Metastore(Shard(shard))).chain([Series::Controller]),
    );
    let fences = stream::iter(all)
        .map(|series| series.fence(bucket, (marker.cluster, old), marker.incarnation));
    fences.buffered(16).try_collect().await
}

async fn attempt(
    services: &Arc<Services>,
    marker: Marker,
    old: Incarnation,
) -> Result<Report, Error> {
    fence(&services.bucket, marker, old).await?;
    services.runtime.step("restore-fenced");
    let mut findings = Findings::read(
        &services.bucket,
        (marker.shards, old),
        &services.settings,
        &services.runtime,
    )
    .await?;
    create_topics(services, &findings).await?;
    services.runtime.step("restore-topics-created");
    for (shard, records) in (0..).zip(std::mem::take(&mut findings.shards)) {
        for records in in_entries(records) {
            let group = files::group_of(services, Shard(shard));
            services.change_metastore::<()>(group, &metastore::Command::Load(records)).await?;
        }
    }
    load_offsets(services, &findings).await?;
    services.runtime.step("restore-loaded");
    let installs = stream::iter(std::mem::take(&mut findings.logs))
        .map(|(id, log)| install(services, id, log));
    let ends: Vec<_> = installs.buffered(PARTITIONS_AT_ONCE).try_collect().await?;
    services.runtime.step("restore-installed");
    await_checkpoints(services, ends).await?;
    services.runtime.step("restore-checkpointed");
    services.control(&Command::Restored).await?;
    Ok(findings.report)
}

fn in_entries(records: BTreeMap<Bytes, Bytes>) -> impl Iterator<Item = Vec<(Bytes, Bytes)>> {
    let mut records = records.into_iter();
    std::iter::from_fn(move || {
        Some(Vec::from_iter(records.by_ref().take(RECORDS_PER_ENTRY))).filter(|it| !it.is_empty())
    })
}

async fn create_topics(services: &Services, findings: &Findings) -> Result<(), Error> {
    let place = |partitions: usize, replicas: Option<i16>| {
        let cluster = services.controller.read();
        let replicas = replicas.map_or(cluster.default_replicas(), |count| count as usize);
        Planner::new(&cluster, |node| services.node.is_live(node)).place(partitions, replicas)
    };
    services.control(&Command::Inherit(findings.inheritance.clone())).await?;
    for mut descriptor in findings.topics.live.values().cloned() {
        let brokers = services.controller.read().staying().count();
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
        services.control(&Command::CreateTopic { descriptor, replicas }).await?;
    }
    if !findings.salvage.offsets.is_empty() {
        services
            .control(&Command::CreateOffsetsTopic(place(
                services.settings.offsets_partitions,
                None,
            )))
            .await?;
    }
    Ok(())
}

async fn load_offsets(services: &Services, findings: &Findings) -> Result<(), Error> {
    let groups = services.controller.read().offsets.clone();
    for (group, records) in
        groups.iter().zip(findings.salvage.records(groups.len(), services.runtime.now_ms()))
    {
        for records in in_entries(records) {
            let command = envelope::encode(&alluvion_coordinator::Command::Load(records));
            services.node.call(*group, Call::Propose(command)).await?;
        }
    }
    Ok(())
}

/// Returns the partition's end offset.
async fn install(
    services: &Services,
    id: PartitionId,
    log: partition::Log,
) -> Result<(PartitionId, Offset), Error> {
    let group = services.controller.read().partition_group(id).ok_or(CallError::NoLeader)?;
    match services.change_partition(group, &partition::Command::Install(Box::new(log))).await?[..] {
        [Verdict::Appended(end)] => Ok((id, end)),
        _ => Err(CallError::Unknown.into()),
    }
}

/// Until this incarnation's own checkpoints have everything, and no L0 object is needed.
async fn await_checkpoints(
    services: &Services,
    ends: Vec<(PartitionId, Offset)>,
) -> Result<(), Error> {
    let (shards, offsets) = {
        let cluster = services.controller.read();
        (cluster.shards.clone(), cluster.offsets.clone())
    };
    for shard in shards {
        let is_here =
            |(id, _): &&(PartitionId, Offset)| services.controller.read().shard_group(*id) == shard;
        let (ids, ends): (Vec<_>, Vec<_>) = ends.iter().filter(is_here).copied().unzip();
        let query = Query::Tips(ids);
        while services
            .ask_metastore::<Vec<Tip>>(shard, &query)
            .await?
            .iter()
            .zip(&ends)
            .any(|(tip, end)| tip.next_offset < *end)
        {
            sleep(POLL).await;
        }
        while let Head { changed, checkpoints, .. } =
            services.ask_metastore(shard, &Query::Head).await?
            && checkpoints.index < changed
        {
            sleep(POLL).await;
        }
    }
    for group in offsets {
        while envelope::decode(&services.node.call(group, Call::Query(Bytes::new())).await?.body)
            != Ok(true)
        {
            sleep(POLL).await;
        }
    }
    Ok(())
}
