//! The metrics that clients push (KIP-714). Each client's newest values are shown until it falls silent.

mod otlp;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use alluvion_cluster::Controller;
use alluvion_config::{SELECTORS, Subscription};
use alluvion_metadata::controller::Named;
use kafka_protocol::ResponseError::{self, *};
use metrics::counter;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use otlp::Sample;

const MAX_CLIENTS: usize = 10_000;
const DEFAULT_INTERVAL_MS: i32 = 300_000;
/// A client is forgotten after three intervals, or after this if that is longer.
const MIN_MEMORY: Duration = Duration::from_secs(60);

/// A value for each of the selectors of a subscription. The first is the client's instance id.
pub type Client = [String; SELECTORS.len()];

/// What all subscriptions together ask of one client.
#[derive(Hash)]
pub struct Terms {
    pub metrics: BTreeSet<String>,
    pub interval_ms: i32,
}

impl Terms {
    /// Every broker works out the same one, so a client may push to any.
    pub fn id(&self) -> i32 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self) as i32
    }
}

struct Instance {
    last_push: Instant,
    forgotten_at: Instant,
    terms: i32,
    has_ended: bool,
    /// By name and labels.
    series: BTreeMap<(String, String), f64>,
}

#[derive(Default)]
struct Table {
    clients: BTreeMap<String, Instance>,
    series: usize,
    swept: Option<Instant>,
}

#[derive(Default)]
pub struct State(Mutex<Table>);

pub struct ClientMetrics {
    pub controller: Arc<Controller>,
    pub state: State,
}

impl Table {
    fn sweep(&mut self, now: Instant) {
        if self.swept.is_none_or(|at| now >= at + Duration::from_secs(1)) {
            self.clients.retain(|_, client| client.forgotten_at > now);
            (self.series, self.swept) =
                (self.clients.values().map(|it| it.series.len()).sum(), Some(now));
        }
    }
}

impl ClientMetrics {
    pub fn terms(&self, client: &Client) -> Terms {
        let (cluster, mut metrics, mut interval_ms) =
            (self.controller.image(), BTreeSet::new(), None);
        let all = cluster
            .all_named(Named::Subscription)
            .filter_map(|(_, own)| Subscription::parse(own).ok());
        for subscription in all.filter(|it| it.matches(client)) {
            metrics.extend(subscription.metrics.into_iter().map(str::to_owned));
            interval_ms =
                Some(subscription.interval_ms.min(interval_ms.unwrap_or(DEFAULT_INTERVAL_MS)));
        }
        if metrics.contains("*") {
            metrics.retain(|prefix| prefix == "*");
        }
        Terms { metrics, interval_ms: interval_ms.unwrap_or(DEFAULT_INTERVAL_MS) }
    }

    /// Takes a push, unless it comes too soon. With `is_last`, the client is closing.
    pub fn admit(
        &self,
        client: &Client,
        terms: &Terms,
        is_last: bool,
    ) -> Result<(), ResponseError> {
        let (mut table, now) = (self.state.0.lock(), Instant::now());
        let interval = Duration::from_millis(terms.interval_ms as u64);
        table.sweep(now);
        match table.clients.get(&client[0]) {
            Some(known) if known.has_ended => return Err(InvalidRequest),
            // Half an interval, since pushes do not all take equally long on their way.
            Some(known)
                if !is_last
                    && known.terms == terms.id()
                    && now < known.last_push + interval / 2 =>
            {
                return Err(ThrottlingQuotaExceeded);
            }
            None if table.clients.len() >= MAX_CLIENTS => return Err(ThrottlingQuotaExceeded),
            _ => {}
        }
        let series = table.clients.remove(&client[0]).map(|known| known.series).unwrap_or_default();
        let forgotten_at = now + if is_last { MIN_MEMORY } else { MIN_MEMORY.max(3 * interval) };
        let instance = Instance {
            last_push: now,
            forgotten_at,
            terms: terms.id(),
            has_ended: is_last,
            series,
        };
        table.clients.insert(client[0].clone(), instance);
        Ok(())
    }

    /// Keeps those of an admitted push's samples that were asked for. They replace the client's earlier ones.
    pub fn record(&self, client: &Client, terms: &Terms, samples: Vec<Sample>) {
        let (limit, table) =
            (self.controller.settings().telemetry_max_series, &mut *self.state.0.lock());
        let Some(instance) = table.clients.get_mut(&client[0]) else { return };
        let before = std::mem::take(&mut instance.series);
        table.series -= before.len();
        let is_asked = |name: &str| {
            terms.metrics.iter().any(|prefix| prefix == "*" || name.starts_with(prefix))
        };
        for sample in samples.into_iter().filter(|sample| is_asked(&sample.name)) {
            let key =
                sample.series([("client_instance_id", &client[0]), ("client_id", &client[1])]);
            match key.filter(|_| table.series + instance.series.len() < limit) {
                Some(key) => {
                    let base = before.get(&key).filter(|_| sample.is_delta).unwrap_or(&0.0);
                    instance.series.insert(key, base + sample.value);
                }
                None => counter!("alluvion_client_samples_dropped_total").increment(1),
            }
        }
        table.series += instance.series.len();
    }

    pub(super) fn render(&self) -> String {
        let (mut table, mut page) = (self.state.0.lock(), String::new());
        table.sweep(Instant::now());
        for ((name, labels), value) in
            BTreeMap::from_iter(table.clients.values().flat_map(|it| &it.series))
        {
            let _ = writeln!(page, "{name}{{{labels}}} {value}");
        }
        page
    }
}
