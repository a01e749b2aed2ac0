//! A round of the reconciler: register L1 files, upload them, commit their extents, and advance the
//! partitions. A crash between any two steps is harmless.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering},
};

use alluvion_metadata::{
    controller,
    metastore::{Carried, Command, Query, Tip},
    partition::Run,
};
use alluvion_partition::{Partition, Replicas, Services, Writer};
use alluvion_protocol::{ClusterEpoch, GroupId, PartitionId};
use alluvion_storage::{
    l0::L0Id,
    l1::{Extent, L1Id},
};
use futures::{StreamExt, stream};
use metrics::{counter, histogram};
use tokio::time::Instant;

use crate::{
    Error, Task,
    build::Runs,
    files, floors,
    plan::{self, File, Stretch},
    staging::Staging,
};

const FILES_AT_ONCE: usize = 8;

pub(crate) type Tips = BTreeMap<PartitionId, Tip>;

pub(crate) struct Reconciler {
    replicas: Arc<Replicas>,
    services: Arc<Services>,
    writer: Arc<Writer>,
    /// Whether the metastore knows that this broker's earlier registrations are dead.
    restart_announced: bool,
    /// As of the last round's start: the time, the writer's bytes, and the cluster epoch.
    last: (Instant, u64, ClusterEpoch),
    /// The objects that the last round could not read.
    lost: BTreeSet<L0Id>,
    /// The last round left some of the backlog.
    behind: bool,
    floors: floors::Floors,
}

impl Task for Reconciler {
    const NAME: &'static str = "reconcile";
    const RESTORES: bool = true;

    async fn step(&mut self) -> Result<(), Error> {
        let (settings, (began, bytes, _)) = (&self.services.settings, self.last);
        let due = std::mem::take(&mut self.behind)
            || self.services.controller.read().is_restoring
            || self.services.inline_bytes.load(Ordering::Relaxed)
                > self.services.budget.inline_bytes / 3
            || began.elapsed() >= settings.reconciler_interval
            || self.writer.sealed_bytes() - bytes >= settings.reconciler_round_bytes
            || self.services.backlog_bytes.load(Ordering::Relaxed)
                > self.services.budget.backlog_bytes / 2;
        if due { self.round().await } else { Ok(()) }
    }
}

impl Reconciler {
    pub fn new(replicas: Arc<Replicas>, writer: Arc<Writer>) -> Self {
        let (services, last) =
            (replicas.services.clone(), (Instant::now(), 0, writer.safe_floor()));
        Self {
            replicas,
            services,
            writer,
            restart_announced: false,
            last,
            lost: BTreeSet::new(),
            behind: false,
            floors: Default::default(),
        }
    }

    async fn round(&mut self) -> Result<(), Error> {
        (self.last.0, self.last.1) = (Instant::now(), self.writer.sealed_bytes());
        // None of these steps is a reason to skip the next.
        let announced = self.announce_restart().await;
        let raised = self.raise_epoch().await;
        let partitions = self.replicas.led_partitions();
        let mut tips = Tips::new();
        let reconciled = self.reconcile(&partitions, &mut tips).await;
        let advanced = floors::advance(
            &self.services,
            self.floors.next(&self.services, &self.writer),
            &partitions,
            &tips,
        )
        .await;
        announced.and(raised).and(reconciled).and(advanced)
    }

    async fn announce_restart(&mut self) -> Result<(), Error> {
        let (services, shards) = (&self.services, self.services.controller.read().shards.clone());
        for shard in shards.into_iter().filter(|_| !self.restart_announced) {
            let command = Command::Restarted { writer: services.writer_id };
            services.change_metastore::<()>(shard, &command).await?;
        }
        self.restart_announced = true;
        Ok(())
    }

    /// Ends an epoch that this broker has written in, unless another has ended one since the last
    /// round. So the epoch moves at the pace of one reconciler, and not at all while nobody writes.
    async fn raise_epoch(&mut self) -> Result<(), Error> {
        let from = self.writer.safe_floor();
        if from == self.last.2 && self.writer.newest_epoch() >= from {
            self.services.control(&controller::Command::RaiseEpoch { from }).await?;
            self.services.runtime.step("collect-epoch-raised");
        }
        self.last.2 = self.writer.safe_floor();
        Ok(())
    }

