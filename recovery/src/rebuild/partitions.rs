//! A partition's log, from the end of its L1, what a surviving replica has, and its batches in L0.

use std::collections::BTreeSet;

use alluvion_config::StorageMode;
use alluvion_maintenance::Error;
use alluvion_metadata::{
    controller::Owner,
    metastore::{Query, ResumeState},
    partition::{Command, Grant, Log},
};
use alluvion_protocol::{Offset, PartitionId, envelope};
use alluvion_replication::Reach;

use super::{Case, Plan, Rebuilder};
use crate::{
    replay::{
        objects::{Candidate, Objects, Tail},
        tail::{self, Decisions, Doubts},
    },
    rpc::Request,
};

/// A partition that cannot be planned, as its metastore is down, holds up no other.
#[derive(Default)]
pub(super) struct Plans<'a> {
    pub made: Vec<(&'a Case, Plan)>,
    pub failure: Option<Error>,
}

impl Rebuilder {
    pub(super) async fn plan_partitions<'a>(&self, cases: &'a [Case]) -> Result<Plans<'a>, Error> {
        let mut plans = Plans::default();
        // Without a hold, a partition has nothing in L0. With one, nothing that it needs has been collected.
        let holds = self.controller.image().epochs.holds.clone();
        let objects =
            match cases.iter().filter_map(|case| Some(holds.get(&case.group)?.floor)).min() {
                Some(oldest) => self.read_l0(oldest).await?,
                None => Objects::default(),
            };
        let damaged = objects
            .damaged
            .first()
            .map(|error| format!("{error}, and may have some of its records"));
        let mut tails = objects.into_tails();
        for case in cases {
            let Owner::Partition(id) = case.placement.owner else { continue };
            let (hold, tail) =
                (holds.get(&case.group).copied(), tails.remove(&id).unwrap_or_default());
            match self.plan_one(case, id, hold, tail).await {
                Ok(mut plan) => {
                    plan.stakes.extend(damaged.clone().filter(|_| hold.is_some()));
                    plans.made.push((case, plan));
                }
                Err(error) => plans.failure = Some(error),
            }
        }
        Ok(plans)
    }

    async fn plan_one(
        &self,
        case: &Case,
        id: PartitionId,
        hold: Option<Grant>,
        mut tail: Tail,
    ) -> Result<Plan, Error> {
        let survivor = self.replicas.replayed(case.group, case.placement.owner).await?;
        let survivor: Log = envelope::decode(&survivor).map_err(std::io::Error::from)?;
        let (mut log, mut resume) = self.metastore.of(id).query(|to| Query::End(id, to)).await?;
        let l1 = self.metastore.l1_state(id).await?;
        (log.ticket, log.floor) =
            (hold.map_or(survivor.ticket, |it| it.ticket), hold.map(|it| it.floor));
        if self.controller.image().mirrored(id.topic).is_some() {
            // All of it is in L1, and only its source may end its transactions.
            log.apply(Command::Start(l1.start_offset));
            return Ok(Plan {
                state: Some(envelope::encode(&log)),
                reach: case.reach,
                stakes: Vec::new(),
            });
        }
        let in_l1 = log.end_offset;
        take_runs(&mut log, &mut resume, &survivor);
        tail.batches.retain(|batch| log.floor.is_some_and(|floor| batch.object.id.epoch >= floor));
        let moved_from = unsettle_contradicted(&mut tail, &log, in_l1);
        let cluster = self.controller.image();
        let may_have_inlined = survivor.has_inlined
            || tail.batches.iter().any(|it| it.follows_inline)
            || match cluster.config(id.topic).map(|it| it.mode) {
                Some(StorageMode::Object) => false,
                Some(StorageMode::ObjectFirst) => case.placement.replica_ids().count() >= 3,
                _ => true,
            }
            || cluster.may_have_inlined(id.topic);

        let (decisions, known_end) = (self.decisions(&log, &tail).await?, log.end_offset);
        let (expiration_ms, now_ms) =
            (self.clock.producer_expiration.as_millis() as i64, self.clock.now_ms());
        let mut doubts =
            tail::replay(&mut log, tail, &resume.sources, &decisions, expiration_ms, now_ms);
        doubts.moved_from = moved_from.or(doubts.moved_from);
        let start = l1.start_offset.max(survivor.start_offset);
        log.skip_to(start, now_ms);
        log.apply(Command::Start(start));

        let inline = may_have_inlined.then(|| {
            format!("records that were acknowledged inline from offset {known_end} on may be lost")
        });
        let term = case.reach.term.max(u64::try_from(log.leader_epoch().0 + 1).unwrap_or(0));
        let (reach, stakes) =
            (Reach { term, ..case.reach }, inline.into_iter().chain(stakes(&doubts)).collect());
        Ok(Plan { state: Some(envelope::encode(&log)), reach, stakes })
    }

    /// The coordinators have survived, so they say which transactions have ended, and how.
    async fn decisions(&self, log: &Log, tail: &Tail) -> Result<Decisions, Error> {
        let open = log.producers.all_open().map(|(holder, _)| holder.id);
        let writing = tail.batches.iter().filter_map(|batch| Some(batch.within()?.0));
        let (producers, mut last) = (BTreeSet::from_iter(writing.chain(open)), Vec::new());
        for group in self.controller.image().offsets.iter().filter(|_| !producers.is_empty()) {
            let ask = |returns| Request::Decisions(producers.clone(), returns);
            last.extend(self.node.ask_leader(*group, ask).await?);
        }
        let marked = tail.markers.values().map(|it| (it.marker.producer.id, it.marker.decision));
        Ok(Decisions {
            known: marked.chain(last.clone()).collect(),
            last_ended: last.into_iter().map(|(id, decision)| (id, decision.number)).collect(),
            ..Decisions::default()
        })
    }
}

