//! Durations, times and settings, as people type them.

use std::time::Duration;

use alluvion_config::{parse_duration, parse_size};
use alluvion_runtime::Runtime;
use chrono::DateTime;

/// A bare number is seconds.
pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<u32>().map(|seconds| Duration::from_secs(seconds.into()));
    seconds.or(parse_duration(text)).map_err(|_| "expected a duration, such as 90s or 10m")
}

/// Parses a time into milliseconds since the Unix epoch.
pub fn time(text: &str) -> Result<i64, &'static str> {
    let ago =
        |duration: Duration| (Runtime::system().now_ms() - duration.as_millis() as i64).max(0);
    let stamp = DateTime::parse_from_rfc3339(text).map(|time| time.timestamp_millis());
    let time = text.parse().ok().or(stamp.ok()).or(parse_duration(text).ok().map(ago));
    time.filter(|ms| *ms >= 0).ok_or(
        "expected how long ago (2h), a time with its zone (2026-05-01T09:00:00Z), or Unix milliseconds",
    )
}

/// `KEY=VALUE`. Kafka's requests take only bare numbers, so units are multiplied out here.
pub fn setting(pair: &str) -> Result<(String, String), String> {
    let (key, value) = pair.split_once('=').ok_or("expected KEY=VALUE")?;
    let (key, value) = (key.trim(), value.trim());
    let value = match key.rsplit('.').next() {
        _ if value.parse::<i64>().is_ok() => value.to_owned(),
        Some("ms") => parse_duration(value)?.as_millis().to_string(),
        Some("bytes") => parse_size(value)?.to_string(),
        _ => value.to_owned(),
    };
    Ok((key.to_owned(), value))
}
