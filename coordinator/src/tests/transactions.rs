use alluvion_protocol::{
    PartitionId, ProducerId, TransactionNumber,
    transaction::{Decision, ProducerIdAndEpoch},
};
use kafka_protocol::ResponseError::*;

use super::*;

const ID: &str = "t";
const NOBODY: Identity<'_> = Identity { member_id: "", instance_id: None, epoch: -1 };

impl Rig {
    fn init(
        &mut self,
        sender: Option<ProducerIdAndEpoch>,
        spare: i64,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        self.run(|it, world| it.init_producer(world, ID, sender, 5000, ProducerId(spare)))
    }

    fn open(&mut self, sender: ProducerIdAndEpoch) -> Result<TransactionNumber, ResponseError> {
        let partitions = [PartitionId { topic: TopicId::default(), index: 0 }].into();
        let to = Participants { partitions, ..Default::default() };
        self.run(|it, world| it.enlist(world, ID, sender, &to))
    }

    /// Lets a new coordinator send the markers.
    fn finish(&mut self) -> Ending {
        self.fail_over();
        let ending = self.coordinator.output.endings.pop().unwrap();
        self.run(|it, world| it.complete(world, ID, ending.decision));
        ending
    }

    fn propose(
        &mut self,
        sender: Identity<'_>,
        producer: i64,
        offset: i64,
    ) -> Result<(), ResponseError> {
        let within = (ProducerId(producer), TransactionNumber(1));
        self.run(|it, world| {
            let commits = vec![commit_of(world, ("a", 0), offset)];
            it.propose_offsets(world, GROUP, sender, within, commits)?[0]
        })
    }

    fn end_offsets(&mut self, producer: i64, commits: bool) {
        let decision = Decision::default().next(commits);
        self.run(|it, world| it.end_offsets(world, GROUP, ProducerId(producer), decision));
    }

    /// As a new coordinator would give it. `None` while it is unstable.
    fn stable_offset(&self) -> Option<i64> {
        let coordinator = self.reloaded();
        let offset =
            coordinator.offsets(GROUP, None).unwrap().get("a").map_or(-1, |it| it[&0].offset);
        (!coordinator.is_unstable(GROUP, "a", 0)).then_some(offset)
    }
}

#[test]
fn a_new_producer_aborts_the_old_ones_transaction_and_that_one_cannot_come_back() {
    let mut rig = Rig::default();
    let old = rig.init(None, 1).unwrap();
    rig.open(old).unwrap();
    assert_eq!(rig.init(None, 2), Err(ConcurrentTransactions));
    let ending = rig.finish();
    assert!(!ending.decision.commits() && ending.producer.epoch > old.epoch);
    assert_eq!(rig.init(Some(old), 3), Err(ProducerFenced));
    assert_eq!(rig.run(|it, world| it.end_epoch(world, ID, old, false, None)), Err(ProducerFenced));
    let new = rig.init(None, 4).unwrap();
    assert_eq!((rig.open(old), rig.open(new)), (Err(ProducerFenced), Ok(TransactionNumber(2))));
    assert_eq!(rig.init(Some(old), 5), Err(ProducerFenced));
}

