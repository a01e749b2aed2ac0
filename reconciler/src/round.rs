//! A round of the reconciler: plan L1 files, run a job for each, and let the partitions advance.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alluvion_cluster::{Clock, MetastoreClient};
use alluvion_config::Settings;
use alluvion_maintenance::{Error, Job, Jobs, Since, Steps, Task, l1_file};
use alluvion_metadata::{
    metastore::{Command, L1State, Query, ResumeState},
    partition::Run,
};
use alluvion_protocol::PartitionId;
use alluvion_replication::Returns;
use alluvion_runtime::{Pool, Runtime};
use alluvion_storage::{
    l0::L0Id,
    l1::{Extent, L1Id},
};
use futures::{StreamExt, stream};
use metrics::{counter, histogram};

use crate::{
    InputLoader, L1States, Placeholders, Waiting,
    build::Runs,
    plan::{self, File, Stretch},
};

const FILES_AT_ONCE: usize = 16;
const STEPS: Steps = Steps {
    registered: "reconcile-registered",
    uploaded: "reconcile-uploaded",
    committed: "reconcile-committed",
};

pub struct Reconciler<S> {
    pub runtime: Runtime,
    pub settings: Arc<Settings>,
    pub clock: Clock,
    pub metastore: MetastoreClient,
    pub source: S,
    pub loader: InputLoader,
    pub jobs: Jobs,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// Whether the metastore knows that this broker's earlier registrations are dead.
    restart_announced: bool,
    last_round: Since,
    /// The objects that the last round could not read.
    lost: BTreeSet<L0Id>,
    /// Whether the last round left some of the backlog.
    behind: bool,
}

impl<S: Placeholders> Task for Reconciler<S> {
    const NAME: &'static str = "reconcile";
    const RESTORES: bool = true;

    async fn step(&mut self) -> Result<(), Error> {
        let is_time = self.state.last_round.0.elapsed() >= self.settings.reconciler_interval;
        if !(std::mem::take(&mut self.state.behind) || is_time || self.source.is_pressing()) {
            return Ok(());
        }
        self.state.last_round = Since::default();
        // None of these steps is a reason to skip the next.
        let (mut result, mut l1_states) = (self.source.begin_round().await, L1States::new());
        if !self.state.restart_announced {
            let announced = self.jobs.abandon_earlier().await;
            self.state.restart_announced = announced.is_ok();
            result = result.and(announced.map_err(Error::from));
        }
        let waiting = self.source.waiting();
        result = result.and(self.reconcile(&waiting, &mut l1_states).await);
        result.and(self.source.end_round(&l1_states).await)
    }
}

impl<S: Placeholders> Reconciler<S> {
    /// Leaves in `l1_states` how far each partition's L1 reaches, even if it fails part of the way.
    async fn reconcile(
        &mut self,
        waiting: &BTreeMap<PartitionId, Waiting>,
        l1_states: &mut L1States,
    ) -> Result<(), Error> {
        let scratch = self.loader.scratch.clone();
        if waiting.is_empty() {
            // Whatever has been kept for this round is of partitions that other brokers lead.
            self.runtime.blocking(move || scratch.clear()).await;
            return Ok(());
        }
        // A commit may have gone through whose partition was never advanced.
        let mut result = self.read_l1_states(waiting.keys().copied().collect(), l1_states).await;
        let mut backlog =
            Vec::from_iter(l1_states.iter().map(|(id, l1)| self.stretch(*id, &waiting[id], l1)));
        let count = |backlog: &[Stretch]| backlog.iter().map(|it| it.runs.len()).sum::<usize>();
        let (all_runs, room) = (count(&backlog), scratch.room_bytes().max(1));
        let objects =
            plan::take_objects(&mut backlog, room.min(self.settings.reconciler_round_bytes));
        let cut_short = count(&backlog) < all_runs;
        let inputs = Arc::new(self.loader.load(objects, &backlog).await?);
        self.state.lost = inputs.lost.keys().copied().collect();
        for Stretch { partition, runs } in &mut backlog {
            let loss = |(at, run): (_, &Arc<Run>)| Some((at, inputs.lost.get(&run.object()?.id)?));
            let found = runs.iter().enumerate().find_map(loss);
            self.source.set_stuck(*partition, found.map(|(_, error)| error));
            if let Some((at, error)) = found {
                runs.truncate(at);
                result =
                    result.and(if error.is_loss() { Ok(()) } else { Err(error.clone().into()) });
            }
        }

        let files =
            plan::files(backlog, self.metastore.shard_count(), self.settings.l1_file_min_bytes);
        let (progresses, bytes) = (!files.is_empty(), files.iter().map(File::size).sum());
        // A round that is short of memory borrows some, before it makes its requests smaller.
        let request_bytes = |lent: usize| {
            let memory_bytes = self.jobs.uploads.capacity_bytes() + lent;
            l1_file::request_bytes(memory_bytes, self.settings.reconciler_interval, bytes)
        };
        let loan =
            (request_bytes(0) < l1_file::MAX_REQUEST_BYTES).then(|| self.loader.objects.lend());
        let lent = loan.as_ref().map_or(0, |loan| loan.bytes);
        let (request_bytes, more_memory) = (request_bytes(lent), Pool::new(lent));
        let upload = |(mut job, id, file): (Job, L1Id, File)| {
            job.more_memory = Some(more_memory.clone());
            let runs = Runs::new(inputs.clone(), &file);
            self.runtime.start(async move {
                let (size, extents) = (file.size(), file.stretches.len());
                let uploaded = l1_file::upload(&job, id, runs, size, extents, request_bytes).await;
                (job, id, file, uploaded.map(|(_, extents)| extents))
            })
        };
        let mut uploads =
            stream::iter(self.register(files).await?).map(upload).buffered(FILES_AT_ONCE);
        while let Some((job, id, file, extents)) = uploads.next().await {
            let commit = extents.map(|extents| self.commit_of(id, &file, extents, waiting));
            result = result.and(job.commit(commit).await.map(|answer| {
                counter!("alluvion_reconciled_bytes_total").increment(file.size());
                l1_states.extend(file.stretches.iter().map(|it| it.partition).zip(answer));
            }));
        }
        drop(uploads);
        histogram!("alluvion_reconciler_round_seconds").record(self.state.last_round.0.elapsed());
        self.state.behind = cut_short && progresses;
        result
    }

