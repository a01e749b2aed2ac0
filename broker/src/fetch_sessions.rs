//! Incremental fetch sessions (KIP-227): a client names only the partitions whose position has
//! changed, and hears only of those with news.

use std::{collections::BTreeMap, time::Duration};

use kafka_protocol::{
    ResponseError,
    messages::{
        FetchRequest, FetchResponse, TopicName,
        fetch_request::{FetchPartition, FetchTopic},
    },
};
use tokio::time::Instant;
use uuid::Uuid;

use crate::fields::{repeated, text};

const OPEN: i32 = 0;
const NO_SESSION: i32 = -1;
const MAX_SESSIONS: usize = 1000;
/// In all sessions together. A client that finds no room goes on with full fetches.
const MAX_PARTITIONS: usize = 100_000;
/// Only a session that has been unused for this long makes way for another.
const EVICT_AFTER: Duration = Duration::from_secs(120);

/// A version names topics by either name or id, and leaves the other empty.
type Key = (TopicName, Uuid, i32);

struct Followed {
    asked: FetchPartition,
    /// Partitions are read in this order. One that returns records goes last, so that none starves.
    turn: u64,
    /// The high watermark and the start offset that the client last heard.
    told: Option<[i64; 3]>,
    /// Whether its topic has existed during the session.
    was_known: bool,
}

struct Session {
    partitions: BTreeMap<Key, Followed>,
    next_epoch: i32,
    next_turn: u64,
    by_id: bool,
    used: Instant,
}

#[derive(Default)]
pub(crate) struct Sessions(BTreeMap<i32, Session>);

impl Session {
    fn new(topics: &[FetchTopic], by_id: bool) -> Self {
        let (partitions, used) = (BTreeMap::new(), Instant::now());
        let mut session = Self { partitions, next_epoch: 1, next_turn: 0, by_id, used };
        session.follow(topics);
        session
    }

    fn follow(&mut self, topics: &[FetchTopic]) {
        for topic in topics {
            // Copied, since a slice would keep its whole request in memory.
            let name = TopicName(text(&*topic.topic));
            for asked in &topic.partitions {
                let (asked, turn) =
                    (asked.clone().with_unknown_tagged_fields(BTreeMap::new()), self.next_turn);
                let followed =
                    self.partitions.entry((name.clone(), topic.topic_id, asked.partition));
                followed
                    .and_modify(|followed| followed.asked = asked.clone())
                    .or_insert(Followed { asked, turn, told: None, was_known: false });
                self.next_turn += 1;
            }
        }
    }

    fn topics(&self) -> Vec<FetchTopic> {
        let mut partitions: Vec<_> = self.partitions.iter().collect();
        partitions.sort_by_key(|(_, followed)| followed.turn);
        let topics =
            partitions.chunk_by(|(a, _), (b, _)| (&a.0, a.1) == (&b.0, b.1)).map(|chunk| {
                let ((name, id, _), asked) =
                    (chunk[0].0, chunk.iter().map(|(_, followed)| followed.asked.clone()));
                FetchTopic::default()
                    .with_topic(name.clone())
                    .with_topic_id(*id)
                    .with_partitions(asked.collect())
            });
        topics.collect()
    }
}

/// A partition that is named twice is read once: in its first place, as it was last asked for.
pub fn merge_repeats(request: &mut FetchRequest) {
    let keys = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(move |asked| (asked.partition, topic.topic_id, &topic.topic))
    });
    if !repeated(keys).is_empty() {
        request.topics = Session::new(&request.topics, false).topics();
    }
}

impl Sessions {
    fn partitions(&self) -> usize {
        self.0.values().map(|session| session.partitions.len()).sum()
    }

    /// Fills `request` in from its session, and sets its `session_id` to the one to answer with.
    pub fn begin(
        &mut self,
        request: &mut FetchRequest,
        by_id: bool,
        random: u64,
    ) -> Result<(), ResponseError> {
        if matches!(request.session_epoch, OPEN | NO_SESSION) {
            self.0.remove(&request.session_id);
            let id =
                (request.session_epoch == OPEN).then(|| self.open(&request.topics, by_id, random));
            request.session_id = id.flatten().unwrap_or(0);
            return Ok(());
        }
        let session =
            self.0.get_mut(&request.session_id).ok_or(ResponseError::FetchSessionIdNotFound)?;
        if session.next_epoch != request.session_epoch {
            return Err(ResponseError::InvalidFetchSessionEpoch);
        }
        if session.by_id != by_id {
            return Err(ResponseError::FetchSessionTopicIdError);
        }
        let before = session.partitions.len();
        session.follow(&request.topics);
        for topic in &request.forgotten_topics_data {
            topic.partitions.iter().for_each(|index| {
                drop(session.partitions.remove(&(topic.topic.clone(), topic.topic_id, *index)))
            });
        }
        (session.next_epoch, session.used) =
            (session.next_epoch.checked_add(1).unwrap_or(1), Instant::now());
        request.topics = session.topics();
        let (is_empty, grew) = (session.partitions.is_empty(), session.partitions.len() > before);
        if is_empty || (grew && self.partitions() > MAX_PARTITIONS) {
            self.0.remove(&std::mem::take(&mut request.session_id));
            return if is_empty { Ok(()) } else { Err(ResponseError::FetchSessionIdNotFound) };
        }
        Ok(())
    }

    fn open(&mut self, topics: &[FetchTopic], by_id: bool, random: u64) -> Option<i32> {
        let session = Session::new(topics, by_id);
        let has_room = |this: &Self| {
            this.0.len() < MAX_SESSIONS
                && this.partitions() + session.partitions.len() <= MAX_PARTITIONS
        };
        if !has_room(self) {
            self.0.retain(|_, old| old.used.elapsed() < EVICT_AFTER);
        }
        let id = (random as i32 & i32::MAX).max(1);
        let opens = has_room(self) && !self.0.contains_key(&id);
        opens.then(|| self.0.entry(id).or_insert(session)).map(|_| id)
    }

    /// Notes what the client is told, and leaves out what it knows. A partition that has
    /// records still has null in their place.
    pub fn end(&mut self, request: &FetchRequest, response: &mut FetchResponse) {
        response.session_id = request.session_id;
        let Some(session) = self.0.get_mut(&request.session_id) else { return };
        for topic in &mut response.responses {
            topic.partitions.retain_mut(|data| {
                let Some(followed) = session.partitions.get_mut(&(
                    topic.topic.clone(),
                    topic.topic_id,
                    data.partition_index,
                )) else {
                    return true;
                };
                if data.error_code != ResponseError::UnknownTopicId.code() {
                    followed.was_known = true;
                } else if followed.was_known {
                    data.error_code = ResponseError::UnknownTopicOrPartition.code();
                }
                let has_records = data.records.is_none();
                if has_records && request.session_epoch != OPEN {
                    (followed.turn, session.next_turn) = (session.next_turn, session.next_turn + 1);
                }
                let offsets = [data.high_watermark, data.last_stable_offset, data.log_start_offset];
                let now = (data.error_code == 0).then_some(offsets);
                let changed = std::mem::replace(&mut followed.told, now) != now;
                changed
                    || has_records
                    || now.is_none()
                    || data.diverging_epoch.epoch >= 0
                    || data.preferred_read_replica.0 >= 0
                    || request.session_epoch == OPEN
            });
        }
        response.responses.retain(|topic| !topic.partitions.is_empty());
    }
}
