//! The classic protocol's timers and fences.

use kafka_protocol::ResponseError::*;

use super::*;

fn request(member_id: &str) -> JoinGroupRequest {
    join_request(member_id, &[("range", subscription(&[]))])
}

/// A stable group, the leader first.
fn formed<const N: usize>(
    rig: &mut Rig,
    requests: [JoinGroupRequest; N],
) -> [JoinGroupResponse; N] {
    let joins = requests.map(|request| rig.join(3, &request));
    rig.pass(6000);
    let members = joins.map(|join| join.try_recv().unwrap());
    for member in &members {
        let assignments =
            members.iter().map(|it| (&*it.member_id, it.member_id.clone().into_bytes()));
        let synced = rig.sync(sender(member), assignments.collect()).try_recv().unwrap();
        assert_eq!(synced.assignment, member.member_id.as_bytes());
    }
    members
}

#[test]
fn the_first_rebalance_waits_for_as_long_as_members_keep_coming() {
    let mut rig = Rig::default();
    let first = rig.join(3, &request(""));
    rig.pass(2000);
    let _second = rig.join(3, &request(""));
    rig.pass(3999);
    assert!(first.try_recv().is_err());
    rig.pass(1);
    assert_eq!(first.try_recv().unwrap().members.len(), 2);
}

#[test]
fn an_id_that_is_never_used_holds_a_rebalance_up_for_one_session() {
    let mut rig = Rig::default();
    let [member] = formed(&mut rig, [request("")]);
    assert_eq!(rig.join(4, &request("")).try_recv().unwrap().error_code, MemberIdRequired.code());
    let again = rig.join(4, &request(&member.member_id));
    rig.pass(SESSION_MS - 1);
    assert!(again.try_recv().is_err());
    rig.pass(1);
    assert_eq!(again.try_recv().unwrap().generation_id, 2);
}

#[test]
fn a_member_that_is_alive_but_does_not_join_or_sync_is_removed() {
    for joins in [false, true] {
        let mut rig = Rig::default();
        let [leader, mut idler] = formed(&mut rig, [request(""), request("")]);
        let rejoined = rig.join(3, &request(&leader.member_id));
        let mut leader = None;
        if joins {
            idler = rig.join(3, &request(&idler.member_id)).try_recv().unwrap();
            rig.sync(sender(leader.insert(rejoined.try_recv().unwrap())), Vec::new());
        }
        for _ in 0..REBALANCE_MS / 1000 {
            assert_eq!(
                rig.heartbeat(sender(&idler)),
                if joins { Ok(()) } else { Err(RebalanceInProgress) }
            );
            leader.iter().for_each(|leader| rig.heartbeat(sender(leader)).unwrap());
            rig.pass(1000);
        }
        assert_eq!(rig.heartbeat(sender(&idler)), Err(UnknownMemberId));
    }
}

#[test]
fn a_generation_survives_failover_and_its_sessions_begin_anew() {
    let mut rig = Rig::default();
    let [leader, silent] = formed(&mut rig, [request(""), request("")]);
    rig.pass(SESSION_MS - 1);
    rig.fail_over();
    rig.pass(SESSION_MS - 1);
    assert_eq!(rig.heartbeat(sender(&leader)), Ok(()));
    rig.pass(1);
    assert_eq!(rig.heartbeat(sender(&silent)), Err(UnknownMemberId));
    assert_eq!(rig.heartbeat(sender(&leader)), Err(RebalanceInProgress));
}

#[test]
fn a_restarted_static_member_fences_its_old_self_across_failover() {
    let mut rig = Rig::default();
    let join = request("").with_group_instance_id(Some("instance".into()));
    let [old] = formed(&mut rig, [join.clone()]);
    let new = rig.join(9, &join).try_recv().unwrap();
    assert_eq!((new.generation_id, new.skip_assignment), (old.generation_id, true));
    rig.fail_over();
    let synced = rig.sync(sender(&new), Vec::new()).try_recv().unwrap();
    assert_eq!(synced.assignment, old.member_id.as_bytes());
    let old = Identity { instance_id: Some("instance"), ..sender(&old) };
    assert_eq!(rig.heartbeat(old), Err(FencedInstanceId));
}

#[test]
fn the_protocol_is_the_most_preferred_of_those_that_all_know() {
    let mut rig = Rig::default();
    let knows = |names: &[&str]| {
        join_request("", &Vec::from_iter(names.iter().map(|it| (*it, Bytes::new()))))
    };
    let [leader, ..] =
        formed(&mut rig, [knows(&["b", "a"]), knows(&["c", "a", "b"]), knows(&["a", "b"])]);
    assert_eq!(leader.protocol_name.as_deref(), Some("a"));
    let refused = rig.join(3, &knows(&["c"])).try_recv().unwrap();
    assert_eq!(refused.error_code, InconsistentGroupProtocol.code());
}
