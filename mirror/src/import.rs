//! Writes another cluster's batches straight into L1, and moves their partitions' ends.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::Arc,
};

use alluvion_cluster::{Clock, Controller, MetastoreClient};
use alluvion_maintenance::{
    Job, Jobs, Steps,
    l1_file::{self, Feed},
};
use alluvion_metadata::{
    metastore::{Command, Query, ResumeState},
    partition::{self, Log, Placed},
};
use alluvion_protocol::{
    LeaderEpoch, Offset, PartitionId, Shard, TransactionNumber,
    batch::{self, Batch, PREFIX_BYTES},
    records::MAX_PLAIN_BYTES,
    transaction::{Decision, Marker, ProducerIdAndEpoch, is_abort},
};
use alluvion_storage::l1::{Extent, FileBuilder, L1Id, MIN_UNMERGED_BYTES, NEVER_MERGED, Origin};
use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::future::join_all;

const STEPS: Steps = Steps {
    registered: "mirror-registered",
    uploaded: "mirror-uploaded",
    committed: "mirror-committed",
};
/// The source's batches do not number their transactions, and nothing here needs them told apart.
const NUMBER: TransactionNumber = TransactionNumber(1);

/// Batches that continue a partition, and its log at the end of them.
pub(crate) struct Stretch {
    pub partition: PartitionId,
    pub base: Offset,
    batches: Vec<Bytes>,
    pub log: Log,
}

/// Gives a batch that we have built its place.
pub(crate) fn placed(batch: &[u8], offset: Offset, epoch: LeaderEpoch) -> Bytes {
    [&batch::prefix(offset, batch.len() as u32, epoch), &batch[PREFIX_BYTES..]].concat().into()
}

impl Stretch {
    pub fn after(partition: PartitionId, log: &Log) -> Self {
        let log = Log { aborted: VecDeque::new(), ..log.clone() };
        Self { partition, base: log.end_offset, batches: Vec::new(), log }
    }

