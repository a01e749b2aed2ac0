//! A page of a topic's committed records, of one partition or of all.

mod cursor;
mod merge;

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, time::Duration};

use alluvion_metadata::controller::Topic;
use alluvion_security::acl::{Kind, Operation};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Answer, Refusal, Visitor,
    asked::{Asked, malformed},
    missing, respond, topic_named, unavailable,
};
use crate::inquiry::{
    Inquiry, Question,
    partitions::Readable,
    records::{Reading, Stretch},
};
use cursor::Cursor;
use merge::Merge;

/// A page is made of this many partitions at most: those with the newest records.
const MAX_PARTITIONS: usize = 64;
const PARTITIONS_AT_ONCE: usize = 6;
/// The admin port closes a connection soon after this.
const ANSWER_WITHIN: Duration = Duration::from_secs(8);

enum Place {
    Latest,
    Offset(i64),
    Time(i64),
    /// The page that the cursor names, the one before it, and the one after.
    At(Cursor),
    Before(Cursor),
    After(Cursor),
}

impl Place {
    fn of(asked: &Asked) -> Result<Self, Refusal> {
        let cursor = |key| {
            let parse = |text: &str| {
                text.parse().map_err(|()| malformed(key, text, "one that the console made"))
            };
            asked.text(key).map(parse).transpose()
        };
        let places = [
            cursor("at")?.map(Self::At),
            cursor("before")?.map(Self::Before),
            cursor("after")?.map(Self::After),
            asked.number("offset")?.map(|offset: i64| Self::Offset(offset.max(0))),
            asked.number("time")?.map(|ms: i64| Self::Time(ms.max(0))),
        ];
        Ok(places.into_iter().flatten().next().unwrap_or(Self::Latest))
    }

    /// The offsets that its cursor has for a partition.
    fn named(&self, partition: i32) -> Option<Range<i64>> {
        let (Self::At(cursor) | Self::Before(cursor) | Self::After(cursor)) = self else {
            return None;
        };
        cursor.0.get(&partition).cloned()
    }

    /// A partition that a cursor does not name was empty when that was made.
    fn reading(&self, partition: i32, readable: &Readable) -> Reading {
        let named = self.named(partition).unwrap_or(readable.start..readable.start);
        match self {
            Self::Latest => Reading::Before(readable.end),
            Self::Offset(offset) => Reading::Within(*offset..i64::MAX),
            Self::Time(ms) => Reading::Since(*ms),
            Self::At(_) => Reading::Within(named),
            Self::Before(_) => Reading::Before(named.start),
            Self::After(_) => Reading::Within(named.end..i64::MAX),
        }
    }
}

/// What stands for a partition that is not read, so that the next page reads it from the same offset.
fn unread(reading: &Reading) -> Option<Stretch> {
    let (Reading::Within(Range { start: at, .. }) | Reading::Before(at)) = *reading else {
        return None;
    };
    Some(Stretch { offsets: at..at, records: Default::default(), is_cut_short: false })
}

/// Also returns, for each partition that cannot be read, why not.
async fn read(
    inquiry: &Inquiry,
    topic: &Topic,
    place: &Place,
    chosen: &[(i32, Readable)],
) -> (Merge, BTreeMap<i32, String>) {
    let merge = Mutex::new(Merge::new(matches!(place, Place::Latest | Place::Before(_))));
    let (failures, deadline) = (Mutex::new(BTreeMap::new()), Instant::now() + ANSWER_WITHIN);
    let read_one = async |(index, readable): (i32, Readable)| {
        let (reading, group) = (place.reading(index, &readable), topic.groups[index as usize]);
        let mut stretch = unread(&reading);
        if merge.lock().wants_time(readable.newest_ms) {
            let limit = deadline.saturating_duration_since(Instant::now());
            let answer =
                inquiry.ask(readable.leader, limit, |to| Question::Records(group, reading, to));
            match answer.await.unwrap_or(Err("its leader did not answer in time".to_owned())) {
                Ok(read) => stretch = Some(read),
                Err(reason) => _ = failures.lock().insert(index, reason),
            }
        }
        stretch.into_iter().for_each(|stretch| merge.lock().add(index, stretch));
    };
    stream::iter(chosen.to_vec()).for_each_concurrent(PARTITIONS_AT_ONCE, read_one).await;
    (merge.into_inner(), failures.into_inner())
}

