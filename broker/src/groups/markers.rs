//! Tells a transaction's participants how it has ended.

use std::{sync::Arc, time::Duration};

use alluvion_coordinator::{Ending, partition_of};
use alluvion_partition::Services;
use alluvion_protocol::transaction::Marker;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use super::errands::{self, Errand};

const AT_ONCE: usize = 256;
const PAUSE: Duration = Duration::from_millis(100);

/// Returns once all have been told, however long that takes.
pub(super) async fn send(services: &Arc<Services>, ending: &Ending, coordinator_epoch: i32) {
    let Ending { producer, decision, ref participants, .. } = *ending;
    let marker = Marker { producer, decision, coordinator_epoch };
    services.runtime.step("transaction-decided");
    let mark = |partition| async move {
        while services.mark(partition, marker).await.is_err() {
            sleep(PAUSE).await;
        }
        services.runtime.step("transaction-marked");
    };
    let end_offsets = |group: String| async move {
        let partitions = services.controller.read().offsets.clone();
        let partition = partitions[partition_of(&group, partitions.len())];
        let errand = Errand::EndOffsets { group, producer: producer.id, decision };
        while errands::send::<()>(services, partition, &errand).await.is_err() {
            sleep(PAUSE).await;
        }
    };
    let partitions = stream::iter(participants.partitions.clone()).map(mark);
    let groups = stream::iter(participants.groups.clone()).map(end_offsets);
    futures::future::join(
        partitions.buffer_unordered(AT_ONCE).collect::<()>(),
        groups.buffer_unordered(AT_ONCE).collect::<()>(),
    )
    .await;
    services.runtime.step("transaction-all-marked");
}
