//! Reads the extents that a partition takes back, for what the metastore keeps beside them: its producers,
//! its leader epochs and its aborted transactions.
//!
//! A batch in L1 lacks the number of its transaction. That comes from its twin in L0, if there still is
//! one. Otherwise it is the least that it can be, which does no harm once the transaction has ended.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
};

use alluvion_metadata::{
    metastore::{Metastore, ResumeState},
    partition::{Aborted, Log, Placed},
};
use alluvion_protocol::{
    LeaderEpoch, Offset, PartitionId, ProducerId,
    batch::{Batch, BatchInfo},
    records::MAX_PLAIN_BYTES,
    transaction::{Decision, Marker, ProducerIdAndEpoch, is_abort},
};
use alluvion_storage::{Bucket, StoreError, l1::Extent};

use crate::replay::objects::{Candidate, Tail, Within};

pub(super) struct Scan {
    log: Log,
    resume: ResumeState,
    /// Where the metastore's own extents end, and the aborts that it has up to there.
    known_end: Offset,
    known_aborts: BTreeMap<Offset, Aborted>,
    tail: Tail,
    /// The places in the tail of the batches whose offsets are known, and of the others.
    by_offset: BTreeMap<Offset, usize>,
    by_crc: BTreeMap<(LeaderEpoch, u32), VecDeque<usize>>,
    found: BTreeSet<usize>,
    /// The producers whose open transaction has a number that is only a guess.
    guessed: BTreeSet<ProducerId>,
    decisions: BTreeMap<Within, bool>,
}

impl Scan {
    pub fn new(store: &Metastore, partition: PartitionId, tail: Tail) -> io::Result<Self> {
        let (log, resume) = store.look(|it| it.end(partition))?;
        let aborts = store.aborted_in(partition, Offset(0)..Offset(i64::MAX))?;
        let (mut by_offset, mut by_crc) = (BTreeMap::new(), BTreeMap::<_, VecDeque<_>>::new());
        for (at, batch) in tail.batches.iter().enumerate() {
            match batch.offset {
                Some(offset) => drop(by_offset.insert(offset, at)),
                None => by_crc.entry((batch.leader_epoch, batch.crc)).or_default().push_back(at),
            }
        }
        let (known_end, known_aborts) =
            (log.end_offset, aborts.into_iter().map(|it| (it.last, it)).collect());
        let (found, guessed, decisions) = Default::default();
        Ok(Self {
            log,
            resume,
            known_end,
            known_aborts,
            tail,
            by_offset,
            by_crc,
            found,
            guessed,
            decisions,
        })
    }

    /// Extents must come in order.
    pub async fn read(&mut self, bucket: &Bucket, extent: &Extent) -> Result<(), StoreError> {
        let mut markers = BTreeSet::new();
        let read = |block: &[u8]| {
            for batch in Batch::all(block) {
                markers.extend(batch.info.is_control().then_some(batch.base_offset));
                if batch.base_offset >= self.known_end {
                    self.pass(&batch, extent.appended_ms.1);
                }
            }
        };
        bucket.scan(extent, read).await?;
        // An abort whose marker compaction has dropped would hide its producer's later records.
        let offsets = extent.base_offset..extent.end_offset;
        self.known_aborts.extract_if(offsets, |last, _| !markers.contains(last)).for_each(drop);
        self.log.end_offset = self.log.end_offset.max(extent.end_offset);
        Ok(())
    }

    fn twin(&mut self, batch: &Batch<'_>) -> Option<Candidate> {
        if let Some(twin) = self.by_offset.get(&batch.base_offset).map(|at| self.tail.batches[*at])
        {
            if !twin.is_copy {
                self.resume.add_source(twin.object.id);
            }
            return Some(twin);
        }
        let at = self.by_crc.get_mut(&(batch.leader_epoch, batch.crc()))?.pop_front()?;
        self.found.insert(at);
        Some(self.tail.batches[at])
    }

    fn pass(&mut self, batch: &Batch<'_>, at_ms: i64) {
        let (mut info, mut marker) = (batch.info, None);
        let told = self.twin(batch).and_then(|twin| twin.info.transaction);
        if let Some(producer) = info.producer.filter(|_| info.is_transactional()) {
            let (id, producers) = (producer.id, &mut self.log.producers);
            let is_sure = producers.open_of(id).is_some() && !self.guessed.remove(&id);
            let number = told.unwrap_or(producers.least_number(id));
            if info.is_control() {
                marker = Some(
                    self.tail.markers.get(&batch.base_offset).map(|it| it.marker).unwrap_or_else(
                        || {
                            let mut commits = true;
                            let _ =
                                batch.scan(MAX_PLAIN_BYTES, |record| commits = !is_abort(&record));
                            self.decisions.extend(is_sure.then_some(((id, number), commits)));
                            let (producer, decision) = (
                                ProducerIdAndEpoch { id, epoch: producer.epoch },
                                Decision::only(number, commits),
                            );
                            Marker { producer, decision, coordinator_epoch: 0 }
                        },
                    ),
                );
            } else {
                self.guessed.extend((told.is_none() && !is_sure).then_some(id));
                producers.renumber(id, number);
                info = BatchInfo { transaction: Some(number), ..info };
            }
        }
        let placed = Placed { base_offset: batch.base_offset, position: 0, info };
        self.log.pass(placed, marker, batch.leader_epoch, at_ms);
    }

    /// The [`ResumeState`] at the end, all aborts, the decisions that were read, and what is left of the tail.
    pub fn finish(mut self) -> (ResumeState, Vec<Aborted>, BTreeMap<Within, bool>, Tail) {
        let left = self.tail.batches.iter().enumerate().filter(|(at, _)| !self.found.contains(at));
        let (end, batches) = (self.log.end_offset, Vec::from_iter(left.map(|(_, batch)| *batch)));
        // A transaction that is still open is the first of its producer's that the tail goes on with.
        for id in self.guessed {
            let later = batches.iter().filter(|it| it.offset.is_none_or(|offset| offset >= end));
            let markers = self.tail.markers.range(end..);
            let markers = markers.map(|(_, it)| (it.marker.producer.id, it.marker.decision.number));
            let least = self.log.producers.least_number(id);
            let numbers = later
                .filter_map(Candidate::within)
                .chain(markers)
                .filter(|it| it.0 == id && it.1 >= least);
            match numbers.min() {
                Some((_, number)) => self.log.producers.renumber(id, number),
                None => {
                    let open = self.log.producers.open_of(id);
                    self.tail.unnumbered.extend(open.map(|(_, open)| (id, open.number)))
                }
            }
        }
        let resume =
            ResumeState { epochs: self.log.epochs, producers: self.log.producers, ..self.resume };
        let aborted = self.known_aborts.into_values().chain(self.log.aborted).collect();
        (resume, aborted, self.decisions, Tail { batches, ..self.tail })
    }
}
