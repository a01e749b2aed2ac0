//! One line on the terminal that tells how long work is going. Pipes and logs get none.

use std::io::{self, IsTerminal};

use crate::output::note;

const BAR_WIDTH: usize = 30;
/// A line that wrapped could not be drawn over.
const MAX_CHARS: usize = 79;

pub fn bar(done: u64, expected: u64) -> String {
    let share = (done as f64 / expected.max(1) as f64).min(1.0);
    format!("[{:BAR_WIDTH$}]", "#".repeat((share * BAR_WIDTH as f64) as usize))
}

/// The line is wiped when this is dropped.
#[derive(Default)]
pub struct Progress(());

impl Progress {
    pub fn say(&self, text: &str) {
        if io::stderr().is_terminal() {
            note(&format!("\r{text:.MAX_CHARS$}\x1b[K"));
        }
    }

    pub fn bytes(&self, done: u64, expected: u64) {
        self.say(&format!("{} {} of {} MiB", bar(done, expected), done >> 20, expected >> 20));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.say("");
    }
}
