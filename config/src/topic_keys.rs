//! Kafka's topic settings: their names, types, defaults and ranges.

use alluvion_protocol::search::Field;

use crate::{ConfigError, Setting, value::flag};

const MAX_INT: i64 = i32::MAX as i64;
const GZIP_LEVEL: &str = "compression.gzip.level";
const FOREVER: &str = "9223372036854775807";

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Boolean,
    /// An integer within these bounds.
    Int(i64, i64),
    /// A long integer of at least this.
    Long(i64),
    Ratio,
    OneOf(&'static [&'static str]),
    SomeOf(&'static [&'static str]),
    /// `*`, or `PARTITION:BROKER,...`.
    Replicas,
    /// Up to this many fields of a record.
    Fields(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct TopicKey {
    /// Its `doc` is empty if the setting is only stored and reported.
    pub setting: Setting,
    pub kind: Kind,
    /// The broker setting that gives its default.
    pub broker_name: Option<&'static str>,
}

const fn key(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    broker_name: &'static str,
    doc: &'static str,
) -> TopicKey {
    let broker_name = if broker_name.is_empty() { None } else { Some(broker_name) };
    TopicKey { setting: Setting { name, default, doc }, kind, broker_name }
}

use Kind::*;

pub(crate) const CODECS: &[&str] = &["uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"];

/// Sorted by name.
#[rustfmt::skip]
pub const TOPIC_KEYS: &[TopicKey] = &[
    key("cleanup.policy", SomeOf(&["compact", "delete"]), "delete", "log.cleanup.policy",
        " `delete` applies retention, and allows DeleteRecords. `compact` keeps each key's last record, and demands keys."),
    key(GZIP_LEVEL, Int(-1, 9), "-1", "compression.gzip.level",
        " The level at which the broker compresses with gzip."),
    key("compression.lz4.level", Int(1, 17), "9", "compression.lz4.level", ""),
    key("compression.type", OneOf(CODECS), "producer", "compression.type",
        " The codec that batches are stored in. `producer` keeps each as it came, which costs the least CPU."),
    key("compression.zstd.level", Int(-131_072, 22), "3", "compression.zstd.level",
        " The level at which the broker compresses with zstd."),
    key("delete.retention.ms", Long(0), "86400000", "log.cleaner.delete.retention.ms",
        " How long a tombstone stays after compaction has first reached it."),
    key("deletion.protection", Boolean, "false", "",
        " Refuse to delete the topic. Kafka has no such setting."),
    key("errors.deadletterqueue.group.enable", Boolean, "false", "", ""),
    key("file.delete.delay.ms", Long(0), "60000", "log.segment.delete.delay.ms", ""),
    key("flush.messages", Long(1), FOREVER, "log.flush.interval.messages", ""),
    key("flush.ms", Long(0), FOREVER, "log.flush.interval.ms", ""),
    key("follower.replication.throttled.replicas", Replicas, "", "", ""),
    key("index.interval.bytes", Int(0, MAX_INT), "4096", "log.index.interval.bytes", ""),
    key("leader.replication.throttled.replicas", Replicas, "", "", ""),
    key("local.retention.bytes", Long(-2), "-2", "log.local.retention.bytes", ""),
    key("local.retention.ms", Long(-2), "-2", "log.local.retention.ms", ""),
    key("max.compaction.lag.ms", Long(1), FOREVER, "log.cleaner.max.compaction.lag.ms",
        " A record that has waited this long is compacted, whatever the dirty ratio."),
    key("max.decompressed.message.bytes", Int(1, MAX_INT - 8), "2147483639", "max.decompressed.message.bytes",
        " The most that one record of a compressed batch may decompress to."),
    key("max.message.bytes", Int(0, MAX_INT), "1048588", "message.max.bytes",
        " The largest batch, as sent and as stored."),
    key("message.timestamp.after.max.ms", Long(0), "3600000", "log.message.timestamp.after.max.ms",
        " How far ahead of the broker's clock a record's timestamp may be."),
    key("message.timestamp.before.max.ms", Long(0), FOREVER, "log.message.timestamp.before.max.ms",
        " How far behind the broker's clock a record's timestamp may be."),
    key("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime", "log.message.timestamp.type",
        " `CreateTime` keeps the producer's timestamps; `LogAppendTime` sets the broker's."),
    key("min.cleanable.dirty.ratio", Ratio, "0.5", "log.cleaner.min.cleanable.ratio",
        " A partition is compacted once more than this share of its bytes is new."),
    key("min.compaction.lag.ms", Long(0), "0", "log.cleaner.min.compaction.lag.ms",
        " A record is not compacted until it is this old."),
    key("min.insync.replicas", Int(1, MAX_INT), "1", "min.insync.replicas", ""),
    key("preallocate", Boolean, "false", "log.preallocate", ""),
    key("remote.copy.lag.bytes", Long(-1), "-1", "log.remote.copy.lag.bytes", ""),
    key("remote.copy.lag.ms", Long(-1), "0", "log.remote.copy.lag.ms", ""),
    key("remote.log.copy.disable", Boolean, "false", "", ""),
    key("remote.log.delete.on.disable", Boolean, "false", "", ""),
    key("remote.storage.enable", Boolean, "false", "", ""),
    key("retention.bytes", Long(i64::MIN), "-1", "log.retention.bytes",
        " A partition's oldest records go while it would still have this much in L1. −1 sets no limit."),
    key("retention.ms", Long(-1), "604800000", "log.retention.ms",
        " Records go once their timestamps are this old. −1 sets no limit."),
    key("search.bucket.ms", Long(1000), "3600000", "",
        " The stretch of time that a fragment's records may span."),
    key("search.columns", Fields(32), "", "",
        " More fields that get a column of their own, which makes predicates on them cheap."),
    key("search.enable", Boolean, "false", "",
        " Keep the topic's records in Parquet fragments too, for `alluvion search`. Kafka has no such settings."),
    key("search.fragment.rows", Int(10, 100_000_000), "1000000", "",
        " About how many rows compaction gives a fragment."),
    key("search.locality.enable", Boolean, "true", "",
        " Merge overlapping fragments into disjoint ones, which costs writes and saves reads."),
    key("search.sort.by", Fields(4), "", "",
        " The fields that fragments are sorted by, before time: `key`, `header.NAME` or `value.a.b`."),
    key("segment.bytes", Int(1 << 20, MAX_INT), "1073741824", "log.segment.bytes", ""),
    key("segment.index.bytes", Int(4, MAX_INT), "10485760", "log.index.size.max.bytes", ""),
    key("segment.jitter.ms", Long(0), "0", "log.roll.jitter.ms", ""),
    key("segment.ms", Long(1), "604800000", "log.roll.ms",
        " The widest stretch of time whose extents are merged by size."),
    key("storage.mode", OneOf(&["object-first", "object", "replicated", "auto"]), "object-first", "storage.mode",
        " Whether batches go through L0 or inline through Raft: see [storage modes](modes.md). Kafka has no such setting."),
    key("unclean.leader.election.enable", Boolean, "false", "unclean.leader.election.enable", ""),
];

/// The items of a list setting.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl TopicKey {
    pub fn named(name: &str) -> Result<&'static Self, ConfigError> {
        let found = TOPIC_KEYS
            .binary_search_by_key(&name, |key| key.setting.name)
            .map(|at| &TOPIC_KEYS[at]);
        found.map_err(|_| ConfigError::unknown(name, TOPIC_KEYS.iter().map(|key| &key.setting)))
    }

    pub fn of_broker_setting(name: &str) -> Option<&'static Self> {
        TOPIC_KEYS.iter().find(|key| key.broker_name == Some(name))
    }

    /// Whether Kafka reports the default as that of a broker's setting. These four have none there,
    /// since it falls back on other settings for them.
    pub fn inherits_default(&self) -> bool {
        let unset = ["flush.ms", "retention.ms", "segment.jitter.ms", "segment.ms"];
        self.broker_name.is_some() && !unset.contains(&self.setting.name)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, SomeOf(_) | Replicas | Fields(_))
    }

    /// Returns the value as Kafka reports it.
    pub fn check(&self, value: &str) -> Result<String, ConfigError> {
        let text = value.trim();
        let number = |min: i64, max: i64| {
            let number = text.parse::<i64>().ok().filter(|number| (min..=max).contains(number));
            number
                .map(|number| number.to_string())
                .ok_or_else(|| format!("expected a whole number from {min} to {max}"))
        };
        let list = |fits: &dyn Fn(&str) -> bool, expected: String| {
            items(text).all(fits).then(|| items(text).collect::<Vec<_>>().join(",")).ok_or(expected)
        };
        let checked = match self.kind {
            Boolean => flag(text).map(|flag| flag.to_string()),
            Int(..) if self.setting.name == GZIP_LEVEL && text.parse() == Ok(0) => {
                Err("expected 1 to 9, or -1 for gzip's default".to_owned())
            }
            Int(min, max) => number(min, max),
            Long(min) => number(min, i64::MAX),
            Ratio => {
                let ratio = text.parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                ratio
                    .map(|ratio| format!("{ratio:?}"))
                    .ok_or_else(|| "expected a number from 0 to 1".to_owned())
            }
            OneOf(choices) if choices.contains(&text) => Ok(text.to_owned()),
            OneOf(choices) => Err(format!("expected one of {}", choices.join(", "))),
            SomeOf(choices) => list(
                &|item| choices.contains(&item),
                format!("expected some of {}", choices.join(", ")),
            ),
            Fields(most) => check_fields(text, most),
            Replicas => {
                let is_pair = |item: &str| {
                    item.split_once(':')
                        .is_some_and(|(a, b)| a.parse::<u32>().and(b.parse::<u32>()).is_ok())
                };
                list(
                    &|item| text == "*" || is_pair(item),
                    "expected * or PARTITION:BROKER,...".to_owned(),
                )
            }
        };
        let key = self.setting.name;
        checked.map_err(|reason| ConfigError::Value { key, value: value.to_owned(), reason })
    }
}

fn check_fields(list: &str, most: usize) -> Result<String, String> {
    let mut names = Vec::new();
    for name in items(list) {
        name.parse::<Field>().map_err(|error| error.to_string())?;
        if names.contains(&name) {
            return Err(format!("{name} is named twice"));
        }
        if names.len() == most {
            return Err(format!("expected {most} fields at most"));
        }
        names.push(name);
    }
    Ok(names.join(","))
}
