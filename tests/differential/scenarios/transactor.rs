//! A transactional producer. Each broker has given it an id of its own, which batches carry under
//! their checksum, so each request is built once for either.

use std::{collections::BTreeMap, fmt::Debug};

use alluvion_protocol::{batch::TRANSACTIONAL, builder::BatchBuilder, compression::Codec};
use bytes::Bytes;
use kafka_protocol::{
    ResponseError::ConcurrentTransactions,
    messages::{
        AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
        ProduceRequest, TxnOffsetCommitRequest,
    },
    protocol::Request,
};

use super::{
    classic::Member,
    commits::Partitions,
    log::{producer, record},
};
use crate::differential::pair::Pair;

/// The longest that is allowed, so that nothing times out in a run.
pub const TIMEOUT_MS: i32 = 900_000;
/// The first version of Produce that adds its partitions to the transaction.
pub const IMPLICIT: u64 = 12;

#[derive(Clone)]
pub struct Transactor {
    pub name: String,
    /// Kafka's.
    pub id: i64,
    pub epoch: i16,
    /// The next for each partition of topic `a`.
    pub sequences: BTreeMap<i32, i32>,
}

impl Transactor {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), id: -1, epoch: -1, sequences: BTreeMap::new() }
    }

    /// The holder of an id that no other round uses.
    pub async fn started(pair: &mut Pair, name: &str) -> Self {
        let mut new = Self::new(&pair.group(name));
        new.init(pair, "set-up").await;
        new
    }

    /// Those who must not be taken for this one.
    pub fn impostors(&self) -> [(&'static str, Self); 5] {
        [
            ("an unknown id", Self { name: "unknown".into(), ..self.clone() }),
            ("an empty id", Self { name: String::new(), ..self.clone() }),
            ("another producer", Self { id: 1 << 40, ..self.clone() }),
            ("a later epoch", self.in_epoch(2)),
            ("a negative epoch", Self { epoch: -2, ..self.clone() }),
        ]
    }

    /// Counts from this one's.
    pub fn in_epoch(&self, later: i16) -> Self {
        Self { epoch: self.epoch + later, ..self.clone() }
    }

    fn becomes(&mut self, id: i64, epoch: i16) {
        *self = Self { id, epoch, ..Self::new(&self.name) };
    }

    fn both<R>(&self, pair: &Pair, build: impl Fn(&Self) -> R) -> [R; 2] {
        [build(self), build(&Self { id: pair.our_number(self.id), ..self.clone() })]
    }

    pub async fn check<R: Request<Response: Debug>>(
        &self,
        pair: &mut Pair,
        case: &str,
        build: impl Fn(&Pair, &Self) -> R,
    ) -> Option<R::Response> {
        pair.call_each(case, self.both(pair, |it| build(pair, it)), |_| false).await
    }

    /// Compares the coordinators' views, once no marker is on its way.
    pub async fn describe(&self, pair: &mut Pair, case: &str) {
        let request = message!(DescribeTransactionsRequest { transactional_ids: [&*self.name] });
        pair.call_each(&format!("after {case}"), [request.clone(), request], |reply| {
            reply.transaction_states[0].transaction_state.starts_with("Prepare")
        })
        .await;
    }

    pub fn initiation(&self) -> InitProducerIdRequest {
        message!(InitProducerIdRequest {
            transactional_id: &*self.name,
            transaction_timeout_ms: TIMEOUT_MS,
            producer_id: self.id,
            producer_epoch: self.epoch,
        })
    }

    /// Says who it was, if it has been anybody. Versions before 3 cannot, and then nothing is sent.
    pub async fn init(&mut self, pair: &mut Pair, case: &str) {
        let reply = pair.call_each(case, self.both(pair, Self::initiation), |reply| {
            reply.error_code == ConcurrentTransactions.code()
        });
        if let Some(reply) = reply.await.filter(|reply| reply.error_code == 0) {
            self.becomes(reply.producer_id.0, reply.producer_epoch);
        }
        self.describe(pair, case).await;
    }

    pub async fn add(&self, pair: &mut Pair, case: &str, topics: Partitions<'_>) {
        self.check::<AddPartitionsToTxnRequest>(pair, case, |_, it| {
            message!(AddPartitionsToTxnRequest {
                v3_and_below_transactional_id: &*it.name,
                v3_and_below_producer_id: it.id, v3_and_below_producer_epoch: it.epoch,
                v3_and_below_topics: [for &one in topics => { name: one.0, partitions: one.1 }],
            })
        })
        .await;
    }

    pub async fn add_group(&self, pair: &mut Pair, case: &str, group: &str) {
        self.check::<AddOffsetsToTxnRequest>(pair, case, |_, it| {
            message!(AddOffsetsToTxnRequest {
                transactional_id: &*it.name,
                producer_id: it.id,
                producer_epoch: it.epoch,
                group_id: group,
            })
        })
        .await;
    }

    /// Two records, whose times rise with their sequence.
    pub fn batch(&self, pair: &Pair, partition: i32) -> Bytes {
        let sequence = self.sequences.get(&partition).copied().unwrap_or_default();
        let mut builder = BatchBuilder::default();
        (0..2)
            .for_each(|at| builder.push(&record(pair.earlier_ms() + i64::from(sequence + at), 9)));
        builder.finish_with(TRANSACTIONAL, Codec::None, producer(self.id, self.epoch, sequence))
    }

    pub fn produce(&self, pair: &Pair, partitions: &[i32]) -> ProduceRequest {
        let batches: Vec<_> =
            partitions.iter().map(|&at| ("a", at, self.batch(pair, at))).collect();
        amend!(pair.produce(&batches), { transactional_id: &*self.name })
    }

    /// To partitions of topic `a`.
    pub async fn write(&mut self, pair: &mut Pair, case: &str, partitions: &[i32]) {
        let reply = self.check(pair, case, |pair, it| it.produce(pair, partitions)).await.unwrap();
        for answer in reply.responses.iter().flat_map(|topic| &topic.partition_responses) {
            if answer.error_code == 0 {
                *self.sequences.entry(answer.index).or_default() += 2;
            }
        }
    }

    pub async fn add_and_write(&mut self, pair: &mut Pair, case: &str, partitions: &[i32]) {
        if pair.round < IMPLICIT {
            self.add(pair, case, &[("a", partitions)]).await;
        }
        self.write(pair, case, partitions).await;
    }

    pub fn offsets(
        &self,
        pair: &Pair,
        member: &Member,
        offsets: &[(&str, i32, i64)],
    ) -> TxnOffsetCommitRequest {
        message!(TxnOffsetCommitRequest {
            transactional_id: &*self.name, producer_id: self.id, producer_epoch: self.epoch,
            group_id: &*member.group, member_id: &*member.id, group_instance_id: member.instance,
            generation_id_or_member_epoch: member.generation,
            topics: [for run in offsets.chunk_by(|one, next| one.0 == next.0) => {
                name: run[0].0, topic_id: pair.id(run[0].0),
                partitions: [for one in run => { partition_index: one.1, committed_offset: one.2 }],
            }],
        })
    }

    pub async fn commit(
        &self,
        pair: &mut Pair,
        case: &str,
        member: &Member,
        offsets: &[(&str, i32, i64)],
    ) {
        self.check(pair, case, |pair, it| it.offsets(pair, member, offsets)).await;
    }

    pub async fn end(&mut self, pair: &mut Pair, case: &str, commits: bool) {
        let reply = self.check::<EndTxnRequest>(pair, case, |_, it| {
            message!(EndTxnRequest {
                transactional_id: &*it.name,
                producer_id: it.id,
                producer_epoch: it.epoch,
                committed: commits,
            })
        });
        let reply = reply.await.unwrap();
        if reply.error_code == 0 && reply.producer_id.0 >= 0 {
            self.becomes(reply.producer_id.0, reply.producer_epoch);
        }
        self.describe(pair, case).await;
    }

    /// Ends as a client would that writes in this round's version of Produce.
    pub async fn finish(&mut self, pair: &mut Pair, case: &str, commits: bool) {
        let round = pair.round;
        pair.round = if round < IMPLICIT { round.min(4) } else { round };
        self.end(pair, case, commits).await;
        pair.round = round;
    }
}
