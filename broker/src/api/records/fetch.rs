//! Fetch 4–18.

mod read;
mod response;

use alluvion_metadata::partition::Aborted;
use alluvion_partition::Partition;
use alluvion_protocol::{LeaderEpoch, NodeId, Offset, RaftGroupId, chunks::Chunks};
use futures::FutureExt;
use kafka_protocol::messages::fetch_request::FetchPartition;
use metrics::counter;
use tokio::{sync::Notify, time::sleep};

use crate::{
    api::{Frame, Reply, prelude::*, zones},
    fetch_sessions,
};
use response::respond;

pub(crate) const READ_COMMITTED: i8 = 1;
/// Given only an empty batch before its own deadline, kafka-go goes back to offset 1. After the
/// deadline it stays where it is. So such a reply waits out `max_wait_ms`, which that client has
/// rounded down, and this much more.
const GAP_DELAY: Duration = Duration::from_millis(5);

/// One partition of the request, as it stands at one try.
struct Target {
    group: Option<RaftGroupId>,
    partition: Result<Arc<Partition>, ResponseError>,
    offset: Offset,
    max_bytes: usize,
    diverging: Option<(LeaderEpoch, Offset)>,
    /// The replica in the consumer's rack, which it is to read from instead (KIP-392).
    nearer: Option<NodeId>,
    records: Chunks,
    aborted: Vec<Aborted>,
    /// The offset that the read came to.
    next: Offset,
    /// Whether `records` is just an empty batch, which takes the consumer to `next`.
    is_gap: bool,
}

impl Target {
    /// Whether the consumer is told something other than records.
    fn has_news(&self) -> bool {
        self.partition.is_err() || self.diverging.is_some() || self.nearer.is_some()
    }
    /// The partition, if it has records to read, with their end and a bound on their size.
    fn unread(&self, committed: bool) -> Option<(Arc<Partition>, Offset, usize)> {
        let partition = self.partition.as_ref().ok().filter(|_| !self.has_news())?;
        let bounds = partition.bounds();
        let end = if committed { bounds.stable } else { bounds.end };
        (self.next < end)
            .then(|| (partition.clone(), end, partition.bytes_from(self.next) as usize))
    }
}

async fn admit(context: Context, body: Bytes) -> anyhow::Result<Reply> {
    let mut request: FetchRequest = context.decode(body)?;
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    // Only in its turn does a small request become as large as its session.
    let reply = async move {
        fetch_sessions::merge_repeats(&mut request);
        let (broker, by_id) = (&context.broker, context.version >= 13);
        let begun =
            broker.state.fetch_sessions.lock().begin(&mut request, by_id, broker.runtime.random());
        match begun {
            Ok(()) => poll(&context, &request, deadline).await.map(Some),
            Err(error) => context.frame(FetchResponse::default().with_error_code(error.code())),
        }
    };
    Ok(reply.boxed())
}

