//! Does for all groups what their timers would: starts elections, chases followers, and announces
//! leaders. It looks only at groups on its agenda, so a group at rest costs nothing.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use openraft::{async_runtime::WatchReceiver, raft::TransferLeaderRequest};
use tokio::time::Instant;

use crate::{
    Group, Leader, Node, ReplicaId,
    agenda::BUSY_INTERVAL,
    group::{LEASE, Watch},
    leaders::Claims,
    trimming::Trim,
    types::Vote,
};

/// A follower leaves the in-sync set when it lacks what was committed this long ago.
const MAX_LAG: Duration = Duration::from_secs(3);
/// Each candidate lets those before it try for this long.
const TURN: Duration = Duration::from_millis(500);
/// A new group has no writes waiting on a failover, so its preferred leader gets longer.
const FIRST_TURN: Duration = Duration::from_secs(4);
/// How long the other followers are given to notice that a leader has gone.
const NOTICE_WITHIN: Duration = Duration::from_millis(30);
const MAX_BACKOFF: Duration = Duration::from_secs(4);

enum Action {
    /// Asks for votes.
    Campaign { pre_vote: bool },
    /// Ends the lease of the leader with this vote, so that this replica may stand and vote at once.
    Release(Vote),
    /// Sends a heartbeat, and tries these followers again at once.
    Chase(Vec<ReplicaId>),
    /// Ends the wait that follows failed appends.
    Resume(Vec<ReplicaId>),
}

#[derive(Default)]
struct Verdict {
    claim: Option<Leader>,
    action: Option<Action>,
    again: Option<Instant>,
}

pub(crate) async fn run(node: Arc<Node>) {
    loop {
        let mut claims = Claims::new();
        for (id, wants_snapshot) in node.agenda.next().await {
            let group = node.group(id);
            let verdict = group.as_ref().map(|group| judge(&node, group)).unwrap_or_default();
            let term = verdict.claim.as_ref().map_or(0, |claim| claim.term);
            let unchanged = |claim: &Leader| Some(claim) == verdict.claim.as_ref();
            if !node.leaders.claimed_by(node.id, id, unchanged).unwrap_or(verdict.claim.is_none()) {
                claims.push((id, verdict.claim));
            }
            let Some(group) = group else { continue };
            if group.claimed_term.swap(term, Ordering::Relaxed) != term {
                group.machine.set_leading(term > 0);
            }
            let applied = group.applied.borrow().map(|applied| applied.index);
            let (trims, trim_again) = {
                let trimming = &mut group.watch.lock().trimming;
                (trimming.review(&group.raft, applied, wants_snapshot), trimming.next_review())
            };
            if let Some(again) = verdict.again.into_iter().chain(trim_again).min() {
                node.agenda.at(id, again);
            }
            if !trims.is_empty() || verdict.action.is_some() {
                node.agenda.runtime.spawn(act(group, verdict.action, trims));
            }
        }
        if !claims.is_empty() {
            node.announce(claims);
        }
        tokio::task::yield_now().await;
    }
}

/// An error from a trigger only means that the group has stopped.
async fn act(group: Arc<Group>, action: Option<Action>, trims: Vec<Trim>) {
    let trigger = group.raft.trigger();
    for trim in trims {
        let _ = match trim {
            Trim::Snapshot => trigger.snapshot().await,
            Trim::Purge(last) => trigger.purge_log(last).await,
        };
    }
    match action {
        Some(Action::Campaign { pre_vote }) => drop(trigger.elect(pre_vote).await),
        // A follower that hears of a handover to another replica does just that.
        Some(Action::Release(vote)) => {
            let handover = TransferLeaderRequest::new(vote, vote.leader_id.voted_for, None);
            let _ = group.raft.handle_transfer_leader(handover).await;
        }
        Some(Action::Chase(replica_ids)) => {
            let _ = trigger.reset_backoff(replica_ids).await;
            let _ = trigger.heartbeat().await;
        }
        Some(Action::Resume(replica_ids)) => drop(trigger.reset_backoff(replica_ids).await),
        None => {}
    }
}

