//! The bucket as a whole: objects that nothing accounts for, and the checkpoints.

use std::collections::BTreeMap;

use alluvion_maintenance::Error;
use alluvion_metadata::{
    controller::Epochs,
    metastore::{Query, Standing},
};
use alluvion_protocol::admin::Severity;
use alluvion_protocol::plural::counted_as;
use alluvion_storage::{StoreError, checkpoint, l0, l1::L1Id};

use super::Check;

const FILES_PER_QUERY: usize = 1000;

impl Check<'_> {
    pub(super) async fn bucket(&mut self) -> Result<(), Error> {
        let verifier = self.verifier;
        let (l0_keys, mut l1_keys) =
            (verifier.bucket.list("l0").await?, verifier.bucket.list("l1").await?);
        l1_keys.extend(verifier.bucket.list("search").await?);
        verifier.controller.refresh().await?;
        let cluster = verifier.controller.image();
        let (incarnation, shards) = (cluster.incarnation, cluster.shards.len());
        let Epochs { current, collected, .. } = cluster.epochs;
        let (mut standings, mut by_shard) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for key in l0_keys {
            standings.push(match l0::parse_key(&key) {
                Some(written) if written < (incarnation, collected) => (key, Standing::Forgotten),
                Some(written) if written <= (incarnation, current) => continue,
                _ => (key, Standing::NeverRegistered),
            });
        }
        for key in l1_keys {
            match L1Id::parse(&key)
                .filter(|it| it.incarnation <= incarnation && (it.shard.0 as usize) < shards)
            {
                Some(file) => by_shard.entry(file.shard).or_default().push(file),
                None => standings.push((key, Standing::NeverRegistered)),
            }
        }
        for files in by_shard.values().flat_map(|files| files.chunks(FILES_PER_QUERY)) {
            let query = |returns| Query::Standings(incarnation, files.to_vec(), returns);
            let answer = verifier.metastore.shard(files[0].shard).query(query).await?;
            standings.extend(files.iter().map(L1Id::to_string).zip(answer));
        }
        for (key, _) in
            standings.iter().filter(|(_, standing)| *standing == Standing::NeverRegistered)
        {
            self.note(
                Severity::Problem,
                format!("object {key:?} is an orphan: nothing in this cluster accounts for it, and it is kept"),
            );
        }
        if let count @ 1.. = standings.iter().filter(|(_, it)| *it == Standing::Forgotten).count() {
            self.note(
                Severity::Note,
                format!(
                    "the next sweep deletes {} no longer needed",
                    counted_as(count, "object that is", "objects that are")
                ),
            );
        }

        self.markers().await?;
        self.checkpoints().await
    }

    async fn markers(&mut self) -> Result<(), Error> {
        for marker in self.verifier.auditor.missing_markers().await? {
            let text = format!("the marker {:?} is missing", marker.key());
            match self.accepts_loss {
                true => self.note(Severity::Repaired, text + ", and has been written again"),
                false => self.note(Severity::Problem, text),
            }
        }
        if self.accepts_loss {
            self.verifier.auditor.put_back_markers().await?;
        }
        Ok(())
    }

    async fn checkpoints(&mut self) -> Result<(), Error> {
        let (verifier, incarnation) = (self.verifier, self.verifier.controller.image().incarnation);
        let mut whole = checkpoint::Series::written(&verifier.bucket, incarnation).await?;
        for (series, error) in verifier.auditor.missing_checkpoints().await? {
            whole.remove(&series);
            self.renew(series, error).await?;
        }
        for series in whole {
            match series.replay(&verifier.bucket, incarnation).await {
                Err(error) if error.is_loss() => self.renew(series, error).await?,
                result => drop(result?),
            }
        }
        Ok(())
    }

    async fn renew(&mut self, series: checkpoint::Series, error: StoreError) -> Result<(), Error> {
        if !self.accepts_loss {
            self.note(Severity::Problem, format!("{error}, so the bucket cannot be restored from"));
            return Ok(());
        }
        self.verifier.auditor.renew(series).await?;
        self.note(Severity::Repaired, format!("{error}; a full checkpoint has been written"));
        Ok(())
    }
}
