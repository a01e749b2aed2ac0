//! Reads the fragments back from the bucket. L1 has all that they do, so a repair loses nothing.

use std::time::Duration;

use alluvion_metadata::metastore::fragments::Fragment;
use alluvion_protocol::{
    RaftGroupId, Shard, TopicId,
    admin::{Finding, Part, Severity, Verified},
};
use alluvion_replication::Replicated;
use futures::future::BoxFuture;
use tokio::time::Instant;

use crate::{Error, Result, Searcher, fragment::Sequence, inventory::Source, stage};

/// A part ends after about this long, and says where to go on.
const PART_TIME: Duration = Duration::from_secs(2);

impl Searcher {
    /// Checks the fragments in the metastore's partitions that this broker leads, from a place on. If it
    /// `repairs`, a damaged one is dropped with all of its topic's there, and they are indexed again.
    pub fn verify(
        &self,
        from: (Shard, TopicId, u64),
        repairs: bool,
    ) -> BoxFuture<'_, Result<Verified, String>> {
        Box::pin(async move { self.check_from(from, repairs).await.map_err(|it| it.to_string()) })
    }

    async fn check_from(&self, from: (Shard, TopicId, u64), repairs: bool) -> Result<Verified> {
        let (began, mut verified, mut shards) =
            (Instant::now(), Verified::default(), self.shards.led());
        shards.sort_by_key(|(_, metastore)| metastore.shard);
        for (group, metastore) in shards {
            let catalogs = metastore.look(|it| it.catalogs())?;
            let places = catalogs.iter().map(|catalog| (metastore.shard, catalog.topic));
            for (shard, topic) in places.filter(|place| *place >= (from.0, from.1)) {
                let mut number = if (shard, topic) == (from.0, from.1) { from.2 } else { 0 };
                while let page @ [_, ..] = &metastore.look(|it| it.fragments(topic, number))?[..] {
                    for fragment in page {
                        if began.elapsed() >= PART_TIME {
                            let next = Some(Part::Fragments { from: (shard, topic, number) });
                            return Ok(Verified { next, ..verified });
                        }
                        verified
                            .findings
                            .extend(self.check(group, topic, fragment, repairs).await?);
                        verified.bytes += fragment.size;
                        number = fragment.file.number + 1;
                    }
                }
            }
        }
        Ok(verified)
    }

    async fn scrub(&self, source: Source) -> Result<()> {
        let mut groups = Sequence::open(&self.bucket, &self.runtime, source).await?;
        while let Some((group, bytes)) = groups.next().await? {
            groups.opened.check(group, groups.opened.all_leaves(), &bytes)?;
        }
        Ok(())
    }

    async fn check(
        &self,
        group: RaftGroupId,
        topic: TopicId,
        fragment: &Fragment,
        repairs: bool,
    ) -> Result<Option<Finding>> {
        let error = match self.scrub(Source::of(fragment)).await {
            Err(Error::Store(error)) if error.is_loss() => error,
            result => return result.map(|()| None),
        };
        // It may only have been replaced since it was looked up.
        let metastore = self.shards.confirmed(group).await?;
        if metastore.look(|it| it.fragment(topic, fragment.file))?.is_none() {
            return Ok(None);
        }
        let name = self.controller.image().topics.get(&topic).map(|it| it.descriptor.name.clone());
        let text = format!("{}: {error}, but only for searches", name.as_deref().unwrap_or("?"));
        if !repairs {
            let text = format!("{text}, so a repair loses nothing");
            return Ok(Some(Finding { severity: Severity::Problem, text }));
        }
        stage::define(Replicated::new(&self.node, group), topic, None).await?;
        let text = format!("{text}; the records will be indexed again");
        Ok(Some(Finding { severity: Severity::Repaired, text }))
    }
}
