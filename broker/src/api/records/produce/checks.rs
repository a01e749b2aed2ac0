//! All that one batch must pass, and wait for, before it is admitted.

use std::hash::{DefaultHasher, Hash, Hasher};

use alluvion_config::{Stage, StorageMode, TopicConfig, Validation};
use alluvion_partition::{AppendError, Partition};
use alluvion_protocol::{
    LeaderEpoch, TopicId,
    recompress::recompress,
    records::{MAX_PLAIN_BYTES, RecordError},
    schema::Prefix,
    validate::{BatchError, Rules, ValidBatch, validate, validate_with},
};
use alluvion_registry::Validator;
use alluvion_runtime::Work;
use tokio::time::Duration;

use super::{Checked, Refusal};
use crate::api::prelude::*;

/// A batch that decompresses to more is validated off the request threads, one such at a time.
const QUICK_PLAIN_BYTES: u64 = 4 << 20;
const AWAIT_MEMORY_FOR: Duration = Duration::from_secs(2);
/// How long a batch that must go inline waits for the reconciler to make room.
const AWAIT_ROUND_FOR: Duration = Duration::from_secs(5);
const MAX_TURNED_AWAY: usize = 10_000;

type Served = (Arc<Partition>, LeaderEpoch);

pub(super) async fn check(
    context: &Context,
    topic: TopicRef<'_>,
    index: i32,
    records: Bytes,
    began: Instant,
) -> Result<Checked, Refusal> {
    let (broker, session, sent_bytes) = (&context.broker, &context.session, records.len());
    let (led, config) = route(context, topic, index, sent_bytes)?;
    if led.0.is_internal() {
        return Err(InvalidTopicException.into());
    }

    let mut batch = prepare(context, led.0.id.topic, config, records.clone()).await;
    if let Err(BatchError::Schema(..)) = batch {
        // This broker may not have heard of the schema yet.
        if broker.controller.refresh().await.is_err() {
            session.order.bar(led.0.group.id);
            return Err(AppendError::Backlog.into());
        }
        batch = prepare(context, led.0.id.topic, config, records).await;
    }
    let mut batch = batch.map_err(|error| Refusal::of_batch(error, &led.0))?;
    if let Some(growth @ 1..) = batch.bytes.len().checked_sub(sent_bytes) {
        // Not for ever, since this very request may be what fills the pool.
        let Ok(memory) = timeout(AWAIT_MEMORY_FOR, broker.budget.requests.reserve(growth)).await
        else {
            session.order.bar(led.0.group.id);
            return Err(AppendError::Backlog.into());
        };
        batch.bytes = memory.attach(batch.bytes);
    }
    while config.mode == StorageMode::Replicated && !led.0.has_inline_room(batch.bytes.len()) {
        if began.elapsed() >= AWAIT_ROUND_FOR {
            session.order.bar(led.0.group.id);
            return Err(AppendError::Backlog.into());
        }
        tokio::time::sleep(AWAIT_ROUND_FOR / 500).await;
    }
    Ok((led, batch, config.mode))
}

/// A producer retries the first of these errors, so it can wait for a promotion.
fn check_writable(config: &TopicConfig) -> Result<(), Failure> {
    match config.mirrored {
        Some(Stage::Copying | Stage::Sealed) => Err(Failure::new(
            NotEnoughReplicas,
            "the topic is a mirror until `alluvion mirror promote`",
        )),
        Some(Stage::Borrowed) => Err(Failure::new(
            InvalidTopicException,
            "the topic is read from another cluster's bucket",
        )),
        None => Ok(()),
    }
}

fn route(
    context: &Context,
    topic: TopicRef<'_>,
    index: i32,
    size: usize,
) -> Result<(Served, TopicConfig), Refusal> {
    let (broker, session) = (&context.broker, &context.session);
    let zone = context.zone();
    context.count_crossing(zone.as_deref(), "produce", size);
    let located = broker.locate(topic, index).and_then(|(group, topic)| {
        let config = broker.controller.image().config(topic.id).copied();
        let config = config.ok_or(UnknownTopicOrPartition)?;
        let served = broker.served(group, ANY_EPOCH, context.is_in(zone.as_deref()))?;
        Ok((served, config))
    });
    let located = located
        .map_err(Failure::from)
        .and_then(|(served, config)| check_writable(&config).map(|()| (served, config)));
    // A batch that is turned away will be sent again. If the partition then comes here, later
    // batches that are already on their way must not overtake it.
    let mut hasher = DefaultHasher::new();
    (topic, index).hash(&mut hasher);
    let mut turned_away = session.turned_away.lock();
    if located.is_err()
        && turned_away.insert(hasher.finish())
        && turned_away.len() > MAX_TURNED_AWAY
    {
        session.order.close();
    }
    let (led, config) = located?;
    if turned_away.contains(&hasher.finish()) {
        session.order.bar(led.0.group.id);
        return Err(AppendError::AfterFailure.into());
    }
    Ok((led, config))
}

/// Validates a batch, and brings it into the topic's codec.
async fn prepare(
    context: &Context,
    topic: TopicId,
    config: TopicConfig,
    records: Bytes,
) -> Result<ValidBatch, BatchError> {
    let broker = &context.broker;
    let rules = Rules {
        needs_keys: config.compacts,
        max_batch_bytes: config.max_message_bytes,
        max_plain_bytes: QUICK_PLAIN_BYTES,
        max_record_bytes: config.max_record_bytes,
        allow_zstd: context.version >= 7,
        append_time: config.append_time,
        now_ms: broker.clock.now_ms(),
        max_before_ms: config.timestamp_before_max_ms,
        max_after_ms: config.timestamp_after_max_ms,
    };
    let schemas = (config.validation != Validation::None).then(|| {
        let name =
            broker.controller.image().topics.get(&topic).map(|it| it.descriptor.name.clone());
        (broker.registry.clone(), name.unwrap_or_default())
    });
    let prepare = move |rules: Rules| {
        let reads_records = config.validation == Validation::Record;
        let batch = match schemas
            .as_ref()
            .map(|(registry, topic)| Validator::new(registry.decoder(), topic, reads_records))
        {
            None => validate(&records, &rules),
            Some(mut it) if reads_records => {
                validate_with::<Vec<u8>>(&records, &rules, |record| it.check(record))
            }
            Some(mut it) => validate_with::<Prefix>(&records, &rules, |record| it.check(record)),
        }?;
        let Some((codec, level)) = config.compression else { return Ok(batch) };
        recompress(batch, codec, level, &rules)
    };
    // Compressing and decoding can be slow at any size.
    let first = prepare.clone();
    let first_try = match config.compression.is_some() || config.validation == Validation::Record {
        true => broker.runtime.blocking_as(Work::Request, move || first(rules)).await,
        false => first(rules),
    };
    match first_try {
        Err(BatchError::Record(RecordError::TooLarge(_))) => {
            let _turn = broker.state.large_batches.lock().await;
            let rules = Rules { max_plain_bytes: MAX_PLAIN_BYTES, ..rules };
            broker.runtime.blocking_as(Work::Request, move || prepare(rules)).await
        }
        result => result,
    }
}
