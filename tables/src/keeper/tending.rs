//! One table's turns: what is due, the jobs, and their commits. What it remembers of the table is that of one
//! version, and is read again after any job that has not ended in a commit.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use alluvion_cluster::ControlError;
use alluvion_config::TableConfig;
use alluvion_metadata::{
    controller::{
        Command,
        tables::{Change, Side, Table},
    },
    metastore::Query,
};
use alluvion_protocol::{Offset, PartitionId, TableId, TopicId, table::Mode};
use alluvion_registry::Source;
use alluvion_storage::StoreError;
use anyhow::{Context, ensure};
use metrics::counter;
use tokio::time::{Instant, sleep};

use super::{
    Keeper,
    job::{Job, Loaded},
};
use crate::{
    build::{
        Written,
        compaction::{Merged, Merges},
        intake::{self, Feed, Intake, Sink, TooManyFiles, Values},
        layout,
    },
    catalog::obstacle,
    collector::Sweeps,
    contents::{Contents, Edit},
    folder::Folder,
};

const AWAIT_CHECKPOINT: Duration = Duration::from_millis(10);
const AWAIT_CHECKPOINT_FOR: Duration = Duration::from_secs(5);
/// Beyond this it takes no more records, until compaction or retention has removed some files.
const MAX_FILES: usize = 200_000;

pub struct Tending<'a> {
    keeper: &'a Keeper,
    topic: TopicId,
    loaded: Option<Loaded>,
    /// When it last looked for records, and when it last began to take some.
    looked: Option<Instant>,
    took: Option<Instant>,
    /// The version in which there was nothing to compact.
    tidy: Option<u64>,
    sweeps: Sweeps,
    /// Why a partition is not being read, and why a partition field is left out.
    waits: [Option<String>; 2],
    /// Whether records have lately had too many partition values for a full job.
    is_cautious: bool,
    pub lag: i64,
}

type Backlog = BTreeMap<i32, Range<Offset>>;

impl<'a> Tending<'a> {
    pub fn new(keeper: &'a Keeper, topic: TopicId) -> Self {
        let (loaded, looked, took, tidy, sweeps, waits, lag) = Default::default();
        Self { keeper, topic, loaded, looked, took, tidy, sweeps, waits, is_cautious: false, lag }
    }

    pub fn problem(&self) -> Option<String> {
        self.waits.iter().flatten().next().cloned()
    }

    /// Whether it knows enough to say what is wrong with the table.
    pub fn has_looked(&self, has_failed: bool) -> bool {
        has_failed || self.tidy.is_some() || self.looked.is_some()
    }

    /// Does what is due. Returns how soon more may be.
    pub async fn turn(&mut self) -> anyhow::Result<Duration> {
        let turn = async {
            let (cluster, controller) =
                (self.keeper.jobs.controller.image(), &self.keeper.jobs.controller);
            let own = cluster.topics.get(&self.topic).map(|it| &it.descriptor.configs);
            let config = TableConfig::of(own.unwrap_or(&BTreeMap::new()));
            let takes = cluster.feeding_tables.contains(&self.topic)
                && obstacle(&cluster, self.topic).is_none();
            if takes && cluster.table_of(self.topic).is_none() {
                let id = TableId(TopicId::drawn(self.keeper.jobs.runtime.random_u128()).0);
                controller
                    .change(&Command::Table(Change::Create(id, self.topic, config.mode)))
                    .await?;
            }

            self.mend(&config).await?;
            // Records that cannot be taken must not keep the files from being looked after.
            let taken = if takes {
                self.take(&config).await
            } else {
                (self.waits, self.lag) = Default::default();
                Ok(Duration::MAX)
            };
            let taken = match taken {
                Err(error) if error.is::<TooManyFiles>() && !self.is_cautious => {
                    self.is_cautious = true;
                    Ok(Duration::ZERO)
                }
                taken => taken,
            };
            let has_worked = self.tidy(&config).await?;
            taken.map(|pause| if has_worked { Duration::ZERO } else { pause })
        };
        turn.await.map_err(|error: anyhow::Error| match error.downcast_ref::<StoreError>() {
            Some(lost) if lost.is_loss() => {
                anyhow::anyhow!("{lost}; put it back, or run `alluvion storage repair`")
            }
            _ => error,
        })
    }

