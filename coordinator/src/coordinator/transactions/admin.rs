//! Transactional ids as tools see them.

use alluvion_protocol::transaction::ProducerIdAndEpoch;

use crate::{
    Coordinator, Participants,
    transaction::{Phase, Transaction},
};

/// Kafka's names, with the two that are never stored last.
pub const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareAbort",
    "PrepareCommit",
    "CompleteAbort",
    "CompleteCommit",
    "Dead",
    "PrepareEpochFence",
];

pub struct Described {
    pub transactional_id: String,
    pub state: &'static str,
    pub holder: ProducerIdAndEpoch,
    pub timeout_ms: i32,
    pub started_ms: i64,
    pub participants: Participants,
}

fn describe(id: &str, stored: &Transaction) -> Described {
    let commits = usize::from(stored.decided.commits());
    let state = match stored.phase {
        Phase::Empty => 0,
        Phase::Ongoing => 1,
        Phase::Ending(_) => 2 + commits,
        Phase::Ended => 4 + commits,
    };
    Described {
        transactional_id: id.to_owned(),
        state: STATES[state],
        holder: stored.holder,
        timeout_ms: stored.timeout_ms,
        started_ms: stored.started_ms,
        participants: stored.participants.clone(),
    }
}

impl Coordinator {
    pub fn describe_transaction(&self, id: &str) -> Option<Described> {
        self.transactions.0.get(id).map(|live| describe(id, &live.stored))
    }

    pub fn list_transactions(&self) -> impl Iterator<Item = Described> {
        self.transactions.0.iter().map(|(id, live)| describe(id, &live.stored))
    }
}
