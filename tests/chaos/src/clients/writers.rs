//! Idempotent and transactional producers. Each is now and then dropped with records in flight.

use std::{collections::BTreeMap, sync::Arc, thread::sleep, time::Duration};

use alluvion_harness::{PATIENCE, load::MAX_WAITING_RECORDS};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rand::{RngExt, rngs::StdRng};
use rdkafka::{
    ClientContext, Message,
    config::RDKafkaLogLevel,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};

use super::{Role, Target};
use crate::{
    history::{Kind, LogId, Outcome, RecordId, Sent},
    stage::{REQUEST_LIMIT, Stage},
};

pub struct Deliveries {
    stage: Arc<Stage>,
    name: &'static str,
    /// How many records of each log have had no answer.
    waiting: Mutex<BTreeMap<LogId, usize>>,
}

impl ClientContext for Deliveries {
    fn error(&self, _: KafkaError, _: &str) {}

    /// After a batch that was out of sequence, librdkafka begins a new epoch. In that it sends again what may have
    /// been appended in the old one.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if facility == "ERRSEQ" {
            self.stage.say(format!("{} begins a new epoch: {message}", self.name));
        }
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Box<RecordId>;

    /// After an error the outcome stays unknown, since an earlier attempt may have got through.
    fn delivery(&self, result: &DeliveryResult<'_>, id: Box<RecordId>) {
        let mut history = self.stage.history.lock();
        *self.waiting.lock().entry(history[*id].log).or_default() -= 1;
        let Ok(message) = result else { return };
        let sent = &mut history[*id];
        (sent.outcome, sent.offset) =
            (Outcome::Succeeded, Some(message.offset()).filter(|it| *it >= 0));
        let Sent { log, at, transaction, .. } = *sent;
        history.reached(log, message.offset() + 1);
        drop(history);
        if transaction.is_none() {
            self.stage.progressed(self.name, log, at);
        }
    }
}

/// One life of a producer.
pub struct Writer {
    pub producer: ThreadedProducer<Deliveries>,
    stage: Arc<Stage>,
    number: u32,
    transaction: Option<u32>,
}

/// Repeats a transactional call for as long as librdkafka says that it may be.
fn insist(mut call: impl FnMut(Duration) -> KafkaResult<()>) -> KafkaResult<()> {
    let is_final = |result: &KafkaResult<()>| !matches!(result, Err(KafkaError::Transaction(error)) if error.is_retriable());
    let mut attempts = std::iter::repeat_with(|| call(REQUEST_LIMIT)).take(6);
    attempts.find(is_final).unwrap_or(Err(KafkaError::Canceled))
}

impl Writer {
    fn new(role: &Role, settings: &[(&str, &str)]) -> Self {
        let mut config = role.config(&[&[("linger.ms", "20")], settings].concat());
        config.set_log_level(RDKafkaLogLevel::Debug);
        let (stage, number) = (role.stage.clone(), role.stage.history.lock().new_writer());
        let (name, waiting) = (role.name, Mutex::default());
        let producer =
            config.create_with_context(Deliveries { stage: stage.clone(), name, waiting });
        Self { producer: producer.unwrap(), stage, number, transaction: None }
    }

    /// It never gives a record up: librdkafka would go on in a new epoch, and might double the next.
    pub fn idempotent(role: &Role) -> Self {
        Self::new(
            role,
            &[("enable.idempotence", "true"), ("message.timeout.ms", "0"), ("debug", "eos")],
        )
    }

    /// Fences the role's earlier lives.
    pub fn transactional(role: &Role) -> KafkaResult<Self> {
        let writer = Self::new(
            role,
            &[("transactional.id", role.name), ("transaction.timeout.ms", "12000")],
        );
        insist(|limit| writer.producer.init_transactions(limit)).map(|()| writer)
    }

    fn waiting(&self, log: LogId) -> MappedMutexGuard<'_, usize> {
        MutexGuard::map(self.producer.context().waiting.lock(), |it| it.entry(log).or_default())
    }

    /// Says whether librdkafka took the record.
    pub fn send(&self, target: &Target, copy_of: Option<RecordId>) -> bool {
        let (log, at, transaction) = (target.log, self.stage.now(), self.transaction);
        let sent = Sent { log, at, transaction, copy_of, ..Default::default() };
        let id = self.stage.history.lock().send(self.number, sent);
        let (key, value) =
            (id.key(), target.schema.map_or_else(|| id.value().into(), |it| id.framed(it)));
        *self.waiting(log) += 1;
        let record = BaseRecord::with_opaque_to(&target.topic, Box::new(id));
        let result =
            self.producer.send(record.partition(target.partition).key(&key).payload(&value));
        if result.is_err() {
            *self.waiting(log) -= 1;
            self.stage.history.lock()[id].outcome = Outcome::Failed;
        }
        result.is_ok()
    }

    /// Runs `work` in a transaction, which it commits if that returns true. Says whether it has
    /// committed. After an error, the writer is of no more use.
    pub fn transact(&mut self, work: impl FnOnce(&Self) -> bool) -> KafkaResult<bool> {
        self.producer.begin_transaction()?;
        let number = self.stage.history.lock().new_transaction();
        self.transaction = Some(number);
        let commits = work(self);
        // An abort drops what waits for a retry. librdkafka would then use its sequences again,
        // though a broker may have appended them.
        self.producer.flush(REQUEST_LIMIT)?;
        if commits {
            let set = |outcome| self.stage.history.lock().transactions[number as usize] = outcome;
            set(Outcome::Unknown);
            match insist(|limit| self.producer.commit_transaction(limit)) {
                Ok(()) => {
                    set(Outcome::Succeeded);
                    return Ok(true);
                }
                Err(KafkaError::Transaction(error)) if error.txn_requires_abort() => {}
                Err(error) => return Err(error),
            }
        }
        insist(|limit| self.producer.abort_transaction(limit)).map(|()| false).map_err(|error| {
            // Kafka too refuses to abort a transaction whose first request never reached it.
            let code = error.rdkafka_error_code();
            if code == Some(RDKafkaErrorCode::InvalidTransactionalState) {
                KafkaError::Canceled
            } else {
                error
            }
        })
    }
}

