//! What the leader of a metastore partition tells of its fragments. It prunes them where they are,
//! so that only those to be read cross the network.

use alluvion_protocol::{
    RaftGroupId, TopicId,
    search::{Explanation, Field, Layout, ListedFile, Listing},
};
use serde::{Deserialize, Serialize};

use super::{Searcher, filter::Filter, log_scan::Tail};
use crate::{
    Result, automaton,
    fields::LARGE,
    inventory::{Inventory, Source, State},
    stage::plan::{self, Rules},
    versions,
};

#[derive(Serialize, Deserialize)]
pub(super) struct Pruned {
    pub layout: Option<Layout>,
    pub sources: Vec<Source>,
    pub tails: Vec<(i32, Tail)>,
    pub explanation: Explanation,
}

impl Searcher {
    pub(super) async fn prune(
        &self,
        group: RaftGroupId,
        topic: TopicId,
        partitions: Vec<i32>,
        filter: Filter,
        uses_automata: bool,
    ) -> Result<Pruned> {
        let metastore = self.shards.confirmed(group).await?;
        let prune = move || {
            let (mut sources, mut all) = (Vec::new(), Explanation::default());
            let (without_members, times_only) =
                (filter.only(|it| !it.field.is_member()), filter.only(|_| false));
            let inventory =
                Inventory::take(&metastore, topic, &partitions, |layout, entry, automata| {
                    let (source, (least, greatest)) = (entry.source, entry.row_keys);
                    all.fragments.add(1, source.size);
                    let marks =
                        automata.last().filter(|_| layout.sort.last() == Some(&Field::Undecoded));
                    let filter = match marks {
                        Some(Some(marks)) if automaton::accepts(marks, LARGE, false) => &times_only,
                        Some(Some(_)) => &without_members,
                        _ => &filter,
                    };
                    if !filter.meets_times(source.times) {
                        all.pruned_by_time.add(1, source.size);
                    } else if !filter.meets_keys(layout, (&least, &greatest)) {
                        all.pruned_by_key_range.add(1, source.size);
                    } else if uses_automata && !filter.meets_automata(layout, automata) {
                        all.pruned_by_automata.add(1, source.size);
                    } else {
                        sources.push(source);
                    }
                })?;
            let tails = inventory.partitions.iter().map(|(index, state)| {
                (*index, Tail { ranges: state.tail().into(), generation: state.l1.generation })
            });
            let (layout, tails) = (inventory.layout().cloned(), tails.collect());
            Ok(Pruned { layout, sources, tails, explanation: all })
        };
        self.runtime.blocking(prune).await
    }

    /// If the fragments are not up to date, the stage is asked to make them so.
    pub(super) async fn list(
        &self,
        group: RaftGroupId,
        topic: TopicId,
        partitions: Vec<i32>,
    ) -> Result<Listing> {
        let metastore = self.shards.confirmed(group).await?;
        let inventory = move || Inventory::with_entries(&metastore, topic, &partitions);
        let (mut inventory, mut entries) = self.runtime.blocking(inventory).await?;
        self.controller.refresh().await?;
        let config = versions::config_of(&self.controller.image(), topic);
        if inventory.layout() != config.as_ref().map(|config| &config.layout) {
            // The fragments are about to be dropped.
            entries.clear();
            inventory.partitions.values_mut().for_each(State::uncover);
        }
        let backlog = inventory.partitions.values().flat_map(|state| state.backlog());
        let unindexed_offsets = backlog.map(|it| (it.end.0 - it.start.0) as u64).sum();
        let is_settled = config.is_some_and(|config| {
            let rules = Rules::new(&self.settings, &self.budget, &config);
            let is_current = unindexed_offsets == 0 && inventory.layout() == Some(&config.layout);
            is_current && plan::next(&entries, &rules, i64::MAX).is_none()
        });
        let store = match self.settings.store_location() {
            url if url.contains("://") => url,
            folder => std::path::absolute(folder)?.display().to_string(),
        };
        let files = entries.iter().map(|entry| ListedFile {
            location: format!("{}/{}", store.trim_end_matches('/'), entry.source.file),
            level: entry.level,
            rows: entry.rows,
            bytes: entry.source.size,
            min_timestamp: entry.source.times.0,
            max_timestamp: entry.source.times.1,
            is_stale: entry.is_stale,
        });
        let listing = Listing { files: files.collect(), unindexed_offsets, is_settled };
        if listing.check().is_err() {
            self.demands.make(group, topic);
        }
        Ok(listing)
    }
}
