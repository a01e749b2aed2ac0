//! Holds the metastore and the logs against the bucket, a part at a time, and on request lets
//! partitions move past what is lost.

mod bucket;
mod extents;
mod runs;
mod stranded;

use std::{ops::Range, sync::Arc, time::Duration};

use alluvion_cluster::{Controller, MetastoreClient};
use alluvion_maintenance::{Error, rewrite::Rewriter};
use alluvion_metadata::metastore::{Command, Loss};
use alluvion_partition::Partitions;
use alluvion_protocol::{
    Offset, PartitionId,
    admin::{Finding, Part, Severity, Verified},
};
use alluvion_replication::Node;
use alluvion_runtime::Runtime;
use alluvion_storage::{Bucket, ObjectReader};

use crate::{Auditor, StrandedGroups};

/// A part ends after about this long, and says where to go on.
const PART_TIME: Duration = Duration::from_secs(2);

pub struct Verifier {
    pub runtime: Runtime,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub metastore: MetastoreClient,
    pub bucket: Arc<Bucket>,
    pub objects: Arc<ObjectReader>,
    pub partitions: Arc<Partitions>,
    pub rewriter: Rewriter,
    pub auditor: Auditor,
    pub stranded: StrandedGroups,
}

/// One part of a verification.
struct Check<'a> {
    verifier: &'a Verifier,
    accepts_loss: bool,
    verified: Verified,
}

impl Verifier {
    pub async fn verify(&self, part: Part, accepts_loss: bool) -> Result<Verified, String> {
        let mut check = Check { verifier: self, accepts_loss, verified: Verified::default() };
        if accepts_loss {
            self.auditor.check_presence().await.map_err(|error| error.to_string())?;
        }
        let result = match part {
            Part::L1 { topic, partition, from } => {
                let group =
                    self.controller.image().topic(&topic).and_then(|it| it.group(partition));
                let Some(group) = group else { return Ok(check.verified) };
                let replica = self.partitions.get(group).filter(|it| it.leader_epoch().is_some());
                let replica = replica.ok_or("the partition's leader has moved")?;
                let next = check.extents(&replica, from).await;
                next.map(|next| next.map(|from| Part::L1 { topic, partition, from }))
            }
            Part::L0 { after } => {
                let next = check.runs(&self.partitions.led(), &after).await;
                next.map(|next| next.map(|after| Part::L0 { after }))
            }
            Part::Fragments { .. } | Part::Tables { .. } => {
                return Err("these files are for their own stage to read".to_owned());
            }
            Part::Stranded { asked } => Ok(check.stranded(asked).await?),
            Part::Bucket => check.bucket().await.map(|()| None),
        };
        check.verified.next = result.map_err(|error| error.to_string())?;
        Ok(check.verified)
    }
}

impl Check<'_> {
    fn problem(&mut self, partition: PartitionId, offsets: Range<Offset>, what: &str) {
        self.note(Severity::Problem, format!("{}: {what}", self.place(partition, &offsets)));
    }

    fn note(&mut self, severity: Severity, text: String) {
        self.verified.findings.push(Finding { severity, text });
    }

    fn place(&self, partition: PartitionId, offsets: &Range<Offset>) -> String {
        let name = self.verifier.controller.image().name_of(partition);
        format!("{name}, offsets {} to {}", offsets.start, offsets.end.0 - 1)
    }

    /// Reports records that cannot be read. If their loss is accepted, that is recorded before
    /// anything is done about it.
    async fn lose(
        &mut self,
        partition: PartitionId,
        offsets: Range<Offset>,
        object: String,
        why: String,
    ) -> Result<(), Error> {
        let (place, verifier) = (self.place(partition, &offsets), self.verifier);
        if !self.accepts_loss {
            self.note(Severity::Problem, format!("{place}: {why}"));
            return Ok(());
        }
        let loss = Loss { partition, offsets, object, at_ms: verifier.runtime.now_ms() };
        verifier.metastore.of(partition).propose(&Command::Lost(loss)).await?;
        tracing::warn!(place, why, "an operator has accepted the loss of records");
        self.note(Severity::Repaired, format!("{place}: given up, since {why}"));
        Ok(())
    }
}
