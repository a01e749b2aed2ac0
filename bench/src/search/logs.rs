//! Made-up request logs: services of very different sizes, each on hosts of its own.

use std::time::{SystemTime, UNIX_EPOCH};

use alluvion_harness::kafka;
use alluvion_protocol::{compression::Codec, records::Record};
use bytes::Bytes;
use rand::{RngExt, SeedableRng, rngs::StdRng};

const SERVICES: usize = 200;
const HOSTS_EACH: usize = 10;
const HOUR_MS: usize = 3_600_000;
const TEAMS: [&str; 10] =
    ["ads", "auth", "billing", "cart", "feed", "mail", "media", "orders", "search", "users"];
const PATHS: [&str; 4] = ["/v1/items", "/v1/sessions", "/v2/accounts", "/v2/payments"];
const OUTCOMES: [(&str, u16, &str); 4] = [
    ("info", 200, "request completed"),
    ("info", 204, "request completed with no content"),
    ("warn", 404, "the resource was not found"),
    ("error", 503, "the upstream did not answer in time"),
];

pub struct Logs {
    random: StdRng,
    /// By rank, with their hosts.
    services: Vec<(String, Vec<String>)>,
    /// Running sums of Zipf's weights.
    weights: Vec<f64>,
    start_ms: usize,
    made: usize,
    count: usize,
    pub last_trace: String,
}

impl Logs {
    /// They are spread over the last whole hour, which is one time bucket.
    pub fn new(count: usize) -> Self {
        let (mut random, mut sum) = (StdRng::seed_from_u64(1), 0.0);
        let service = |rank| {
            let name = format!("{}-{rank}", TEAMS[random.random_range(0..TEAMS.len())]);
            (name, (0..HOSTS_EACH).map(|_| format!("i-{:08x}", random.random::<u32>())).collect())
        };
        let services = (1..=SERVICES).map(service).collect();
        let weights = (1..=SERVICES).map(|rank| {
            sum += 1.0 / rank as f64;
            sum
        });
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as usize;
        let (start_ms, weights) = ((now_ms / HOUR_MS - 1) * HOUR_MS, weights.collect());
        Self { random, services, weights, start_ms, made: 0, count, last_trace: String::new() }
    }

    pub fn service(&self, rank: usize) -> String {
        self.services[rank - 1].0.clone()
    }

    pub fn host(&self, rank: usize) -> String {
        self.services[rank - 1].1[0].clone()
    }

    fn record(&mut self) -> Record {
        let random = &mut self.random;
        let drawn = random.random_range(0.0..self.weights[SERVICES - 1]);
        let (service, hosts) = &self.services[self.weights.partition_point(|sum| *sum <= drawn)];
        let (host, path) = (&hosts[random.random_range(0..HOSTS_EACH)], PATHS[self.made % 4]);
        let (level, status, message) =
            OUTCOMES[random.random_range(0..100usize).saturating_sub(96)];
        let (user, ms) = (random.random_range(0..1_000_000), random.random_range(1..900));
        self.last_trace = format!("{:016x}", random.random::<u64>());
        let value = format!(
            r#"{{"service":"{service}","host":"{host}","level":"{level}","trace":"{}","http":{{"method":"GET","path":"{path}/{user}","status":{status}}},"duration_ms":{ms},"message":"{message}"}}"#,
            self.last_trace
        );
        let timestamp = (self.start_ms + self.made * HOUR_MS / self.count) as i64;
        self.made += 1;
        let key = Some(format!("user-{user}").into());
        Record { key, value: Some(value.into()), timestamp, ..Record::default() }
    }

    /// Compressed as the fragments are, so that the comparison is not one of codecs.
    pub fn batch(&mut self, records: usize) -> Bytes {
        kafka::batch_of(&Vec::from_iter((0..records).map(|_| self.record())), Codec::Zstd, None)
    }
}
