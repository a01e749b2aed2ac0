//! What `alluvion mirror` asks of a broker, and is told.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    /// Answered with the [`Plan`].
    Create {
        name: String,
        definition: Definition,
        login: Login,
        is_dry_run: bool,
    },
    /// Answered with a [`Status`] for the mirror that is named, or else for each.
    Status(Option<String>),
    Pause(String),
    /// What is given takes the place of what the mirror had.
    Resume {
        name: String,
        login: Option<Login>,
        bytes_per_second: Option<u64>,
    },
    /// Answered with the names of the topics that stay read-only.
    Delete(String),
    /// Answered with a [`Promotion`]. It is safe to repeat.
    Promote {
        name: String,
        topics: Option<String>,
        forces: bool,
    },
}

/// It is stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// Brokers between commas, or a store's URL.
    pub from: String,
    /// Patterns in RE2's syntax, which match whole names.
    pub topics: String,
    pub groups: String,
    pub follows_acls: bool,
    /// The URL of a schema registry to follow.
    #[serde(default)]
    pub registry: Option<String>,
    /// Whether one of that registry's schemas could not be brought over.
    #[serde(default)]
    pub lacks_schemas: bool,
    /// For the whole cluster. 0 sets no limit.
    pub bytes_per_second: u64,
    #[serde(default)]
    pub is_paused: bool,
    /// Whether it has been promoted as a whole, and takes no further topics.
    #[serde(default)]
    pub is_promoted: bool,
    /// The login itself is stored apart, and never in the bucket.
    #[serde(default)]
    pub needs_login: bool,
}

/// Whether a mirror's source is a store's URL, and not a list of brokers.
pub fn is_bucket(from: &str) -> bool {
    from.contains("://")
}

impl Definition {
    pub fn is_of_bucket(&self) -> bool {
        is_bucket(&self.from)
    }
}

/// Settings for reaching the source. They name no files.
#[derive(Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login(pub BTreeMap<String, String>);

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Login")
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub topics: Vec<PlannedTopic>,
    pub groups: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PlannedTopic {
    pub topic: String,
    pub partitions: i32,
    /// `None` if the source does not tell.
    pub bytes: Option<u64>,
    /// The topic here that is in its way.
    pub clashes_with: Option<String>,
    /// Settings of its own that are not followed.
    pub ignored_settings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub mirror: String,
    pub from: String,
    pub state: String,
    pub topics: Vec<TopicStatus>,
    /// The offsets that the source has and this cluster lacks. `None` until every partition has been seen there.
    pub lag: Option<i64>,
    pub bytes_per_second: u64,
    pub seconds_left: Option<u64>,
    /// What keeps it, or a part of it, from going on.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TopicStatus {
    pub topic: String,
    pub state: String,
    pub partitions: i32,
    /// The offsets that are here, until it is promoted.
    pub offsets: Option<i64>,
    pub lag: Option<i64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Promotion {
    /// Not all is here yet.
    Waiting,
    Done {
        topics: Vec<String>,
        notes: Vec<String>,
    },
}
