//! Who may commit, and when offsets expire.

use kafka_protocol::{ResponseError::*, messages::ConsumerGroupHeartbeatRequest};

use super::*;

const TOOL: Identity = Identity { member_id: "", instance_id: None, epoch: -1 };
const RETENTION_MS: i64 = 60_000;

fn rig() -> Rig {
    let mut rig = Rig::new(&[
        ("offsets.retention.minutes", "1"),
        ("offsets.retention.check.interval.ms", "1000"),
        ("group.initial.rebalance.delay.ms", "0"),
        ("group.consumer.assignment.interval.ms", "0"),
    ]);
    rig.catalog.set("read", 2);
    rig.catalog.set("unread", 1);
    rig
}

fn topics(rig: &Rig) -> Vec<String> {
    rig.reloaded().offsets(GROUP, None).unwrap().keys().cloned().collect()
}

#[test]
fn offsets_in_use_stay_until_the_group_has_been_empty_for_the_retention() {
    let mut rig = rig();
    let joined = rig.join(3, &join_request("", &[("range", subscription(&["read"]))]));
    rig.pass(0);
    let member = joined.try_recv().unwrap();
    assert_eq!(rig.commit(sender(&member), ("read", 0), 1), Err(RebalanceInProgress));
    rig.sync(sender(&member), Vec::new());
    assert_eq!(rig.commit(TOOL, ("read", 0), 1), Err(UnknownMemberId));
    ["read", "unread"].into_iter().for_each(|it| rig.commit(sender(&member), (it, 0), 1).unwrap());
    for _ in 0..2 * RETENTION_MS / 1000 {
        rig.pass(1000);
        rig.heartbeat(sender(&member)).unwrap();
    }
    assert_eq!(topics(&rig), ["read"]);
    rig.pass(SESSION_MS + RETENTION_MS - 1000);
    assert_eq!(topics(&rig), ["read"]);
    rig.pass(1000);
    assert_eq!((topics(&rig).len(), rig.state(), rig.coordinator.deadline()), (0, None, None));
}

#[test]
fn a_topic_deleted_while_there_was_no_coordinator_loses_its_offsets() {
    let mut rig = rig();
    ["read", "unread"].into_iter().for_each(|it| rig.commit(TOOL, (it, 0), 1).unwrap());
    rig.catalog.delete("unread");
    rig.catalog.set("unread", 1);
    rig.fail_over();
    rig.run(|_, _| ());
    assert_eq!(topics(&rig), ["read"]);
}

#[test]
fn an_old_epoch_commits_only_what_the_member_has_held_since() {
    let mut rig = rig();
    let heartbeat = |rig: &mut Rig, epoch, regex: &str| {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP).into())
            .with_member_id("m".into())
            .with_member_epoch(epoch)
            .with_subscribed_topic_regex(Some(text(regex)));
        let caller = rig.caller(1);
        let answer = rig.run(|it, world| it.consumer_heartbeat(world, &request, &caller));
        answer.map(|answer| answer.member_epoch).map_err(|refusal| refusal.error)
    };
    assert_eq!(heartbeat(&mut rig, 0, "a)(b"), Err(InvalidRegularExpression));
    assert_eq!(rig.state(), None);
    let old = heartbeat(&mut rig, 0, r"\Qread\E").unwrap();
    let new = heartbeat(&mut rig, old, r"\w*read").unwrap();
    let at = |epoch| Identity { member_id: "m", instance_id: None, epoch };
    assert_eq!(rig.commit(at(old), ("read", 1), 1), Ok(()));
    assert_eq!(rig.commit(at(old), ("unread", 0), 1), Err(StaleMemberEpoch));
    assert_eq!(rig.commit(at(new), ("unread", 0), 1), Ok(()));
    assert_eq!(rig.commit(at(new + 1), ("read", 1), 1), Err(StaleMemberEpoch));
}
