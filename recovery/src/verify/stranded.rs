//! The partitions that this broker would rebuild, but for what may be lost with that.

use std::time::Duration;

use alluvion_protocol::admin::{Part, Severity};
use tokio::time::{Instant, sleep};

use super::{Check, PART_TIME};

/// Each waits for [`PART_TIME`].
const MAX_ASKED: u32 = 150;

impl Check<'_> {
    /// Returns the part to ask for next, while a rebuild that has been accepted goes on.
    pub(super) async fn stranded(&mut self, asked: u32) -> Result<Option<Part>, String> {
        if asked == 0 {
            for stranded in self.verifier.stranded.lock().values_mut() {
                let text =
                    format!("{} has lost its quorum for good: {}", stranded.name, stranded.stake);
                if self.accepts_loss && self.verifier.controller.is_at_version_2() {
                    stranded.is_accepted = true;
                    tracing::warn!("an operator has accepted that {text}");
                    self.note(Severity::Repaired, text + "; it is rebuilt from what is left");
                } else {
                    self.note(Severity::Problem, text);
                }
            }
        }
        let began = Instant::now();
        while self.accepts_loss && self.verifier.stranded.lock().values().any(|it| it.is_accepted) {
            if asked >= MAX_ASKED {
                return Err("a rebuild is still under way; the broker's log says what holds it up"
                    .to_owned());
            }
            if began.elapsed() >= PART_TIME {
                return Ok(Some(Part::Stranded { asked: asked + 1 }));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(None)
    }
}
