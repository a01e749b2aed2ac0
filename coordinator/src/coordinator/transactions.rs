//! Transactions: who holds each transactional id, and what its open transaction has written to.
//!
//! A decision is committed before any marker is sent. From then on, every coordinator that loads
//! the record sends the markers, until one of them has seen all arrive.

mod admin;

use std::collections::BTreeMap;

use alluvion_protocol::{
    ProducerId, TransactionNumber,
    transaction::{Decision, ProducerIdAndEpoch},
};
use kafka_protocol::ResponseError::{self, *};

use crate::{
    Coordinator, Participants, Reply, World,
    records::{Key, Value},
    transaction::{Phase, Transaction},
    turn::{Turn, millis},
};

pub use admin::{Described, STATES};

const MAX_WAITERS: usize = 16;
/// What a transaction may write to: at most, and even when the coordinators' memory is full.
const MAX_BYTES: usize = 8 << 20;
const ALWAYS_BYTES: usize = 2 << 10;

struct Live {
    stored: Transaction,
    /// On the steady clock. It counts only while a transaction is open.
    times_out_at: i64,
    waiters: Vec<Reply<()>>,
}

#[derive(Default)]
pub(crate) struct Transactions(BTreeMap<String, Live>);

impl Transactions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn replay(&mut self, stored: Transaction, turn: &mut Turn<'_>) {
        let (timeout, age) = (i64::from(stored.timeout_ms), turn.world.wall_ms - stored.started_ms);
        let times_out_at = turn.after(timeout - age.max(0));
        turn.output.endings.extend(stored.ending(turn.id));
        self.0.insert(turn.id.to_owned(), Live { stored, times_out_at, waiters: Vec::new() });
    }
}

impl Coordinator {
    /// Lets `change` work on a transactional id, and stores the result.
    fn change_transaction<T>(
        &mut self,
        world: World<'_>,
        id: &str,
        change: impl FnOnce(&mut Transaction) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let live = self.transactions.0.get_mut(id).ok_or(InvalidProducerIdMapping)?;
        let before = live.stored.clone();
        let result = change(&mut live.stored);
        if live.stored == before {
            return result;
        }
        let turn = &mut Turn { world, id, output: &mut self.output };
        live.stored.updated_ms = world.wall_ms;
        // The abort of nothing is a transaction that begins as it ends.
        if live.stored.decided != before.decided && before.phase != Phase::Ongoing {
            live.stored.started_ms = world.wall_ms;
        }
        if live.stored.phase != before.phase {
            turn.output.endings.extend(live.stored.ending(id));
            live.waiters.drain(..).for_each(|reply| turn.output.answer(reply, ()));
            if live.stored.phase == Phase::Ongoing {
                live.stored.started_ms = world.wall_ms;
                live.times_out_at = turn.after(live.stored.timeout_ms);
            }
        }
        turn.write(Key::Transaction, Some(Value::Transaction(live.stored.clone())));
        result
    }

    /// Gives the id to a producer, which says who it was if it is only recovering from an error. An
    /// open transaction is aborted first. `spare` is an unused producer id.
    pub fn init_producer(
        &mut self,
        world: World<'_>,
        id: &str,
        sender: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
        spare: ProducerId,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        if !(1..=millis(world.settings.transaction_max_timeout)).contains(&timeout_ms.into()) {
            return Err(InvalidTransactionTimeout);
        }
        let is_new = !self.transactions.0.contains_key(id);
        if is_new && !world.has_room {
            return Err(PolicyViolation);
        }
        if is_new {
            let turn = &mut Turn { world, id, output: &mut self.output };
            self.transactions.replay(Transaction::new(spare), turn);
        }
        self.change_transaction(world, id, |it| {
            it.init(sender.filter(|_| !is_new), timeout_ms, spare)
        })
    }

