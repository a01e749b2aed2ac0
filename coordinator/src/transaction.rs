//! One transactional id's record, and Kafka's rules for its epochs.

use std::collections::BTreeSet;

use alluvion_protocol::{
    PartitionId, ProducerId,
    transaction::{Decision, ProducerIdAndEpoch},
};
use kafka_protocol::ResponseError::{self, *};
use serde::{Deserialize, Serialize};

/// A marker may carry this epoch, and no producer is given it.
const LAST_EPOCH: i16 = i16::MAX;

/// What a transaction writes to.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Participants {
    pub partitions: BTreeSet<PartitionId>,
    pub groups: BTreeSet<String>,
}

impl Participants {
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty() && self.groups.is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        let groups = self.groups.iter().map(|group| size_of::<String>() + group.len());
        self.partitions.len() * size_of::<PartitionId>() + groups.sum::<usize>()
    }

    pub(crate) fn without(&self, others: &Self) -> Self {
        Self {
            partitions: &self.partitions - &others.partitions,
            groups: &self.groups - &others.groups,
        }
    }
}

/// A decision that its participants must be told of. Then comes [`Coordinator::complete`].
#[derive(Debug, Clone)]
pub struct Ending {
    pub transactional_id: String,
    pub producer: ProducerIdAndEpoch,
    pub decision: Decision,
    pub participants: Participants,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Empty,
    Ongoing,
    /// Decided, with the markers of this producer on their way.
    Ending(ProducerIdAndEpoch),
    Ended,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transaction {
    pub holder: ProducerIdAndEpoch,
    /// Who the holder was before its epoch was raised, if it may not have heard of that.
    previous: Option<ProducerIdAndEpoch>,
    pub phase: Phase,
    pub decided: Decision,
    pub participants: Participants,
    pub timeout_ms: i32,
    /// −1 until the holder has opened a transaction.
    pub started_ms: i64,
    pub updated_ms: i64,
}

impl Transaction {
    pub fn new(id: ProducerId) -> Self {
        Self {
            holder: ProducerIdAndEpoch { id, epoch: -1 },
            previous: None,
            phase: Phase::Empty,
            decided: Decision::default(),
            participants: Participants::default(),
            timeout_ms: 0,
            started_ms: -1,
            updated_ms: 0,
        }
    }

    pub fn ending(&self, id: &str) -> Option<Ending> {
        let Phase::Ending(producer) = self.phase else { return None };
        let (transactional_id, participants) = (id.to_owned(), self.participants.clone());
        Some(Ending { transactional_id, producer, decision: self.decided, participants })
    }

    pub fn admit(&self, sender: ProducerIdAndEpoch) -> Result<(), ResponseError> {
        if sender.id != self.holder.id {
            Err(InvalidProducerIdMapping)
        } else if sender.epoch != self.holder.epoch || sender.epoch == LAST_EPOCH {
            Err(ProducerFenced)
        } else {
            Ok(())
        }
    }

    fn bump(&mut self) {
        self.previous = Some(self.holder);
        self.holder.epoch = self.holder.epoch.saturating_add(1);
    }

    fn decide(&mut self, commits: bool) {
        self.decided = self.decided.next(commits);
        self.phase =
            if self.participants.is_empty() { Phase::Ended } else { Phase::Ending(self.holder) };
    }

    /// The markers then fence the producer's old epoch in each partition.
    pub fn bump_and_decide(&mut self, commits: bool) {
        self.bump();
        self.decide(commits);
    }

    fn hand_out(&mut self, spare: Option<ProducerId>) -> ProducerIdAndEpoch {
        if let Some(id) = spare.filter(|_| self.holder.epoch == LAST_EPOCH) {
            self.holder = ProducerIdAndEpoch { id, epoch: 0 };
        }
        self.holder
    }

    pub fn init(
        &mut self,
        sender: Option<ProducerIdAndEpoch>,
        timeout_ms: i32,
        spare: ProducerId,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        let is_retry = sender.is_some() && sender == self.previous && self.phase != Phase::Ongoing;
        if sender.is_some_and(|sender| sender != self.holder) && !is_retry {
            return Err(ProducerFenced);
        }
        match self.phase {
            Phase::Ending(_) => return Err(ConcurrentTransactions),
            Phase::Ongoing => self.bump_and_decide(false),
            Phase::Empty | Phase::Ended if is_retry => {}
            Phase::Empty | Phase::Ended => self.bump(),
        }
        // A producer that a stranger has replaced must not come back by way of a retry.
        self.previous = sender;
        if let Phase::Ending(_) = self.phase {
            return Err(ConcurrentTransactions);
        }
        (self.phase, self.timeout_ms, self.started_ms) = (Phase::Empty, timeout_ms, -1);
        Ok(self.hand_out(Some(spare)))
    }

    /// The answer to a request for the end that has been decided already, or for the other one.
    fn repeat(&self, commits: bool) -> Result<(), ResponseError> {
        match self.phase {
            Phase::Ending(_) if self.decided.commits() == commits => Err(ConcurrentTransactions),
            Phase::Ended if self.decided.commits() == commits => Ok(()),
            _ => Err(InvalidTxnState),
        }
    }

    pub fn end(&mut self, sender: ProducerIdAndEpoch, commits: bool) -> Result<(), ResponseError> {
        self.admit(sender)?;
        if self.phase != Phase::Ongoing {
            return self.repeat(commits);
        }
        self.decide(commits);
        Ok(())
    }

    pub fn end_epoch(
        &mut self,
        sender: ProducerIdAndEpoch,
        commits: bool,
        spare: Option<ProducerId>,
    ) -> Result<ProducerIdAndEpoch, ResponseError> {
        let is_decided = matches!(self.phase, Phase::Ending(_) | Phase::Ended);
        if is_decided && self.previous == Some(sender) {
            // The coordinator has aborted it for its timeout. Clients recover from this error alone.
            if commits && !self.decided.commits() {
                return Err(ProducerFenced);
            }
            self.repeat(commits)?;
            return Ok(self.hand_out(spare));
        }
        self.admit(sender)?;
        match self.phase {
            Phase::Ending(_) => return Err(ConcurrentTransactions),
            Phase::Empty | Phase::Ended if commits => return Err(InvalidTxnState),
            // A producer cannot know whether a failed write of its has opened a transaction.
            _ => self.bump_and_decide(commits),
        }
        Ok(self.hand_out(spare))
    }
}