pub async fn page(visitor: Visitor, asked: Asked) -> Answer {
    visitor.demand(Operation::Read, Kind::Topic, asked.name())?;
    let (topic, inquiry) = (topic_named(&visitor, asked.name())?, &visitor.backend.inquiry);
    let (place, count) = (Place::of(&asked)?, topic.groups.len() as i32);
    let wanted = match asked.number::<i32>("partition")? {
        Some(index) if (0..count).contains(&index) => index..index + 1,
        Some(_) => return Err(missing("partition")),
        None => 0..count,
    };
    let readable = inquiry.readable([topic.descriptor.id].into()).await.into_iter();
    let readable =
        readable.map(|(id, it)| (id.index, it)).filter(|(index, _)| wanted.contains(index));
    let readable = BTreeMap::from_iter(readable);
    // A live tail sends back the `version` that it has, and is told if nothing has changed.
    let version =
        readable.values().fold(0i64, |sum, it| sum.wrapping_add(it.start).wrapping_add(it.end));
    let version = format!("{}.{version}", readable.len());
    if asked.text("unless") == Some(&version) {
        return respond(Value::Null);
    }

    let mut chosen = Vec::from_iter(readable.iter().map(|(index, it)| (*index, *it)));
    chosen.retain(|(index, it)| it.start < it.end || place.named(*index).is_some());
    chosen.sort_by_key(|(index, it)| (place.named(*index).is_none(), Reverse(it.newest_ms)));
    let left_out = chosen.split_off(chosen.len().min(MAX_PARTITIONS)).len();
    let (merge, mut failures) = read(inquiry, &topic, &place, &chosen).await;
    let leaderless = wanted.clone().filter(|index| !readable.contains_key(index));
    failures.extend(leaderless.map(|index| (index, "it has no leader that answers".to_owned())));
    if let Some(reason) = failures.values().next().filter(|_| failures.len() == wanted.len()) {
        return Err(unavailable(format_args!("partition {}: {reason}", wanted.start)));
    }

    let mut cursor = merge.cursor();
    let any = |test: fn(&Range<i64>, &Readable) -> bool| {
        cursor.0.iter().any(|(index, offsets)| test(offsets, &readable[index]))
    };
    let has_older = any(|offsets, readable| offsets.start > readable.start);
    let has_newer = any(|offsets, readable| offsets.end < readable.end);
    // A link must go on naming the records of a partition that cannot be read now.
    cursor.0.extend(failures.keys().filter_map(|index| Some((*index, place.named(*index)?))));
    let is_trimmed = |(index, it): &(i32, Readable)| {
        place.named(*index).is_some_and(|named| !named.is_empty() && named.start < it.start)
    };
    let records = merge
        .in_order(true)
        .into_iter()
        .rev()
        .map(|(partition, record)| record.row(partition, |id| visitor.sees_schema(id)));
    respond(json!({
        "records": records.collect::<Value>(),
        "cursor": cursor.to_string(),
        "version": version,
        "has_older": has_older,
        "has_newer": has_newer,
        "partitions": count,
        "bounds": readable.values().next().filter(|_| wanted.len() == 1).map(|it| [it.start, it.end]),
        "left_out": left_out,
        "failure_count": failures.len(),
        "failures": Vec::from_iter(failures.iter().take(5)),
        "is_cut_short": merge.is_cut_short(),
        "is_held_up": readable.values().any(|it| it.is_held_up),
        "is_trimmed": matches!(place, Place::At(_)) && chosen.iter().any(is_trimmed),
    }))
}
