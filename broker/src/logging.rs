//! The broker's log, and its levels, which can be altered while it runs.

use std::{io, sync::OnceLock};

use alluvion_config::{LogFormat, LogLevel, Overrides, Settings};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Registry, filter::Targets, fmt, prelude::*, reload};

const ROOT: &str = "root";
/// The crates that log. Each is a logger, with `alluvion.` before its name.
const CRATES: &str = "admin broker cluster maintenance partition reconciler recovery replication search security storage";
/// Kafka's names for the levels.
const LEVELS: [(&str, LevelFilter); 6] = [
    ("FATAL", LevelFilter::ERROR),
    ("ERROR", LevelFilter::ERROR),
    ("WARN", LevelFilter::WARN),
    ("INFO", LevelFilter::INFO),
    ("DEBUG", LevelFilter::DEBUG),
    ("TRACE", LevelFilter::TRACE),
];

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Starts the process's one log.
pub fn start_logging(settings: &Settings) {
    let (filter, handle) = reload::Layer::new(Loggers::default().targets(settings));
    FILTER.get_or_init(|| handle);
    let (registry, lines) =
        (tracing_subscriber::registry().with(filter), fmt::layer().with_writer(io::stderr));
    match settings.log_format {
        LogFormat::Text => registry.with(lines.with_target(false)).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
    let keys = settings.inert_keys().collect::<Vec<_>>().join(", ");
    if !keys.is_empty() {
        tracing::info!(keys, "these of Kafka's settings have no meaning here");
    }
}

/// The levels that have been given to loggers. As in Kafka, they last until the broker stops.
#[derive(Default)]
pub(crate) struct Loggers(pub Overrides);

fn names() -> impl Iterator<Item = String> {
    CRATES.split(' ').map(|name| format!("alluvion.{name}")).chain([ROOT.to_owned()])
}

fn filter(level: &str) -> Option<LevelFilter> {
    LEVELS.iter().find(|(name, _)| *name == level).map(|(_, filter)| *filter)
}

impl Loggers {
    pub fn check(name: &str, level: &str) -> Result<(), String> {
        if !names().any(|known| known == name) {
            return Err(format!("the loggers are {}", names().collect::<Vec<_>>().join(", ")));
        }
        filter(level)
            .map(drop)
            .ok_or_else(|| format!("the levels are {}", LEVELS.map(|(name, _)| name).join(", ")))
    }

    /// Each logger with its level.
    pub fn levels(&self, settings: &Settings) -> impl Iterator<Item = (String, &str)> {
        let root = self.0.get(ROOT).map(String::as_str).unwrap_or(match settings.log_level {
            LogLevel::Error => "ERROR",
            LogLevel::Warn => "WARN",
            LogLevel::Info => "INFO",
            LogLevel::Debug => "DEBUG",
        });
        names().map(move |name| {
            let level = self.0.get(&name).map_or(root, String::as_str);
            (name, level)
        })
    }

    fn targets(&self, settings: &Settings) -> Targets {
        // It warns of a broken batch wherever a preallocated file ends.
        let targets = Targets::new().with_target("raft_engine", LevelFilter::ERROR);
        self.levels(settings).fold(targets, |targets, (name, level)| {
            let level = filter(level).unwrap_or(LevelFilter::INFO);
            // openraft calls every unanswered request an error, for each of thousands of groups.
            let raft =
                if level >= LevelFilter::DEBUG { LevelFilter::WARN } else { LevelFilter::OFF };
            match name == ROOT {
                true => targets
                    .with_default(level.min(LevelFilter::WARN))
                    .with_targets([("alluvion", level), ("openraft", raft)]),
                false => targets.with_target(name.replace('.', "_"), level),
            }
        })
    }

    pub fn apply(&self, settings: &Settings) {
        FILTER.get().inspect(|filter| drop(filter.reload(self.targets(settings))));
    }
}
