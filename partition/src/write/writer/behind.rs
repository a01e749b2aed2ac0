//! Write-behind: inline batches ride along in the next L0 object, so that a restore finds them. Their
//! partition then points at the copy, and frees their memory.

use std::{sync::Arc, time::Duration};

use alluvion_config::StorageMode;
use alluvion_metadata::partition::{Contents, Run};
use alluvion_protocol::{PartitionId, ProducerId, RaftGroupId};
use alluvion_replication::{CallError, Returns, Rpc, Service};
use alluvion_storage::l0::Span;
use bytes::Bytes;
use futures::{StreamExt, stream};
use metrics::counter;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{Sealed, Writer};
use crate::Queue;

/// How often in an interval the partitions are looked at, while any has inline batches.
const LOOKS_PER_INTERVAL: u32 = 8;
/// However short the interval, an upload may take this long before write-behind counts as behind.
const MIN_UPLOAD_TIME: Duration = Duration::from_secs(1);
const AWAIT_COPY_FOR: Duration = Duration::from_secs(5);
const LEADERS_AT_ONCE: usize = 256;
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// For a partition's leader. Answered with true once none of the producer's batches so far is inline, or at
/// once if the leader has the topic in a mode that does not promise that.
#[derive(Serialize, Deserialize)]
pub(super) struct AwaitCopies(ProducerId, Returns<bool>);

impl Rpc for AwaitCopies {
    const SERVICE: Service = Service::Writer;
}

/// Whose inline batches an object takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Copies {
    /// Also those of partitions that have no leader, since their other disks may be gone.
    OfLeaders,
    /// At a stop, when the others may be stopping too and no leader be left.
    OfAll,
}

/// A partition's runs that are to be copied, and when the first of them came.
type Due = (Instant, Arc<Queue>, Vec<Arc<Run>>);

impl Writer {
    /// Oldest first. Cluster version 1 has no copies.
    pub(super) fn due(&self, copies: Copies) -> Vec<Due> {
        let mut queues = self.uncopied.queues();
        let is_ours = |Queue { replica, .. }: &Queue| {
            copies == Copies::OfAll || replica.leader_epoch().is_some() || !replica.has_leader()
        };
        queues.retain(|queue| is_ours(queue) && self.uploader.controller.is_at_version_2());
        let due = |queue: Arc<Queue>| queue.uncopied().map(|(since, runs)| (since, queue, runs));
        let mut due = Vec::from_iter(queues.into_iter().filter_map(due));
        due.sort_by_key(|(since, ..)| *since);
        due
    }

    fn window_bytes(&self) -> usize {
        self.uploader.controller.settings().window_bytes
    }

    /// The age of an inline batch past which write-behind is not keeping up.
    pub(super) fn max_inline_age(&self) -> Duration {
        self.write_behind + self.write_behind.max(MIN_UPLOAD_TIME)
    }

    pub fn copies_keep_up(&self) -> bool {
        self.uploader.controller.is_at_version_2() && self.uncopied.lag() <= self.max_inline_age()
    }

    /// Closes a window whenever inline batches have waited for nearly an interval, or would fill one.
    pub(super) async fn write_behind(self: Arc<Self>) {
        let pause = self.write_behind / LOOKS_PER_INTERVAL;
        loop {
            match self.uncopied.queues().is_empty() {
                true => self.uncopied.grown.notified().await,
                false => drop(timeout(pause, self.uncopied.grown.notified()).await),
            }
            while let due @ [(oldest, ..), ..] = &self.due(Copies::OfLeaders)[..] {
                let bytes: u64 = due.iter().flat_map(|(.., runs)| runs).map(|run| run.size()).sum();
                if oldest.elapsed() + pause < self.write_behind
                    && bytes < self.window_bytes() as u64
                {
                    break;
                }
                self.close_window();
            }
        }
    }