    /// Adds to the open transaction, or opens one. Returns its number.
    pub fn enlist(
        &mut self,
        world: World<'_>,
        id: &str,
        sender: ProducerIdAndEpoch,
        participants: &Participants,
    ) -> Result<TransactionNumber, ResponseError> {
        let (number, new) = self.verify(id, sender, participants)?;
        if new.is_empty() && self.transactions.0[id].stored.phase == Phase::Ongoing {
            return Ok(number);
        }
        self.change_transaction(world, id, |it| {
            let size = it.participants.size() + new.size();
            if size > MAX_BYTES {
                return Err(PolicyViolation);
            }
            if size > ALWAYS_BYTES && !world.has_room {
                return Err(CoordinatorLoadInProgress);
            }
            it.phase = Phase::Ongoing;
            it.participants.partitions.extend(new.partitions);
            it.participants.groups.extend(new.groups);
            Ok(number)
        })
    }

    /// The number of the transaction that is open or comes next, and those of `participants` that
    /// are not in it.
    pub fn verify(
        &self,
        id: &str,
        sender: ProducerIdAndEpoch,
        participants: &Participants,
    ) -> Result<(TransactionNumber, Participants), ResponseError> {
        let stored = &self.transactions.0.get(id).ok_or(InvalidProducerIdMapping)?.stored;
        stored.admit(sender)?;
        if let Phase::Ending(_) = stored.phase {
            return Err(ConcurrentTransactions);
        }
        Ok((stored.decided.next_number(), participants.without(&stored.participants)))
    }

    /// For a producer that keeps its epoch from one transaction to the next.
    pub fn end_transaction(
        &mut self,
        world: World<'_>,
        id: &str,
        sender: ProducerIdAndEpoch,
        commits: bool,
    ) -> Result<(), ResponseError> {
        self.change_transaction(world, id, |it| it.end(sender, commits))
    }

    /// For one that gets a new epoch for each (KIP-890), and `spare` when it runs out of them.
    pub fn end_epoch(
        &mut self,
        world: World<'_>,
        id: &str,
        sender: ProducerIdAndEpoch,
        commits: bool,
        spare: Option<ProducerId>,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        self.change_transaction(world, id, |it| it.end_epoch(sender, commits, spare))
    }

    /// Every participant has its marker.
    pub fn complete(&mut self, world: World<'_>, id: &str, decision: Decision) {
        let _ = self.change_transaction(world, id, |it| {
            if matches!(it.phase, Phase::Ending(_)) && it.decided == decision {
                (it.phase, it.participants) = (Phase::Ended, Participants::default());
            }
            Ok(())
        });
    }

    /// Answers once the id has no markers on their way, or sooner if many wait for that.
    pub fn when_complete(&mut self, id: &str, reply: Reply<()>) {
        match self.transactions.0.get_mut(id) {
            Some(live) if matches!(live.stored.phase, Phase::Ending(_)) => {
                live.waiters.truncate(MAX_WAITERS - 1);
                live.waiters.push(reply);
            }
            _ => self.output.answer(reply, ()),
        }
    }

    /// Aborts the transactions that have timed out, and forgets the ids that have expired.
    pub(crate) fn time_out_transactions(&mut self, world: World<'_>) {
        let (mut late, expiration) = (Vec::new(), world.settings.transactional_id_expiration);
        self.transactions.0.retain(|id, Live { stored, times_out_at, .. }| {
            if stored.phase == Phase::Ongoing && *times_out_at <= world.steady_ms {
                late.push(id.clone());
            }
            let expired = matches!(stored.phase, Phase::Empty | Phase::Ended)
                && stored.updated_ms + millis(expiration) <= world.wall_ms;
            if expired {
                Turn { world, id, output: &mut self.output }.write(Key::Transaction, None);
            }
            !expired
        });
        for id in late {
            let _ = self.change_transaction(world, &id, |it| {
                it.bump_and_decide(false);
                Ok(())
            });
        }
    }
}
