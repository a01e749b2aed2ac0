//! `alluvion consume --share-group`. A record is accepted only after it has been printed, so one that was
//! printed just before a failure may be delivered again.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use alluvion_client::{Client, Connection, check};

use alluvion_runtime::Runtime;
use anyhow::Context;
use futures::{FutureExt, future::join_all};
use kafka_protocol::{
    ResponseError::{FencedMemberEpoch, NonEmptyGroup, UnknownMemberId},
    messages::{
        GroupId, ShareFetchRequest, ShareGroupHeartbeatRequest,
        metadata_response::MetadataResponseTopic,
        share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic},
        share_fetch_response::PartitionData,
    },
    protocol::StrBytes,
};
use tokio::time::{Instant, sleep};

use super::{Consume, IDLE_PAUSE, Ranges, positions, stopped};
use crate::{
    offsets::{Coordinator, LATEST, Offsets, offsets_at},
    output::{Closed, Output},
    retry::Retry,
};

/// The epoch that ends a membership or a session.
const ENDING: i32 = -1;
const ACCEPT: i8 = 1;
const RECORDS_AT_ONCE: u64 = 2000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// A member's session with one broker.
struct Session {
    connection: Connection,
    epoch: i32,
    /// The partitions that the broker leads, and what has been printed of each since the last request.
    printed: BTreeMap<i32, Vec<AcknowledgementBatch>>,
}

struct Member {
    group: GroupId,
    id: StrBytes,
    topic: MetadataResponseTopic,
    epoch: i32,
    partitions: Vec<i32>,
    heartbeat_due: Instant,
    sessions: Vec<Session>,
}

impl Consume {
    pub(super) async fn share(
        &mut self,
        client: &mut Client,
        group: String,
        topic: MetadataResponseTopic,
        output: Output,
    ) -> anyhow::Result<()> {
        let (mut retry, mut stopped) = (Retry::default(), pin!(stopped()?));
        while let Err(error) = self.place_group(client, &group, &topic).await {
            retry.after(error.context(format!("cannot be a member of {group:?}"))).await?;
        }
        let mut member = Member {
            group: StrBytes::from_string(group).into(),
            id: StrBytes::from_string(format!("{:032x}", Runtime::system().random_u128())),
            topic,
            epoch: 0,
            partitions: Vec::new(),
            heartbeat_due: Instant::now(),
            sessions: Vec::new(),
        };
        let mut result = Ok(());
        // A round is never cut short, so that what it has printed can still be accepted.
        while result.is_ok() && self.count != Some(0) && stopped.as_mut().now_or_never().is_none() {
            match self.round(client, &mut member, output).await {
                Ok(false) if !self.follow => break,
                Ok(_) => retry = Retry::default(),
                Err(error) if error.is::<Closed>() => result = Err(error),
                Err(error) => {
                    let _ = member.close_sessions().await;
                    result = retry.after(error).await;
                }
            }
        }
        let closed = member.close_sessions().await.context("the last records were not accepted");
        // If this fails, its silence does the same.
        let _ = member.heartbeat(client, ENDING).await;
        result.and(closed)
    }

    /// Sets where the group begins in the partitions that are new to it, unless it has members.
    async fn place_group(
        &self,
        client: &mut Client,
        group: &str,
        topic: &MetadataResponseTopic,
    ) -> anyhow::Result<()> {
        let (mut coordinator, mut ranges) =
            (Coordinator::find(client, group).await?, Ranges::new());
        let (known, _) = coordinator.share_offsets().await?.remove(&self.topic).unwrap_or_default();
        self.add_ranges(client, topic, Offsets::new(), &mut ranges).await?;
        ranges.retain(|partition, _| !known.contains_key(partition));
        // A start beyond the end would skip records that are still to be written.
        for (index, end) in offsets_at(client, topic, |it| ranges.contains_key(&it), LATEST).await?
        {
            ranges.entry(index).and_modify(|range| range.start = range.start.min(end));
        }
        if ranges.is_empty() {
            return Ok(());
        }
        match coordinator.set_share_offsets(&self.topic, &positions(&ranges)).await {
            Err(error) if error.downcast_ref() == Some(&NonEmptyGroup) => Ok(()),
            set => set,
        }
    }

    /// Fetches once from each broker, and prints. Returns whether there may be more.
    async fn round(
        &mut self,
        client: &mut Client,
        member: &mut Member,
        output: Output,
    ) -> anyhow::Result<bool> {
        if member.heartbeat_due <= Instant::now() {
            member.heartbeat(client, member.epoch).await?;
        }
        if member.partitions.is_empty() {
            sleep(IDLE_PAUSE).await;
            return Ok(true);
        }
        if member.sessions.is_empty() {
            member.open_sessions(client, &self.topic).await?;
        }
        // A record that is taken and not printed uses up a delivery. So with a count, brokers are asked in turn.
        let at_once = if self.count.is_some() { 1 } else { usize::MAX };
        let (request, mut has_any) = (member.request(), false);
        for sessions in member.sessions.chunks_mut(at_once) {
            if self.count != Some(0) {
                has_any |=
                    self.fetch(client, sessions, request.clone(), &member.topic, output).await?;
            }
        }
        Ok(has_any)
    }