/// Writes a share of the plan's rate, and makes up for at most a few seconds of lost time.
struct Pace {
    per_second: f64,
    due: Duration,
}

impl Pace {
    /// A role outside the cluster has few partitions, and so writes less.
    fn new(Role { stage, elsewhere, .. }: &Role, share: f64) -> Self {
        let share = if elsewhere.is_some() { share / 10.0 } else { share };
        Self { per_second: f64::from(stage.plan.records_per_second) * share, due: stage.now() }
    }

    fn records(&mut self, stage: &Stage) -> usize {
        let now = stage.now();
        let elapsed = (now - std::mem::replace(&mut self.due, now)).min(Duration::from_secs(5));
        (elapsed.as_secs_f64() * self.per_second).ceil() as usize
    }
}

/// A producer that sends one record at a time does not make up for an outage, which could take it minutes.
fn most_at_once(role: &Role) -> usize {
    if role.settings == super::HASTY { 16 } else { usize::MAX }
}

fn lifetime(stage: &Stage, random: &mut StdRng) -> impl Fn(&Stage) -> bool + use<> {
    let end = stage.now() + Duration::from_secs(random.random_range(20..180));
    move |stage| stage.now() < end && !stage.is_over()
}

pub fn idempotent(role: Role) {
    let stage = &*role.stage;
    let (mut random, mut pace) = (stage.generator(), Pace::new(&role, 0.4));
    let mut owed = vec![0; role.targets.len()];
    while !stage.is_over() {
        let (writer, lives) = (Writer::idempotent(&role), lifetime(stage, &mut random));
        while lives(stage) {
            for _ in 0..pace.records(stage) {
                owed[random.random_range(0..role.targets.len())] += 1;
            }
            for (target, owed) in role.targets.iter().zip(&mut owed) {
                if *writer.waiting(target.log) < MAX_WAITING_RECORDS {
                    (0..std::mem::take(owed).min(most_at_once(&role)))
                        .for_each(|_| _ = writer.send(target, None));
                }
            }
            if let Some((code, reason)) =
                writer.producer.client().fatal_error().filter(|_| !stage.is_lost())
            {
                stage.report(Kind::Failure, format!("{}: {code}: {reason}", role.name));
                break;
            }
            sleep(Duration::from_millis(20));
        }
    }
}

/// Writes one record to each of the role's partitions.
pub fn once(role: &Role) {
    let writer = Writer::idempotent(role);
    role.targets.iter().for_each(|target| _ = writer.send(target, None));
    let _ = writer.producer.flush(PATIENCE);
    let outcomes = Vec::from_iter(
        role.stage.history.lock().writers[writer.number as usize].iter().map(|it| it.outcome),
    );
    for (target, _) in role.targets.iter().zip(outcomes).filter(|(_, it)| *it != Outcome::Succeeded)
    {
        role.stage.report(
            Kind::Unavailable,
            format!("{}/{} takes no record", target.topic, target.partition),
        );
    }
}

/// Only a transaction that has timed out, or a restore, may cost a producer its life.
pub fn judge_end(role: &Role, error: &KafkaError) {
    match error {
        KafkaError::Transaction(error)
            if error.is_fatal()
                && error.code() != RDKafkaErrorCode::Fenced
                && !role.stage.is_lost() =>
        {
            role.stage.report(Kind::Failure, format!("{}: {error}", role.name));
        }
        _ => role.stage.say(format!("{} starts again: {error}", role.name)),
    }
}

pub fn transactional(role: Role) {
    let stage = &*role.stage;
    let (mut random, mut pace) = (stage.generator(), Pace::new(&role, 0.1));
    let mut turns = role.targets.iter().cycle();

    let mut live = || {
        let (mut writer, lives) = (Writer::transactional(&role)?, lifetime(stage, &mut random));
        let mut has_aborted = true;
        while lives(stage) {
            // Whether it is served in time must not be left to chance.
            let (began, commits) = (stage.now(), has_aborted || random.random_bool(0.75));
            let wanted = if has_aborted {
                role.targets.len()
            } else {
                random.random_range(1..=role.targets.len())
            };
            let targets: Vec<_> = turns.by_ref().take(wanted).collect();
            let count = pace.records(stage).min(most_at_once(&role)).max(targets.len());
            let has_committed = writer.transact(|writer| {
                targets.iter().cycle().take(count).all(|it| writer.send(it, None)) && commits
            })?;
            has_aborted = !has_committed;
            for target in targets.iter().filter(|_| has_committed) {
                stage.progressed(role.name, target.log, began);
            }
        }
        // It leaves a transaction open, for its next life or for the timeout.
        writer.producer.begin_transaction()?;
        writer.transaction = Some(stage.history.lock().new_transaction());
        role.targets.iter().for_each(|target| _ = writer.send(target, None));
        sleep(Duration::from_millis(random.random_range(0..400)));
        Ok(())
    };
    while !stage.is_over() {
        live().unwrap_or_else(|error| judge_end(&role, &error));
    }
}
