//! Replaces extents with new ones: fetch the inputs, build and upload one file, and swap it in.

mod inputs;

use std::{collections::VecDeque, io, ops::Range, sync::Arc};

use alluvion_metadata::metastore::{Command, Replacement};
use alluvion_protocol::{LeaderEpoch, Offset, batch::Batch, builder};
use alluvion_runtime::Runtime;
use alluvion_storage::{
    Bucket, Scratch,
    l1::{Extent, FileBuilder, Origin},
};
use metrics::counter;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Jobs, Steps,
    l1_file::{self, Feed},
};
use inputs::Piece;

pub use inputs::RewriteInputs;

const STEPS: Steps = Steps {
    registered: "rewrite-registered",
    uploaded: "rewrite-uploaded",
    committed: "rewrite-swapped",
};

/// Consecutive extents of one partition, to become one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    pub inputs: Vec<Extent>,
    pub merges: u8,
}

impl Rewrite {
    pub fn size(&self) -> u64 {
        self.inputs.iter().map(|extent| extent.size).sum()
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.inputs[0].base_offset..self.inputs[self.inputs.len() - 1].end_offset
    }

    fn origin(&self) -> Origin {
        let widen = |(first, last): (i64, i64), it: &Extent| {
            (first.min(it.appended_ms.0), last.max(it.appended_ms.1))
        };
        Origin {
            partition: self.inputs[0].partition,
            base_offset: self.offsets().start,
            appended_ms: self.inputs.iter().fold((i64::MAX, i64::MIN), widen),
            merges: self.merges,
        }
    }
}

/// Decides what becomes of the batches. It sees them in order.
pub trait Filter: Send + 'static {
    /// Whether it may leave records out.
    const DROPS_RECORDS: bool;

    fn batch(&mut self, batch: &Batch<'_>, builder: &mut FileBuilder) -> io::Result<()> {
        builder.push(batch);
        Ok(())
    }

    fn lost(&mut self, offsets: Range<Offset>, _: &mut FileBuilder) -> io::Result<()> {
        Err(io::Error::other(format!("the copy of offsets {offsets:?} is damaged")))
    }

    /// The abort markers that it has left out since the last call.
    fn take_forgotten(&mut self) -> Vec<Offset> {
        Vec::new()
    }
}

pub(crate) struct Verbatim;

impl Filter for Verbatim {
    const DROPS_RECORDS: bool = false;
}

/// Puts `bytes`, a batch that we have just built, in a place in the log.
pub fn push_built(
    builder: &mut FileBuilder,
    base_offset: Offset,
    leader_epoch: LeaderEpoch,
    bytes: &[u8],
) {
    let batch = Batch::first(bytes).expect("we have just built the batch");
    builder.push(&Batch { base_offset, leader_epoch, ..batch });
}

enum Step {
    Begin(Origin),
    Read(Extent),
    Copy(Piece),
    End(Offset),
}

pub(crate) struct Rewriting<F> {
    inputs: Arc<RewriteInputs>,
    steps: VecDeque<Step>,
    pub filter: F,
    leader_epoch: LeaderEpoch,
    /// For each rewrite that has ended.
    pub forgotten: Vec<Vec<Offset>>,
}

impl<F> Rewriting<F> {
    pub fn new(inputs: Arc<RewriteInputs>, rewrites: &[Rewrite], filter: F) -> Self {
        let steps = rewrites.iter().flat_map(|rewrite| {
            let reads = rewrite.inputs.iter().copied().map(Step::Read);
            [Step::Begin(rewrite.origin())]
                .into_iter()
                .chain(reads)
                .chain([Step::End(rewrite.offsets().end)])
        });
        let steps = steps.collect();
        Self { inputs, steps, filter, leader_epoch: LeaderEpoch(-1), forgotten: Vec::new() }
    }
}

impl<F: Filter> Feed for Rewriting<F> {
    fn feed(&mut self, builder: &mut FileBuilder) -> io::Result<bool> {
        match self.steps.pop_front() {
            None => return Ok(false),
            Some(Step::Begin(origin)) => builder.begin(origin),
            Some(Step::Read(extent)) => {
                let pieces = self.inputs.pieces(&extent)?;
                pieces.into_iter().rev().for_each(|piece| self.steps.push_front(Step::Copy(piece)));
            }
            Some(Step::Copy(piece)) => match self.inputs.read(&piece)? {
                Some(bytes) => Batch::all(&bytes).try_for_each(|batch| {
                    self.leader_epoch = batch.leader_epoch;
                    self.filter.batch(&batch, builder)
                })?,
                None => self.filter.lost(piece.offsets, builder)?,
            },
            Some(Step::End(end)) => {
                // A consumer gets past an extent only by a batch that reaches its end.
                if builder.end_offset() < Some(end) {
                    push_built(builder, Offset(end.0 - 1), self.leader_epoch, &builder::gap(1));
                }
                self.forgotten.push(self.filter.take_forgotten());
            }
        }
        Ok(true)
    }
}

#[derive(Clone)]
pub struct Rewriter {
    pub runtime: Runtime,
    pub bucket: Arc<Bucket>,
    pub scratch: Arc<Scratch>,
    pub jobs: Jobs,
    /// Inputs that are larger go to disk.
    pub memory_bytes: usize,
}

impl Rewriter {
    /// All `rewrites` are of one shard, and in `inputs`. Returns whether each was swapped in, which it is
    /// not if its inputs have changed meanwhile.
    pub async fn run<F: Filter>(
        &self,
        inputs: Arc<RewriteInputs>,
        rewrites: &[Rewrite],
        filter: F,
    ) -> Result<(F, Vec<bool>), Error> {
        let mut job = self.jobs.begin(rewrites[0].inputs[0].file.shard, STEPS);
        let (file, size) = (job.register(1).await?[0], rewrites.iter().map(Rewrite::size).sum());
        let (feed, mut used) = (Rewriting::new(inputs, rewrites, filter), None);
        let uploaded = l1_file::upload(&job, file, feed, size, rewrites.len(), usize::MAX).await;
        let swap = uploaded.map(|(feed, outputs)| {
            used = Some(feed.filter);
            counter!("alluvion_rewritten_bytes_total")
                .increment(outputs.iter().map(|it| it.size).sum());
            let replace = |((rewrite, output), forgets): ((&Rewrite, _), _)| {
                let inputs = rewrite.inputs.iter().map(|it| (it.end_offset, it.file)).collect();
                Replacement { inputs, output, drops_records: F::DROPS_RECORDS, forgets }
            };
            let replacements =
                rewrites.iter().zip(outputs).zip(feed.forgotten).map(replace).collect();
            move |returns| Command::Swap { file, replacements, returns }
        });
        let swapped = job.commit(swap).await?;
        Ok((used.expect("a job that commits has uploaded"), swapped))
    }
}