    /// Adds runs to an object whose batches end at `position`, up to a window's worth. Returns its new end.
    pub(super) fn add_copies(&self, sealed: &mut Sealed, due: Vec<Due>, mut position: u32) -> u32 {
        let full = position as usize + self.window_bytes();
        for (_, queue, runs) in due {
            let follows = |a: &Arc<Run>, b: &Arc<Run>| {
                (a.end_offset(), a.leader_epoch) == (b.base_offset(), b.leader_epoch)
            };
            for stretch in runs.chunk_by(follows) {
                let (first, mut places, mut batches) = (&stretch[0], Vec::new(), Vec::new());
                let (start, mut end) = (position, first.base_offset());
                for run in stretch {
                    let Contents::Inline(bytes) = run.contents() else { break };
                    if position as usize >= full {
                        break;
                    }
                    places.push((run.base_offset(), position));
                    sealed.batches.extend(run.batches.iter().map(|it| bytes.slice(it.range())));
                    batches.extend(run.batches.iter().map(|it| it.info));
                    (position, end) = (position + run.size() as u32, run.end_offset());
                }
                if places.is_empty() {
                    return position;
                }
                let (partition, leader_epoch) = (queue.replica.id, first.leader_epoch);
                sealed.spans.push(Span {
                    partition,
                    leader_epoch,
                    position: start,
                    batches,
                    follows_inline: true,
                });
                sealed.copies.insert(start, first.base_offset());
                queue.adopt_copy(sealed.upload.clone(), first.base_offset()..end, places);
            }
        }
        position
    }

    /// Has the leaders of these partitions put the producer's inline batches in the bucket. Returns whether
    /// all of them have.
    ///
    /// Each leader is asked, since its settings may differ from this broker's. But one that cannot be reached
    /// is waited for only if this broker's settings say that it may have such batches.
    pub async fn store_batches_of(
        &self,
        producer: ProducerId,
        partitions: Vec<PartitionId>,
    ) -> bool {
        let (controller, node) = (&self.uploader.controller, &self.uploader.node);
        let is_known = |id: &PartitionId| controller.partition(*id).is_some();
        if !partitions.iter().all(is_known) && controller.refresh().await.is_err() {
            return false;
        }
        let cluster = controller.image();
        let groups = partitions.into_iter().filter(|_| cluster.version >= 2).filter_map(|id| {
            let must_answer = match cluster.config(id.topic)?.mode {
                StorageMode::ObjectFirst => true,
                StorageMode::Object => cluster.may_have_inlined(id.topic),
                StorageMode::Replicated | StorageMode::Auto => false,
            };
            let group = cluster.partition_group(id)?;
            (must_answer || node.leader(group).is_some()).then_some((group, must_answer))
        });
        let ask = |(group, must_answer): (RaftGroupId, bool)| async move {
            let answer = node.ask_leader(group, move |to| AwaitCopies(producer, to)).await;
            answer.unwrap_or(!must_answer)
        };
        let answers =
            stream::iter(Vec::from_iter(groups)).map(ask).buffer_unordered(LEADERS_AT_ONCE);
        answers.all(std::future::ready).await
    }

    /// Closes the window for a commit that `is_waiting` for copies, and waits for that upload.
    async fn hurry(self: &Arc<Self>, is_waiting: impl Fn() -> bool) {
        if !is_waiting() {
            return;
        }
        let _turn = self.hurrying.acquire().await;
        let seal = || self.seal(&mut self.state.lock(), Copies::OfLeaders);
        if let Some(upload) = is_waiting().then(seal).flatten() {
            counter!("alluvion_commit_uploads_total").increment(1);
            upload.ended().await;
        }
    }

    pub(super) async fn answer(
        self: Arc<Self>,
        group: RaftGroupId,
        request: AwaitCopies,
    ) -> Result<Bytes, CallError> {
        let AwaitCopies(producer, returns) = request;
        self.uploader.node.group(group).ok_or(CallError::NoLeader)?.confirm().await?;
        let is_promised = |queue: &Arc<Queue>| {
            let mode =
                self.uploader.controller.image().config(queue.replica.id.topic).map(|it| it.mode);
            matches!(mode, Some(StorageMode::Object | StorageMode::ObjectFirst))
        };
        let Some(queue) = self.uncopied.get(group).filter(is_promised) else {
            return Ok(returns.with(&true));
        };
        let (end, changed) = (queue.replica.bounds().end, Arc::new(Notify::new()));
        let copied = async {
            while queue.has_inline_of(producer, end) {
                self.hurry(|| {
                    queue.uncopied().is_some_and(|(_, runs)| runs[0].base_offset() < end)
                })
                .await;
                queue.replica.watch(&changed);
                if queue.has_inline_of(producer, end) {
                    let _ = timeout(ASK_AGAIN_AFTER, changed.notified()).await;
                }
            }
        };
        Ok(returns.with(&timeout(AWAIT_COPY_FOR, copied).await.is_ok()))
    }
}
