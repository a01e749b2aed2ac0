//! Avro's logical types, as text. A decimal is text too, so that no reader of the JSON rounds it.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat::AutoSi, Timelike};
use serde_json::{Map, Value};

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
/// What 128 bits hold. A larger decimal is shown as its bytes.
const MAX_PRECISION: u64 = 38;

/// A time has the number of its units in a second.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Logical {
    Date,
    Time(i64),
    Timestamp(i64),
    LocalTimestamp(i64),
    Decimal { precision: u32, scale: u32 },
}

/// Reads a big-endian two's complement.
pub fn number_in(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(bytes.first().is_some_and(|it| *it >= 0x80));
    bytes.iter().try_fold(sign, |sum, byte| Some(sum.checked_mul(256)? | i128::from(*byte)))
}

impl Logical {
    /// One that does not fit its type is ignored, as Avro asks.
    pub fn of(kind: &str, object: &Map<String, Value>) -> Option<Self> {
        let logical = object.get("logicalType")?.as_str()?;
        let (family, unit) = logical.rsplit_once('-').unwrap_or((logical, ""));
        let units = ["millis", "micros", "nanos"]
            .iter()
            .position(|it| *it == unit)
            .map(|at| 1000i64.pow(at as u32 + 1));
        match (kind, family, units) {
            ("int", "date", None) => Some(Self::Date),
            ("int", "time", Some(1000)) | ("long", "time", Some(1_000_000)) => {
                units.map(Self::Time)
            }
            ("long", "timestamp", _) => units.map(Self::Timestamp),
            ("long", "local-timestamp", _) => units.map(Self::LocalTimestamp),
            ("bytes" | "fixed", "decimal", None) => {
                let precision = object
                    .get("precision")?
                    .as_u64()
                    .filter(|it| (1..=MAX_PRECISION).contains(it))?;
                let scale = object
                    .get("scale")
                    .map_or(Some(0), Value::as_u64)
                    .filter(|it| *it <= precision)?;
                Some(Self::Decimal { precision: precision as u32, scale: scale as u32 })
            }
            _ => None,
        }
    }

    /// `None` if it is out of range.
    pub fn show(self, number: i128) -> Option<String> {
        let instant = |units: i64| {
            let number = i64::try_from(number).ok()?;
            DateTime::from_timestamp(
                number.div_euclid(units),
                (number.rem_euclid(units) * (NANOS_PER_SECOND / units)) as u32,
            )
        };
        let is_usual = |text: &String| !text.starts_with(['+', '-']);
        match self {
            Self::Date => Some(
                DateTime::from_timestamp(i64::try_from(number).ok()? * SECONDS_PER_DAY, 0)?
                    .date_naive()
                    .to_string(),
            )
            .filter(is_usual),
            Self::Time(units) => instant(units)
                .filter(|it| (0..SECONDS_PER_DAY).contains(&it.timestamp()))
                .map(|it| it.time().to_string()),
            Self::Timestamp(units) => {
                Some(instant(units)?.to_rfc3339_opts(AutoSi, true)).filter(is_usual)
            }
            Self::LocalTimestamp(units) => {
                Some(format!("{:?}", instant(units)?.naive_utc())).filter(is_usual)
            }
            Self::Decimal { scale: 0, .. } => Some(number.to_string()),
            Self::Decimal { scale, .. } => {
                let (sign, size, one) =
                    (if number < 0 { "-" } else { "" }, number.unsigned_abs(), 10u128.pow(scale));
                Some(format!("{sign}{}.{:02$}", size / one, size % one, scale as usize))
            }
        }
    }

    /// `None` unless the type holds it exactly.
    pub fn read(self, text: &str) -> Option<i128> {
        let count = |seconds: i64, nanos: u32, units: i64| {
            let (nanos, each) = (i64::from(nanos), NANOS_PER_SECOND / units);
            (nanos % each == 0)
                .then(|| i128::from(seconds) * i128::from(units) + i128::from(nanos / each))
        };
        let since_epoch = |time: NaiveDateTime, units| {
            count(time.and_utc().timestamp(), time.nanosecond(), units)
        };
        match self {
            Self::Date => Some(
                (text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc().timestamp()
                    / SECONDS_PER_DAY)
                    .into(),
            ),
            Self::Time(units) => text.parse::<NaiveTime>().ok().and_then(|it| {
                count(it.num_seconds_from_midnight().into(), it.nanosecond(), units)
            }),
            Self::Timestamp(units) => {
                since_epoch(DateTime::parse_from_rfc3339(text).ok()?.naive_utc(), units)
            }
            Self::LocalTimestamp(units) => since_epoch(text.parse().ok()?, units),
            Self::Decimal { precision, scale } => {
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                let (fraction, scale) = (fraction.trim_end_matches('0'), scale as usize);
                let number: i128 = format!("{whole}{fraction:0<scale$}").parse().ok()?;
                let fits = fraction.len() <= scale && number.unsigned_abs() < 10u128.pow(precision);
                (fits && whole.ends_with(|it: char| it.is_ascii_digit())).then_some(number)
            }
        }
    }
}
