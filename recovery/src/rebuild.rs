//! Rebuilds a group that has lost its quorum for good, since disks have been replaced or their brokers
//! given up.
//!
//! The replica with the best log does it. If that took part in every quorum, it has everything. If not, it
//! adds what the bucket has, and where something may still be lost, it waits for `storage repair`.

mod partitions;
mod stores;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use alluvion_cluster::{Clock, Controller, Image, MetastoreClient, Replicas};
use alluvion_maintenance::{Error, Task};
use alluvion_metadata::controller::{Cluster, Command, Owner, Placement};
use alluvion_partition::PartitionBuilder;
use alluvion_protocol::{ClusterEpoch, NodeId, RaftGroupId};
use alluvion_replication::{Group, Node, Reach, ReplicaId, Standing};
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, l0};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    replay::objects::Objects,
    rpc::{ANSWER_WITHIN, Request},
};

/// The other replicas are asked after this long. By then a move has shown whether it goes ahead, and the outcomes of
/// the last uploads are in the bucket.
const SUSPECT_FOR: Duration = Duration::from_secs(2);
const AWAIT_LEADERS_FOR: Duration = Duration::from_secs(10);
/// The lost replicas may have gone further than any that is left, but not by this much. Terms are leader
/// epochs, of which an incarnation has few.
const TERM_MARGIN: u64 = 1 << 10;
const MARGIN: u64 = 1 << 24;

/// A group that this broker is to found again.
struct Case {
    group: RaftGroupId,
    placement: Placement,
    /// The newest term that any replica has heard of, and the end of this one's log.
    reach: Reach,
    has_everything: bool,
    /// A broker that is down and being decommissioned. It may only be cut off, and still be serving.
    absent: Option<NodeId>,
}

/// What a group is founded with.
struct Plan {
    /// `None` for the replica's own.
    state: Option<Bytes>,
    /// The position of the group's last entry, as far as is known.
    reach: Reach,
    /// What may be lost.
    stakes: Vec<String>,
}

/// A group that has lost its quorum for good, and that this broker rebuilds once an operator accepts
/// what is at stake.
#[derive(Clone)]
pub struct Stranded {
    pub name: String,
    pub stake: String,
    pub is_accepted: bool,
}

pub type StrandedGroups = Arc<Mutex<BTreeMap<RaftGroupId, Stranded>>>;

pub struct Rebuilder {
    pub runtime: Runtime,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub clock: Clock,
    pub metastore: MetastoreClient,
    pub bucket: Arc<Bucket>,
    pub replicas: Arc<Replicas<PartitionBuilder>>,
    pub stranded: StrandedGroups,
    pub state: Suspects,
}

/// The groups that seem to have no quorum, each with the revision of its placement, and since when.
#[derive(Default)]
pub struct Suspects(BTreeMap<RaftGroupId, (u32, Instant)>);

/// The replicas whose logs are still to be had.
fn replicas_left(node: &Node, cluster: &Cluster, placement: &Placement) -> BTreeSet<ReplicaId> {
    let stays = |id| node.is_live(id) || cluster.members.get(&id).is_some_and(|it| !it.leaving);
    placement.replica_ids().filter(|replica_id| stays(replica_id.node)).collect()
}

/// Whether this replica knows of no quorum that is left. A new one knows of none until its leader calls.
pub fn may_be_stranded(node: &Node, cluster: &Cluster, group: &Group) -> bool {
    cluster.placements.get(&group.id).is_some_and(|placement| {
        let left = replicas_left(node, cluster, placement);
        placement.moving_from.is_some()
            && !group.has_quorum(|replica_id| left.contains(&replica_id))
    })
}

fn name(cluster: &Image, owner: Owner) -> String {
    match owner {
        Owner::Shard(shard) => format!("the metastore's partition {shard}"),
        Owner::Offsets(index) => format!("__consumer_offsets-{index}"),
        Owner::Partition(id) => cluster.name_of(id),
    }
}

impl Task for Rebuilder {
    const NAME: &'static str = "rebuild";

    async fn step(&mut self) -> Result<(), Error> {
        let due = self.due();
        if due.is_empty() {
            return Ok(());
        }
        let (mut whole, mut stores, mut partitions) = (Vec::new(), Vec::new(), Vec::new());
        for case in self.cases(due).await? {
            match case.placement.owner {
                _ if case.has_everything => whole.push(case),
                Owner::Partition(_) => partitions.push(case),
                Owner::Shard(_) | Owner::Offsets(_) => stores.push(case),
            }
        }
        let own = |case: &Case| Plan { state: None, reach: case.reach, stakes: Vec::new() };
        let mut result = self.carry_out(whole.iter().map(|case| (case, own(case)))).await;
        // Partitions are rebuilt with the help of these.
        for case in &stores {
            let rebuilt = async { self.carry_out([(case, self.plan_store(case).await?)]).await };
            result = result.and(rebuilt.await);
        }
        let plans = self.plan_partitions(&partitions).await?;
        let (plans, failure) = (plans.made, plans.failure.map_or(Ok(()), Err));
        result.and(self.carry_out(plans).await).and(failure)
    }
}

