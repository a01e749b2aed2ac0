//! Has all requests of one kind back off together while the store fails them.
//!
//! If each backed off by itself, an outage would multiply the load: new requests keep coming while
//! the earlier ones are repeated.

use std::time::Duration;

use tokio::time::Instant;

const MIN_INTERVAL: Duration = Duration::from_millis(4);
const MAX_INTERVAL: Duration = Duration::from_millis(256);

/// Each failure doubles the time between attempts, and each success halves it.
#[derive(Default)]
pub(super) struct Brake {
    interval: Duration,
    last_turn: Option<Instant>,
    /// What the store last failed with.
    pub reason: String,
}

impl Brake {
    /// Takes the next turn, or says when to ask again.
    pub fn take_turn(&mut self, now: Instant) -> Result<(), Instant> {
        match self.last_turn.map(|last| last + self.interval) {
            Some(next) if next > now => Err(next),
            _ => {
                self.last_turn = Some(now);
                Ok(())
            }
        }
    }

    pub fn note_failure(&mut self, reason: &str) {
        self.interval = (self.interval * 2).clamp(MIN_INTERVAL, MAX_INTERVAL);
        reason.clone_into(&mut self.reason);
    }

    pub fn note_success(&mut self) {
        self.interval =
            Some(self.interval / 2).filter(|it| *it >= MIN_INTERVAL).unwrap_or_default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_slows_a_flood_of_failures_and_lets_go_once_they_end() {
        let (mut brake, start) = (Brake::default(), Instant::now());
        let mut turns = |second: u64, succeeds: bool| {
            let times = (0..1000).map(|ms| start + Duration::from_millis(1000 * second + ms));
            let taken = times.filter(|now| {
                let is_taken = brake.take_turn(*now).is_ok();
                match (is_taken, succeeds) {
                    (true, true) => brake.note_success(),
                    (true, false) => brake.note_failure("503"),
                    (false, _) => {}
                }
                is_taken
            });
            taken.count()
        };
        assert_eq!(turns(0, true), 1000);
        assert!(turns(1, false) <= 10);
        assert!((3..=4).contains(&turns(2, false)));
        assert!(turns(3, true) > 490);
        assert_eq!(turns(4, true), 1000);
    }
}
