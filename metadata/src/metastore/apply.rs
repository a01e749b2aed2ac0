//! The metastore's rules. A file goes from registered to live to dead, or straight to dead.

use std::io;

use alluvion_protocol::{Offset, PartitionId, TopicId, envelope};
use alluvion_storage::l1::{Extent, L1Id};
use bytes::Bytes;

use super::{AbortedPage, Carried, Command, FileState, Head, Key, Tip, Transaction};
use crate::partition::Aborted;

const ABORTED_PER_LOOKUP: usize = 256;

/// Keeps one entry's work small, however large the topic.
const KEYS_PER_DROP: usize = 2000;

impl Transaction<'_> {
    pub fn apply(&mut self, head: &mut Head, index: u64, command: Command) -> io::Result<Bytes> {
        let dead = |at_ms| FileState::Dead { index, at_ms };
        match command {
            Command::Register { incarnation, writer, count, now_ms } => {
                let first: u64 = self.get(Key::NextFile)?.unwrap_or(0);
                let numbers = first..first + u64::from(count);
                self.put(Key::NextFile, &numbers.end);
                let files: Vec<_> =
                    numbers.map(|number| L1Id { incarnation, shard: self.shard, number }).collect();
                files.iter().for_each(|file| {
                    self.set_file(*file, FileState::Registered { writer, at_ms: now_ms })
                });
                return Ok(envelope::encode(&files));
            }
            Command::Commit { file, extents, now_ms, forget_before_ms } => {
                let partitions: Vec<_> =
                    extents.iter().map(|(extent, ..)| extent.partition).collect();
                if let Some(FileState::Registered { .. }) = self.file(file)? {
                    let live = self.take_extents(extents, forget_before_ms)?;
                    self.set_file(file, live.unwrap_or(dead(now_ms)));
                }
                return Ok(envelope::encode(&self.tips(&partitions)?));
            }
            Command::Abandon { files, now_ms } => {
                for file in files {
                    if let Some(FileState::Registered { .. }) = self.file(file)? {
                        self.set_file(file, dead(now_ms));
                    }
                }
            }
            Command::Restarted { writer: new, now_ms } => {
                for (file, state) in
                    self.scan(Key::Unsettled(0), Key::Unsettled(u64::MAX), usize::MAX)?
                {
                    if matches!(state, FileState::Registered { writer, .. } if writer.node == new.node && writer != new)
                    {
                        self.set_file(file, dead(now_ms));
                    }
                }
            }
            Command::Purge(files) => {
                for file in files {
                    if let Some(FileState::Dead { .. }) = self.file(file)? {
                        self.delete(Key::Unsettled(file.number));
                    }
                }
            }
            Command::DropTopic { topic, now_ms } => {
                return Ok(envelope::encode(&self.drop_topic(topic, dead(now_ms))?));
            }
            Command::Start { partition, start, now_ms } => {
                return Ok(envelope::encode(&self.start_at(partition, start, dead(now_ms))?));
            }
            Command::Checkpointed(written) => {
                if head.checkpoints.extend(written) {
                    self.mark_checkpointed(head.checkpoints.index)?;
                }
            }
        }
        Ok(Bytes::new())
    }

    pub fn file(&self, file: L1Id) -> io::Result<Option<FileState>> {
        let live: Option<(L1Id, FileState)> = self.get(Key::File(file.number))?;
        let record = live.or(self.get(Key::Unsettled(file.number))?);
        Ok(record.filter(|(id, _)| *id == file).map(|(_, state)| state))
    }

    fn set_file(&mut self, file: L1Id, state: FileState) {
        let (live, unsettled) = (Key::File(file.number), Key::Unsettled(file.number));
        let (key, other) =
            if let FileState::Live { .. } = state { (live, unsettled) } else { (unsettled, live) };
        self.put(key, &(file, state));
        self.delete(other);
    }

    pub fn tips(&self, partitions: &[PartitionId]) -> io::Result<Vec<Tip>> {
        partitions.iter().map(|partition| self.tip(*partition)).collect()
    }

    pub fn tip(&self, partition: PartitionId) -> io::Result<Tip> {
        Ok(self.get(Key::Tip(partition))?.unwrap_or_default())
    }

    pub fn aborted(
        &self,
        partition: PartitionId,
        from: Offset,
        before: Offset,
    ) -> io::Result<AbortedPage> {
        let (first, last) =
            (Key::Aborted(partition, from), Key::Aborted(partition, Offset(i64::MAX)));
        let mut aborted: Vec<Aborted> = self.scan(first, last, ABORTED_PER_LOOKUP)?;
        let next = aborted.get(ABORTED_PER_LOOKUP - 1).filter(|last| last.stable < before);
        let next = next.map(|last| last.last + 1);
        aborted.retain(|aborted| aborted.first < before);
        Ok(AbortedPage { tip: self.tip(partition)?, aborted, next })
    }

    pub fn extents(
        &self,
        partition: PartitionId,
        from: Offset,
        limit: usize,
    ) -> io::Result<Vec<Extent>> {
        self.scan(Key::Extent(partition, from), Key::Extent(partition, Offset(i64::MAX)), limit)
    }

    pub fn extent_at_time(
        &self,
        partition: PartitionId,
        timestamp: i64,
        from: Offset,
    ) -> io::Result<Option<Extent>> {
        let indexed = self.scan::<Offset>(
            Key::Time(partition, timestamp),
            Key::Time(partition, i64::MAX),
            1,
        )?;
        let Some(mut from) = indexed.first().map(|indexed| from.max(*indexed)) else {
            return Ok(None);
        };
        // It is the first of these, unless the index points at records that have been deleted.
        while let Some(extent) = self.extents(partition, from, 1)?.pop() {
            if extent.max_timestamp >= timestamp {
                return Ok(Some(extent));
            }
            from = extent.end_offset;
        }
        Ok(None)
    }

    /// Takes each extent that continues its partition, in a topic that still exists. Returns the
    /// file's state if there was one.
    fn take_extents(
        &mut self,
        extents: Vec<(Extent, Carried, Vec<Aborted>)>,
        forget_before_ms: i64,
    ) -> io::Result<Option<FileState>> {
        let (mut taken, mut bytes) = (0, 0);
        for (extent, new, aborted) in extents {
            let partition = extent.partition;
            let tip: Tip = self.get(Key::Tip(partition))?.unwrap_or_default();
            if extent.base_offset != tip.next_offset
                || self.get::<()>(Key::Dropped(partition.topic))?.is_some()
            {
                continue;
            }
            let mut tip = Tip { next_offset: extent.end_offset, ..tip };
            if extent.end_offset > tip.trimmed_offset {
                aborted.iter().for_each(|it| self.put(Key::Aborted(partition, it.last), it));
                self.put(Key::Extent(partition, Offset(extent.end_offset.0 - 1)), &extent);
                if Some(extent.max_timestamp) > tip.max_timestamp {
                    self.put(Key::Time(partition, extent.max_timestamp), &extent.base_offset);
                    tip.max_timestamp = Some(extent.max_timestamp);
                }
                tip.bytes += extent.size;
                (taken, bytes) = (taken + 1, bytes + extent.size);
            }
            self.put(Key::Tip(partition), &tip);

            let mut carried: Carried = self.get(Key::Carried(partition))?.unwrap_or_default();
            carried.epochs = new.epochs;
            carried.producers.merge(new.producers);
            carried.producers.forget(forget_before_ms);
            new.sources.into_iter().for_each(|source| carried.add_source(source));
            self.put(Key::Carried(partition), &carried);
        }
        Ok((taken > 0).then_some(FileState::Live { extents: taken, bytes }))
    }

    /// Removes up to [`KEYS_PER_DROP`] extents, and returns them. A file dies with its last.
    fn remove_extents(
        &mut self,
        first: Key,
        last: Key,
        dead: FileState,
    ) -> io::Result<Vec<Extent>> {
        let remove = |stored: Bytes, this: &mut Self| {
            let extent: Extent = envelope::decode(&stored)?;
            let state = match this.file(extent.file)? {
                Some(FileState::Live { extents: extents @ 2.., bytes }) => {
                    FileState::Live { extents: extents - 1, bytes: bytes - extent.size }
                }
                _ => dead,
            };
            this.set_file(extent.file, state);
            Ok(extent)
        };
        self.drain(first, last, KEYS_PER_DROP)?
            .into_iter()
            .map(|stored| remove(stored, self))
            .collect()
    }

    fn start_at(
        &mut self,
        partition: PartitionId,
        start: Offset,
        dead: FileState,
    ) -> io::Result<Option<Tip>> {
        let mut tip: Tip = self.get(Key::Tip(partition))?.unwrap_or_default();
        if start.0 == 0 || self.get::<()>(Key::Dropped(partition.topic))?.is_some() {
            return Ok(Some(tip));
        }
        let removed = self.remove_extents(
            Key::Extent(partition, Offset(0)),
            Key::Extent(partition, Offset(start.0 - 1)),
            dead,
        )?;
        tip.trimmed_offset = tip.trimmed_offset.max(start);
        tip.bytes -= removed.iter().map(|extent| extent.size).sum::<u64>();
        self.put(Key::Tip(partition), &tip);
        // The latest time of those removed stays in the index: it may hide later extents from it.
        if let Some(latest) = removed.iter().map(|extent| extent.max_timestamp).max() {
            self.drain(
                Key::Time(partition, i64::MIN),
                Key::Time(partition, latest - 1),
                KEYS_PER_DROP,
            )?;
        }
        Ok((removed.len() < KEYS_PER_DROP).then_some(tip))
    }

    fn drop_topic(&mut self, topic: TopicId, dead: FileState) -> io::Result<bool> {
        self.put(Key::Dropped(topic), &());
        let (first, last) =
            (PartitionId { topic, index: 0 }, PartitionId { topic, index: i32::MAX });
        let (from, to) = (Key::Extent(first, Offset(0)), Key::Extent(last, Offset(i64::MAX)));
        let mut most = self.remove_extents(from, to, dead)?.len();
        for (from, to) in [
            (Key::Time(first, i64::MIN), Key::Time(last, i64::MAX)),
            (Key::Aborted(first, Offset(0)), Key::Aborted(last, Offset(i64::MAX))),
            (Key::Tip(first), Key::Tip(last)),
            (Key::Carried(first), Key::Carried(last)),
        ] {
            most = most.max(self.drain(from, to, KEYS_PER_DROP)?.len());
        }
        Ok(most < KEYS_PER_DROP)
    }
}
