//! Builds an L1 file from a round's runs and its staged L0 objects.

use std::{collections::VecDeque, io, sync::Arc};

use alluvion_maintenance::l1_file::Feed;
use alluvion_metadata::partition::{Contents, Run};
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
        let contents = run.contents();
        let bytes = match &contents {
            Contents::L0(object) => self.inputs.read(object.id, run.range(), &mut self.buffer)?,
            Contents::Inline(bytes) => &bytes[run.range()],
        };
        // L0 is deleted on the strength of this copy, and it has been through a local disk.
        for batch in run.checked(bytes) {
            builder.push(
                &batch.ok_or_else(|| {
                    io::Error::other("the staged copy of an L0 object is damaged")
                })?,
            );
        }
        Ok(true)
    }
}