async fn poll(
    context: &Context,
    request: &FetchRequest,
    mut deadline: Instant,
) -> anyhow::Result<Frame> {
    let zone =
        context.zone().or((!request.rack_id.is_empty()).then(|| request.rack_id.to_string()));
    let (changed, permit) = (Arc::new(Notify::new()), request.permit(context));
    loop {
        let asked = request.topics.iter().flat_map(|topic| {
            let name = TopicRef::of(context.version >= 13, &topic.topic, topic.topic_id);
            topic.partitions.iter().map(move |partition| (name, partition))
        });
        let mut targets = Vec::new();
        for (topic, asked) in asked.collect::<Vec<_>>() {
            let zone = zone.as_deref();
            let follows = context.is_in(zone) || may_follow(context, request, asked);
            let mut target = target(context, permit, topic, asked, &changed, zone, follows).await;
            // Only a client that names its rack is known to act on the answer.
            target.nearer.take_if(|_| request.rack_id.is_empty());
            targets.push(target);
        }
        // A client that is over its quota is told so at once, and gets no records.
        let (memory, left_some) = match context.fetch_allowance() {
            Some(allowance) => read::read(context, request, allowance, &mut targets).await,
            None => (None, true),
        };
        let bytes: usize = targets.iter().filter(|it| !it.is_gap).map(|it| it.records.len()).sum();
        let has_news = targets.iter().any(Target::has_news);
        let is_enough = bytes >= request.min_bytes.max(0) as usize || left_some;
        if is_enough || has_news || targets.is_empty() || Instant::now() >= deadline {
            if bytes == 0 && targets.iter().any(|target| target.is_gap) {
                sleep(GAP_DELAY).await;
            }
            counter!("alluvion_fetched_bytes_total").increment(bytes as u64);
            for target in targets.iter().filter(|it| !it.is_gap) {
                if let Ok(partition) = &target.partition {
                    context
                        .broker
                        .topic_traffic
                        .count_fetched(partition.id.topic, target.records.len());
                }
            }
            context.count_crossing(zone.as_deref(), "fetch", bytes);
            return Ok(Frame { bytes: respond(context, request, targets)?, memory });
        }
        drop((targets, memory));
        tokio::select! {
            biased;
            _ = timeout_at(deadline, changed.notified()) => {}
            () = context.session.order.closed() => deadline = Instant::now(),
        }
    }
}

/// Whether a follower answers a consumer from outside its zone, as Kafka's does. A leader change can leave
/// librdkafka at the old leader for good, and no error moves it. A consumer that names neither a rack nor an
/// epoch is refused, since nothing else would tell it of the new leader.
fn may_follow(context: &Context, request: &FetchRequest, asked: &FetchPartition) -> bool {
    context.version >= 11 && (asked.current_leader_epoch >= 0 || !request.rack_id.is_empty())
}

async fn target(
    context: &Context,
    permit: Permit,
    topic: TopicRef<'_>,
    asked: &FetchPartition,
    changed: &Arc<Notify>,
    zone: Option<&str>,
    follows: bool,
) -> Target {
    let group = permit.locate(context, topic, asked.partition).map(|(group, _)| group);
    let offset = Offset(asked.fetch_offset);
    let mut diverging = None;
    let partition = async {
        let epoch = asked.current_leader_epoch.max(ANY_EPOCH);
        let (partition, _) = context.broker.served(group?, epoch, follows)?;
        partition.watch(changed);
        let mut check = || {
            let (bounds, last_epoch) = (partition.bounds(), LeaderEpoch(asked.last_fetched_epoch));
            let end = partition.log().epoch_end(last_epoch);
            diverging = end.filter(|(epoch, end)| *epoch < last_epoch || *end < offset);
            let known_epoch = last_epoch.0 < 0 || end.is_some();
            known_epoch && diverging.is_none() && (bounds.start..=bounds.end).contains(&offset)
        };
        // Either answer makes a consumer give up its position, so it must not be a stale one.
        if !check() {
            partition.confirm().await.map_err(|_| NotLeaderOrFollower)?;
            if !check() && diverging.is_none() {
                return Err(OffsetOutOfRange);
            }
        }
        Ok(partition)
    };
    let (partition, max_bytes) = (partition.await, asked.partition_max_bytes.max(0) as usize);
    let broker = &context.broker;
    let leader = group.ok().filter(|_| zone.is_some() && !context.is_in(zone));
    let leader = leader.and_then(|group| broker.node.leader(group));
    let nearer = leader.map(|leader| zones::nearest(&broker.controller.image(), &leader, zone));
    Target {
        nearer: nearer.filter(|node| *node != broker.node.id),
        group: group.ok(),
        partition,
        offset,
        max_bytes,
        diverging,
        records: Chunks::default(),
        aborted: Vec::new(),
        next: offset,
        is_gap: false,
    }
}

impl PartitionRule for FetchRequest {
    fn permit(&self, _: &Context) -> Permit {
        Permit { whole: Ok(()), on_topics: Read }
    }
}

register!(Api::of::<FetchRequest>("Fetch", |context, body| admit(context, body).boxed()));
