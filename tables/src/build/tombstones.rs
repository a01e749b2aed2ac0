//! Which tombstones a table's index has to know. A key can be in several partitions, as it is once a topic has
//! been given more. Its older value may then reach the table after its tombstone, and must not bring it back.
//!
//! The table's files have no tombstones, and the index drops the old ones. So before the table takes a record
//! that is older than all that the index knows, the tombstones since that time are read from the topic again.

const LEAST_SLACK_MS: i64 = 30_000;

/// All times are records' timestamps.
pub struct Horizon {
    /// The index has every tombstone from this time on.
    known_from_ms: i64,
    /// The oldest record of this job's stretches, and of the last stretch alone.
    oldest_ms: i64,
    last_ms: i64,
    /// How much older than those a record is expected to be. It doubles whenever one is older still.
    slack_ms: i64,
}

impl Horizon {
    /// For an index that knows no tombstone.
    pub fn new() -> Self {
        Self {
            known_from_ms: i64::MAX,
            oldest_ms: i64::MAX,
            last_ms: i64::MAX,
            slack_ms: LEAST_SLACK_MS,
        }
    }

    /// Records from this time on are about to be taken. Returns since when tombstones must be read first.
    pub fn meet(&mut self, time_ms: i64) -> Option<i64> {
        (self.oldest_ms, self.last_ms) = (self.oldest_ms.min(time_ms), time_ms);
        (time_ms < self.known_from_ms).then(|| {
            self.slack_ms = self.slack_ms.saturating_mul(2);
            self.known_from_ms = time_ms.saturating_sub(self.slack_ms);
            self.known_from_ms
        })
    }

    /// Returns the time before which the index may drop tombstones.
    pub fn advance(&mut self) -> i64 {
        self.known_from_ms = self.known_from_ms.max(self.oldest_ms.saturating_sub(self.slack_ms));
        self.known_from_ms
    }

    pub fn end_job(&mut self) {
        self.oldest_ms = self.last_ms;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tombstones_are_read_again_only_for_an_older_record_and_ever_more_rarely() {
        let (mut horizon, hour) = (Horizon::new(), 3_600_000);
        assert!(horizon.meet(hour).is_some());
        for time_ms in [2 * hour, 3 * hour, 4 * hour] {
            assert_eq!(horizon.meet(time_ms), None);
            horizon.end_job();
        }
        assert!((3 * hour..4 * hour).contains(&horizon.advance()));
        assert!(horizon.meet(2 * hour).is_some_and(|since| since < 2 * hour));
        let backwards = (0..1_000_000).filter_map(|step| {
            horizon.advance();
            horizon.meet(-step * hour)
        });
        assert!(backwards.count() < 30);
    }
}
