//! Both brokers, asked as one. A scenario sees Kafka's replies and uses Kafka's ids.

use std::{
    collections::BTreeMap, fmt::Debug, marker::PhantomData, ops::RangeInclusive, str::FromStr,
};

use alluvion_harness::eventually;
use kafka_protocol::{
    messages::{ApiKey, FetchRequest},
    protocol::Request,
};
use tokio::time::{Duration, Instant};
use uuid::Uuid;

use super::{
    compare::{Comparer, Mismatch},
    report::Report,
    side::{Outcome, Side, encode},
    tree::Tree,
};

/// Requests that Kafka answers before its broker has acted on them.
const THROUGH_CONTROLLER: &[ApiKey] = &[
    ApiKey::CreateTopics,
    ApiKey::DeleteTopics,
    ApiKey::CreatePartitions,
    ApiKey::AlterConfigs,
    ApiKey::AlterClientQuotas,
    ApiKey::AlterUserScramCredentials,
    ApiKey::CreateAcls,
    ApiKey::DeleteAcls,
    ApiKey::IncrementalAlterConfigs,
];
/// How long a broker may take to reach a state before that counts as a difference.
const REACH_WITHIN: Duration = Duration::from_secs(60);

pub type Served = BTreeMap<i16, RangeInclusive<i16>>;

pub struct Pair {
    pub kafka: Side,
    pub ours: Side,
    /// The versions that we advertise, by API key.
    pub served: Served,
    pub report: Report,
    /// A version or a seed. Each request is sent in the version nearest to it.
    pub round: u64,
    /// The connection that requests are sent on.
    pub connection: usize,
    comparer: Comparer,
    scenario: &'static str,
    topics: BTreeMap<String, Uuid>,
}

/// A request whose reply has yet to be read.
pub struct Pending<R> {
    case: String,
    connection: usize,
    version: i16,
    request: PhantomData<R>,
}

pub fn name_of(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|_| key.to_string(), |key| format!("{key:?}"))
}

impl Pair {
    pub async fn new(kafka: Side, mut ours: Side) -> Self {
        let keys = ours.ask(0, &message!(ApiVersionsRequest {})).await.api_keys;
        Self {
            comparer: Comparer::new([kafka.port, ours.port]),
            kafka,
            ours,
            served: keys
                .iter()
                .map(|api| (api.api_key, api.min_version..=api.max_version))
                .collect(),
            report: Report::default(),
            round: 0,
            connection: 0,
            scenario: "",
            topics: BTreeMap::new(),
        }
    }

    pub async fn begin(&mut self, scenario: &'static str, round: u64) {
        tokio::join!(self.kafka.clear(), self.ours.clear());
        (self.scenario, self.round, self.connection) = (scenario, round, 0);
        self.comparer.forget_ids();
        self.comparer.ports = [self.kafka.port, self.ours.port];
        self.topics.clear();
    }

    pub fn versions<R: Request>(&self) -> RangeInclusive<i16> {
        let served = &self.served[&R::KEY];
        R::VERSIONS.min.max(*served.start())..=R::VERSIONS.max.min(*served.end())
    }

    pub fn version<R: Request>(&self) -> i16 {
        let (oldest, newest) = self.versions::<R>().into_inner();
        self.round.clamp(oldest as u64, newest as u64) as i16
    }

    /// A time that is past, but within retention, and cannot be mistaken for a broker's clock.
    pub fn earlier_ms(&self) -> i64 {
        self.comparer.began_ms / 1000 * 1000 - 7_200_000
    }

    /// A group id that no other round uses.
    pub fn group(&self, name: &str) -> String {
        format!("{}-{name}~{}", self.scenario, self.round)
    }

    /// A topic's id; for a name that no topic has had, an id that none has.
    pub fn id(&self, topic: &str) -> Uuid {
        let unknown = || Uuid::from_u128(0xbad << 64 | topic.bytes().map(u128::from).sum::<u128>());
        self.topics.get(topic).copied().unwrap_or_else(unknown)
    }

    pub async fn create(&mut self, topic: &str, partitions: i32, configs: &[(&str, &str)]) {
        let request = message!(CreateTopicsRequest { timeout_ms: 30_000, topics: [{
            name: topic, num_partitions: partitions, replication_factor: 1,
            configs: [for &(name, value) in configs => { name: name, value: value }],
        }] });
        let created = self.call_in(7, "set-up", &request).await.topics.remove(0);
        if created.error_code == 0 {
            self.topics.insert(topic.to_owned(), created.topic_id);
        }
    }

    pub async fn delete(&mut self, topic: &str) {
        let request = message!(DeleteTopicsRequest { timeout_ms: 30_000, topic_names: [topic] });
        self.call_in(5, "set-up", &request).await;
    }

    /// Compares the replies, unless this round's version cannot express the request.
    pub async fn check<R: Request<Response: Debug>>(&mut self, case: &str, request: &R) {
        let version = self.version::<R>();
        if let Some(bytes) = encode(version, request) {
            self.check_bytes::<R>(version, case, &bytes).await;
        }
    }

    /// For requests that the encoder would not write. The reply is read in `version`.
    pub async fn check_bytes<R: Request<Response: Debug>>(
        &mut self,
        version: i16,
        case: &str,
        request: &[u8],
    ) {
        let pending = self.send_bytes::<R>(version, case, request).await;
        self.outcome(pending).await;
    }

    /// Compares the replies and returns Kafka's.
    pub async fn call<R: Request<Response: Debug>>(
        &mut self,
        case: &str,
        request: &R,
    ) -> R::Response {
        self.call_in(self.version::<R>(), case, request).await
    }

