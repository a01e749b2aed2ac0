//! The broker's settings that can be altered while it runs.

use crate::{ConfigError, Key, Overrides, Settings, kafka_keys::is_inert};

/// A name that ends in a dot stands for all that begin so.
const LIVE: &str = "auto.create.topics.enable connections.max.idle.ms default.replication.factor
    delete.topic.enable errors.deadletterqueue. fetch.max.bytes group. l0.window. logging.level max.connection.
    max.connections max.connections. num.partitions offset.metadata.max.bytes offsets.retention.minutes
    storage.auto. storage.inline. telemetry. transaction.max.timeout.ms transactional.id.expiration.ms";

impl Settings {
    /// Whether a change to this key needs no restart.
    pub fn is_live(key: &str) -> bool {
        let covers = |name: &str| key == name || (name.ends_with('.') && key.starts_with(name));
        Key::of_broker_setting(key).is_some()
            || (Self::named(key).is_some() && LIVE.split_whitespace().any(covers))
            || (is_inert(key) && !crate::is_secret(key))
    }

    /// Returns a value for a live key in the form in which it is stored and reported.
    pub fn check(key: &str, value: &str) -> Result<String, ConfigError> {
        let mut settings = Self::default();
        settings.set(key, value)?;
        Ok(settings.value(key))
    }

    /// These settings under some layers of altered ones, the weakest first.
    pub fn altered<'a>(&self, layers: impl Iterator<Item = &'a Overrides>) -> Self {
        let mut settings = self.clone();
        for (key, value) in layers.flatten().filter(|(key, _)| Self::is_live(key)) {
            // Only a later release could have stored a value that this one refuses.
            let _ = settings.set(key, value);
        }
        settings
    }
}