    /// The table, once a checkpoint has its newest commit, with what is in the bucket for it.
    async fn current(
        &mut self,
        config: &TableConfig,
    ) -> anyhow::Result<Option<(Arc<Table>, &Loaded)>> {
        let (Keeper { jobs, store_url, .. }, began) = (self.keeper, Instant::now());
        let table = loop {
            let cluster = jobs.controller.image();
            match cluster.table_of(self.topic) {
                Some(table) if cluster.is_saved(table) => break table.clone(),
                Some(_) => ensure!(
                    began.elapsed() < AWAIT_CHECKPOINT_FOR,
                    "its last commit has not reached the bucket"
                ),
                None => return Ok(None),
            }
            sleep(AWAIT_CHECKPOINT).await;
        };
        let (id, version) = (table.id, table.newest.version);
        self.loaded.take_if(|it| (it.id, it.version) != (id, version));
        if self.loaded.is_none() {
            let load = async |side: Side, partitioning| {
                let folder = Folder::new(&jobs.runtime, &jobs.bucket, store_url, &table, side);
                match &table.newest.sides[side as usize] {
                    Some(pointer) => Contents::load(folder, pointer).await,
                    None => Ok(Contents::empty(
                        folder,
                        layout::first_metadata(&table, side, &partitioning),
                    )),
                }
            };
            let rows = load(Side::Rows, config.partitioning.clone()).await?;
            let sides = [rows, load(Side::Rejects, layout::partitioning_of_rejects()).await?];
            (self.loaded, self.tidy) = (Some(Loaded { id, version, sides, index: None }), None);
        }
        Ok(self.loaded.as_ref().map(|it| (table, it)))
    }

    /// It follows [`Self::current`].
    fn job<'b>(&mut self, table: &'b Table, config: &'b TableConfig) -> Job<'b>
    where
        'a: 'b,
    {
        Job {
            keeper: self.keeper,
            table,
            config,
            loaded: self.loaded.take().expect("it has just been loaded"),
            missed: 0,
            starts: BTreeMap::new(),
        }
    }

    /// Gives a new table its metadata, drops files that have been given up, and follows a store that has moved.
    async fn mend(&mut self, config: &TableConfig) -> anyhow::Result<()> {
        let Some((table, loaded)) = self.current(config).await? else { return Ok(()) };
        let lost = loaded.sides.each_ref().map(|contents| {
            let lost =
                table.lost.iter().filter(|name| contents.files().any(|it| it.name == **name));
            Edit { removed: lost.cloned().collect(), ..Edit::default() }
        });
        if table.newest.version == 0
            || lost.iter().any(|it| !it.is_empty())
            || loaded.sides.iter().any(Contents::has_moved)
        {
            let (mut job, [mut rows, rejects]) = (self.job(&table, config), lost);
            job.loaded.index = None;
            if table.newest.version == 0 {
                // What the topic has deleted by now is older than the table.
                job.starts = self.backlog(&table).await?.1;
            }
            let (contents, mut written) = (&job.loaded.sides[0], Vec::new());
            if contents.has_moved() {
                let _memory = self.keeper.budget.key_map_turn.lock().await;
                let merged = Merges::for_move(contents)
                    .run(contents, None, &job.workspace(Side::Rows))
                    .await?;
                (rows.keeps_rows, written) = (rows.removed.is_empty(), merged.written);
                rows.removed.extend(merged.removed);
            }
            self.loaded =
                Some(job.commit([(rows, written), (rejects, Vec::new())], BTreeMap::new()).await?);
        }
        Ok(())
    }

    /// Also returns the starts that have passed what the table has settled.
    async fn backlog(&self, table: &Table) -> anyhow::Result<(Backlog, BTreeMap<i32, Offset>)> {
        let mut starts = BTreeMap::new();
        let (metastore, mut shards, mut backlog) =
            (&self.keeper.jobs.metastore, BTreeMap::<_, Vec<_>>::new(), Backlog::new());
        let count = self
            .keeper
            .jobs
            .controller
            .image()
            .topics
            .get(&self.topic)
            .map_or(0, |it| it.descriptor.partitions);
        for partition in (0..count).map(|index| PartitionId { topic: self.topic, index }) {
            shards.entry(partition.shard(metastore.shard_count())).or_default().push(partition);
        }
        for (shard, partitions) in shards {
            let ranges =
                metastore.shard(shard).query(|to| Query::Stable(partitions.clone(), to)).await;
            for (partition, range) in
                partitions.iter().zip(ranges.context("the metastore is unavailable")?)
            {
                if range.start > table.newest.settled(partition.index) {
                    starts.insert(partition.index, range.start);
                }
                let range = range.start.max(table.newest.offset(partition.index))..range.end;
                backlog.extend((!range.is_empty()).then_some((partition.index, range)));
            }
        }
        Ok((backlog, starts))
    }

