//! Dead letters (KIP-1191): a record in another topic for each one that a share group has given up on. A
//! record counts as done only once its letter is written, so a letter may be written twice but is not lost.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use alluvion_config::TopicConfig;
use alluvion_coordinator::deliveries::{Cause, Dead};
use alluvion_protocol::{
    Offset, PartitionId, RaftGroupId,
    batch::{Batch, HEADER_BYTES},
    builder::BatchBuilder,
    compression::Codec,
    records::{MAX_PLAIN_BYTES, Record},
    schema::Side,
    validate::ValidBatch,
};
use alluvion_storage::{Gather, Urgency};
use bytes::Bytes;
use metrics::counter;
use tokio::time::sleep;

use super::{Request, ShareError, Shares, share::Share};
use crate::{Partition, Sender};

const LETTERS_AT_ONCE: usize = 2000;
const BATCH_BYTES: usize = 1 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The keys and values of some records, by offset.
type Contents = BTreeMap<i64, Record>;

fn size(record: &Record) -> usize {
    let headers = record
        .headers
        .iter()
        .map(|(name, value)| 10 + name.len() + value.as_ref().map_or(0, Vec::len));
    30 + headers.sum::<usize>()
        + record.key.iter().chain(&record.value).map(Vec::len).sum::<usize>()
}

impl Shares {
    pub(super) async fn write_dead_letters(
        &self,
        share: &Arc<Share>,
    ) -> Result<Infallible, ShareError> {
        loop {
            let dead = share.next_dead(LETTERS_AT_ONCE).await?;
            let group = &share.claim.group;
            let end = loop {
                let (to, config) = match self.destination(share) {
                    Ok(found) => found,
                    Err(reason) => {
                        let count: i64 =
                            dead.iter().map(|it| it.offsets.end - it.offsets.start).sum();
                        counter!("alluvion_dead_letters_total", "written" => "false")
                            .increment(count as u64);
                        let partition = self.controller.image().name_of(share.claim.partition);
                        let offsets = format!(
                            "{:?}",
                            Vec::from_iter(dead.iter().take(20).map(|it| &it.offsets))
                        );
                        tracing::error!(
                            group,
                            partition,
                            offsets,
                            reason,
                            "gave up on records without dead letters"
                        );
                        break i64::MAX;
                    }
                };
                match self.send_letters(share, &dead, to, config).await {
                    Ok(end) => break end,
                    Err(error) => tracing::warn!(group, error, "dead letters will be tried again"),
                }
                sleep(RETRY_AFTER).await;
            };
            let written = dead.into_iter().map(|it| it.offsets.start..it.offsets.end.min(end));
            share.finish(written.filter(|offsets| !offsets.is_empty()));
        }
    }

