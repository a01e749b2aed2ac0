//! A group's settings: its own, over the broker's.

use std::time::Duration;

use crate::{
    ConfigError, Key,
    Kind::*,
    Overrides, Settings, items,
    key::{MAX_INT, key},
};

const RESET: &str = "share.auto.offset.reset";

const NO_EFFECT: &str = " It has no effect, since assignments are always made within a heartbeat.";

/// Sorted by name.
#[rustfmt::skip]
pub const GROUP_KEYS: &[Key] = &[
    key("consumer.assignment.interval.ms", Int(0, MAX_INT), "1000", "group.consumer.assignment.interval.ms",
        " The least time between two assignments, under the consumer protocol."),
    key("consumer.assignor.offload.enable", Boolean, "true", "", NO_EFFECT),
    key("consumer.heartbeat.interval.ms", Int(1, MAX_INT), "5000", "group.consumer.heartbeat.interval.ms",
        " How often a member is told to send a heartbeat, under that protocol."),
    key("consumer.session.timeout.ms", Int(1, MAX_INT), "45000", "group.consumer.session.timeout.ms",
        " How long a member may be silent, under that protocol."),
    key("errors.deadletterqueue.copy.record.enable", Boolean, "false", "",
        " Put the record's key and value in a dead letter."),
    key("errors.deadletterqueue.topic.name", Text, "", "",
        " The topic for a share group's dead letters."),
    key("share.assignment.interval.ms", Int(0, MAX_INT), "1000", "group.share.assignment.interval.ms",
        " The least time between two assignments of a share group."),
    key("share.assignor.offload.enable", Boolean, "true", "", NO_EFFECT),
    key(RESET, Text, "latest", "",
        " Where a share group begins in a new partition: `latest`, `earliest` or, as in `by_duration:PT2H`, some time ago."),
    key("share.delivery.count.limit", Int(2, MAX_INT), "5", "group.share.delivery.count.limit",
        " How often a record is delivered before the group gives up on it."),
    key("share.heartbeat.interval.ms", Int(1, MAX_INT), "5000", "group.share.heartbeat.interval.ms",
        " How often a member of a share group is told to send a heartbeat."),
    key("share.isolation.level", OneOf(&["read_committed", "read_uncommitted"]), "read_uncommitted", "",
        " `read_committed` leaves out the records of aborted transactions, and waits for open ones."),
    key("share.partition.max.record.locks", Int(100, MAX_INT), "2000", "group.share.partition.max.record.locks",
        " How far the group reads in a partition past its oldest record that is not done."),
    key("share.record.lock.duration.ms", Int(1000, MAX_INT), "30000", "group.share.record.lock.duration.ms",
        " How long a member has a record to itself."),
    key("share.renew.acknowledge.enable", Boolean, "true", "",
        " Let members renew their locks."),
    key("share.session.timeout.ms", Int(1, MAX_INT), "45000", "group.share.session.timeout.ms",
        " How long a member of a share group may be silent."),
    key("streams.assignment.interval.ms", Int(0, MAX_INT), "1000", "group.streams.assignment.interval.ms",
        " The least time between two assignments of a streams group."),
    key("streams.assignor.name", OneOf(&["sticky"]), "sticky", "",
        " The assignor of tasks. There is only this one."),
    key("streams.assignor.offload.enable", Boolean, "true", "", NO_EFFECT),
    key("streams.heartbeat.interval.ms", Int(1, MAX_INT), "5000", "group.streams.heartbeat.interval.ms",
        " How often a member of a streams group is told to send a heartbeat."),
    key("streams.initial.rebalance.delay.ms", Int(0, MAX_INT), "3000", "group.streams.initial.rebalance.delay.ms",
        " How long an empty streams group waits for more members before it assigns."),
    key("streams.num.standby.replicas", Int(0, MAX_INT), "0", "group.streams.num.standby.replicas",
        " How many standbys each task with state gets."),
    key("streams.rack.aware.assignment.tags", Texts, "", "group.streams.rack.aware.assignment.tags",
        " The client tags in which a task's standbys should differ from it."),
    key("streams.session.timeout.ms", Int(1, MAX_INT), "45000", "group.streams.session.timeout.ms",
        " How long a member of a streams group may be silent."),
];

/// Where a share group begins in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    Earliest,
    Latest,
    Ago(Duration),
}

impl Reset {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => iso_duration(&text.strip_prefix("by_duration:")?.to_uppercase()).map(Self::Ago),
        }
    }
}

/// ISO 8601's `PnDTnHnMn.nS`, with at least one of its parts.
fn iso_duration(text: &str) -> Option<Duration> {
    let (mut rest, mut seconds) = (text.strip_prefix('P')?, None);
    for (unit, length) in [('D', 86_400.0), ('T', 0.0), ('H', 3600.0), ('M', 60.0), ('S', 1.0)] {
        match rest.split_once(unit) {
            Some(("", after)) if unit == 'T' && !after.is_empty() => rest = after,
            _ if unit == 'T' => break,
            Some((count, after)) if count.chars().all(|it| it.is_ascii_digit() || it == '.') => {
                *seconds.get_or_insert(0.0) += count.parse::<f64>().ok()? * length;
                rest = after;
            }
            _ => {}
        }
    }
    Duration::try_from_secs_f64(seconds.filter(|it| rest.is_empty() && *it < 1e12)?).ok()
}

/// What the consumer, share and streams protocols all have.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
}

#[derive(Clone, Copy)]
pub struct GroupConfig<'a> {
    /// It holds only values that [`Self::check`] has passed.
    pub own: Option<&'a Overrides>,
    pub settings: &'a Settings,
}