    /// Leaves in `tips` how far each partition's L1 reaches, even if it fails part of the way.
    async fn reconcile(
        &mut self,
        partitions: &[Arc<Partition>],
        tips: &mut Tips,
    ) -> Result<(), Error> {
        let services = self.services.clone();
        let waiting = partitions.iter().filter(|partition| !partition.log().runs.is_empty());
        let waiting: BTreeMap<_, _> = waiting.map(|partition| (partition.id, partition)).collect();
        if waiting.is_empty() {
            // Whatever has been kept for this round is of partitions that other brokers lead.
            let scratch = services.scratch.clone();
            services.runtime.blocking(move || scratch.clear()).await;
            return Ok(());
        }
        // A commit may have gone through whose partition was never advanced.
        let mut result = self.read_tips(waiting.keys().copied().collect(), tips).await;
        let backlog = tips.iter().map(|(partition, tip)| {
            let mut runs: Vec<_> = waiting[partition]
                .log()
                .runs
                .iter()
                .filter(|run| run.base_offset() >= tip.next_offset)
                .cloned()
                .collect();
            // A lost object is tried again, but what is stuck behind it must not fill the round.
            let lost_at = runs
                .iter()
                .position(|run| run.object().is_some_and(|it| self.lost.contains(&it.id)));
            runs.truncate(lost_at.map_or(usize::MAX, |at| at + 1));
            Stretch { partition: *partition, runs }
        });
        let mut backlog: Vec<_> = backlog.collect();
        let count =
            |backlog: &[Stretch]| backlog.iter().map(|stretch| stretch.runs.len()).sum::<usize>();
        let all_runs = count(&backlog);
        let room = services.scratch.room_bytes().max(1);
        let objects =
            plan::take_objects(&mut backlog, room.min(services.settings.reconciler_round_bytes));
        let cut_short = count(&backlog) < all_runs;

        let staging = Arc::new(Staging::load(&services, objects).await?);
        self.lost = staging.lost.keys().copied().collect();
        for Stretch { partition, runs } in &mut backlog {
            let loss = |(at, run): (_, &Arc<Run>)| Some((at, staging.lost.get(&run.object()?.id)?));
            let found = runs.iter().enumerate().find_map(loss);
            *waiting[partition].stuck.lock() = found.map(|(_, error)| error.clone());
            if let Some((at, error)) = found {
                match error.is_loss() {
                    true => waiting[partition].report_loss(error),
                    false => result = result.and(Err(error.clone().into())),
                }
                runs.truncate(at);
            }
        }
        let shards = services.controller.read().shards.clone();
        let files = plan::files(backlog, shards.len() as u32, services.settings.l1_file_min_bytes);
        let progresses = !files.is_empty();
        let request_bytes = files::request_bytes(&services, files.iter().map(File::size).sum());
        let upload = |(file, id): (File, L1Id)| {
            let (services, staging) = (services.clone(), staging.clone());
            self.services.runtime.start(async move {
                let (runs, size) = (Runs::new(staging, &file), (file.size(), file.stretches.len()));
                (
                    files::upload(&services, id, runs, size, request_bytes)
                        .await
                        .map(|(_, extents)| extents),
                    file,
                    id,
                )
            })
        };
        let mut uploads =
            stream::iter(self.register(files).await?).map(upload).buffered(FILES_AT_ONCE);
        while let Some((extents, file, id)) = uploads.next().await {
            let shard = shards[id.shard.0 as usize];
            let committed =
                async { self.commit((shard, id), &file, extents?, &waiting, tips).await }.await;
            if let Err(error) = &committed {
                files::abandon(&services, id, error).await;
            }
            result = result.and(committed);
        }
        drop(uploads);
        histogram!("alluvion_reconciler_round_seconds").record(self.last.0.elapsed());
        self.behind = cut_short && progresses;
        result
    }

    async fn read_tips(&self, partitions: Vec<PartitionId>, tips: &mut Tips) -> Result<(), Error> {
        let mut by_shard = BTreeMap::<GroupId, Vec<PartitionId>>::new();
        for partition in partitions {
            by_shard
                .entry(self.services.controller.read().shard_group(partition))
                .or_default()
                .push(partition);
        }
        let mut result = Ok(());
        for (shard, partitions) in by_shard {
            let answer = self
                .services
                .ask_metastore::<Vec<Tip>>(shard, &Query::Tips(partitions.clone()))
                .await;
            result =
                result.and(answer.map(|answer| tips.extend(partitions.into_iter().zip(answer))));
        }
        Ok(result?)
    }

    async fn register(&self, files: Vec<File>) -> Result<Vec<(File, L1Id)>, Error> {
        let services = &self.services;
        let mut counts = BTreeMap::new();
        files.iter().for_each(|file| *counts.entry(file.shard).or_default() += 1);
        let mut ids = BTreeMap::new();
        for (shard, count) in counts {
            ids.insert(shard, files::register(services, shard, count).await?.into_iter());
            services.runtime.step("reconcile-registered");
        }
        let named = files
            .into_iter()
            .filter_map(|file| ids.get_mut(&file.shard)?.next().map(|id| (file, id)));
        Ok(named.collect())
    }

    async fn commit(
        &self,
        (shard, id): (GroupId, L1Id),
        file: &File,
        extents: Vec<Extent>,
        partitions: &BTreeMap<PartitionId, &Arc<Partition>>,
        tips: &mut Tips,
    ) -> Result<(), Error> {
        let services = &self.services;
        services.runtime.step("reconcile-uploaded");
        let carried = file.stretches.iter().zip(&extents).map(|(stretch, extent)| {
            let log = partitions[&stretch.partition].log();
            let mut carried = Carried { epochs: log.epochs.clone(), ..Default::default() };
            carried.epochs.retain(|(_, start)| *start < extent.end_offset);
            for run in &stretch.runs {
                carried.producers.record_run(run);
                run.object().inspect(|object| carried.add_source(object.id));
            }
            let offsets = extent.base_offset..extent.end_offset;
            let aborted = log.aborted.iter().filter(|aborted| offsets.contains(&aborted.last));
            (*extent, carried, aborted.copied().collect())
        });
        let forget_before_ms = services.forget_before_ms();
        let command = Command::Commit { file: id, extents: carried.collect(), forget_before_ms };
        let answer: Vec<Tip> = services.change_metastore(shard, &command).await?;
        services.runtime.step("reconcile-committed");
        counter!("alluvion_reconciled_bytes_total").increment(file.size());
        tips.extend(extents.iter().map(|extent| extent.partition).zip(answer));
        Ok(())
    }
}