    /// Takes new records, if that is due. Returns how soon it is due again.
    async fn take(&mut self, config: &TableConfig) -> anyhow::Result<Duration> {
        let (keeper, began) = (self.keeper, Instant::now());
        let Keeper { jobs, registry, budget, l1, .. } = keeper;
        let look_every =
            config.commit_interval.min(jobs.controller.settings().reconciler_interval / 8);
        let due = self
            .looked
            .map(|it| it + look_every)
            .max(self.took.map(|it| it + config.commit_interval));
        if let Some(due) = due.filter(|it| *it > began) {
            return Ok(due - began);
        }
        let Some((table, loaded)) = self.current(config).await? else { return Ok(look_every) };
        let (rows, files) = (&loaded.sides[0], loaded.sides[0].files().count());
        self.waits[1] =
            rows.metadata.clone().partition_by(&config.partitioning).filter(|_| files > 0);
        let (backlog, starts) = self.backlog(&table).await?;
        if !starts.is_empty() {
            let mut job = self.job(&table, config);
            for (index, start) in &starts {
                job.miss(*index, start.0 - table.newest.settled(*index).0);
            }
            self.loaded =
                Some(Job { starts, ..job }.commit(Default::default(), BTreeMap::new()).await?);
            return Ok(Duration::ZERO);
        }
        let lag = |backlog: &Backlog, taken: &BTreeMap<i32, Offset>| {
            backlog
                .iter()
                .map(|(index, it)| it.end.0 - taken.get(index).unwrap_or(&it.start).0)
                .sum()
        };
        self.lag = lag(&backlog, &BTreeMap::new());
        if backlog.is_empty() {
            (self.looked, self.waits[0]) = (Some(began), None);
            return Ok(look_every);
        }
        ensure!(
            files < MAX_FILES,
            "it has {MAX_FILES} files; choose an iceberg.partition.by with fewer values, or set iceberg.retention.ms"
        );
        // A schema is registered before its first record is written, so this broker then has every one.
        jobs.controller.refresh().await.map_err(ControlError::from)?;
        let cluster = jobs.controller.image();
        let source = Source::of_topic(&cluster, self.topic)?;
        let mut decoder = registry.decoder_of(self.topic);
        if let Some(source) = &source {
            // Other tables wait during the job, so one that is down must show before it.
            source.probe().await.context("cannot ask its mirror's registry")?;
            decoder.doubt(&table.name);
        }
        let default = config.subject.as_ref().map(|subject| {
            let name = decoder.latest(subject).with_context(|| {
format!("iceberg.schema names {subject:?}, and the registry has no such subject")
})?;
// Protobuf's own JSON has other names and types than those of its decoded records.
ensure!(!decoder.parsed(name)?.is_protobuf(), "iceberg.schema names {subject:?}, which is Protobuf; plain JSON needs a JSON Schema or Avro");
Ok(name)
        });
        let values = Values {
            mode: table.mode,
            default: default.transpose()?,
            has_subject: decoder.latest(&format!("{}-value", table.name)).is_some(),
            vouched: source.is_some().then(Default::default),
            decoder,
            state: Default::default(),
        };

        let (mut job, memory) = (self.job(&table, config), budget.key_map_turn.lock().await);
        let (index, working) = (job.index().await?, Instant::now());
        let sink = |side: Side, partitioning, index| {
            Sink::new(
                job.loaded.sides[side as usize].metadata.clone(),
                partitioning,
                index,
                job.workspace(side),
            )
        };
        let (rows, rejects) = (
            sink(Side::Rows, config.partitioning.clone(), index),
            sink(Side::Rejects, layout::partitioning_of_rejects(), None),
        );
        let taken = table.newest.offsets.clone();
        let feed = Feed {
            runtime: &jobs.runtime,
            l1,
            registry,
            source,
            topic: self.topic,
            counts_holes: cluster
                .mirrored(self.topic)
                .and(cluster.config(self.topic))
                .is_some_and(|it| !it.compacts),
            backlog: backlog.clone(),
            taken,
        };
        let (tally, is_cautious) = (Default::default(), self.is_cautious);
        let mut intake = feed.run(Intake { values, rows, rejects, tally, is_cautious }).await?;
        let (written, Intake { rows, tally, .. }) =
            jobs.runtime.blocking(move || (intake.finish(), intake)).await;
        let [written, rejected] = written?;
        self.is_cautious &= written.len() + rejected.len() >= intake::MAX_FILES / 10;
        keeper.pace.rest(working, 0).await;
        drop(memory);

        (job.loaded.sides[0].metadata, job.loaded.index) = (rows.metadata, rows.index);

        let left = lag(&backlog, &tally.offsets);
        tally.missed.iter().for_each(|(index, count)| job.miss(*index, *count));
        self.loaded = Some(match left < self.lag {
            true => {
                job.commit([(Edit::default(), written), (Edit::default(), rejected)], tally.offsets)
                    .await?
            }
            false => job.loaded,
        });
        counter!("alluvion_table_records_total").increment(tally.records);
        let began = Some(began).filter(|_| !tally.is_full);
        (self.looked, self.took, self.lag, self.waits[0]) =
            (began, began.filter(|_| left < self.lag), left, tally.problem);
        Ok(Duration::ZERO)
    }

