//! Values as people type them.

use std::{fmt, ops::RangeInclusive, str::FromStr, time::Duration};

use alluvion_protocol::{Address, NodeId};

pub const NO_KERBEROS: &str =
    "Kerberos is not supported; use SCRAM, OAUTHBEARER or client certificates";

type Parsed<T> = Result<T, String>;

pub(crate) fn parsed<T: FromStr<Err: ToString>>(text: &str) -> Parsed<T> {
    if text.is_empty() {
        return Err("it needs a value".to_owned());
    }
    text.parse().map_err(|error: T::Err| error.to_string())
}

pub(crate) fn is_url_with_password(text: &str) -> bool {
    let authority = text.split_once("://").and_then(|(_, rest)| rest.split(['?', '#']).next());
    authority
        .and_then(|it| it.split_once('@'))
        .is_some_and(|(login, _)| login.split('/').next().is_some_and(|user| user.contains(':')))
}

/// A URL or a path. It is named in logs and errors, so it may have no password.
pub(crate) fn location(text: &str) -> Parsed<String> {
    match is_url_with_password(text) {
        true => Err("a URL may not have a password, since logs and errors name it".to_owned()),
        false => parsed(text),
    }
}

/// Empty text stands for "not set".
pub(crate) fn optional<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| if text.is_empty() { Ok(None) } else { parse(text).map(Some) }
}

/// One or more, between commas.
pub(crate) fn list<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Vec<T>> {
    move |text| text.split(',').map(|item| parse(item.trim())).collect()
}

fn within<T: TryFrom<i64>>(
    value: Option<i64>,
    range: &RangeInclusive<i64>,
    what: &str,
) -> Parsed<T> {
    let value = value.filter(|value| range.contains(value));
    value.and_then(|value| value.try_into().ok()).ok_or_else(|| match *range.end() {
        i64::MAX => format!("expected {what}, at least {}", range.start()),
        end => format!("expected {what}, from {} to {end}", range.start()),
    })
}

fn scaled(text: &str, units: &[(&str, i64)]) -> Option<i64> {
    let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text[digits.len()..]))?;
    digits.trim_end().parse::<i64>().ok()?.checked_mul(unit.1)
}

pub(crate) fn number<T: TryFrom<i64>>(range: RangeInclusive<i64>) -> impl Fn(&str) -> Parsed<T> {
    move |text| within(text.parse().ok(), &range, "a whole number")
}

pub(crate) fn size<T: TryFrom<i64>>(range: RangeInclusive<i64>) -> impl Fn(&str) -> Parsed<T> {
    const UNITS: [(&str, i64); 6] =
        [("", 1), ("B", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)];
    move |text| within(scaled(text, &UNITS), &range, "bytes (or KiB, MiB, GiB, TiB)")
}

/// A size above 0, for the CLI's options.
pub fn parse_size(text: &str) -> Parsed<u64> {
    size(1..=i64::MAX)(text)
}

/// The longest duration, a century, keeps every deadline from overflowing.
pub(crate) fn duration(min_ms: i64) -> impl Fn(&str) -> Parsed<Duration> {
    const DAY: i64 = 86_400_000;
    const UNITS: [(&str, i64); 6] =
        [("", 1), ("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", DAY)];
    move |text| {
        let range = min_ms..=36_500 * DAY;
        within(scaled(text, &UNITS), &range, "milliseconds (or s, m, h, d)")
            .map(Duration::from_millis)
    }
}

/// Parses a duration in one of the CLI's options.
pub fn parse_duration(text: &str) -> Parsed<Duration> {
    duration(0)(text)
}

pub(crate) fn host_name(text: &str) -> Parsed<String> {
    let fits = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    match text.chars().all(fits) {
        true => parsed(text),
        false => Err("expected host names, with no scheme or port".to_owned()),
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum StorageMode {
    #[default]
    Object,
    ObjectFirst,
    Replicated,
    Auto,
}

impl FromStr for StorageMode {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let modes = [
            ("object", Self::Object),
            ("object-first", Self::ObjectFirst),
            ("replicated", Self::Replicated),
            ("auto", Self::Auto),
        ];
        choice(text, &modes)
    }
}

/// A listener's name, and its zone.
pub(crate) fn listener_zone(text: &str) -> Parsed<(String, String)> {
    let (name, zone) = text.split_once(':').ok_or("expected LISTENER:ZONE")?;
    Ok((name.trim().to_uppercase(), parsed(zone.trim())?))
}

fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    if text.eq_ignore_ascii_case("GSSAPI") {
        return Err(NO_KERBEROS.to_owned());
    }
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("expected {}", names.join(" or "))
    })
}

pub(crate) fn flag(text: &str) -> Parsed<bool> {
    choice(text, &[("true", true), ("false", false)])
}

macro_rules! choices {
    ($name:ident { $($variant:ident = $text:literal),* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Parsed<Self> {
                choice(text, &[$(($text, Self::$variant)),*])
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self { $(Self::$variant => $text),* })
            }
        }
    };
}

choices!(Assignor { Uniform = "uniform", Range = "range" });
choices!(MigrationPolicy { Bidirectional = "bidirectional", Upgrade = "upgrade", Downgrade = "downgrade", Disabled = "disabled" });
choices!(Protocol { Plaintext = "PLAINTEXT", Ssl = "SSL", SaslPlaintext = "SASL_PLAINTEXT", SaslSsl = "SASL_SSL" });
choices!(Mechanism { Plain = "PLAIN", ScramSha256 = "SCRAM-SHA-256", ScramSha512 = "SCRAM-SHA-512", OauthBearer = "OAUTHBEARER" });
choices!(ClientAuth { None = "none", Requested = "requested", Required = "required" });
choices!(Encryption { S3 = "AES256", Kms = "aws:kms", DoubleKms = "aws:kms:dsse" });
choices!(LogFormat { Text = "text", Json = "json" });
choices!(LogLevel { Error = "error", Warn = "warn", Info = "info", Debug = "debug" });

pub(crate) fn node_id(text: &str) -> Parsed<NodeId> {
    number(0..=i32::MAX.into())(text).map(NodeId)
}

/// A broker to ask for the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Seed {
    pub node: NodeId,
    pub address: Address,
}

pub(crate) fn seeds(text: &str) -> Parsed<Vec<Seed>> {
    let mut seeds = Vec::<Seed>::new();
    for seed in text.split(',').map(str::trim).filter(|seed| !seed.is_empty()) {
        let (node, address) = seed.split_once('@').ok_or("expected ID@HOST:PORT,...")?;
        let seed = Seed { node: node_id(node)?, address: parsed(address)? };
        if seeds.iter().any(|other| other.node == seed.node) {
            return Err(format!("node id {} is named twice", seed.node));
        }
        seeds.push(seed);
    }
    Ok(seeds)
}

/// Principals between semicolons, since a certificate's subject has commas. Returns the users' names.
pub(crate) fn users(text: &str) -> Parsed<Vec<String>> {
    let principals = text.split(';').map(str::trim).filter(|principal| !principal.is_empty());
    let users =
        principals.map(|it| it.strip_prefix("User:").filter(|user| !user.contains(",User:")));
    let users = users.map(|user| user.map(str::to_owned)).collect::<Option<_>>();
    users.ok_or("expected User:NAME;User:NAME".to_owned())
}

/// Text that is never printed.
#[derive(Clone)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[hidden]")
    }
}

pub(crate) fn secret(text: &str) -> Parsed<Secret> {
    Ok(Secret(text.to_owned()))
}