    pub fn size(&self) -> u64 {
        self.batches.iter().map(|it| it.len() as u64).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Ends the producer's open transaction, at the next offset.
    pub fn abort(
        &mut self,
        producer: ProducerIdAndEpoch,
        coordinator_epoch: i32,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> anyhow::Result<()> {
        let marker =
            Marker { producer, decision: Decision::only(NUMBER, false), coordinator_epoch };
        self.push(placed(&marker.batch(now_ms), self.log.end_offset, epoch), now_ms)
    }

    /// The batch must be whole, and begin at the log's end or later.
    pub fn push(&mut self, bytes: Bytes, now_ms: i64) -> anyhow::Result<()> {
        let batch = Batch::first(&bytes).context("a batch is cut short")?;
        let (mut info, mut marker) = (batch.info, None);
        info.producer.take_if(|_| !batch.info.is_transactional());
        match info.producer {
            Some(producer) if info.is_control() => {
                let mut commits = true;
                batch.scan(MAX_PLAIN_BYTES, |record| commits = !is_abort(&record))?;
                let producer = ProducerIdAndEpoch { id: producer.id, epoch: producer.epoch };
                marker = Some(Marker {
                    producer,
                    decision: Decision::only(NUMBER, commits),
                    coordinator_epoch: 0,
                });
            }
            producer => info.transaction = producer.map(|_| NUMBER),
        }
        self.log.pass(
            Placed { base_offset: batch.base_offset, position: 0, info },
            marker,
            batch.leader_epoch,
            now_ms,
        );
        self.log.max_timestamp = self.log.max_timestamp.max(info.max_timestamp);
        marker.inspect(|_| self.log.producers.keep_open());
        self.batches.push(bytes);
        Ok(())
    }
}

/// The first batch of each extent has that extent's origin. Each is freed once it has been copied.
struct Batches(VecDeque<(Option<Origin>, Bytes)>);

impl Feed for Batches {
    fn feed(&mut self, builder: &mut FileBuilder) -> io::Result<bool> {
        let Some((origin, bytes)) = self.0.pop_front() else { return Ok(false) };
        origin.inspect(|origin| builder.begin(*origin));
        Batch::all(&bytes).for_each(|batch| builder.push(&batch));
        Ok(true)
    }
}

/// A file that is in the bucket, unless its upload has failed.
pub(crate) struct Uploaded {
    job: Job,
    file: anyhow::Result<(L1Id, Vec<Extent>)>,
    stretches: Vec<Stretch>,
}

#[derive(Clone)]
pub struct Importer {
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub metastore: MetastoreClient,
    pub jobs: Jobs,
}

impl Importer {
    /// A partition's log where its L1 ends, with only the source's leader epochs.
    pub(crate) async fn end(&self, partition: PartitionId) -> anyhow::Result<Log> {
        let (log, resume) =
            self.metastore.of(partition).query(|to| Query::End(partition, to)).await?;
        Ok(Log { epochs: resume.epochs, ..log })
    }

    pub(crate) async fn reach(&self, partition: PartitionId, log: Log) -> anyhow::Result<()> {
        if let Some(group) = self.controller.partition(partition) {
            group.propose(&partition::Command::Reach(Box::new(log))).await?;
        }
        Ok(())
    }

    /// The stretches of each file. A file belongs to one of the metastore's partitions.
    pub(crate) fn files(&self, stretches: Vec<Stretch>) -> BTreeMap<Shard, Vec<Stretch>> {
        let (shards, mut files) = (self.metastore.shard_count(), BTreeMap::<_, Vec<_>>::new());
        stretches
            .into_iter()
            .for_each(|it| files.entry(it.partition.shard(shards)).or_default().push(it));
        files
    }

    pub(crate) async fn upload(self, shard: Shard, mut stretches: Vec<Stretch>) -> Uploaded {
        let (mut job, now_ms, mut size, mut batches) =
            (self.jobs.begin(shard, STEPS), self.clock.now_ms(), 0, VecDeque::new());
        for stretch in &mut stretches {
            let merges = if stretch.size() >= MIN_UNMERGED_BYTES { NEVER_MERGED } else { 0 };
            let mut origin = Some(Origin {
                partition: stretch.partition,
                base_offset: stretch.base,
                appended_ms: (now_ms, now_ms),
                merges,
            });
            size += stretch.size();
            batches.extend(stretch.batches.drain(..).map(|batch| (origin.take(), batch)));
        }
        let partitions = Vec::from_iter(stretches.iter().map(|it| it.partition));
        let upload = async {
            let (file, count) = (job.register(1).await?[0], partitions.len());
            // A restore takes back a file that was named after a seal, so none of a mirror's may exist.
            let is_sealed =
                self.metastore.shard(shard).query(|to| Query::Sealed(partitions, to)).await?;
            ensure!(!is_sealed, "a partition has just been promoted");
            let uploaded = l1_file::upload(
                &job,
                file,
                Batches(batches),
                size,
                count,
                l1_file::MAX_REQUEST_BYTES,
            );
            Ok((file, uploaded.await?.1))
        };
        let file = upload.await;
        Uploaded { job, file, stretches }
    }

    /// Returns whether every extent was taken. One is not if another broker has been quicker.
    pub(crate) async fn commit(
        &self,
        Uploaded { job, file, stretches }: Uploaded,
    ) -> anyhow::Result<bool> {
        let command = file.map(|(file, extents)| {
            let extents =
                extents.into_iter().zip(&stretches).map(|(extent, Stretch { log, .. })| {
                    let resume = ResumeState {
                        epochs: log.epochs.clone(),
                        producers: log.producers.clone(),
                        sources: Vec::new(),
                    };
                    (extent, resume, log.aborted.clone().into())
                });
            let extents = extents.collect();
            move |returns| Command::Import { file, extents, returns }
        });
        let states = job.commit(command).await?;
        let are_all_taken = states.iter().all(Option::is_some);
        let taken = stretches
            .into_iter()
            .zip(states)
            .filter_map(|(it, l1)| Some((it.partition, Log { l1_bytes: l1?.bytes, ..it.log })));
        let reached =
            join_all(Vec::from_iter(taken).into_iter().map(|(id, log)| self.reach(id, log))).await;
        reached.into_iter().collect::<anyhow::Result<()>>().map(|()| are_all_taken)
    }

    /// Ends a partition's imports for good. Returns its end before, and the first offset of each open
    /// transaction that it has aborted.
    pub(crate) async fn seal(
        &self,
        partition: PartitionId,
    ) -> anyhow::Result<(Offset, Vec<Offset>)> {
        let (shard, mut aborted) = (self.metastore.of(partition), Vec::new());
        while !shard.propose_for(|to| Command::Seal(partition, to)).await? {
            let mut stretch = Stretch::after(partition, &self.end(partition).await?);
            let (open, now_ms) =
                (Vec::from_iter(stretch.log.producers.all_open()), self.clock.now_ms());
            for (producer, _) in &open {
                stretch.abort(*producer, 0, stretch.log.leader_epoch(), now_ms)?;
            }
            let index = partition.shard(self.metastore.shard_count());
            if !stretch.is_empty()
                && self.commit(self.clone().upload(index, vec![stretch]).await).await?
            {
                aborted.extend(open.iter().map(|(_, it)| it.first_offset));
            }
        }
        let log = self.end(partition).await?;
        let end = Offset(log.end_offset.0 - aborted.len() as i64);
        self.reach(partition, log).await.map(|()| (end, aborted))
    }
}
