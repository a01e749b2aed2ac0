//! A subscription to clients' metrics (KIP-714).

use alluvion_protocol::pattern::{self, Regex};

use crate::{ConfigError, Key, Kind::*, Overrides, items, key::key};

/// Sorted by name.
#[rustfmt::skip]
pub const SUBSCRIPTION_KEYS: &[Key] = &[
    key("interval.ms", Int(100, 3_600_000), "300000", "", " How often a client pushes its metrics."),
    key("match", Texts, "", "", " The clients that it applies to: `SELECTOR=REGEX,...`. If not set, all."),
    key("metrics", Texts, "", "", " The beginnings of the metrics' names, or `*` for all."),
];

/// What a subscription can choose clients by.
pub const SELECTORS: [&str; 6] = [
    "client_instance_id",
    "client_id",
    "client_software_name",
    "client_software_version",
    "client_source_address",
    "client_source_port",
];

pub struct Subscription<'a> {
    pub interval_ms: i32,
    pub metrics: Vec<&'a str>,
    /// Each with the place of its selector in [`SELECTORS`].
    patterns: Vec<(usize, Regex)>,
}

impl<'a> Subscription<'a> {
    pub fn parse(own: &'a Overrides) -> Result<Self, ConfigError> {
        let [interval, patterns, metrics] = [0, 1, 2].map(|at| {
            let setting = SUBSCRIPTION_KEYS[at].setting;
            own.get(setting.name).map_or(setting.default, String::as_str)
        });
        let patterns = items(patterns).map(|item| {
            let (selector, regex) = item.split_once('=')?;
            let at = SELECTORS.iter().position(|known| *known == selector.trim())?;
            Some((at, pattern::compile(regex.trim())?))
        });
        let patterns = patterns.collect::<Option<_>>().ok_or_else(|| {
            let selectors = SELECTORS.join(", ");
            ConfigError::Invalid(format!("match takes SELECTOR=REGEX, with one of {selectors}"))
        })?;
        let interval_ms = interval.parse().unwrap_or(i32::MAX);
        Ok(Self { interval_ms, metrics: items(metrics).collect(), patterns })
    }

    /// `client` has a value for each of [`SELECTORS`].
    pub fn matches(&self, client: &[String; SELECTORS.len()]) -> bool {
        self.patterns.iter().all(|(at, regex)| regex.is_match(&client[*at]))
    }
}