/// Appends the survivor's runs, if they go on from where L1 ends.
fn take_runs(log: &mut Log, resume: &mut ResumeState, survivor: &Log) {
    for run in &survivor.runs {
        let is_collected =
            run.object().is_some_and(|it| log.floor.is_none_or(|floor| it.id.epoch < floor));
        if run.base_offset() == log.end_offset
            && run.leader_epoch >= log.leader_epoch()
            && !is_collected
        {
            log.put_back_run(run);
            run.uploaded_in().inspect(|object| resume.add_source(*object));
        }
    }
}

/// The survivor may end in entries that a later leader replaced. The batches that this one put at their
/// offsets then come after them. Returns the first such offset.
fn unsettle_contradicted(tail: &mut Tail, log: &Log, in_l1: Offset) -> Option<Offset> {
    let runs = log.runs.iter().filter_map(|run| Some((run.uploaded_in()?, run)));
    let taken = BTreeSet::from_iter(
        runs.flat_map(|(object, run)| run.batches.iter().map(move |it| (object, it.position))),
    );
    // A copy is of an entry that was committed, and one leader never gave an offset to two batches.
    let has = |batch: &Candidate, offset| match batch.is_copy {
        true => log.epoch_at(offset) == batch.leader_epoch,
        false => taken.contains(&(batch.object.id, batch.position)),
    };
    let contradicted = tail.batches.iter_mut().filter(|batch| {
        batch.offset.is_some_and(|at| (in_l1..log.end_offset).contains(&at) && !has(batch, at))
    });
    contradicted.filter_map(|batch| batch.offset.take()).min()
}

fn stakes(doubts: &Doubts) -> Vec<String> {
    let gaps = doubts
        .gaps
        .iter()
        .map(|gap| format!("nothing was found for offsets {} to {}", gap.start, gap.end.0 - 1));
    let moved = doubts
        .moved_from
        .map(|at| format!("the records from offset {at} on may move to later offsets"));
    let torn = doubts.aborted.iter().chain(doubts.incomplete.iter().map(|(producer, _)| producer));
    let torn = torn
        .map(|producer| format!("a transaction of producer {producer} may lose its records there"));
    gaps.chain(moved).chain(torn).collect()
}
