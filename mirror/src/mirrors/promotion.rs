//! Opens a mirror's topics for writing.
//!
//! A topic is first marked as sealed, which cannot be undone and stops its copiers. Each partition is then
//! sealed in the metastore, which fences any copier that has not heard. The topic opens only once that is
//! in a checkpoint. A promotion that is cut short is finished by the next.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_config::{Mirrored, Stage};
use alluvion_metadata::metastore::Query;
use alluvion_protocol::plural::counted;
use alluvion_protocol::{PartitionId, mirror::Promotion, pattern::Regex};
use alluvion_storage::l0::TopicDescriptor;
use anyhow::{Context, bail, ensure};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{sleep, timeout};

use super::{Mirrors, Source};
use crate::{
    groups::{Brought, Groups},
    kafka::Bound,
    mirror::{Mirror, alter_topic, compile, topics_of},
    progress::Place,
    topics::is_same_source,
};

/// The source must not grow for so long.
const QUIET_FOR: Duration = Duration::from_secs(5);
const LAST_OFFSETS_WITHIN: Duration = Duration::from_secs(5);
const CHECKPOINT_WITHIN: Duration = Duration::from_secs(40);
const PARTITIONS_AT_ONCE: usize = 64;

type Topics = Vec<Arc<TopicDescriptor>>;

fn partitions(topics: &Topics) -> impl Iterator<Item = (&str, PartitionId)> {
    topics.iter().flat_map(|it| {
        (0..it.partitions).map(|index| (it.name.as_str(), PartitionId { topic: it.id, index }))
    })
}

impl Mirrors {
    fn chosen(&self, mirror: &str, pattern: &Regex, stages: &[Stage]) -> Topics {
        let cluster = self.controller.image();
        let chosen = topics_of(&cluster, mirror).filter(|(it, mirrored)| {
            stages.contains(&mirrored.stage) && pattern.is_match(&it.descriptor.name)
        });
        chosen.map(|(it, _)| it.descriptor.clone()).collect()
    }

    async fn places(&self, mirror: &str, topics: &Topics) -> BTreeMap<PartitionId, Place> {
        let all = self.report(mirror).await.places;
        partitions(topics).filter_map(|(_, id)| Some((id, *all.get(&id)?))).collect()
    }

    pub(super) async fn promote(
        &self,
        name: &str,
        pattern: Option<&str>,
        forces: bool,
    ) -> anyhow::Result<Promotion> {
        let (is_whole, pattern, mut notes) =
            (pattern.is_none(), compile(pattern.unwrap_or(".*"))?, Vec::new());
        let mirror = Mirror::named(&self.controller.image(), name);
        ensure!(
            !mirror.as_ref().is_ok_and(|it| it.definition.is_of_bucket()),
            "a mirror of a bucket has no records of its own, and cannot be promoted"
        );
        let is_empty = self.chosen(name, &pattern, &[Stage::Copying, Stage::Sealed]).is_empty();
        let mut topics = self.chosen(name, &pattern, &[Stage::Copying]);
        match mirror {
            // Its topics outlast a mirror.
            Err(error) if is_empty || !forces => return Err(error),
            Err(_) => {}
            Ok(_) if is_empty && !is_whole => {
                bail!("no topic that is still to be promoted matches")
            }
            Ok(mirror) if forces => self.take_stock(&mirror, &topics, &mut notes).await,
            Ok(mirror) if mirror.definition.is_promoted || (topics.is_empty() && !is_empty) => {}
            Ok(mirror) => match self.settle(&mirror, &pattern, &mut notes).await? {
                Some(settled) => topics = settled,
                None => return Ok(Promotion::Waiting),
            },
        }
        for topic in topics {
            alter_topic(&self.controller, topic.id, Mirrored::seal).await?;
        }
        let topics = self.chosen(name, &pattern, &[Stage::Sealed]);
        let ends = self
            .seal(&topics, &mut notes)
            .await
            .context("the promotion has begun; run it again to finish it")?;
        let is_done = is_whole && self.chosen(name, &pattern, &[Stage::Copying]).is_empty();
        let record = |mut mirror: Option<Mirror>| {
            if let Some(mirror) = &mut mirror {
                mirror.promoted.extend(ends.clone());
                mirror.definition.is_promoted |= is_done;
            }
            Ok(mirror)
        };
        Mirror::alter(&self.controller, name, record).await?;
        for topic in &topics {
            alter_topic(&self.controller, topic.id, |configs| {
                configs.retain(|key, _| !Mirrored::is_key(key))
            })
            .await?;
        }
        if is_whole && !is_done {
            notes.push("the source has new topics, which are not promoted".to_owned());
        }
        Ok(Promotion::Done { topics: ends.into_keys().collect(), notes })
    }