    /// Runs one job of retention, compaction or expiry, or else a sweep. Returns whether there was a job.
    async fn tidy(&mut self, config: &TableConfig) -> anyhow::Result<bool> {
        let (keeper, tidy, now_ms) = (self.keeper, self.tidy, self.keeper.clock.now_ms());
        let Some((table, loaded)) = self.current(config).await? else { return Ok(false) };
        let version = table.newest.version;
        let spent = loaded.sides.each_ref().map(|contents| {
            let spent = config.retention_ms.into_iter().flat_map(|ms| {
                contents.files().filter(move |it| {
                    it.timestamp_ms.is_some_and(|at| now_ms.saturating_sub(at) > ms)
                })
            });
            (
                Edit { removed: spent.map(|it| it.name.clone()).collect(), ..Edit::default() },
                Vec::new(),
            )
        });
        // A table that gets no records lets its snapshots go a quarter at a time.
        let overdue_ms = now_ms.saturating_sub(
            config.snapshot_retention_ms.saturating_add(config.snapshot_retention_ms / 4),
        );
        let has_overdue = loaded.sides.iter().any(|it| it.metadata.replaced_by(overdue_ms) > 0);
        let merges = Side::BOTH.into_iter().filter(|_| tidy != Some(version)).find_map(|side| {
            let index = loaded.index.as_ref().filter(|_| side == Side::Rows);
            let is_ready = index.is_some() || side == Side::Rejects || table.mode == Mode::Append;
            Some((
                side,
                is_ready
                    .then(|| Merges::plan(&loaded.sides[side as usize], index, version + 1))??,
            ))
        });

        if spent.iter().any(|(edit, _)| !edit.is_empty()) || has_overdue {
            self.loaded = Some(self.job(&table, config).commit(spent, BTreeMap::new()).await?);
        } else if let Some((side, merges)) = merges {
            let (mut job, memory) =
                (self.job(&table, config), keeper.budget.key_map_turn.lock().await);
            let (began, bytes, index) =
                (Instant::now(), merges.bytes(), job.loaded.index.take_if(|_| side == Side::Rows));
            let Merged { written, removed, index } =
                merges.run(&job.loaded.sides[side as usize], index, &job.workspace(side)).await?;
            drop(memory);
            job.loaded.index = job.loaded.index.or(index);
            let mut edits = <[(Edit, Vec<Written>); 2]>::default();
            edits[side as usize] = (Edit { removed, keeps_rows: true, ..Edit::default() }, written);
            self.loaded = Some(job.commit(edits, BTreeMap::new()).await?);
            keeper.pace.rest(began, bytes).await;
        } else {
            self.tidy = Some(version);
            if let Some(loaded) = &self.loaded {
                self.sweeps
                    .sweep_if_due(&table, &loaded.sides, config.snapshot_retention_ms)
                    .await?;
            }
            return Ok(false);
        }
        Ok(true)
    }
}
