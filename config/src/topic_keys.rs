//! Kafka's topic settings: their names, types, defaults and ranges.

use alluvion_protocol::table::Mode;

use crate::{
    ConfigError, Key,
    Kind::*,
    Overrides,
    key::{GZIP_LEVEL, MAX_INT, key},
};

const FOREVER: &str = "9223372036854775807";

pub(crate) const CODECS: &[&str] = &["uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"];

/// Sorted by name.
#[rustfmt::skip]
pub const TOPIC_KEYS: &[Key] = &[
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
    key("errors.deadletterqueue.group.enable", Boolean, "false", "",
        " Let share groups write their [dead letters](share-groups.md#dead-letters) to this topic."),
    key("file.delete.delay.ms", Long(0), "60000", "log.segment.delete.delay.ms", ""),
    key("flush.messages", Long(1), FOREVER, "log.flush.interval.messages", ""),
    key("flush.ms", Long(0), FOREVER, "log.flush.interval.ms", ""),
    key("follower.replication.throttled.replicas", Replicas, "", "", ""),
    key("iceberg.commit.interval.ms", Int(10, MAX_INT), "60000", "",
        " The shortest time between two commits of new records to the table."),
    key("iceberg.enable", Boolean, "false", "",
        " Keep the topic's records in an [Iceberg table](tables.md) too. Kafka has no such settings."),
    key("iceberg.mode", OneOf(Mode::NAMES), "append", "",
        " Whether the table has every record, each key's last one, or the rows that Debezium's changes leave."),
    key("iceberg.partition.by", Partitioning, "day(kafka.timestamp)", "",
        " The table's [partition fields](tables.md#partitions). Empty for none."),
    key("iceberg.retention.ms", Long(-1), "-1", "",
        " A file leaves the table once the timestamps of all its records are this old. −1 sets no limit."),
    key("iceberg.schema", Text, "", "",
        " The subject whose latest version describes values that are plain JSON."),
    key("iceberg.snapshot.retention.ms", Long(1000), "21600000", "",
        " How long a snapshot can be read after the next one has replaced it. A table keeps 10,000 at most."),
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
    key("schema.validation", OneOf(&["none", "id", "record"]), "none", "",
        " What a produced record must satisfy: see [validation](schemas.md#validation). Kafka has no such setting."),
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

impl Key {
    pub fn of_topic(name: &str) -> Result<&'static Self, ConfigError> {
        Self::among(TOPIC_KEYS, name)
    }

    /// The value of a setting that has no default among the broker's.
    pub(crate) fn own_or_default<'a>(topic: &'a Overrides, name: &str) -> &'a str {
        let default = || Self::of_topic(name).map_or("", |key| key.setting.default);
        topic.get(name).map_or_else(default, String::as_str)
    }

    /// The topic's setting that a broker's is the default for.
    pub fn of_broker_setting(name: &str) -> Option<&'static Self> {
        TOPIC_KEYS.iter().find(|key| key.broker_name == Some(name))
    }

    /// Whether Kafka reports the default as that of a broker's setting. These four have none there,
    /// since it falls back on other settings for them.
    pub fn inherits_default(&self) -> bool {
        let unset = ["flush.ms", "retention.ms", "segment.jitter.ms", "segment.ms"];
        self.broker_name.is_some() && !unset.contains(&self.setting.name)
    }
}
