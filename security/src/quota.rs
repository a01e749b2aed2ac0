//! Limits on the bytes a second that clients produce to a broker, and fetch from it.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use alluvion_runtime::LeakyBucket;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Kafka's names for the two parts of an entity.
pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
/// A client may run this far ahead of its quota, as with Kafka's default windows.
const BURST_SECONDS: f64 = 10.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Traffic {
    Produce,
    Fetch,
}

impl Traffic {
    pub const ALL: [Self; 2] = [Self::Produce, Self::Fetch];

    pub fn key(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
        }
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

/// Bytes a second.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas(pub BTreeMap<Entity, BTreeMap<Traffic, u64>>);

/// A rate, and the account of those who share it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quota {
    bytes_per_second: f64,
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
            let (rate, mut account) = (*self.0.get(&entity)?.get(&traffic)?, DefaultHasher::new());
            let user = (entity.user != Whose::Unsaid).then_some(user);
            (traffic, user, (entity.client_id != Whose::Unsaid).then_some(client_id))
                .hash(&mut account);
            Some(Quota { bytes_per_second: rate as f64, account: account.finish() })
        })
    }
}

impl Quota {
    pub fn burst_bytes(self) -> f64 {
        self.bytes_per_second * BURST_SECONDS
    }
}

/// What clients have used lately.
#[derive(Default)]
pub struct Meter {
    accounts: BTreeMap<u64, LeakyBucket>,
    sweep_at: usize,
}

impl Meter {
    /// Counts `bytes`, and returns how long the client must now hold off.
    pub fn charge(&mut self, quota: Quota, bytes: usize, now: Instant) -> Duration {
        if self.accounts.len() > self.sweep_at {
            self.accounts.retain(|_, account| account.level(now) > 0.0);
            self.sweep_at = 2 * self.accounts.len();
        }
        let before = self.accounts.get(&quota.account).map_or(0.0, |account| account.level(now));
        let (bytes, bytes_per_second) = (before + bytes as f64, quota.bytes_per_second);
        self.accounts.insert(quota.account, LeakyBucket::new(bytes_per_second, bytes, now));
        let wait_ms = 1000.0 * (bytes - quota.burst_bytes()) / bytes_per_second;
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
        assert_eq!(
            [find("bob", "app"), find("ann", "app")].map(|it| it.bytes_per_second),
            [2.0, 3.0]
        );
        assert_eq!(find("bob", "app"), find("bob", "other"));
        assert_ne!(find("bob", "app"), find("eve", "app"));
        assert_ne!(find("ann", "app"), find("ann", "other"));
        assert_eq!(quotas.find("ann", "app", Traffic::Produce), None);
    }

    #[test]
    fn a_client_waits_off_what_exceeds_its_burst() {
        let (mut meter, now, second) = (Meter::default(), Instant::now(), Duration::from_secs(1));
        let quota = Quota { bytes_per_second: 100.0, account: 1 };
        assert_eq!(meter.charge(quota, 1000, now), Duration::ZERO);
        assert_eq!(meter.charge(quota, 300, now), 3 * second);
        assert_eq!(meter.charge(quota, 0, now + second), 2 * second);
        assert_eq!(meter.charge(quota, 1100, now + 3600 * second), second);
    }
}
