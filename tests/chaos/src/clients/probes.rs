//! Single requests for end offsets and committed offsets. A library's own retries would hide which
//! attempt an answer belongs to.

use std::time::Duration;

use alluvion_client::{Connection, check};
use alluvion_harness::kafka::{self, Requests};
use futures::future::join_all;
use kafka_protocol::messages::{
    FindCoordinatorRequest, OffsetCommitRequest, OffsetFetchRequest, OffsetForLeaderEpochRequest,
    offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
    offset_fetch_request::OffsetFetchRequestTopic,
    offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
};
use tokio::time::{sleep, timeout};

use super::{Role, Target};
use crate::{
    history::{End, OffsetOperation, Outcome},
    stage::Stage,
};

const PAUSE: Duration = Duration::from_millis(200);
const LIMIT: Duration = Duration::from_secs(3);

/// Asks every broker, so that one that wrongly takes itself for a leader is asked too.
pub async fn ends(role: Role) {
    let stage = &role.stage;
    let ask = async |node| {
        let mut connection = stage.connect(node).await?;
        // On a busy machine, a turn may not get through all of them.
        let first = rand::random_range(0..role.targets.len());
        ask_stable(stage, &mut connection, &role.targets[first]).await?;
        for target in role.targets[first..].iter().chain(&role.targets[..first]) {
            let (log, began) = (target.log, stage.now());
            let known_before = stage.history.lock().logs[log].known_end;
            let answer = connection.offset_at(&target.topic, target.partition, -1).await?;
            if answer.error_code == 0 {
                stage.progressed(role.name, log, began);
                stage.history.lock().ends.push(End { log, known_before, answer: answer.offset });
                stage.history.lock().reached(log, answer.offset);
                follow_epochs(stage, &mut connection, target, (answer.leader_epoch, answer.offset))
                    .await?;
            }
        }
        anyhow::Ok(())
    };
    while !stage.is_over() {
        let nodes: Vec<_> = stage.members.lock().keys().copied().collect();
        join_all(nodes.into_iter().map(|node| timeout(LIMIT, ask(node)))).await;
        sleep(PAUSE).await;
    }
}

/// A replica whose last stable offset stood still would hold up the consumers in its zone.
async fn ask_stable(
    stage: &Stage,
    connection: &mut Connection,
    target: &Target,
) -> anyhow::Result<()> {
    let (log, known_before) = (target.log, stage.history.lock().logs[target.log].known_committed);
    let request =
        kafka::offsets_request(&target.topic, target.partition, -1).with_isolation_level(1);
    let answer = connection.call(7, &request).await?.topics.remove(0).partitions.remove(0);
    if answer.error_code == 0 {
        stage.history.lock().ends.push(End { log, known_before, answer: answer.offset });
    }
    Ok(())
}

/// Asks where each epoch has ended, from the last that was seen until `newest`. An answer that was
/// too early would send consumers back.
async fn follow_epochs(
    stage: &Stage,
    connection: &mut Connection,
    target: &Target,
    newest: (i32, i64),
) -> anyhow::Result<()> {
    let (log, (seen, known_before)) = (target.log, stage.history.lock().logs[target.log].epoch);
    // After a restore, epochs begin in the millions.
    for epoch in seen.max(newest.0 - 64)..newest.0 {
        let partition = OffsetForLeaderPartition::default()
            .with_partition(target.partition)
            .with_leader_epoch(epoch);
        let topic = OffsetForLeaderTopic::default()
            .with_topic(kafka::name(&target.topic))
            .with_partitions(vec![partition]);
        let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
        let answer = connection.call(4, &request).await?.topics.remove(0).partitions.remove(0);
        check(answer.error_code, None)?;
        let mut history = stage.history.lock();
        history.ends.push(End { log, known_before, answer: answer.end_offset });
        history.logs[log].epoch_ends.insert(answer.end_offset);
        // A turn that runs out of time must not leave the same work to the next.
        history.logs[log].epoch = history.logs[log].epoch.max((epoch + 1, known_before));
    }
    let epoch = &mut stage.history.lock().logs[log].epoch;
    *epoch = newest.max(*epoch);
    Ok(())
}

struct Committer {
    role: Role,
    offset: i64,
}

impl Committer {
    fn record(&self, operation: OffsetOperation) {
        let mut history = self.role.stage.history.lock();
        history.offsets.entry(self.role.name.into()).or_default().push(operation);
    }

    /// Whichever broker any member names, rightly or not.
    async fn connect(&self) -> anyhow::Result<Connection> {
        let (stage, group) = (&self.role.stage, self.role.name.into());
        let request = FindCoordinatorRequest::default().with_key(group);
        let found = stage.connect(stage.any_member()).await?.call(3, &request).await?;
        check(found.error_code, None)?;
        stage.connect(found.node_id.0 as usize).await
    }

    async fn fetch(&self, coordinator: &mut Connection) -> anyhow::Result<()> {
        let topic =
            OffsetFetchRequestTopic::default().with_name(kafka::name(&self.role.targets[0].topic));
        let request = OffsetFetchRequest::default()
            .with_group_id(kafka::name(self.role.name).0.into())
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
        let answer = coordinator.call(7, &request).await?;
        check(answer.error_code, None)?;
        let partition = &answer.topics[0].partitions[0];
        check(partition.error_code, None)?;
        self.record(OffsetOperation::Fetch(partition.committed_offset));
        Ok(())
    }

    async fn commit(&mut self, coordinator: &mut Connection) -> anyhow::Result<()> {
        self.offset += 1;
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(self.offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(kafka::name(&self.role.targets[0].topic));
        let request = OffsetCommitRequest::default()
            .with_group_id(kafka::name(self.role.name).0.into())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let answer = async {
            check(coordinator.call(8, &request).await?.topics[0].partitions[0].error_code, None)
        };
        let result = timeout(LIMIT, answer).await.unwrap_or_else(|late| Err(late.into()));
        let outcome = if result.is_ok() { Outcome::Succeeded } else { Outcome::Unknown };
        self.record(OffsetOperation::Commit(self.offset, outcome));
        result
    }

    async fn turn(&mut self) -> anyhow::Result<()> {
        let began = self.role.stage.now();
        let mut coordinator = timeout(LIMIT, self.connect()).await??;
        timeout(LIMIT, self.fetch(&mut coordinator)).await??;
        self.commit(&mut coordinator).await?;
        self.role.stage.progressed(self.role.name, self.role.targets[0].log, began);
        Ok(())
    }
}

/// Reads a group's offset and commits the next, over and over.
pub async fn commits(role: Role) {
    let mut committer = Committer { role, offset: 0 };
    while !committer.role.stage.is_over() {
        let _ = committer.turn().await;
        sleep(PAUSE).await;
    }
}
