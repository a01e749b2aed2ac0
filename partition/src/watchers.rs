//! Fetches that wait for something to change.

use std::sync::{Arc, Weak};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Watchers(Vec<Weak<Notify>>);

impl Watchers {
    /// Has `watcher` woken once.
    pub fn add(&mut self, watcher: &Arc<Notify>) {
        let new = Arc::downgrade(watcher);
        self.0.retain(|old| old.strong_count() > 0 && !old.ptr_eq(&new));
        self.0.push(new);
    }

    pub fn wake(&mut self) {
        self.0.drain(..).filter_map(|watcher| watcher.upgrade()).for_each(|it| it.notify_one());
    }
}