    /// Returns the topics once all of them is here, and their groups' offsets too.
    async fn settle(
        &self,
        mirror: &Mirror,
        pattern: &Regex,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<Option<Topics>> {
        ensure!(!mirror.definition.is_paused, "the mirror is paused; resume it first");
        let mut source = self.open(mirror)?;
        let unreachable = || "cannot follow the source; if it is gone for good, use --force";
        self.follow_topics(mirror, &mut source, notes).await.with_context(unreachable)?;
        let (Source::Kafka(kafka), topics) =
            (&mut source, self.chosen(&mirror.name, pattern, &[Stage::Copying]))
        else {
            return Ok(None);
        };
        ensure!(
            !topics.is_empty() || !mirror.promoted.is_empty(),
            "the mirror has no topics; see its status"
        );
        let layout = kafka
            .layout(None, Some(topics.iter().map(|it| it.name.as_str()).collect()))
            .await
            .with_context(unreachable)?;
        for (name, mirrored) in
            topics.iter().filter_map(|it| Some((&it.name, Mirrored::of(&it.configs)?)))
        {
            let advice =
                format!("delete it here, or first promote it alone with --force --topics {name}");
            if let Some((_, cause)) = mirrored.stops().next() {
                bail!("{name} has stopped: {cause}; {advice}");
            }
            let is_there = layout
                .topics
                .get(name)
                .is_some_and(|(source, _)| is_same_source(source, mirrored.source));
            ensure!(is_there, "the source no longer shows {name}; {advice}");
        }
        let ends = kafka.bounds(&layout.leads, Bound::End).await.with_context(unreachable)?;
        let places = self.places(&mirror.name, &topics).await;
        let is_here = |(name, id): (&str, PartitionId)| {
            let place = places.get(&id).filter(|it| it.source.is_some());
            place
                .zip(ends.get(&(name.to_owned(), id.index)))
                .is_some_and(|(here, end)| here.end == *end)
        };
        // The schemas come last, so that they are those of all the records.
        let is_all_here =
            partitions(&topics).all(is_here) && self.follow_schemas(mirror, true).await?;
        sleep(if is_all_here { QUIET_FOR } else { QUIET_FOR / 5 }).await;
        if is_all_here {
            let groups = Groups {
                coordinators: &self.coordinators,
                mirror,
                places: places.clone(),
                is_final: true,
            };
            groups
                .follow(kafka, &mut Brought::new(), notes)
                .await
                .context("cannot bring the last offsets over")?;
        }
        let later = kafka.bounds(&layout.leads, Bound::End).await.with_context(unreachable)?;
        let stable = kafka.bounds(&layout.leads, Bound::Stable).await.with_context(unreachable)?;
        if let Some(((topic, index), _)) = ends.iter().find(|(name, end)| later[*name] != **end) {
            bail!("{topic}-{index} still grows at the source; stop its producers first");
        }
        if let Some(((topic, index), at)) = stable.iter().find(|(name, at)| later[*name] > **at) {
            bail!(
                "{topic}-{index} has an open transaction at the source, from offset {at}; let it end first"
            );
        }
        Ok((is_all_here && partitions(&topics).count() == ends.len()).then_some(topics))
    }

    /// Before a forced promotion: takes what offsets it still can, and notes what is left behind.
    async fn take_stock(&self, mirror: &Mirror, topics: &Topics, notes: &mut Vec<String>) {
        let places = self.places(&mirror.name, topics).await;
        let mut unknown = 0;
        for (name, id) in partitions(topics) {
            match places.get(&id).and_then(Place::lag) {
                Some(0) => {}
                Some(lag) => notes.push(format!(
                    "{name}-{} lacks the last {} seen at the source",
                    id.index,
                    counted(lag, "offset")
                )),
                None => unknown += 1,
            }
        }
        notes.extend((unknown > 0).then(|| {
            format!(
                "it is not known how far the source had come in {}",
                counted(unknown, "partition")
            )
        }));
        let groups = Groups { coordinators: &self.coordinators, mirror, places, is_final: false };
        let followed = async {
            let Source::Kafka(mut kafka) = self.open(mirror)? else { return Ok(()) };
            kafka.layout(None, Some(Vec::new())).await?;
            groups.follow(&mut kafka, &mut Brought::new(), notes).await
        };
        if !timeout(LAST_OFFSETS_WITHIN, followed)
            .await
            .is_ok_and(|it: anyhow::Result<()>| it.is_ok())
        {
            notes.push(
                "groups go on from the last offsets that came over, and may read records again"
                    .to_owned(),
            );
        }
    }

    /// Returns the sum of each topic's end offsets, as the source had them.
    async fn seal(
        &self,
        topics: &Topics,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<BTreeMap<String, i64>> {
        let seals = Vec::from_iter(partitions(topics).map(|(name, id)| {
            async move { (name, id.index, self.importer.seal(id).await) }.boxed()
        }));
        let mut ends = BTreeMap::new();
        for (name, index, sealed) in
            stream::iter(seals).buffered(PARTITIONS_AT_ONCE).collect::<Vec<_>>().await
        {
            let (end, aborted) = sealed?;
            *ends.entry(name.to_owned()).or_default() += end.0;
            notes.extend(aborted.iter().map(|first| {
                format!(
                    "aborted the open transaction that begins at offset {first} of {name}-{index}"
                )
            }));
        }
        let checkpointed = async {
            for shard in self.importer.metastore.shards() {
                let shard_has =
                    |(_, id): (&str, PartitionId)| self.importer.metastore.of(id).id == shard.id;
                let changed = shard.query(Query::Head).await?.changed;
                while partitions(topics).any(shard_has)
                    && shard.query(Query::Head).await?.checkpoints.index < changed
                {
                    sleep(Duration::from_millis(100)).await;
                }
            }
            anyhow::Ok(ends)
        };
        timeout(CHECKPOINT_WITHIN, checkpointed).await.context("no checkpoint has been written")?
    }
}
