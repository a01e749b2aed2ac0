//! A topic's search settings. They have no defaults in the broker, so its own are all there is.

use alluvion_protocol::search::Layout;

use crate::{Key, Overrides, items};

#[derive(Debug, Clone)]
pub struct SearchConfig {
    pub layout: Layout,
    pub fragment_rows: u64,
    pub has_levels: bool,
}

impl SearchConfig {
    /// `None` unless the topic is searchable.
    pub fn of(topic: &Overrides) -> Option<Self> {
        topic.get("search.enable").filter(|enabled| *enabled == "true")?;
        let text = |name| Key::own_or_default(topic, name);
        let fields = |name| items(text(name)).filter_map(|field| field.parse().ok()).collect();
        let bucket_ms = text("search.bucket.ms").parse().ok()?;
        Some(Self {
            layout: Layout::new(fields("search.sort.by"), fields("search.columns"), bucket_ms),
            fragment_rows: text("search.fragment.rows").parse().ok()?,
            has_levels: text("search.locality.enable") == "true",
        })
    }
}