fn judge(node: &Node, group: &Group) -> Verdict {
    let mut watch = group.watch.lock();
    let vote = group.raft.server_metrics().borrow_watched().vote;
    let elected = group.elected();
    let role = (vote.leader_id.term, elected.is_some());
    if std::mem::replace(&mut watch.seen, role) != role {
        (watch.next_try, watch.marks) = (None, None);
        watch.in_sync.clear();
        if watch.transfer_began.take().is_some() {
            group.raft.runtime_config().elect(false);
        }
    }
    let mut verdict = match elected {
        Some(term) => judge_leader(node, group, &mut watch, term),
        None => judge_follower(node, group, &mut watch),
    };
    if watch.transfer_began.is_some() {
        verdict.again = verdict.again.or(Some(Instant::now() + BUSY_INTERVAL));
    }
    verdict
}

/// Whether each set of voters has a majority that this broker can reach.
fn reaches_quorum(node: &Node, voters: &[BTreeSet<ReplicaId>]) -> bool {
    voters.iter().all(|set| {
        2 * set.iter().filter(|replica_id| node.is_live(replica_id.node)).count() > set.len()
    })
}

/// Returns whether the try that `watch` has planned is due, and plans the next if so.
fn try_is_due(node: &Node, watch: &mut Watch, first: impl FnOnce() -> Instant) -> bool {
    let (when, tries) = *watch.next_try.get_or_insert_with(|| (first(), 0));
    let due = when <= Instant::now();
    if due {
        let backoff = MAX_BACKOFF.min(TURN * 2u32.pow(tries.min(8) / 2));
        watch.next_try =
            Some((Instant::now() + node.agenda.runtime.jitter(2 * backoff), tries + 1));
    }
    due
}

fn judge_leader(node: &Node, group: &Group, watch: &mut Watch, term: u64) -> Verdict {
    let (now, progress) = (Instant::now(), group.progress());
    let applied = *group.applied.borrow();
    let committed = applied.map_or(0, |applied| applied.index);
    let (mark, ..) = *watch.marks.insert(match watch.marks {
        Some((_, next, noted)) if now >= noted + MAX_LAG => (next, committed, now),
        marks => marks.unwrap_or((0, committed, now)),
    });
    let last = progress
        .iter()
        .find(|member| member.replica_id == group.replica_id)
        .and_then(|own| own.matched);
    // Heartbeats go their own way, so a follower may answer and have all that is committed, while
    // appends to it still wait after a failure. Nothing more may then be committed.
    let (mut in_sync, mut behind, mut catching_up) =
        (vec![group.replica_id], Vec::new(), Vec::new());
    for member in progress.iter().filter(|member| member.replica_id != group.replica_id) {
        let linked = node.peers.linked_since(member.replica_id.node);
        let Some(linked) = linked.filter(|_| !node.leaders.is_draining(member.replica_id.node))
        else {
            continue;
        };
        // What it had before it reconnected proves nothing: it may have restarted empty.
        let answers = member.since_reply.is_some_and(|since| since <= linked.elapsed());
        let needed = if watch.in_sync.contains(&member.replica_id) { mark } else { committed };
        if answers && member.matched >= Some(needed) {
            in_sync.push(member.replica_id);
            catching_up
                .extend((member.matched < last.max(Some(committed))).then_some(member.replica_id));
        } else {
            behind.push(member.replica_id);
        }
    }
    let voters =
        progress.iter().filter(|member| member.voter && in_sync.contains(&member.replica_id));
    let claim = Leader {
        node: node.id,
        term,
        in_sync: voters.map(|member| member.replica_id.node).collect(),
    };
    watch.in_sync = in_sync;

    let membership = group.raft.server_metrics().borrow_watched().membership_config.clone();
    let superseded = node.leaders.get(group.id).is_some_and(|other| other.term > term);
    let has_quorum = reaches_quorum(node, membership.membership().get_joint_config());
    let caught_up = applied.is_some_and(|applied| applied.term == term);
    let leads = caught_up && has_quorum && !superseded && !claim.in_sync.is_empty();
    let mut verdict = Verdict { claim: leads.then_some(claim), ..Default::default() };
    if std::mem::take(&mut watch.doubted) {
        verdict.action = Some(Action::Chase(behind));
        verdict.again = Some(now + TURN);
    } else if superseded || !behind.is_empty() || (has_quorum && verdict.claim.is_none()) {
        // A heartbeat brings back a follower's position, or the news of a newer leader.
        let settling = watch.next_try.is_none_or(|(_, tries)| tries < 2);
        verdict.again = Some(now + if settling { TURN / 5 } else { BUSY_INTERVAL });
        verdict.action =
            try_is_due(node, watch, || now + TURN / 5).then_some(Action::Chase(behind));
    } else {
        watch.next_try = None;
        verdict.again = (!catching_up.is_empty()).then_some(now + BUSY_INTERVAL);
    }
    match &mut verdict.action {
        Some(Action::Chase(replica_ids)) => replica_ids.extend(catching_up),
        action if !catching_up.is_empty() => *action = Some(Action::Resume(catching_up)),
        _ => {}
    }
    verdict
}

