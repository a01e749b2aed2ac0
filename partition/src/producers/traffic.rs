//! What a producer has sent in the last few seconds. Time is an argument.

use std::time::Duration;

use tokio::time::Instant;

/// The figures cover one to two of these.
const PERIOD: Duration = Duration::from_secs(5);

#[derive(Default, Clone, Copy)]
pub(crate) struct Sums {
    pub requests: u64,
    pub bytes: u64,
    pub inline_bytes: u64,
    pub waited: Duration,
    pub most_in_flight: u32,
}

pub(crate) struct Traffic {
    /// The start of the earlier period, and of the current one.
    since: [Instant; 2],
    sums: [Sums; 2],
}

impl Traffic {
    pub fn new(now: Instant) -> Self {
        Self { since: [now; 2], sums: Default::default() }
    }

    pub fn current(&mut self, now: Instant) -> &mut Sums {
        match now - self.since[1] {
            age if age >= 2 * PERIOD => *self = Self::new(now),
            age if age >= PERIOD => {
                *self = Self { since: [self.since[1], now], sums: [self.sums[1], Sums::default()] }
            }
            _ => {}
        }
        &mut self.sums[1]
    }

    /// The sums of both periods, and the seconds that they cover.
    pub fn recent(&mut self, now: Instant) -> (Sums, f64) {
        let (new, old) = (*self.current(now), self.sums[0]);
        let sums = Sums {
            requests: old.requests + new.requests,
            bytes: old.bytes + new.bytes,
            inline_bytes: old.inline_bytes + new.inline_bytes,
            waited: old.waited + new.waited,
            most_in_flight: old.most_in_flight.max(new.most_in_flight),
        };
        (sums, (now - self.since[0]).as_secs_f64().max(1.0))
    }
}
