//! Hands out records to share groups. A partition's leader keeps each group's locks in memory, and saves the
//! rest at the group's coordinator. A follower that serves its zone passes its clients' requests on.

mod dead_letters;
mod share;

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use alluvion_cluster::{Clock, Controller, Coordinators};
use alluvion_coordinator::{
    Claim, Refusal,
    deliveries::{Acknowledgement, Acquired, Ask},
};
use alluvion_protocol::{Offset, PartitionId, RaftGroupId};
use alluvion_replication::{CallError, Node, Returns, Rpc, Service};
use alluvion_runtime::{Pool, Runtime};
use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::timeout};

use crate::{Partition, Partitions, ReadError, Writer};
use share::Share;

pub use share::Receipt;

/// The most pairs of a group and a partition that one broker serves at once.
const MAX_SHARES: usize = 50_000;
/// A read from the store may outlast a fetch's own wait, but not the client's timeout.
const READ_TIMEOUT: Duration = Duration::from_secs(8);

/// One of Kafka's codes, and perhaps a reason.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ShareError(pub i16, pub Option<String>);

impl From<ResponseError> for ShareError {
    fn from(error: ResponseError) -> Self {
        Self(error.code(), None)
    }
}

impl From<Refusal> for ShareError {
    fn from(Refusal { error, message }: Refusal) -> Self {
        Self(error.code(), Some(message.to_owned()))
    }
}

impl From<ReadError> for ShareError {
    fn from(error: ReadError) -> Self {
        Self(error.code().code(), Some(error.to_string()))
    }
}

