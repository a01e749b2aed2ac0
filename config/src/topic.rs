//! A topic's settings: its own, over the defaults that were altered while the cluster ran, over
//! the broker's.

mod mirror;
mod search;
mod table;

use alluvion_protocol::compression::Codec;

use crate::{Key, Overrides, Settings, StorageMode, items, topic_keys::CODECS};

pub use mirror::{Mirrored, Stage};
pub use search::SearchConfig;
pub use table::TableConfig;

/// What `schema.validation` asks of a record.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Validation {
    #[default]
    None,
    Id,
    Record,
}

/// Where a value comes from, with Kafka's number for that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    Static = 4,
    Default = 5,
    Logger = 6,
    Subscription = 7,
    Group = 8,
}

/// The layers hold only values that [`Key::check`] has returned.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub topic: Option<&'a Overrides>,
    /// `broker` and `cluster` go by the broker's names for the settings.
    pub broker: Option<&'a Overrides>,
    pub cluster: Option<&'a Overrides>,
    pub settings: &'a Settings,
    /// The default `storage.mode`, which a cluster records when it is created.
    pub default_mode: &'a str,
}

/// The settings that have an effect.
#[derive(Debug, Clone, Copy)]
pub struct TopicConfig {
    pub max_message_bytes: usize,
    pub max_record_bytes: u64,
    pub timestamp_after_max_ms: i64,
    pub timestamp_before_max_ms: i64,
    pub append_time: bool,
    /// The codec and its level, unless the producer's is kept.
    pub compression: Option<(Codec, i32)>,
    pub compacts: bool,
    pub deletes: bool,
    /// These two are `None` where they set no limit, or the topic does not delete.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub segment_ms: i64,
    pub delete_retention_ms: i64,
    pub dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub is_protected: bool,
    pub takes_dead_letters: bool,
    pub feeds_table: bool,
    pub validation: Validation,
    pub mode: StorageMode,
    /// Set while a mirror fills the topic. Its records then go when they go at the source, and not by retention.
    pub mirrored: Option<Stage>,
}

impl<'a> Layers<'a> {
    /// Every value that `key` has been given, the one in force first and the default last.
    pub fn chain(self, key: &'static Key) -> impl Iterator<Item = (&'static str, &'a str, Source)> {
        let layers = [
            (self.topic, Some(key.setting.name), Source::Topic),
            (self.broker, key.broker_name, Source::Broker),
            (self.cluster, key.broker_name, Source::Cluster),
            (Some(&self.settings.given), key.broker_name, Source::Static),
        ];
        let given = layers
            .into_iter()
            .filter_map(|(layer, name, source)| Some((name?, layer?.get(name?)?.as_str(), source)));
        let name = key.broker_name.unwrap_or(key.setting.name);
        let is_mode = key.setting.name == "storage.mode";
        let default = if is_mode { self.default_mode } else { key.setting.default };
        given.chain([(name, default, Source::Default)])
    }

    pub fn value(self, key: &'static Key) -> (&'a str, Source) {
        self.chain(key)
            .next()
            .map_or((key.setting.default, Source::Default), |(_, value, source)| (value, source))
    }

    pub fn resolve(self) -> TopicConfig {
        let text = |name| Key::of_topic(name).map_or("", |key| self.value(key).0);
        let number = |name| text(name).parse::<i64>().unwrap_or_default();
        let codec =
            CODECS.iter().zip(Codec::ALL).find(|(name, _)| **name == text("compression.type"));
        let level = |codec| match codec {
            Codec::Gzip => number("compression.gzip.level"),
            _ => number("compression.zstd.level"),
        };
        let deletes = items(text("cleanup.policy")).any(|policy| policy == "delete");
        let mirrored = self.topic.and_then(Mirrored::of).map(|it| it.stage);
        let limit =
            |name| Some(number(name)).filter(|limit| deletes && *limit >= 0 && mirrored.is_none());
        TopicConfig {
            max_message_bytes: number("max.message.bytes") as usize,
            max_record_bytes: number("max.decompressed.message.bytes") as u64,
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            append_time: text("message.timestamp.type") == "LogAppendTime",
            compression: codec.map(|(_, codec)| (codec, level(codec) as i32)),
            compacts: items(text("cleanup.policy")).any(|policy| policy == "compact"),
            deletes,
            retention_ms: limit("retention.ms"),
            retention_bytes: limit("retention.bytes").map(|bytes| bytes as u64),
            segment_ms: number("segment.ms"),
            delete_retention_ms: number("delete.retention.ms"),
            dirty_ratio: text("min.cleanable.dirty.ratio").parse().unwrap_or_default(),
            min_lag_ms: number("min.compaction.lag.ms"),
            max_lag_ms: number("max.compaction.lag.ms"),
            mode: text("storage.mode").parse().unwrap_or_default(),
            mirrored,
            takes_dead_letters: text("errors.deadletterqueue.group.enable") == "true"
                && mirrored.is_none(),
            feeds_table: text("iceberg.enable") == "true" && mirrored != Some(Stage::Borrowed),
            validation: match text("schema.validation") {
                "id" => Validation::Id,
                "record" => Validation::Record,
                _ => Validation::None,
            },
            is_protected: text("deletion.protection") == "true",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TOPIC_KEYS;

    #[test]
    fn the_keys_are_sorted_and_their_defaults_pass_their_own_checks() {
        assert!(TOPIC_KEYS.is_sorted_by_key(|key| key.setting.name));
        for key in TOPIC_KEYS {
            assert_eq!(key.check(key.setting.default).unwrap(), key.setting.default);
            let broker = Settings::ALL.iter().find(|setting| Some(setting.name) == key.broker_name);
            assert!(broker.is_none_or(|setting| setting.default == key.setting.default));
        }
    }

    #[test]
    fn a_topic_beats_the_cluster_which_beats_the_brokers_own_settings() {
        let mut settings = Settings::default();
        settings.set("message.max.bytes", "2 KiB").unwrap();
        settings.set("log.message.timestamp.type", "LogAppendTime").unwrap();
        let cluster = Overrides::from([("message.max.bytes".into(), "5".into())]);
        let topic = Overrides::from([("max.message.bytes".into(), "7".into())]);
        let (topic, cluster) = (Some(&topic), Some(&cluster));
        let layers =
            Layers { topic, broker: None, cluster, settings: &settings, default_mode: "object" };
        let chain: Vec<_> = layers
            .chain(Key::of_topic("max.message.bytes").unwrap())
            .map(|(_, value, _)| value)
            .collect();
        assert_eq!(chain, ["7", "5", "2048", "1048588"]);
        assert!(layers.resolve().append_time && layers.resolve().max_message_bytes == 7);
    }
}