impl<'a> GroupConfig<'a> {
    fn text(self, key: &str) -> Option<&'a str> {
        self.own?.get(key).map(String::as_str)
    }

    fn get<T: std::str::FromStr>(self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    fn duration(self, key: &str, default: Duration) -> Duration {
        self.get(key).map_or(default, Duration::from_millis)
    }

    fn timing(self, protocol: &str, [session, heartbeat, assignment]: [Duration; 3]) -> Timing {
        let duration = |name, default| match self.own {
            Some(_) => self.duration(&format!("{protocol}.{name}.ms"), default),
            None => default,
        };
        Timing {
            session_timeout: duration("session.timeout", session),
            heartbeat_interval: duration("heartbeat.interval", heartbeat),
            assignment_interval: duration("assignment.interval", assignment),
        }
    }

    pub fn consumer(self) -> Timing {
        let it = self.settings;
        self.timing(
            "consumer",
            [
                it.consumer_session_timeout,
                it.consumer_heartbeat_interval,
                it.consumer_assignment_interval,
            ],
        )
    }

    pub fn share(self) -> Timing {
        let it = self.settings;
        self.timing(
            "share",
            [it.share_session_timeout, it.share_heartbeat_interval, it.share_assignment_interval],
        )
    }

    pub fn streams(self) -> Timing {
        let it = self.settings;
        self.timing(
            "streams",
            [
                it.streams_session_timeout,
                it.streams_heartbeat_interval,
                it.streams_assignment_interval,
            ],
        )
    }

    pub fn reset(self) -> Reset {
        self.text(RESET).and_then(Reset::parse).unwrap_or(Reset::Latest)
    }

    pub fn reads_committed(self) -> bool {
        self.text("share.isolation.level") == Some("read_committed")
    }

    pub fn lock_duration(self) -> Duration {
        self.duration("share.record.lock.duration.ms", self.settings.share_lock_duration)
    }

    pub fn delivery_limit(self) -> u8 {
        self.get("share.delivery.count.limit").unwrap_or(self.settings.share_delivery_limit)
    }

    pub fn max_locks(self) -> u32 {
        self.get("share.partition.max.record.locks").unwrap_or(self.settings.share_max_locks)
    }

    pub fn may_renew(self) -> bool {
        self.get("share.renew.acknowledge.enable").unwrap_or(true)
    }

    pub fn dead_letter_topic(self) -> Option<&'a str> {
        self.text("errors.deadletterqueue.topic.name").filter(|name| !name.is_empty())
    }

    pub fn copies_dead_records(self) -> bool {
        self.get("errors.deadletterqueue.copy.record.enable").unwrap_or(false)
    }

    pub fn initial_delay(self) -> Duration {
        self.duration("streams.initial.rebalance.delay.ms", self.settings.streams_initial_delay)
    }

    pub fn standbys(self) -> usize {
        self.get("streams.num.standby.replicas").unwrap_or(self.settings.streams_standbys)
    }

    pub fn rack_tags(self) -> Vec<String> {
        let own = self.text("streams.rack.aware.assignment.tags");
        let own = own.map(|tags| items(tags).map(str::to_owned).collect());
        own.or_else(|| self.settings.streams_tags.clone()).unwrap_or_default()
    }

    /// Checks what [`Key::check`] cannot: the bounds that the broker sets, and how the values fit together.
    pub fn check(self) -> Result<(), ConfigError> {
        let invalid = |reason| Err(ConfigError::Invalid(reason));
        for (key, value) in self.own.into_iter().flatten() {
            let (protocol, name) = key.split_once('.').unwrap_or_default();
            let bound = |side| {
                let setting =
                    format!("group.{protocol}.{side}.{}", name.trim_start_matches("num."));
                Some((self.settings.value(&setting).parse::<i64>().ok()?, setting))
            };
            let Ok(number) = value.parse::<i64>() else { continue };
            let low = bound("min").filter(|(min, _)| number < *min);
            if let Some((bound, setting)) = low.or(bound("max").filter(|(max, _)| number > *max)) {
                return invalid(format!("{key} cannot be {value}, since {setting} is {bound}"));
            }
        }
        let timings =
            [("consumer", self.consumer()), ("share", self.share()), ("streams", self.streams())];
        for (protocol, timing) in timings {
            let keys =
                ["session.timeout", "heartbeat.interval"].map(|it| format!("{protocol}.{it}.ms"));
            let is_set = keys.iter().any(|key| self.text(key).is_some());
            if is_set && timing.session_timeout <= timing.heartbeat_interval {
                return invalid(keys.join(" must be above "));
            }
        }
        if self.text(RESET).is_some_and(|reset| Reset::parse(reset).is_none()) {
            return invalid(format!(
                "{RESET} is latest, earliest or, as in by_duration:PT2H, a time"
            ));
        }
        if self.dead_letter_topic().is_some_and(|name| name.starts_with("__")) {
            return invalid("the name of a topic for dead letters cannot begin with __".to_owned());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_are_sorted_and_have_the_brokers_defaults() {
        assert!(GROUP_KEYS.is_sorted_by_key(|key| key.setting.name));
        for key in GROUP_KEYS {
            let default = key.broker_name.map(|name| Settings::default().value(name));
            assert!(default.is_none_or(|it| it == key.setting.default), "{}", key.setting.name);
        }
    }

    #[test]
    fn durations_are_read_as_iso_8601_writes_them() {
        let seconds = |text| iso_duration(text).map(|duration| duration.as_secs_f64());
        let good = ["P2D", "PT90M", "P1DT1H1M1.5S"].map(seconds);
        assert_eq!(good, [172_800.0, 5400.0, 90_061.5].map(Some));
        assert_eq!(
            ["", "P", "PT", "P1H", "PT1D", "PT-1S", "P1DT", "PT1S1M"].map(seconds),
            [None; 8]
        );
    }
}
