//! Limits on what clients may ask of each broker in a second.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
    time::Duration,
};

use alluvion_runtime::LeakyBucket;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Kafka's names for the parts of an entity.
pub const IP: &str = "ip";
pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
/// A client may run this far ahead of its quota, as with Kafka's default windows.
const BURST_SECONDS: f64 = 10.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Traffic {
    Produce,
    Fetch,
    /// The time spent on requests, in percent of one thread. This and those below are from version 2.
    Requests,
    /// Partitions that are created or deleted.
    Mutations,
    /// New connections from one address.
    Connections,
}

impl Traffic {
    pub const ALL: [Self; 5] =
        [Self::Produce, Self::Fetch, Self::Requests, Self::Mutations, Self::Connections];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Requests => "request_percentage",
            Self::Mutations => "controller_mutation_rate",
            Self::Connections => "connection_creation_rate",
        }
    }

    fn has_fractions(self) -> bool {
        matches!(self, Self::Requests | Self::Mutations)
    }

    /// A rate as it is stored, if it is a valid one: a whole number as itself, and a fraction as its bits.
    pub fn stored(self, rate: f64) -> Option<u64> {
        let most = if self == Self::Connections { i32::MAX as f64 } else { i64::MAX as f64 };
        match self.has_fractions() {
            true => (rate > 0.0 && rate.is_finite()).then(|| rate.to_bits()),
            false => ((1.0..=most).contains(&rate) && rate.fract() == 0.0).then_some(rate as u64),
        }
    }

    pub fn rate(self, stored: u64) -> f64 {
        if self.has_fractions() { f64::from_bits(stored) } else { stored as f64 }
    }
}

/// What a quota says of users, or of client ids.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Whose {
    Named(String),
    /// Each has a quota of this size to itself.
    Default,
    /// All share the quota.
    Unsaid,
    /// In the place of the user: an address, or with `None` each that has no quota of its own.
    Address(Option<String>),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Whose,
    pub client_id: Whose,
}

impl Entity {
    /// Each part that it has, and its name unless it is the default.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, Option<&str>)> {
        [(USER, &self.user), (CLIENT_ID, &self.client_id)].into_iter().filter_map(|part| match part
        {
            (kind, Whose::Named(name)) => Some((kind, Some(name.as_str()))),
            (kind, Whose::Default) => Some((kind, None)),
            (_, Whose::Unsaid) => None,
            (_, Whose::Address(address)) => Some((IP, address.as_deref())),
        })
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            self.parts().map(|(kind, name)| format!("{kind} {}", name.unwrap_or("<default>")));
        formatter.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

/// Rates, as [`Traffic::stored`] gives them.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas(pub BTreeMap<Entity, BTreeMap<Traffic, u64>>);

/// A rate, and the account of those who share it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quota {
    per_second: f64,
    account: u64,
}

impl Quotas {
    pub fn set(&mut self, entity: Entity, traffic: Traffic, rate: Option<u64>) {
        let rates = self.0.entry(entity.clone()).or_default();
        rates.remove(&traffic);
        rates.extend(rate.map(|rate| (traffic, rate)));
        if rates.is_empty() {
            self.0.remove(&entity);
        }
    }

    /// The most specific quota that applies. The user counts before the client id.
    pub fn find(&self, user: &str, client_id: &str, traffic: Traffic) -> Option<Quota> {
        if self.0.is_empty() {
            return None;
        }
        let choices = |name: &str| [Whose::Named(name.to_owned()), Whose::Default, Whose::Unsaid];
        let mut entities = choices(user).into_iter().flat_map(|user| {
            choices(client_id).map(|client_id| Entity { user: user.clone(), client_id })
        });
        entities.find_map(|entity| {
            let user = (entity.user != Whose::Unsaid).then_some(user);
            let client_id = (entity.client_id != Whose::Unsaid).then_some(client_id);
            self.quota(&entity, traffic, (user, client_id))
        })
    }

    pub fn of_address(&self, address: IpAddr) -> Option<Quota> {
        [Some(address.to_string()), None].into_iter().find_map(|name| {
            let entity = Entity { user: Whose::Address(name), client_id: Whose::Unsaid };
            self.quota(&entity, Traffic::Connections, address)
        })
    }

    fn quota(&self, entity: &Entity, traffic: Traffic, sharers: impl Hash) -> Option<Quota> {
        Some(Quota::new(traffic.rate(*self.0.get(entity)?.get(&traffic)?), (traffic, sharers)))
    }
}

impl Quota {
    /// All quotas with the same `sharers` draw on one account.
    pub fn new(per_second: f64, sharers: impl Hash) -> Self {
        let mut account = DefaultHasher::new();
        sharers.hash(&mut account);
        Self { per_second, account: account.finish() }
    }

    pub fn burst(self) -> f64 {
        self.per_second * BURST_SECONDS
    }
}

/// What clients have used lately.
#[derive(Default)]
pub struct Meter {
    accounts: BTreeMap<u64, LeakyBucket>,
    sweep_at: usize,
}

impl Meter {
    /// Counts `amount`, and returns how long the client must now hold off.
    pub fn charge(&mut self, quota: Quota, amount: f64, now: Instant) -> Duration {
        if self.accounts.len() > self.sweep_at {
            self.accounts.retain(|_, account| account.level(now) > 0.0);
            self.sweep_at = 2 * self.accounts.len();
        }
        let before = self.accounts.get(&quota.account).map_or(0.0, |account| account.level(now));
        let level = before + amount;
        self.accounts.insert(quota.account, LeakyBucket::new(quota.per_second, level, now));
        let wait_ms = 1000.0 * (level - quota.burst()) / quota.per_second;
        Duration::from_millis(wait_ms.clamp(0.0, i32::MAX.into()) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::{Whose::*, *};

    #[test]
    fn the_most_specific_quota_applies_and_says_who_shares_it() {
        let (mut quotas, named) = (Quotas::default(), |name: &str| Named(name.to_owned()));
        let mut set = |user, client_id, rate| {
            quotas.set(Entity { user, client_id }, Traffic::Fetch, Some(rate))
        };
        set(Unsaid, named("app"), 1);
        set(Default, Unsaid, 2);
        set(named("ann"), Default, 3);
        let find = |user, client_id| quotas.find(user, client_id, Traffic::Fetch).unwrap();
        assert_eq!([find("bob", "app"), find("ann", "app")].map(|it| it.per_second), [2.0, 3.0]);
        assert_eq!(find("bob", "app"), find("bob", "other"));
        assert_ne!(find("bob", "app"), find("eve", "app"));
        assert_ne!(find("ann", "app"), find("ann", "other"));
        assert_eq!(quotas.find("ann", "app", Traffic::Produce), None);
    }

    #[test]
    fn a_client_waits_off_what_exceeds_its_burst() {
        let (mut meter, now, second) = (Meter::default(), Instant::now(), Duration::from_secs(1));
        let quota = Quota::new(100.0, ());
        assert_eq!(meter.charge(quota, 1000.0, now), Duration::ZERO);
        assert_eq!(meter.charge(quota, 300.0, now), 3 * second);
        assert_eq!(meter.charge(quota, 0.0, now + second), 2 * second);
        assert_eq!(meter.charge(quota, 1100.0, now + 3600 * second), second);
    }
}
