//! Holds the metastore and the logs against the bucket, a part at a time, and on request lets
//! partitions move past what is lost.

mod bucket;
mod extents;
mod runs;
mod stranded;

use std::{ops::Range, sync::Arc, time::Duration};

use alluvion_metadata::metastore::{Command, Loss};
use alluvion_partition::{Replicas, Services};
use alluvion_protocol::{
    Offset, PartitionId,
    admin::{Finding, Part, Severity, Verified},
};

use crate::Error;

/// A part ends after about this long, and says where to go on.
const PART_TIME: Duration = Duration::from_secs(2);

struct Check<'a> {
    services: &'a Arc<Services>,
    accepts_loss: bool,
    verified: Verified,
}

pub async fn verify(
    replicas: &Replicas,
    part: Part,
    accepts_loss: bool,
) -> Result<Verified, String> {
    let mut check =
        Check { services: &replicas.services, accepts_loss, verified: Verified::default() };
    if accepts_loss {
        crate::audit::check_presence(check.services).await.map_err(|error| error.to_string())?;
    }
    let result = match part {
        Part::L1 { topic, partition, from } => {
            let group =
                check.services.controller.read().topic(&topic).and_then(|it| it.group(partition));
            let Some(group) = group else { return Ok(check.verified) };
            let replica = replicas.partition(group).filter(|it| it.leader_epoch().is_some());
            let replica = replica.ok_or("the partition's leader has moved")?;
            let next = check.extents(&replica, from).await;
            next.map(|next| next.map(|from| Part::L1 { topic, partition, from }))
        }
        Part::L0 { after } => {
            let next = check.runs(&replicas.led_partitions(), &after).await;
            next.map(|next| next.map(|after| Part::L0 { after }))
        }
        Part::Fragments { .. } => return Err("the reconciler does not read fragments".to_owned()),
        Part::Stranded { asked } => Ok(check.stranded(replicas, asked).await?),
        Part::Bucket => check.bucket().await.map(|()| None),
    };
    check.verified.next = result.map_err(|error| error.to_string())?;
    Ok(check.verified)
}

impl Check<'_> {
    fn note(&mut self, severity: Severity, text: String) {
        self.verified.findings.push(Finding { severity, text });
    }

    fn place(&self, partition: PartitionId, offsets: &Range<Offset>) -> String {
        let cluster = self.services.controller.read();
        let name = cluster.topics.get(&partition.topic).map_or("?", |it| &it.descriptor.name);
        format!("{name}-{}, offsets {} to {}", partition.index, offsets.start, offsets.end.0 - 1)
    }

    /// Reports records that cannot be read. If their loss is accepted, that is recorded before
    /// anything is done about it.
    async fn lose(
        &mut self,
        partition: PartitionId,
        offsets: Range<Offset>,
        (object, why): (String, String),
    ) -> Result<(), Error> {
        let (place, services) = (self.place(partition, &offsets), self.services);
        if !self.accepts_loss {
            self.note(Severity::Problem, format!("{place}: {why}"));
            return Ok(());
        }
        let loss = Loss { partition, offsets, object, at_ms: services.runtime.now_ms() };
        let shard = services.controller.read().shard_group(partition);
        services.change_metastore::<()>(shard, &Command::Lost(loss)).await?;
        tracing::warn!(place, why, "an operator has accepted the loss of records");
        self.note(Severity::Repaired, format!("{place}: given up, since {why}"));
        Ok(())
    }
}