    fn destination(&self, share: &Share) -> Result<(RaftGroupId, TopicConfig), &'static str> {
        let cluster = self.controller.image();
        let name = cluster.group_config(&share.claim.group).dead_letter_topic();
        let name = name.ok_or("the group no longer has a topic for them")?;
        if cluster.live.dead_letter_prefix.as_ref().is_some_and(|prefix| !name.starts_with(prefix))
        {
            return Err(
                "their topic's name does not begin with errors.deadletterqueue.topic.name.prefix",
            );
        }
        let topic = cluster.topic(name).ok_or("their topic does not exist")?;
        let config = cluster.config(topic.descriptor.id).filter(|config| config.takes_dead_letters);
        let config =
            config.ok_or("their topic does not have errors.deadletterqueue.group.enable")?;
        if config.compacts {
            return Err("their topic is compacted, which would remove them");
        }
        Ok((topic.groups[share.claim.partition.index as usize % topic.groups.len()], *config))
    }

    /// Writes one batch of letters. Returns the offset before which all of `dead` now have theirs.
    async fn send_letters(
        &self,
        share: &Share,
        dead: &[Dead],
        to: RaftGroupId,
        config: TopicConfig,
    ) -> Result<i64, String> {
        let (cluster, max_bytes) =
            (self.controller.image(), config.max_message_bytes.min(BATCH_BYTES));
        let PartitionId { topic, index } = share.claim.partition;
        let topic = cluster.topics.get(&topic).map_or("", |it| &it.descriptor.name);
        let offsets =
            dead.iter().flat_map(|dead| dead.offsets.clone().map(move |offset| (offset, dead)));
        let offsets = BTreeMap::from_iter(offsets.take(LETTERS_AT_ONCE));
        let (mut contents, read_end) =
            match cluster.group_config(&share.claim.group).copies_dead_records() {
                true => read(&share.partition, &offsets).await?,
                false => (Contents::new(), i64::MAX),
            };
        let (mut builder, mut end) = (BatchBuilder::default(), 0);
        for (offset, dead) in offsets.range(..read_end) {
            let message = match dead.cause {
                Cause::Rejected => "A member of the group rejected the record.",
                Cause::DeliveredTooOften => "The record reached the group's limit on deliveries.",
            };
            let headers = [
                ("topic", topic.to_owned()),
                ("partition", index.to_string()),
                ("offset", offset.to_string()),
                ("group", share.claim.group.clone()),
                ("delivery.count", dead.deliveries.to_string()),
                ("message", message.to_owned()),
            ];
            let headers = headers.map(|(name, value)| {
                (format!("__dlq.errors.{name}").into_bytes(), Some(value.into_bytes()))
            });
            let (timestamp, content) =
                (self.clock.now_ms(), contents.remove(offset).unwrap_or_default());
            let mut letter = Record { timestamp, ..content };
            // Without these, its key and its value could not be decoded.
            letter
                .headers
                .retain(|(name, _)| [Side::Key, Side::Value].iter().any(|it| name == it.header()));
            let copied = letter.headers.len();
            letter.headers.extend(headers);
            // A record that is too large for the topic is only pointed to.
            if HEADER_BYTES + size(&letter) > config.max_message_bytes {
                (letter.key, letter.value) = (None, None);
                letter.headers.drain(..copied);
            }
            if builder.count() > 0 && builder.size() + size(&letter) > max_bytes {
                break;
            }
            builder.push(&letter);
            end = offset + 1;
        }
        let (count, batch) = (builder.count() as u64, builder.finish(Codec::None, None));
        match self.node.ask_leader(to, |returns| Request::Append(batch, returns)).await {
            Ok(true) => {
                counter!("alluvion_dead_letters_total", "written" => "true").increment(count)
            }
            Ok(false) => return Err("their partition did not take them".to_owned()),
            Err(error) => return Err(error.to_string()),
        }
        Ok(end)
    }

    pub(super) async fn append(&self, partition: &Partition, bytes: Bytes) -> Option<()> {
        let (info, memory) =
            (Batch::first(&bytes)?.info, Arc::new(self.requests.reserve(bytes.len()).await));
        let (epoch, mode) =
            (partition.leader_epoch()?, self.controller.image().config(partition.id.topic)?.mode);
        let sender = Sender {
            order: Arc::default(),
            memory,
            client: 0,
            needs_relief: false,
            has_one_batch: true,
        };
        let (_, appended) =
            self.writer.append(&partition.queue, epoch, ValidBatch { bytes, info }, mode, &sender);
        appended.await.ok().map(drop)
    }
}

/// Reads the first few of these records. Also returns the offset before which the others do not exist.
async fn read(
    partition: &Partition,
    offsets: &BTreeMap<i64, &Dead>,
) -> Result<(Contents, i64), String> {
    let (first, last) =
        offsets.keys().next().zip(offsets.keys().next_back()).ok_or("there are none")?;
    let (start, mut contents) = (partition.bounds().start, Contents::new());
    if *first < start.0 {
        return Ok((contents, start.0));
    }
    let mut gather = Gather::new(Offset(*first), BATCH_BYTES, true);
    gather.before = Offset(last + 1);
    partition.reader.read(&mut gather, Urgency::Needed).await.map_err(|error| error.to_string())?;
    let (mut end, mut bytes) = (gather.next.0, 0);
    for batch in Batch::all(&gather.records.to_vec()) {
        let scanned = batch.scan(MAX_PLAIN_BYTES, |record: Record| match record.offset.0 {
            offset if !offsets.contains_key(&offset) => {}
            offset if bytes > BATCH_BYTES => end = end.min(offset),
            offset => {
                bytes += size(&record);
                contents.insert(offset, record);
            }
        });
        scanned.map_err(|error| error.to_string())?;
    }
    Some((contents, end))
        .filter(|_| end > *first)
        .ok_or("the records could not be read yet".to_owned())
}
