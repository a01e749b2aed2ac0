//! Copies the partitions that this broker leads from a Kafka cluster.
//!
//! It fetches a round at a time. Rounds upload side by side, and commit in order. The metastore takes an
//! extent only at its partition's end, so after any error the copier simply begins again from there.

mod cursor;
mod fetch;
mod tombstones;
mod vanished;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alluvion_maintenance::Since;
use alluvion_partition::Partitions;
use alluvion_protocol::{LeaderEpoch, Offset, PartitionId};
use alluvion_runtime::{Pool, Runtime};
use anyhow::anyhow;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};

use metrics::{counter, gauge};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    Importer,
    import::{Stretch, Uploaded},
    kafka::Kafka,
    mirror::{Mirror, led_by, topics_of},
    progress::{Part, Progress},
};
use cursor::Cursor;

const ROUND_BYTES: usize = 16 << 20;
const MIN_ROUND_BYTES: usize = 64 << 10;
const ROUNDS_AT_ONCE: usize = 6;
const PARTITIONS_AT_ONCE: usize = 64;
/// Once it has caught up, it rests so long for each file that it has written, and for each extent.
const REST_PER_FILE: Duration = Duration::from_secs(1);
const REST_PER_EXTENT: Duration = Duration::from_millis(20);
/// How soon it looks again at partitions that are changing their leader.
const SOON: Duration = Duration::from_millis(100);
const LOOK_UP_EVERY: Duration = Duration::from_secs(5);

struct Round {
    began: Instant,
    bytes: u64,
    offsets: i64,
    files: Vec<BoxFuture<'static, Uploaded>>,
    /// The partitions whose start has moved.
    starts: Vec<(PartitionId, Offset)>,
}

pub(crate) struct Copier<'a> {
    pub runtime: &'a Runtime,
    pub partitions: &'a Partitions,
    pub importer: &'a Importer,
    /// The memory for batches on their way in.
    pub requests: &'a Pool,
    pub mirror: &'a Mirror,
    pub progress: &'a Progress,
}

#[derive(Default)]
struct State {
    cursors: BTreeMap<PartitionId, Cursor>,
    /// `None` if the source's leaders are to be looked up at once.
    looked_up: Option<Since>,
    /// The partition that last gave records. The next fetch begins after it.
    last: PartitionId,
    /// The source's brokers that have failed: when, and why.
    failed: BTreeMap<i32, (Instant, String)>,
    stretches: BTreeMap<PartitionId, Stretch>,
}

