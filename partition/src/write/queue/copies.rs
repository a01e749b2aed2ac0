//! A partition's side of write-behind: which inline runs are still to be copied, and pointing them at
//! their copy. That goes past the queue, since no batch has to wait for it.

use std::{ops::Range, sync::Arc, time::Duration};

use alluvion_metadata::partition::{Command, Run};
use alluvion_protocol::{LeaderEpoch, Offset, ProducerId};
use tokio::time::{Instant, sleep};

use super::{Queue, Upload};

/// A store that refuses at once is not sent every inline batch again and again.
pub(crate) const RETRY_AFTER: Duration = Duration::from_millis(500);

impl Queue {
    /// The inline runs that no upload under way has, and when the first of them came.
    pub(crate) fn uncopied(&self) -> Option<(Instant, Vec<Arc<Run>>)> {
        let copying = self.state.lock().copying.clone();
        let state = self.replica.machine.state.lock();
        let is_taken = |run: &Run| copying.iter().any(|it| it.contains(&run.base_offset()));
        let runs = state.log.runs.range(state.log.run_from(state.arrivals.first()?)..);
        let runs = Vec::from_iter(runs.filter(|run| run.is_inline() && !is_taken(run)).cloned());
        Some((state.arrivals.of(runs.first()?.base_offset())?, runs))
    }

    /// Whether a batch of this producer is inline before `end`.
    pub(crate) fn has_inline_of(&self, producer: ProducerId, end: Offset) -> bool {
        let state = self.replica.machine.state.lock();
        let (log, first) = (&state.log, state.arrivals.first().unwrap_or(end).min(end));
        let runs = log.runs.range(log.run_from(first)..log.run_from(end));
        let mut batches = runs.filter(|run| run.is_inline()).flat_map(|run| &run.batches);
        batches.any(|batch| batch.info.producer.is_some_and(|it| it.id == producer))
    }

    /// `upload` has the inline runs among `offsets`, at the positions in `runs`. If anything fails, they
    /// stay inline and are copied again.
    pub(crate) fn adopt_copy(
        self: &Arc<Self>,
        upload: Arc<Upload>,
        offsets: Range<Offset>,
        runs: Vec<(Offset, u32)>,
    ) {
        self.state.lock().copying.push(offsets.clone());
        let (this, epoch) = (self.clone(), self.replica.leader_epoch());
        self.runtime.spawn(async move {
            this.prepare(upload.id, epoch.unwrap_or(LeaderEpoch(-1))).await;
            let object = upload.ended().await;
            let is_adopted = match object {
                Some(object) => this.propose(&Command::Copied { object, runs }, None).await.is_ok(),
                None => false,
            };
            match is_adopted {
                true => this.runtime.step("write-copied"),
                false => sleep(RETRY_AFTER).await,
            }
            // Only a leader can adopt a copy, so until there is one a second copy would be of no use.
            let weak = Arc::downgrade(&this);
            drop(this);
            while object.is_some() && weak.upgrade().is_some_and(|it| !it.replica.has_leader()) {
                sleep(RETRY_AFTER).await;
            }
            weak.upgrade().inspect(|this| this.state.lock().copying.retain(|it| *it != offsets));
        });
    }

    /// Makes every inline run due again, whatever has become of its copy.
    pub(crate) fn forget_copies(&self) {
        self.state.lock().copying.clear();
    }
}
