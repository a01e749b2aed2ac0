//! What the members of a share group were given, and the check that no record was given wrongly.

use std::{collections::BTreeMap, time::Duration};

use crate::share::{ACCEPT, REJECT};

/// The group's `share.record.lock.duration.ms`.
pub const LOCK: Duration = Duration::from_secs(3);

/// One delivery of one record.
#[derive(Debug, Clone, Copy)]
struct Hold {
    asked: Duration,
    given: Duration,
    /// When the member sent its last acknowledgement that succeeded, and its type.
    ended: Option<(Duration, i8)>,
}

/// A partition and an offset.
type Place = (i32, i64);

/// Names one delivery.
#[derive(Debug, Clone, Copy)]
pub struct HoldId(Place, usize);

#[derive(Debug, Default)]
pub struct Holds(BTreeMap<Place, Vec<Hold>>);

impl Holds {
    /// A request that was sent at `asked` has brought this record at `given`.
    pub fn begin(&mut self, place: Place, asked: Duration, given: Duration) -> HoldId {
        let holds = self.0.entry(place).or_default();
        holds.push(Hold { asked, given, ended: None });
        HoldId(place, holds.len() - 1)
    }

    /// An acknowledgement of this type has succeeded. Once the lock may have run out, that shows nothing: as in
    /// Kafka, it also succeeds if another member has been given the record and the group has moved past it.
    pub fn confirm(
        &mut self,
        HoldId(place, at): HoldId,
        sent: Duration,
        answered: Duration,
        kind: i8,
    ) {
        let hold = &mut self.0.get_mut(&place).unwrap()[at];
        if answered < hold.ended.map_or(hold.asked, |(renewed, _)| renewed) + LOCK {
            hold.ended = Some((sent, kind));
        }
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Each record that two members held at once, or that came back after it was done.
    pub fn violations(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (place, holds) in &self.0 {
            for (at, one) in holds.iter().enumerate() {
                let Some((ended, kind)) = one.ended else { continue };
                for (_, other) in holds.iter().enumerate().filter(|(other, _)| *other != at) {
                    let came_later = other.asked >= one.given;
                    let overlaps =
                        other.given < ended && other.ended.is_some_and(|(at, _)| one.given < at);
                    if overlaps || (came_later && other.given < ended) {
                        found.push(format!("one holder: {place:?} had {one:?} and {other:?}"));
                    } else if came_later && [ACCEPT, REJECT].contains(&kind) {
                        found.push(format!(
                            "done is done: {place:?} came back in {other:?} after {one:?}"
                        ));
                    }
                }
            }
        }
        found
    }
}