impl Rebuilder {
    /// The groups that have been suspects for long enough, and do not wait for an operator.
    fn due(&mut self) -> Vec<RaftGroupId> {
        let cluster = self.controller.image();
        let moving = cluster.placements.iter().filter(|(_, it)| it.moving_from.is_some());
        let suspects = moving.filter_map(|(id, placement)| {
            self.node.group(*id).filter(|group| may_be_stranded(&self.node, &cluster, group))?;
            let known =
                self.state.0.get(id).filter(|(revision, _)| *revision == placement.revision);
            Some((*id, known.copied().unwrap_or((placement.revision, Instant::now()))))
        });
        self.state.0 = suspects.collect();
        let is_old = |group: &RaftGroupId| {
            self.state.0.get(group).is_some_and(|(_, since)| since.elapsed() >= SUSPECT_FOR)
        };
        let mut stranded = self.stranded.lock();
        stranded.retain(|group, _| is_old(group));
        let waits = |group: &RaftGroupId| {
            stranded.get(group).is_some_and(|it| !it.is_accepted && cluster.version >= 2)
        };
        self.state.0.keys().copied().filter(|group| is_old(group) && !waits(group)).collect()
    }

    /// Those of the groups that have no quorum left, and of which this replica has the best log.
    async fn cases(&self, groups: Vec<RaftGroupId>) -> Result<Vec<Case>, Error> {
        self.controller.refresh().await?;
        let (mut placed, mut asked) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for group in groups {
            let cluster = self.controller.image();
            let Some(placement) = cluster.placements.get(&group) else { continue };
            let left = replicas_left(&self.node, &cluster, placement);
            left.iter()
                .for_each(|replica_id| asked.entry(replica_id.node).or_default().push(group));
            placed.push((group, placement.clone(), left));
        }
        let mut answers = BTreeMap::new();
        for (node, groups) in asked {
            let standings =
                self.node.ask_broker(node, ANSWER_WITHIN, |to| Request::Standings(groups, to));
            answers.insert(node, standings.await.unwrap_or_default());
        }
        let case = |(group, placement, left): (RaftGroupId, Placement, BTreeSet<ReplicaId>)| {
            // One that does not answer may have the best log.
            let answer = |replica_id: &ReplicaId| {
                answers[&replica_id.node].get(&group).filter(|it| it.replica_id == *replica_id)
            };
            let all: Vec<&Standing> = left.iter().map(answer).collect::<Option<_>>()?;
            let best = all
                .iter()
                .max_by_key(|it| (it.last, placement.founders.contains(&it.replica_id)))?;
            let is_left = |replica_id| left.contains(&replica_id);
            (best.replica_id.node == self.node.id && !best.has_quorum(is_left)).then_some(())?;
            let term = all.iter().map(|it| it.term).max()?;
            let reach = Reach { term, ..best.last.unwrap_or_default() };
            let has_everything = best.was_in_every_quorum(is_left);
            let absent =
                placement.replica_ids().find(|replica_id| !has_everything && !is_left(*replica_id));
            Some(Case { group, placement, reach, has_everything, absent: absent.map(|it| it.node) })
        };
        Ok(placed.into_iter().filter_map(case).collect())
    }

    /// The L0 objects of this incarnation from an epoch on.
    async fn read_l0(&self, from: ClusterEpoch) -> Result<Objects, Error> {
        let incarnation = self.controller.image().incarnation;
        let mut keys = self.bucket.list(&format!("l0/{incarnation}")).await?;
        keys.retain(|key| l0::parse_key(key).is_some_and(|(_, epoch)| epoch >= from));
        Ok(Objects::read(&self.bucket, keys, &self.runtime).await?)
    }

    /// Whether nothing is at stake, or an operator has accepted what is. Otherwise the group is noted as stranded.
    fn may_proceed(&self, case: &Case, plan: &Plan) -> bool {
        let name = name(&self.controller.image(), case.placement.owner);
        let absent = case
            .absent
            .map(|node| format!("whatever broker {node} acknowledges is lost, if that still runs"));
        let stake = match self.controller.is_at_version_2() {
            true => Vec::from_iter(plan.stakes.iter().cloned().chain(absent)).join(", and "),
            false => "it can be rebuilt only after `alluvion cluster upgrade`".to_owned(),
        };
        let mut stranded = self.stranded.lock();
        if stake.is_empty() || stranded.get(&case.group).is_some_and(|it| it.is_accepted) {
            tracing::warn!(partition = name, "rebuilding a partition that has lost its quorum");
            return true;
        }
        let new = Stranded { name: name.clone(), stake: stake.clone(), is_accepted: false };
        if stranded.insert(case.group, new).is_none() {
            tracing::error!(
                partition = name,
                stake,
                "a partition has lost its quorum; see `alluvion cluster health`"
            );
        }
        false
    }

    async fn carry_out(&self, plans: impl IntoIterator<Item = (&Case, Plan)>) -> Result<(), Error> {
        let (mut revisions, mut groups) = (Vec::new(), Vec::new());
        for (case, plan) in plans {
            if self.may_proceed(case, &plan) {
                revisions.push((case.group, case.placement.revision));
                groups.push((case.group, first_entry(plan.reach), plan.state));
            }
        }
        if groups.is_empty() {
            return Ok(());
        }
        self.controller.change(&Command::Refound(self.node.id, revisions.clone())).await?;
        self.runtime.step("rebuild-decided");
        if let Err(error) = self.replicas.refound(groups).await {
            self.runtime.fail(format!("cannot start a replica: {error}"));
        }
        let led = async {
            while revisions.iter().any(|(group, _)| self.node.leader(*group).is_none()) {
                sleep(Duration::from_millis(50)).await;
            }
        };
        let _ = timeout(AWAIT_LEADERS_FOR, led).await;
        Ok(())
    }
}

/// Where a group begins again that is known to have come as far as `reach`.
fn first_entry(Reach { term, index }: Reach) -> Reach {
    Reach { term: term + TERM_MARGIN, index: index + MARGIN }
}
