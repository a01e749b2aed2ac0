//! What a mirror notes among a topic's settings. Clients neither see nor alter these keys. They travel with
//! the settings, so an L0 object that is written after a promotion also tells a restore of that promotion.

use crate::Overrides;

const PREFIX: &str = "mirror.";
const NAME: &str = "mirror.name";
const SOURCE: &str = "mirror.source";
const STAGE: &str = "mirror.stage";
const STOPPED: &str = "mirror.stopped";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Copying,
    /// A promotion has begun, and nothing more is copied.
    Sealed,
    /// Its records are in another cluster's bucket.
    Borrowed,
}

const STAGES: [&str; 3] = ["copying", "sealed", "borrowed"];

/// The settings of a topic that takes no writes, since a mirror fills it.
#[derive(Clone, Copy)]
pub struct Mirrored<'a> {
    pub mirror: &'a str,
    /// The ids of the source's cluster and of the topic there, with a `/` between them.
    pub source: &'a str,
    pub stage: Stage,
    configs: &'a Overrides,
}

impl Stage {
    pub fn name(self) -> &'static str {
        STAGES[self as usize]
    }
}

fn stop_key(partition: Option<i32>) -> String {
    partition.map_or(STOPPED.to_owned(), |index| format!("{STOPPED}.{index}"))
}

impl<'a> Mirrored<'a> {
    pub fn of(configs: &'a Overrides) -> Option<Self> {
        let named = configs.get(STAGE)?;
        let stage = [Stage::Copying, Stage::Sealed, Stage::Borrowed]
            .into_iter()
            .find(|it| it.name() == named)?;
        Some(Self { mirror: configs.get(NAME)?, source: configs.get(SOURCE)?, stage, configs })
    }

    pub fn is_key(key: &str) -> bool {
        key.starts_with(PREFIX)
    }

    pub fn mark(configs: &mut Overrides, mirror: &str, source: &str, stage: Stage) {
        let pairs = [(NAME, mirror), (SOURCE, source), (STAGE, stage.name())];
        configs.extend(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }

    /// These two change nothing in a topic that has been promoted.
    pub fn seal(configs: &mut Overrides) {
        configs.entry(STAGE.to_owned()).and_modify(|it| *it = Stage::Sealed.name().to_owned());
    }

    /// With `None`, all partitions stop.
    pub fn stop(configs: &mut Overrides, partition: Option<i32>, cause: &str) {
        if configs.contains_key(STAGE) {
            configs.entry(stop_key(partition)).or_insert_with(|| cause.to_owned());
        }
    }

    pub fn is_stopped(self, partition: i32) -> bool {
        [None, Some(partition)].iter().any(|it| self.configs.contains_key(&stop_key(*it)))
    }

    /// Each with its cause.
    pub fn stops(self) -> impl Iterator<Item = (Option<i32>, &'a str)> {
        self.configs.iter().filter_map(|(key, cause)| {
            Some((key.strip_prefix(STOPPED)?.trim_start_matches('.').parse().ok(), cause.as_str()))
        })
    }
}
