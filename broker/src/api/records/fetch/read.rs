//! Reading a fetch's partitions side by side, within the size of its reply.

use alluvion_partition::{Partition, ReadError};
use alluvion_protocol::Offset;
use alluvion_runtime::Reservation;
use alluvion_storage::{Gather, Urgency};
use futures::future::join_all;
use metrics::histogram;

use super::{READ_COMMITTED, Target};
use crate::api::prelude::*;

/// A read from the store may outlast `max_wait_ms`, but not the client's own timeout.
const READ_TIMEOUT: Duration = Duration::from_secs(8);
const MIN_REPLY_BYTES: usize = 1 << 20;
/// A consumer that is given this much at once is replaying, and need not wait for every partition.
const BULK_BYTES: usize = 512 << 10;
/// It still does this often. So none is starved by those that are cached, and an error from the store
/// is seen.
const THOROUGH_EVERY: Duration = Duration::from_secs(1);

/// What the reads of one pass over a fetch's partitions share.
#[derive(Clone, Copy)]
struct Pass {
    urgency: Urgency,
    committed: bool,
    deadline: Instant,
}

/// A partition with records to read.
struct Wanted<'a> {
    target: &'a mut Target,
    partition: Arc<Partition>,
    end: Offset,
    max_bytes: usize,
}

/// Returns the reply's memory, and whether records that were already there have been left.
pub(super) async fn read(
    context: &Context,
    request: &FetchRequest,
    allowance: usize,
    targets: &mut [Target],
) -> (Option<Reservation>, bool) {
    let (broker, began) = (&context.broker, Instant::now());
    let committed = request.isolation_level == READ_COMMITTED;
    let wanted = targets.iter_mut().filter_map(|target| {
        let (partition, end, bytes) = target.unread(committed)?;
        Some(Wanted { max_bytes: bytes.min(target.max_bytes), target, partition, end })
    });
    let mut wanted: Vec<_> = wanted.collect();
    if wanted.is_empty() {
        return (None, false);
    }
    let limit = allowance.min(request.max_bytes.max(0) as usize);
    let (limit, mut memory) =
        broker.reserve_reply(limit.min(wanted.iter().map(|it| it.max_bytes).sum())).await;
    let is_hasty = Instant::now() < context.session.pace.lock().hasty_until;
    let hasty = [Urgency::IfCached, Urgency::Optional].into_iter().filter(|_| is_hasty);
    let mut taken = 0;
    for urgency in hasty.chain([Urgency::Needed]) {
        let pass = Pass { urgency, committed, deadline: began + READ_TIMEOUT };
        taken = read_all(&mut wanted, limit, pass).await;
        if urgency == Urgency::Needed && taken >= BULK_BYTES {
            context.session.pace.lock().hasty_until = Instant::now() + THOROUGH_EVERY;
        }
        if taken > 0 || wanted.iter().any(|it| it.target.has_news()) {
            break;
        }
    }
    memory.shrink_to(taken);
    histogram!("alluvion_read_seconds").record(began.elapsed());
    (Some(memory), wanted.iter().any(|it| it.target.next < it.end && !it.target.is_gap))
}

impl Broker {
    /// Returns how many of the `wanted` bytes a reply may have, and the memory for them.
    pub(crate) async fn reserve_reply(&self, wanted: usize) -> (usize, Reservation) {
        // Half of what is free, so that slow consumers leave room for the others.
        let free = self.budget.replies.capacity_bytes() - self.budget.replies.used_bytes();
        let limit = self
            .controller
            .settings()
            .fetch_max_bytes
            .min((free / 2).max(MIN_REPLY_BYTES))
            .min(wanted);
        (limit, self.budget.replies.reserve(limit).await)
    }
}

/// Reads in waves that each share out what is left of `limit`, and returns the bytes taken.
async fn read_all(mut rest: &mut [Wanted<'_>], limit: usize, pass: Pass) -> usize {
    let mut taken = 0;
    while !rest.is_empty() && (taken == 0 || taken < limit) {
        let (mut left, mut reads) = (limit - taken.min(limit), Vec::new());
        while (left > 0 || reads.is_empty())
            && let Some(wanted) = rest.split_off_first_mut()
        {
            let (share, is_first) = (left.min(wanted.max_bytes), taken == 0 && reads.is_empty());
            left -= share;
            let gather = Gather::new(wanted.target.offset, share, is_first);
            let urgency = pass.urgency.given_first(is_first);
            reads.push(read_one(wanted, gather, Pass { urgency, ..pass }));
        }
        taken += join_all(reads).await.into_iter().sum::<usize>();
    }
    taken
}

async fn read_one(
    Wanted { target, partition, end, .. }: &mut Wanted<'_>,
    mut gather: Gather,
    Pass { urgency, committed, deadline }: Pass,
) -> usize {
    let read = async {
        match committed {
            true => target.aborted = partition.reader.read_committed(&mut gather, urgency).await?,
            false => partition.reader.read(&mut gather, urgency).await?,
        }
        Ok::<_, ReadError>(())
    };
    let result = timeout_at(deadline, read).await;
    let has_only_skipped = gather.records.is_empty() && gather.next > target.offset;
    match result {
        Ok(Err(error)) => target.partition = Err(Failure::from(error).error),
        // With no record to move it on, the consumer would never get past these offsets.
        _ if has_only_skipped && (gather.next >= *end || result.is_err()) => {
            (target.records, target.next) = (partition.reader.gap_before(gather.next), gather.next);
            target.is_gap = true;
        }
        // Records are no use without their aborted transactions.
        Err(_) if gather.records.is_empty() || committed => {
            target.partition = Err(KafkaStorageError)
        }
        _ => (target.records, target.next) = (gather.records, gather.next),
    }
    target.records.len()
}