/// A member's call at one partition.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Visit {
    pub group: Arc<str>,
    pub partition: PartitionId,
    pub operation: Operation,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Operation {
    /// Their offsets must ascend.
    Acknowledge(Arc<str>, Vec<(Range<i64>, Acknowledgement)>),
    Acquire {
        ask: Ask,
        max_bytes: usize,
        /// Whether a first batch is taken whatever its size.
        at_least_one: bool,
        /// The member is new to the partition, so the group's offsets may just have been reset.
        is_new: bool,
    },
    /// Ends a member's locks.
    Release(Arc<str>),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Handout {
    /// Whole batches, from that of the first acquired record to that of the last.
    pub records: Bytes,
    pub acquired: Vec<Acquired>,
}

/// For a partition's leader.
#[derive(Serialize, Deserialize)]
enum Request {
    Visit(Visit, Returns<Result<Handout, ShareError>>),
    End(Returns<Offset>),
    /// Appends a batch of dead letters, and says whether it has.
    Append(Bytes, Returns<bool>),
}

impl Rpc for Request {
    const SERVICE: Service = Service::Shares;
}

pub struct Shares {
    pub runtime: Runtime,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub coordinators: Arc<Coordinators>,
    pub clock: Clock,
    pub partitions: Arc<Partitions>,
    pub writer: Arc<Writer>,
    /// The memory for batches on their way in.
    pub requests: Pool,
    pub state: State,
}

type Key = (Arc<str>, PartitionId);

#[derive(Default)]
pub struct State(Mutex<BTreeMap<Key, Arc<Share>>>);

impl Shares {
    pub fn start(self) -> Arc<Self> {
        let shares = Arc::new(self);
        shares.node.provide(&shares, Self::answer);
        shares
    }

    /// The result may be passed to the member only once the receipt is confirmed. `earlier` is a receipt
    /// from the same request. If nothing is handed out, `changed` is woken once something could be.
    pub async fn visit(
        self: &Arc<Self>,
        partition: &Arc<Partition>,
        visit: Visit,
        earlier: Option<&Receipt>,
        changed: &Arc<Notify>,
    ) -> Result<(Handout, Option<Receipt>), ShareError> {
        if partition.leader_epoch().is_none() {
            partition.watch(changed);
            let answer = self.node.ask_leader(partition.group.id, |to| Request::Visit(visit, to));
            return Ok((answer.await.map_err(|_| NotLeaderOrFollower)??, None));
        }
        let key = (visit.group, visit.partition);
        let held = || self.state.0.lock().get(&key).cloned();
        let receipt = match visit.operation {
            Operation::Acknowledge(member, all) => {
                let message = "the member holds no record of the partition".to_owned();
                let share = held().ok_or(ShareError(InvalidRecordState.code(), Some(message)))?;
                Some(share.acknowledge(&member, &all)?)
            }
            Operation::Release(member) => held().and_then(|share| share.release(&member)),
            Operation::Acquire { ask, max_bytes, at_least_one, is_new } => {
                if let Some(share) = held().filter(|_| is_new) {
                    // If its claim has ended, it is gone after this.
                    let _ = share.receipt().confirmed().await;
                }
                let share = self.open(key, partition)?;
                let acquired =
                    timeout(READ_TIMEOUT, share.acquire(&ask, max_bytes, at_least_one, changed));
                let handout = acquired.await.map_err(|_| KafkaStorageError)??;
                let earlier = earlier.filter(|receipt| receipt.is_of(&share)).cloned();
                let receipt = (!handout.acquired.is_empty())
                    .then(|| earlier.unwrap_or_else(|| share.receipt()));
                return Ok((handout, receipt));
            }
        };
        Ok((Handout::default(), receipt))
    }

    fn open(
        self: &Arc<Self>,
        key: Key,
        partition: &Arc<Partition>,
    ) -> Result<Arc<Share>, ShareError> {
        let (leader_epoch, mut all) =
            (partition.leader_epoch().ok_or(NotLeaderOrFollower)?.0, self.state.0.lock());
        match all.get(&key) {
            Some(share)
                if share.claim.leader_epoch == leader_epoch
                    && Arc::ptr_eq(&share.partition, partition) =>
            {
                return Ok(share.clone());
            }
            None if all.len() >= MAX_SHARES => {
                let message = format!(
                    "a broker serves at most {MAX_SHARES} pairs of a share group and a partition"
                );
                return Err(ShareError(PolicyViolation.code(), Some(message)));
            }
            _ => {}
        }
        let claim = Claim {
            group: key.0.to_string(),
            partition: key.1,
            token: self.runtime.random(),
            leader_epoch,
        };
        let share = Arc::new(Share::new(claim, partition.clone(), self.controller.clone()));
        all.insert(key.clone(), share.clone());
        let (this, running) = (self.clone(), share.clone());
        self.runtime.spawn(async move {
            let error = tokio::select! {
                biased;
                Err(error) = running.keep_saved(&this.coordinators, &this.clock) => error,
                Err(error) = this.write_dead_letters(&running) => error,
            };
            this.state
                .0
                .lock()
                .extract_if(&key..=&key, |_, share| Arc::ptr_eq(share, &running))
                .for_each(drop);
            running.end(error);
        });
        Ok(share)
    }

    /// The end of a partition, wherever that is led.
    pub async fn end_of(&self, partition: PartitionId) -> Result<Offset, ResponseError> {
        let group =
            self.controller.image().partition_group(partition).ok_or(UnknownTopicOrPartition)?;
        self.node.ask_leader(group, Request::End).await.map_err(|_| LeaderNotAvailable)
    }

    async fn answer(
        self: Arc<Self>,
        group: RaftGroupId,
        request: Request,
    ) -> Result<Bytes, CallError> {
        let partition = self.partitions.get(group).ok_or(CallError::NoLeader)?;
        Ok(match request {
            Request::Visit(visit, returns) => {
                let visited = async {
                    let (handout, receipt) =
                        self.visit(&partition, visit, None, &Arc::default()).await?;
                    if let Some(receipt) = receipt {
                        receipt.confirmed().await?;
                    }
                    Ok(handout)
                };
                returns.with(&visited.await)
            }
            Request::End(returns) => {
                returns.with(&partition.confirm().await.map(|()| partition.bounds().end)?)
            }
            Request::Append(batch, returns) => {
                returns.with(&self.append(&partition, batch).await.is_some())
            }
        })
    }
}
