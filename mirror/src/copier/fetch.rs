//! Asks the source's brokers for a round's records.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alluvion_protocol::{Offset, PartitionId};
use anyhow::Context;
use kafka_protocol::{
    ResponseError::OffsetOutOfRange,
    messages::{FetchRequest, fetch_request::FetchTopic},
};
use tokio::time::Instant;

use super::{Copier, State, cursor::Fault};
use crate::{
    kafka::{Bound, Kafka, text},
    mirror::stop,
    topics::{MADE_AGAIN, is_same_source},
};

/// A broker of the source that has failed is left alone for so long, so that it does not slow the others.
const AVOID_FOR: Duration = Duration::from_secs(3);

impl Copier<'_> {
    /// Fetches from each broker in turn, until it has about `limit` bytes. Returns whether it has.
    pub(super) async fn gather(
        &self,
        kafka: &mut Kafka,
        state: &mut State,
        limit: usize,
    ) -> anyhow::Result<bool> {
        let (mut brokers, mut left) = (Vec::new(), limit);
        for lead in state.in_turn().into_iter().filter_map(|id| state.cursors[&id].lead) {
            brokers.extend((!brokers.contains(&lead.broker)).then_some(lead.broker));
        }
        state.failed.retain(|broker, _| brokers.contains(broker));
        brokers.retain(|it| state.failed.get(it).is_none_or(|(at, _)| at.elapsed() >= AVOID_FOR));
        for broker in brokers {
            loop {
                match self.fetch_from(kafka, state, broker, left).await {
                    Ok((bytes, has_more)) => {
                        state.failed.remove(&broker);
                        left = left.saturating_sub(bytes);
                        if left <= limit / 4 {
                            return Ok(true);
                        }
                        if has_more {
                            continue;
                        }
                    }
                    Err(error) => {
                        state.failed.insert(
                            broker,
                            (Instant::now(), format!("broker {broker} of the source: {error:#}")),
                        );
                        state.looked_up = None;
                    }
                }
                break;
            }
        }
        Ok(false)
    }

    /// Returns the bytes that it has taken, and whether to ask again at once. The first partitions that have
    /// records fill a reply, so a backlog comes in large extents.
    async fn fetch_from(
        &self,
        kafka: &mut Kafka,
        state: &mut State,
        broker: i32,
        max_bytes: usize,
    ) -> anyhow::Result<(usize, bool)> {
        let (mut topics, mut asked) = (Vec::<FetchTopic>::new(), BTreeMap::new());
        for id in state.in_turn() {
            let cursor = &state.cursors[&id];
            let Some(lead) = cursor.lead.filter(|it| it.broker == broker) else { continue };
            let partition = cursor.request(lead).with_partition_max_bytes(max_bytes as i32);
            match topics.last_mut().filter(|it| it.topic.as_str() == cursor.name.0) {
                Some(topic) => topic.partitions.push(partition),
                None => topics.push(
                    FetchTopic::default()
                        .with_topic(text(&cursor.name.0).into())
                        .with_partitions(vec![partition]),
                ),
            }
            asked.insert(cursor.name.clone(), (id, lead));
        }
        let mut memory = self.requests.reserve(max_bytes).await;
        let request = FetchRequest::default().with_max_bytes(max_bytes as i32).with_topics(topics);
        let response = kafka.call(Some(broker), 12, &request).await?;
        alluvion_client::check(response.error_code, None)?;
        let answers = response.responses.into_iter().flat_map(|topic| {
            topic
                .partitions
                .into_iter()
                .map(move |it| ((topic.topic.to_string(), it.partition_index), it))
        });
        let answers = Vec::from_iter(
            answers.filter_map(|(name, data)| Some((*asked.get(&name)?, name, data))),
        );
        let size =
            answers.iter().map(|(.., data)| data.records.as_ref().map_or(0, |it| it.len())).sum();
        memory.shrink_to(size);
        let memory = Arc::new(memory);

        let outside =
            answers.iter().filter(|(.., data)| data.error_code == OffsetOutOfRange.code());
        let outside =
            BTreeMap::from_iter(outside.map(|((_, lead), name, _)| (name.clone(), *lead)));
        let (starts, ends) = (
            kafka.bounds(&outside, Bound::Start).await?,
            kafka.bounds(&outside, Bound::End).await?,
        );
        // A fetch names its topics. Only if they are still the same afterwards was it of the same topics.
        let names = BTreeSet::from_iter(
            answers
                .iter()
                .filter(|((id, _), _, data)| state.cursors[id].has_news(data))
                .map(|(_, name, _)| name.0.as_str()),
        );
        let layout = match names.is_empty() {
            true => Default::default(),
            false => kafka.layout(Some(broker), Some(names.into_iter().collect())).await?,
        };

        let (now_ms, mut has_moved) = (self.importer.clock.now_ms(), false);
        for ((id, _), name, data) in answers {
            let cursor = state.cursors.get_mut(&id).context("a partition has gone")?;
            let (before, bounds) =
                (cursor.position(), starts.get(&name).copied().zip(ends.get(&name).copied()));
            let taken = match layout.topics.get(&name.0).filter(|_| cursor.has_news(&data)) {
                Some((source, _)) if !is_same_source(source, &cursor.source) => {
                    Err(Fault::Stop(MADE_AGAIN.to_owned()))
                }
                None if cursor.has_news(&data) => {
                    Err(Fault::Retry("the source does not show it".to_owned()))
                }
                _ => cursor.read(&data, bounds, &memory),
            };
            let stable = Offset(data.last_stable_offset);
            let taken = async {
                let batches = taken?;
                cursor.check_tombstones(self.importer, &batches, now_ms).await?;
                cursor
                    .take((kafka, self.importer), batches, stable, now_ms, &mut state.stretches)
                    .await
            };
            let taken = taken.await;
            if cursor.position() > before {
                (state.last, has_moved) = (id, true);
            }
            cursor.trouble = match taken {
                Ok(()) => None,
                Err(Fault::Retry(reason)) => Some(reason),
                Err(Fault::Stop(cause)) => {
                    stop(
                        &self.importer.controller,
                        id.topic,
                        (cause != MADE_AGAIN).then_some(id.index),
                        &cause,
                    )
                    .await?;
                    Some(cause)
                }
            };
            if cursor.trouble.is_some() {
                (cursor.lead, state.looked_up) = (None, None);
            }
        }
        // Those that did not fit the reply are next.
        let is_behind = asked
            .values()
            .any(|(id, _)| state.cursors[id].lead.is_some() && state.cursors[id].lag() > 0);
        Ok((size, has_moved && is_behind))
    }
}

impl State {
    /// All partitions, beginning after the one that last gave records.
    fn in_turn(&self) -> Vec<PartitionId> {
        let mut ids = Vec::from_iter(self.cursors.keys().copied());
        let first = ids.partition_point(|id| *id <= self.last);
        ids.rotate_left(first);
        ids
    }
}