    async fn read_l1_states(
        &self,
        partitions: Vec<PartitionId>,
        l1_states: &mut L1States,
    ) -> Result<(), Error> {
        let (shards, mut by_shard) = (self.metastore.shard_count(), BTreeMap::<_, Vec<_>>::new());
        partitions
            .into_iter()
            .for_each(|id| by_shard.entry(id.shard(shards)).or_default().push(id));
        let mut result = Ok(());
        for (shard, ids) in by_shard {
            let answer =
                self.metastore.shard(shard).query(|to| Query::L1States(ids.clone(), to)).await;
            result = result.and(answer.map(|answer| l1_states.extend(ids.into_iter().zip(answer))));
        }
        Ok(result?)
    }

    /// The runs of a partition that follow its L1.
    fn stretch(&self, partition: PartitionId, waiting: &Waiting, l1: &L1State) -> Stretch {
        let mut runs = waiting.runs.clone();
        runs.retain(|run| run.base_offset() >= l1.next_offset);
        // A lost object is tried again, but what is stuck behind it must not fill the round.
        let is_lost =
            |run: &Arc<Run>| run.object().is_some_and(|it| self.state.lost.contains(&it.id));
        runs.truncate(runs.iter().position(is_lost).map_or(usize::MAX, |at| at + 1));
        Stretch { partition, runs }
    }

    /// One entry for each shard names all its files.
    async fn register(&self, files: Vec<File>) -> Result<Vec<(Job, L1Id, File)>, Error> {
        let mut jobs = BTreeMap::new();
        for shard in BTreeSet::from_iter(files.iter().map(|file| file.shard)) {
            let job = jobs.entry(shard).or_insert(self.jobs.begin(shard, STEPS));
            job.register(files.iter().filter(|file| file.shard == shard).count() as u32).await?;
        }
        let name =
            |file: File| jobs.get_mut(&file.shard)?.split_off().map(|(job, id)| (job, id, file));
        Ok(files.into_iter().filter_map(name).collect())
    }

    fn commit_of(
        &self,
        id: L1Id,
        file: &File,
        extents: Vec<Extent>,
        waiting: &BTreeMap<PartitionId, Waiting>,
    ) -> impl FnOnce(Returns<Vec<L1State>>) -> Command + use<S> {
        let extents = file.stretches.iter().zip(extents).map(|(stretch, extent)| {
            let Waiting { epochs, aborted, .. } = &waiting[&stretch.partition];
            let mut resume = ResumeState { epochs: epochs.clone(), ..Default::default() };
            resume.epochs.retain(|(_, start)| *start < extent.end_offset);
            for run in &stretch.runs {
                resume.producers.record_run(run);
                run.uploaded_in().inspect(|object| resume.add_source(*object));
            }
            let offsets = extent.base_offset..extent.end_offset;
            let aborted = aborted.iter().filter(|aborted| offsets.contains(&aborted.last));
            (extent, resume, aborted.copied().collect())
        });
        let (extents, forget_before_ms) = (extents.collect(), self.clock.forget_before_ms());
        move |returns| Command::Commit { file: id, extents, forget_before_ms, returns }
    }
}