    pub async fn call_in<R: Request<Response: Debug>>(
        &mut self,
        version: i16,
        case: &str,
        request: &R,
    ) -> R::Response {
        let pending = self.send_in(version, case, request).await;
        self.receive(pending).await
    }

    pub async fn send<R: Request>(&mut self, case: &str, request: &R) -> Pending<R> {
        self.send_in(self.version::<R>(), case, request).await
    }

    async fn send_in<R: Request>(&mut self, version: i16, case: &str, request: &R) -> Pending<R> {
        let bytes = encode(version, request);
        let bytes = bytes.unwrap_or_else(|| panic!("version {version} cannot express: {case}"));
        self.send_bytes(version, case, &bytes).await
    }

    /// Our number for one that Kafka has drawn. It is too short to be found among a request's bytes.
    pub fn our_number<T: FromStr<Err: Debug> + ToString>(&self, kafka: T) -> T {
        self.comparer.our_id(&kafka.to_string()).map_or(kafka, |ours| ours.parse().unwrap())
    }

    /// Sends each broker its own form of a request, and again while it says that it is busy.
    pub async fn call_each<R: Request<Response: Debug>>(
        &mut self,
        case: &str,
        [kafka, ours]: [R; 2],
        is_busy: impl Fn(&R::Response) -> bool,
    ) -> Option<R::Response> {
        let (version, connection) = (self.version::<R>(), self.connection);
        let (kafka, ours) = (encode(version, &kafka)?, encode(version, &ours)?);
        let ours = self.comparer.translate(&ours);
        let replies = tokio::join!(
            self.kafka.insist::<R>(connection, (version, &kafka), &is_busy),
            self.ours.insist::<R>(connection, (version, &ours), &is_busy)
        );
        let case = case.to_owned();
        self.judge::<R>(Pending { case, connection, version, request: PhantomData }, replies).await
    }

    pub async fn fetch_in_session(
        &mut self,
        case: &str,
        request: &FetchRequest,
    ) -> <FetchRequest as Request>::Response {
        let ours = request.clone().with_session_id(self.our_number(request.session_id));
        self.call_each(case, [request.clone(), ours], |_| false).await.unwrap()
    }

    async fn send_bytes<R>(&mut self, version: i16, case: &str, bytes: &[u8]) -> Pending<R> {
        let connection = self.connection;
        self.kafka.send(connection, bytes).await;
        self.ours.send(connection, &self.comparer.translate(bytes)).await;
        Pending { case: case.to_owned(), connection, version, request: PhantomData }
    }

    pub async fn receive<R: Request<Response: Debug>>(
        &mut self,
        pending: Pending<R>,
    ) -> R::Response {
        let case = pending.case.clone();
        self.outcome(pending).await.unwrap_or_else(|| panic!("Kafka did not answer: {case}"))
    }

    /// Compares the replies, or the ways in which none came.
    pub async fn outcome<R: Request<Response: Debug>>(
        &mut self,
        pending: Pending<R>,
    ) -> Option<R::Response> {
        let replies = tokio::join!(
            self.kafka.receive::<R>(pending.connection, pending.version),
            self.ours.receive::<R>(pending.connection, pending.version)
        );
        self.judge(pending, replies).await
    }

    async fn judge<R: Request<Response: Debug>>(
        &mut self,
        Pending { case, connection, version, .. }: Pending<R>,
        (kafka, ours): (Outcome<R>, Outcome<R>),
    ) -> Option<R::Response> {
        if kafka.is_err() || ours.is_err() {
            self.kafka.disconnect(connection);
            self.ours.disconnect(connection);
        }
        let trees = [&kafka, &ours].map(|reply| reply.as_ref().map_or_else(Tree::leaf, Tree::of));
        if std::env::var_os("VERBOSE").is_some() {
            println!(
                "{}: {case}, v{version}\n  Kafka: {kafka:?}\n  ours:  {ours:?}",
                self.scenario
            );
        }
        let found = self.comparer.compare(&name_of(R::KEY), &trees[0], &trees[1]);
        self.note(&case, (R::KEY, version), found);
        if THROUGH_CONTROLLER.iter().any(|key| *key as i16 == R::KEY) && kafka.is_ok() {
            self.settle().await;
        }
        kafka.ok()
    }

    fn note(&mut self, case: &str, request: (i16, i16), mut found: Vec<Mismatch>) {
        for mismatch in &mut found {
            for (name, id) in &self.topics {
                mismatch.path = mismatch.path.replace(&id.to_string(), name);
            }
        }
        self.report.note(&format!("{}: {case}", self.scenario), self.round, request, found);
    }

    pub async fn settle(&mut self) {
        tokio::join!(self.kafka.settle(), self.ours.settle());
    }

    /// Asks each broker, as often as it takes, until its reply meets `condition`.
    pub async fn until<R: Request>(
        &mut self,
        case: &str,
        (version, request): (i16, &R),
        condition: impl Fn(R::Response) -> bool,
    ) {
        eventually(case, async || condition(self.kafka.ask(version, request).await)).await;
        let (deadline, mut reached) = (Instant::now() + REACH_WITHIN, false);
        eventually(case, async || {
            reached = condition(self.ours.ask(version, request).await);
            reached || Instant::now() > deadline
        })
        .await;
        if !reached {
            let (kafka, ours) = ("reached".to_owned(), "not reached".to_owned());
            self.note(
                case,
                (R::KEY, version),
                vec![Mismatch { path: name_of(R::KEY), kafka, ours }],
            );
        }
    }
}
