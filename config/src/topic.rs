//! The settings that a topic may override.

use std::collections::BTreeMap;

use crate::{ConfigError, Settings, registry::registry, value::*};

registry! {
    TopicConfig {
        /// The largest batch, as sent.
        max_message_bytes: usize = "max.message.bytes", "1048588", number(0..=i32::MAX.into());
        /// How far ahead of the broker's clock a record's timestamp may be.
        timestamp_after_max_ms: i64 = "message.timestamp.after.max.ms", "3600000", number(0..=i64::MAX);
        /// How far behind the broker's clock a record's timestamp may be.
        timestamp_before_max_ms: i64 = "message.timestamp.before.max.ms", "9223372036854775807", number(0..=i64::MAX);
        /// `CreateTime` keeps the producer's timestamps; `LogAppendTime` sets the broker's.
        timestamp_type: TimestampType = "message.timestamp.type", "CreateTime", parsed;
    }
}

impl TopicConfig {
    /// The broker's defaults under a topic's overrides.
    pub fn resolve(
        settings: &Settings,
        overrides: &BTreeMap<String, String>,
    ) -> Result<Self, ConfigError> {
        let mut config = Self {
            max_message_bytes: settings.message_max_bytes,
            timestamp_after_max_ms: settings.timestamp_after_max_ms,
            timestamp_before_max_ms: settings.timestamp_before_max_ms,
            timestamp_type: settings.timestamp_type,
        };
        overrides.iter().try_for_each(|(key, value)| config.set(key, value))?;
        Ok(config)
    }

    /// The values, in the order of [`Self::ALL`].
    pub fn values(&self) -> [String; Self::ALL.len()] {
        [
            self.max_message_bytes.to_string(),
            self.timestamp_after_max_ms.to_string(),
            self.timestamp_before_max_ms.to_string(),
            self.timestamp_type.to_string(),
        ]
    }
}
