//! The members of a share group. librdkafka's Rust binding has none, so they send bare requests.

use std::{collections::BTreeSet, time::Duration};

use alluvion_harness::{
    holds::LOCK,
    kafka::{self, Requests, set},
    share::{self, ACCEPT, Member, REJECT, RELEASE},
    transactor::read_committed,
};
use anyhow::Context;
use rand::{RngExt, rngs::StdRng};
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{Role, Target, topics};
use crate::{
    history::{Kind, RecordId},
    stage::{REQUEST_LIMIT, Stage},
};

pub const GROUP: &str = "workers";
pub const DEAD_LETTERS: &str = "dlq.queue";

const MEMBERS: usize = 4;

pub async fn start(role: Role) -> Vec<JoinHandle<()>> {
    let mut connection = role.stage.connect(role.stage.any_member()).await.unwrap();
    let takes_letters = [("errors.deadletterqueue.group.enable", "true"), topics::OBJECT];
    connection.create_with(DEAD_LETTERS, 1, &takes_letters).await.unwrap();
    let lock_ms = LOCK.as_millis().to_string();
    let shortest = [("group.share.min.record.lock.duration.ms", &*lock_ms)];
    set(&mut connection, (kafka::BROKER, ""), &shortest).await.unwrap();
    let settings = [
        ("share.auto.offset.reset", "earliest"),
        ("share.record.lock.duration.ms", &lock_ms),
        ("errors.deadletterqueue.topic.name", DEAD_LETTERS),
        ("errors.deadletterqueue.copy.record.enable", "true"),
    ];
    let configure = async || set(&mut connection, (kafka::GROUP, GROUP), &settings).await;
    role.stage.insist(Kind::Failure, configure).await;
    let work = async |role: Role, number: usize| {
        let (target, mut random) =
            (&role.targets[number % role.targets.len()], role.stage.generator());
        while !role.stage.is_over() {
            let _ = session(&role.stage, target, number, &mut random).await;
            sleep(Duration::from_millis(200)).await;
        }
    };
    (0..MEMBERS).map(|number| tokio::spawn(work(role.clone(), number))).collect()
}

/// During the round it ends at random. One that begins afterwards accepts all, and ends when none are left.
async fn session(
    stage: &Stage,
    target: &Target,
    number: usize,
    random: &mut StdRng,
) -> anyhow::Result<()> {
    let (drains, partition) = (stage.is_over(), target.partition);
    let join = async {
        let member =
            Member::joined(stage.client(), GROUP, &number.to_string(), &target.topic).await?;
        anyhow::Ok((member, stage.leader(&target.topic, partition).await?))
    };
    let (member, mut leader) = timeout(LOCK, join).await??;
    // With an id of its own, a session is not mixed up with requests of the last that are still on their way.
    let mut member = Member { id: random.random::<u64>().to_string(), partition, ..member };
    while drains == stage.is_over() {
        let asked = stage.now();
        let taken = timeout(REQUEST_LIMIT, member.take(&mut leader, 500)).await??;
        // A restore may deliver records again, so what comes after the round is not held against the group.
        let (given, counts) = (stage.now(), !stage.is_over());
        let begin = |offset| stage.history.lock().holds.begin((partition, offset), asked, given);
        let holds = Vec::from_iter(taken.iter().filter(|_| counts).map(|it| begin(it.offset)));
        if if drains { taken.is_empty() } else { random.random_bool(0.005) } {
            break;
        }
        if !drains && random.random_bool(0.005) {
            sleep(LOCK.mul_f64(random.random_range(0.8..1.2))).await;
        }
        let kinds = Vec::from_iter(taken.iter().map(|_| match random.random_range(0..200) {
            0 if !drains => [REJECT],
            1..20 if !drains => [RELEASE],
            _ => [ACCEPT],
        }));
        for (delivery, _) in taken.iter().zip(&kinds).filter(|(_, kind)| **kind == [ACCEPT]) {
            let id = RecordId::parse(delivery.value.as_bytes());
            match id {
                Some(id) => _ = stage.history.lock().processed.insert(id),
                None => stage.report(Kind::Foreign, format!("{GROUP}: {delivery:?}")),
            }
        }
        let acks = Vec::from_iter(
            taken.iter().zip(&kinds).map(|(it, kind)| (it.offset, it.offset, &kind[..])),
        );
        if !acks.is_empty() {
            let sent = stage.now();
            timeout(REQUEST_LIMIT, member.acknowledge(&mut leader, &acks)).await??;
            for (hold, [kind]) in holds.into_iter().zip(&kinds) {
                stage.history.lock().holds.confirm(hold, sent, stage.now(), *kind);
            }
            stage.progressed(GROUP, target.log, asked);
        }
    }
    Ok(())
}

/// Works until the group has no lag, and notes the records that were processed or are dead letters.
pub async fn drain(Role { stage, targets, .. }: Role) {
    let mut random = stage.generator();
    let drained = async || {
        for target in &targets {
            session(&stage, target, 0, &mut random).await?;
        }
        share::ensure_no_lag(stage.client(), GROUP, (topics::QUEUE, targets.len() as i32)).await?;
        let mut leader = stage.leader(DEAD_LETTERS, 0).await?;
        let letters = read_committed(&mut leader, (DEAD_LETTERS, 0), 1 << 20).await?.into_iter();
        let id = |value: Option<Vec<u8>>| RecordId::parse(&value?);
        letters
            .map(|it| id(it.value).context("a dead letter lacks its record"))
            .collect::<anyhow::Result<BTreeSet<_>>>()
    };
    let Some(mut done) = stage.insist(Kind::Unavailable, drained).await else { return };
    let mut history = stage.history.lock();
    done.extend(&history.processed);
    targets.iter().for_each(|target| history.logs[target.log].done = Some(done.clone()));
}