impl Copier<'_> {
    pub async fn run(self, mut kafka: Kafka) {
        loop {
            let (rounds, uploaded) = mpsc::channel(ROUNDS_AT_ONCE);
            let (fetched, committed) =
                futures::future::join(self.fetch(&mut kafka, rounds), self.commit(uploaded)).await;
            self.progress.set(&self.mirror.name, Part::Records, committed.and(fetched));
            sleep(self.runtime.jitter(5 * SOON)).await;
        }
    }

    /// After an error it takes no more rounds, and still ends those that are under way.
    async fn commit(&self, mut rounds: mpsc::Receiver<Round>) -> anyhow::Result<()> {
        let mut result = Ok(());
        while let Some(round) = rounds.recv().await {
            let commits =
                round.files.into_iter().map(async |file| self.importer.commit(file.await).await);
            let mut is_whole = true;
            for committed in futures::future::join_all(commits).await {
                is_whole &= *committed.as_ref().unwrap_or(&false);
                result = result.and(committed.map(drop));
            }
            if !is_whole || rounds.is_closed() {
                rounds.close();
                continue;
            }
            counter!("alluvion_mirrored_bytes_total", "mirror" => self.mirror.name.clone())
                .increment(round.bytes);
            self.progress.count(round.began, round.bytes, round.offsets);
            let trims = stream::iter(round.starts)
                .map(|(id, start)| self.importer.metastore.delete_before(id, start));
            for error in trims
                .buffer_unordered(PARTITIONS_AT_ONCE)
                .collect::<Vec<_>>()
                .await
                .into_iter()
                .filter_map(Result::err)
            {
                result = Err(error.into());
                rounds.close();
            }
        }
        result
    }

    async fn fetch(&self, kafka: &mut Kafka, rounds: mpsc::Sender<Round>) -> anyhow::Result<()> {
        let mut state = State::default();
        while let Ok(place) = rounds.reserve().await {
            let (began, is_settled) = (Instant::now(), self.prepare(kafka, &mut state).await?);
            let (rate, mut limit) = (
                self.bytes_per_second(&state),
                ROUND_BYTES.min(self.requests.capacity_bytes() / 8),
            );
            limit = limit.min((rate as usize).max(MIN_ROUND_BYTES));
            let is_full = self.gather(kafka, &mut state, limit).await?;
            let stretches = Vec::from_iter(std::mem::take(&mut state.stretches).into_values());
            let (bytes, extents) =
                (stretches.iter().map(Stretch::size).sum(), stretches.len() as u32);
            let offsets = stretches
                .iter()
                .map(|it| {
                    it.log.end_offset.0 - it.base.max(state.cursors[&it.partition].source_start).0
                })
                .sum();
            let upload = |(shard, stretches)| {
                self.runtime.start(self.importer.clone().upload(shard, stretches)).boxed()
            };
            let files = Vec::from_iter(self.importer.files(stretches).into_iter().map(upload));
            let starts = state
                .cursors
                .iter_mut()
                .filter_map(|(id, it)| {
                    Some((*id, it.new_start(self.importer.controller.image().held_from(*id))?))
                })
                .collect();
            let rest = (REST_PER_FILE * files.len().max(1) as u32).max(REST_PER_EXTENT * extents);
            place.send(Round { began, bytes, offsets, files, starts });
            self.report(&state);
            let rest = match (is_full, is_settled) {
                (true, _) => Duration::ZERO,
                (_, false) if extents == 0 => SOON,
                _ => rest.min(self.importer.controller.settings().reconciler_interval),
            };
            sleep_until(began + rest.max(Duration::from_secs_f64(bytes as f64 / rate))).await;
        }
        Ok(())
    }

    /// This broker's part of the mirror's cap, by the partitions that it leads.
    fn bytes_per_second(&self, state: &State) -> f64 {
        let cap @ 1.. = self.mirror.definition.bytes_per_second else { return f64::MAX };
        let all: i32 = topics_of(&self.importer.controller.image(), &self.mirror.name)
            .map(|(it, _)| it.descriptor.partitions)
            .sum();
        cap as f64 * state.cursors.len().max(1) as f64 / f64::from(all.max(1))
    }

    fn report(&self, state: &State) {
        let (name, cursors) = (&self.mirror.name, state.cursors.iter());
        *self.progress.sources.lock() =
            cursors.filter_map(|(id, it)| Some((*id, (it.source_start, it.source_end?)))).collect();
        gauge!("alluvion_mirror_lag_records", "mirror" => name.clone())
            .set(state.cursors.values().map(Cursor::lag).sum::<i64>() as f64);
        let of_partitions = state.cursors.values().filter_map(|it| {
            Some(format!("{}-{}: {}", it.name.0, it.name.1, it.trouble.as_ref()?))
        });
        let trouble =
            state.failed.values().map(|(_, error)| error.clone()).chain(of_partitions).next();
        self.progress.set(name, Part::Records, trouble.map_or(Ok(()), |it| Err(anyhow!(it))));
    }

    /// Has a cursor for each partition that is led here, and finds its leader at the source. Returns false
    /// while some partition here is between two leaders.
    async fn prepare(&self, kafka: &mut Kafka, state: &mut State) -> anyhow::Result<bool> {
        let (cluster, importer) = (self.importer.controller.image(), self.importer);
        let led = BTreeMap::from_iter(
            led_by(self.partitions, &cluster, &self.mirror.name).into_iter().map(|it| (it.id, it)),
        );
        state.cursors.retain(|id, it| led.get(id).is_some_and(|now| it.is_of(now)));
        let new =
            Vec::from_iter(led.into_values().filter(|it| !state.cursors.contains_key(&it.id)));
        state.looked_up.take_if(|it| !new.is_empty() || it.0.elapsed() >= LOOK_UP_EVERY);
        let opened = stream::iter(new)
            .map(|partition| Cursor::open(importer, Arc::clone(&cluster), partition).boxed());
        for cursor in opened.buffer_unordered(PARTITIONS_AT_ONCE).collect::<Vec<_>>().await {
            let cursor = cursor?;
            state.cursors.insert(cursor.partition.id, cursor);
        }
        if state.looked_up.is_none() && !state.cursors.is_empty() {
            let names = BTreeSet::from_iter(state.cursors.values().map(|it| it.name.0.as_str()));
            let layout = kafka.layout(None, Some(names.into_iter().collect())).await?;
            state.cursors.values_mut().for_each(|cursor| cursor.look_up(&layout));
            state.looked_up = Some(Since::default());
        }
        let mut is_settled = topics_of(&cluster, &self.mirror.name)
            .flat_map(|(it, _)| &it.groups)
            .all(|it| self.partitions.has_leader(*it));
        for cursor in state.cursors.values_mut() {
            if let Some(lead) = cursor.lead
                && !cursor.partition.outranks(LeaderEpoch(lead.epoch)).await
            {
                (cursor.lead, state.looked_up, is_settled) = (None, None, false);
            }
        }
        Ok(is_settled)
    }
}
