//! The end of a round: each partition drops what is now in L1 and raises its floor, or closes if it
//! is drained and idle. The controller then learns what each still holds.

use std::sync::Arc;

use alluvion_metadata::{
    controller,
    metastore::Tip,
    partition::{Command, Grant},
};
use alluvion_partition::{Partition, Services, Writer};
use alluvion_protocol::ClusterEpoch;
use futures::{StreamExt, stream};

use crate::{Error, round::Tips};

const PARTITIONS_AT_ONCE: usize = 256;

pub(crate) async fn advance(
    services: &Services,
    writer: &Writer,
    partitions: &[Arc<Partition>],
    tips: &Tips,
) -> Result<(), Error> {
    let floor = writer.safe_floor();
    let hold_of = |partition: &Partition| {
        services.controller.read().epochs.holds.get(&partition.group.id).copied()
    };
    let mut steps = Vec::new();
    for partition in partitions {
        let (hold, tip) = (hold_of(partition), tips.get(&partition.id).copied());
        if hold.is_some() || tip.is_some() {
            steps.push(advance_one(services, partition, hold, tip, floor));
        }
    }
    stream::iter(steps).buffer_unordered(PARTITIONS_AT_ONCE).collect::<()>().await;
    let reports = partitions.iter().filter_map(|partition| {
        let (hold, log) = (hold_of(partition)?, partition.log());
        let news =
            log.ticket == hold.ticket && log.holds().is_none_or(|oldest| oldest > hold.floor);
        news.then(|| (partition.group.id, log.ticket, log.holds()))
    });
    let reports: Vec<_> = reports.collect();
    if !reports.is_empty() {
        services.runtime.step("reconcile-advanced");
        services.control(&controller::Command::Report(reports)).await?;
        services.runtime.step("collect-reported");
    }
    Ok(())
}

/// An entry that fails leaves the partition as it was, and what is reported is read from its log.
async fn advance_one(
    services: &Services,
    partition: &Arc<Partition>,
    hold: Option<Grant>,
    tip: Option<Tip>,
    floor: ClusterEpoch,
) {
    // A grant that was made but never taken up would hold collection back for ever.
    if let Some(grant) = hold.filter(|hold| hold.ticket > partition.log().ticket) {
        let _ = partition.submit(Command::Open(grant)).await;
    }
    let idle = partition.is_idle_for(services.settings.reconciler_interval);
    let reconciled = {
        let log = partition.log();
        let tip = tip.filter(|tip| tip.next_offset > log.reconciled_offset);
        let (offset, l1_bytes) =
            tip.map_or((log.reconciled_offset, log.l1_bytes), |tip| (tip.next_offset, tip.bytes));
        let raises = log.floor.is_some_and(|old| old < floor) && !(idle && log.is_drained());
        let forget_before_ms = services.forget_before_ms();
        (tip.is_some() || raises).then_some(Command::Reconciled {
            offset,
            l1_bytes,
            floor,
            forget_before_ms,
        })
    };
    if let Some(command) = reconciled {
        let _ = partition.submit(command).await;
    }
    let closes = idle && {
        let log = partition.log();
        log.floor.is_some() && log.is_drained()
    };
    if closes {
        let _ = partition.submit(Command::Close).await;
    }
}