#[test]
fn a_producer_recovers_from_a_timeout_and_an_idle_id_expires() {
    let mut rig = Rig::new(&[("transactional.id.expiration.ms", "60s")]);
    let before = rig.init(None, 1).unwrap();
    rig.open(before).unwrap();
    rig.pass(100_000);
    assert!(!rig.finish().decision.commits());
    assert_eq!(
        rig.run(|it, world| it.end_epoch(world, ID, before, true, None)),
        Err(ProducerFenced)
    );
    let after = rig.init(Some(before), 2).unwrap();
    assert_eq!((after.id, rig.init(Some(before), 3)), (before.id, Ok(after)));
    rig.pass(80_000);
    assert_eq!(rig.open(after), Err(InvalidProducerIdMapping));
    assert_eq!(rig.reloaded().list_transactions().count(), 0);
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id_however_often_it_asks() {
    let mut rig = Rig::default();
    let last = (0..i16::MAX).map(|_| rig.init(None, 1).unwrap()).last().unwrap();
    rig.open(last).unwrap();
    let end = |rig: &mut Rig, spare| {
        rig.run(|it, world| it.end_epoch(world, ID, last, true, Some(ProducerId(spare))))
    };
    let next = ProducerIdAndEpoch { id: ProducerId(2), epoch: 0 };
    assert_eq!(end(&mut rig, 2), Ok(next));
    assert_eq!(rig.finish().producer, ProducerIdAndEpoch { id: last.id, epoch: i16::MAX });
    assert_eq!(end(&mut rig, 3), Ok(next));
    assert_eq!(rig.open(next), Ok(TransactionNumber(2)));
}

#[test]
fn without_room_a_small_transaction_goes_on_and_a_large_one_waits() {
    let mut rig = Rig::default();
    let sender = rig.init(None, 1).unwrap();
    let mut enlist = |count| {
        let partitions =
            (0..count).map(|index| PartitionId { topic: TopicId::default(), index }).collect();
        let to = Participants { partitions, groups: [GROUP.to_owned()].into() };
        rig.run(|it, world| it.enlist(World { has_room: false, ..world }, ID, sender, &to).err())
    };
    assert_eq!([enlist(10), enlist(1000)], [None, Some(CoordinatorLoadInProgress)]);
}

#[test]
fn a_long_group_id_cannot_make_a_small_commit_a_huge_entry() {
    let mut rig = Rig::default();
    rig.catalog.set("a", 1000);
    let committed = rig.run(|it, world| {
        let commits = (0..1000).map(|index| commit_of(world, ("a", index), 1)).collect();
        it.commit_offsets(world, &"g".repeat(30_000), NOBODY, 9, commits)
    });
    assert_eq!(committed, Err(InvalidCommitOffsetSize));
}

#[test]
fn offsets_in_a_transaction_apply_while_the_group_rebalances() {
    let mut rig = Rig::new(&[("group.initial.rebalance.delay.ms", "0")]);
    rig.catalog.set("a", 1);
    let request = join_request("", &[("range", subscription(&["a"]))]);
    let joined = rig.join(3, &request);
    rig.pass(1);
    let joined = joined.try_recv().unwrap();
    assert_eq!(rig.commit(sender(&joined), ("a", 0), 1), Err(RebalanceInProgress));
    assert_eq!(rig.propose(Identity { epoch: 9, ..sender(&joined) }, 1, 5), Err(IllegalGeneration));
    rig.propose(sender(&joined), 1, 5).unwrap();
    let _second = rig.join(3, &request);
    assert_eq!(rig.stable_offset(), None);
    rig.end_offsets(1, true);
    assert_eq!(rig.stable_offset(), Some(5));
}

#[test]
fn the_offset_written_last_wins_and_none_is_taken_after_its_marker() {
    let mut rig = Rig::default();
    rig.catalog.set("a", 1);
    (1..=3).for_each(|producer| rig.propose(NOBODY, producer, producer).unwrap());
    [(2, true), (1, true), (3, false)]
        .into_iter()
        .for_each(|(id, commits)| rig.end_offsets(id, commits));
    assert_eq!(rig.stable_offset(), Some(2));

    rig.propose(NOBODY, 4, 4).unwrap();
    rig.commit(NOBODY, ("a", 0), 9).unwrap();
    rig.end_offsets(4, true);
    rig.end_offsets(5, false);
    rig.fail_over();
    assert_eq!(
        (rig.propose(NOBODY, 5, 5), rig.stable_offset()),
        (Err(InvalidProducerEpoch), Some(9))
    );
}

#[test]
fn a_transaction_with_no_participants_has_a_start_and_an_end() {
    let mut rig = Rig::default();
    let first = rig.init(None, 1).unwrap();
    let second = rig.run(|it, world| it.end_epoch(world, ID, first, false, None)).unwrap();
    assert_ne!(rig.reloaded().describe_transaction(ID).unwrap().started_ms, -1);
    rig.run(|it, world| it.enlist(world, ID, second, &Participants::default())).unwrap();
    rig.run(|it, world| it.end_transaction(world, ID, second, true)).unwrap();
    assert_eq!(rig.reloaded().describe_transaction(ID).unwrap().state, "CompleteCommit");
}