fn judge_follower(node: &Node, group: &Group, watch: &mut Watch) -> Verdict {
    let metrics = group.raft.server_metrics().borrow_watched().clone();
    let term = metrics.vote.leader_id.term;
    let led = node
        .leaders
        .get(group.id)
        .is_some_and(|leader| leader.node != node.id && leader.term >= term);
    // A voter that a pending change removes may still be the only one who can finish that change.
    let memberships = [&metrics.membership_config, &metrics.committed_membership_config];
    let votes = memberships
        .iter()
        .any(|stored| stored.voter_ids().any(|replica_id| replica_id == group.replica_id));
    let voters = metrics.membership_config.membership().get_joint_config();
    if led || !votes || node.is_draining() || !reaches_quorum(node, voters) {
        watch.next_try = None;
        return Verdict::default();
    }
    let is_deserted =
        metrics.vote.committed && node.peers.has_lost(metrics.vote.leader_id.voted_for.node);
    if is_deserted && watch.released.replace(term) != Some(term) {
        watch.next_try = None;
        let action = Some(Action::Release(metrics.vote));
        return Verdict { claim: None, action, again: Some(Instant::now()) };
    }
    let alone = voters.iter().flatten().all(|replica_id| *replica_id == group.replica_id);
    let ahead = watch.order.iter().take_while(|other| **other != node.id);
    let rank = ahead.filter(|other| node.is_live(**other)).count() as u32;
    let first = || {
        let heard = metrics.last_leader_contact.map(|at| openraft::Instant::elapsed(&*at));
        // With no contact on record but a vote, an election is under way, or we have restarted.
        let idle = heard.or((term > 0).then_some(Duration::ZERO)).unwrap_or(LEASE);
        let turn = if term == 0 { FIRST_TURN } else { TURN };
        let lease = if is_deserted { NOTICE_WITHIN } else { LEASE.saturating_sub(idle) };
        let wait = lease + turn * rank + node.agenda.runtime.jitter(TURN / 10);
        let unopposed =
            (alone && (term == 0 || metrics.vote.committed)) || (term == 0 && rank == 0);
        Instant::now() + if unopposed { Duration::ZERO } else { wait }
    };
    let due = try_is_due(node, watch, first);
    Verdict {
        claim: None,
        // Nobody can be disturbed in a group that has never had a leader, or has no one else.
        action: due.then_some(Action::Campaign { pre_vote: term > 0 && !alone }),
        again: watch.next_try.map(|(when, _)| when),
    }
}
