//! Builds an L1 file from a round's runs and its staged L0 objects.

use std::{collections::VecDeque, io, sync::Arc};

use alluvion_maintenance::l1_file::Feed;
use alluvion_metadata::partition::{Contents, Run};
use alluvion_protocol::batch::{Batch, BatchInfo};
use alluvion_storage::l1::{FileBuilder, Origin};

use crate::{inputs::RoundInputs, plan::File};

pub(crate) struct Runs {
    inputs: Arc<RoundInputs>,
    /// A run that begins an extent has that extent's origin.
    runs: VecDeque<(Option<Origin>, Arc<Run>)>,
    buffer: Vec<u8>,
}

impl Runs {
    pub fn new(inputs: Arc<RoundInputs>, file: &File) -> Self {
        let runs = file.stretches.iter().flat_map(|stretch| {
            let times = || stretch.runs.iter().map(|run| run.appended_at_ms);
            let mut origin = Some(Origin {
                partition: stretch.partition,
                base_offset: stretch.runs[0].base_offset(),
                appended_ms: (times().fold(i64::MAX, i64::min), times().fold(i64::MIN, i64::max)),
                merges: 0,
            });
            stretch.runs.iter().map(move |run| (origin.take(), run.clone()))
        });
        Self { inputs, runs: runs.collect(), buffer: Vec::new() }
    }
}

impl Feed for Runs {
    fn feed(&mut self, builder: &mut FileBuilder) -> io::Result<bool> {
        let Some((origin, run)) = self.runs.pop_front() else { return Ok(false) };
        origin.inspect(|origin| builder.begin(*origin));
        let (start, end) =
            (run.batches[0].range().start, run.batches[run.batches.len() - 1].range().end);
        let contents = run.contents();
        let bytes = match &contents {
            Contents::L0(object) => self.inputs.read(object.id, start..end, &mut self.buffer)?,
            Contents::Inline(bytes) => &bytes[start..end],
        };
        for placed in &run.batches {
            let batch =
                Batch::first(&bytes[placed.range().start - start..placed.range().end - start]);
            // L0 is deleted on the strength of this copy, and it has been through a local disk.
            let header = BatchInfo { transaction: None, ..placed.info };
            let batch = batch.filter(|batch| batch.info == header && batch.crc_matches());
            let batch = batch
                .ok_or_else(|| io::Error::other("the staged copy of an L0 object is damaged"))?;
            let (base_offset, leader_epoch) = (placed.base_offset, run.leader_epoch);
            builder.push(&Batch { base_offset, leader_epoch, ..batch });
        }
        Ok(true)
    }
}