    /// Prints what these sessions have. Returns whether there was any.
    async fn fetch(
        &mut self,
        client: &Client,
        sessions: &mut [Session],
        request: ShareFetchRequest,
        topic: &MetadataResponseTopic,
        output: Output,
    ) -> anyhow::Result<bool> {
        let request = request
            .with_max_wait_ms(200)
            .with_min_bytes(1)
            .with_max_records(self.count.unwrap_or(u64::MAX).min(RECORDS_AT_ONCE) as i32)
            .with_batch_size(RECORDS_AT_ONCE as i32)
            .with_share_acquire_mode(self.count.is_some().into());
        let calls = sessions.iter_mut().map(|session| session.call(request.clone(), topic));
        let (replies, mut has_any) = (join_all(calls).await, false);
        for (session, partitions) in sessions.iter_mut().zip(replies) {
            for data in partitions? {
                let printed = session.printed.entry(data.partition_index).or_default();
                for acquired in &data.acquired_records {
                    let (first, end) = (acquired.first_offset, acquired.last_offset + 1);
                    let mut left = first..end;
                    let records = data.records.as_deref().unwrap_or_default();
                    let result = self
                        .print_all(client, data.partition_index, records, &[], &mut left, output)
                        .await;
                    let end =
                        if result.is_ok() && self.count != Some(0) { end } else { left.start };
                    let accepted =
                        AcknowledgementBatch::default().with_acknowledge_types(vec![ACCEPT]);
                    printed.extend(
                        (end > first)
                            .then(|| accepted.with_first_offset(first).with_last_offset(end - 1)),
                    );
                    has_any = true;
                    result?;
                }
            }
        }
        Ok(has_any)
    }
}

impl Member {
    fn request(&self) -> ShareFetchRequest {
        ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone()))
            .with_member_id(Some(self.id.clone()))
    }

    async fn heartbeat(&mut self, client: &mut Client, epoch: i32) -> anyhow::Result<()> {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch)
            .with_subscribed_topic_names(Some(self.topic.name.iter().cloned().collect()));
        let response =
            Coordinator::find(client, &self.group).await?.connection.call(1, &request).await?;
        // The group has gone on without us, as it does when the output is blocked for long.
        if [UnknownMemberId.code(), FencedMemberEpoch.code()].contains(&response.error_code) {
            self.epoch = 0;
            return Ok(());
        }
        check(response.error_code, response.error_message.as_ref())
            .with_context(|| format!("cannot be a member of {:?}", self.group.as_str()))?;
        (self.epoch, self.heartbeat_due) =
            (response.member_epoch, Instant::now() + HEARTBEAT_INTERVAL);
        if let Some(assignment) = response.assignment {
            let partitions = Vec::from_iter(
                assignment.topic_partitions.into_iter().flat_map(|it| it.partitions),
            );
            if std::mem::replace(&mut self.partitions, partitions) != self.partitions {
                self.close_sessions().await?;
            }
        }
        Ok(())
    }

    async fn open_sessions(&mut self, client: &mut Client, topic: &str) -> anyhow::Result<()> {
        let mut by_leader = BTreeMap::<_, BTreeMap<_, _>>::new();
        for partition in client.topic(topic, false).await?.partitions {
            if self.partitions.contains(&partition.partition_index) {
                by_leader
                    .entry(partition.leader_id.0)
                    .or_default()
                    .insert(partition.partition_index, Vec::new());
            }
        }
        for (leader, printed) in by_leader {
            self.sessions.push(Session { connection: client.to(leader).await?, epoch: 0, printed });
        }
        Ok(())
    }

    /// Accepts what has been printed, and gives back the rest.
    async fn close_sessions(&mut self) -> anyhow::Result<()> {
        let (request, topic) = (self.request(), &self.topic);
        let calls = self.sessions.drain(..).filter(|it| it.epoch > 0).map(async |mut session| {
            session.epoch = ENDING;
            session.call(request.clone(), topic).await.map(drop)
        });
        join_all(calls).await.into_iter().collect()
    }
}

impl Session {
    async fn call(
        &mut self,
        request: ShareFetchRequest,
        topic: &MetadataResponseTopic,
    ) -> anyhow::Result<Vec<PartitionData>> {
        let partitions = self.printed.iter_mut().map(|(index, printed)| {
            FetchPartition::default()
                .with_partition_index(*index)
                .with_acknowledgement_batches(std::mem::take(printed))
        });
        let topic = FetchTopic::default()
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect());
        let request = request.with_share_session_epoch(self.epoch).with_topics(vec![topic]);
        // Until the answer comes, the session counts as one that is not open.
        let epoch = std::mem::take(&mut self.epoch);
        let response = self.connection.call(2, &request).await?;
        check(response.error_code, response.error_message.as_ref())?;
        self.epoch = epoch.wrapping_add(1).max(1);
        let partitions =
            Vec::from_iter(response.responses.into_iter().flat_map(|it| it.partitions));
        for data in &partitions {
            check(data.error_code, data.error_message.as_ref())?;
            // A lock that has run out only means that the record is delivered again.
            if data.acknowledge_error_code
                != kafka_protocol::ResponseError::InvalidRecordState.code()
            {
                check(data.acknowledge_error_code, data.acknowledge_error_message.as_ref())?;
            }
        }
        Ok(partitions)
    }
}
