//! Tells a transaction's participants how it has ended.

use std::time::Duration;

use alluvion_coordinator::Ending;
use alluvion_protocol::transaction::Marker;
use futures::{StreamExt, stream};
use tokio::time::sleep;

use super::rpc::Request;
use crate::Coordinators;

const AT_ONCE: usize = 256;
const PAUSE: Duration = Duration::from_millis(100);

/// Returns once all have been told, however long that takes.
pub(super) async fn send(owner: &Coordinators, ending: &Ending, coordinator_epoch: i32) {
    let Ending { producer, decision, ref participants, .. } = *ending;
    let marker = Marker { producer, decision, coordinator_epoch };
    owner.runtime.step("transaction-decided");
    let mark = |partition| async move {
        while owner.markers.mark(partition, marker).await.is_err() {
            sleep(PAUSE).await;
        }
        owner.runtime.step("transaction-marked");
    };
    let end_offsets = |group: String| async move {
        let producer = producer.id;
        let end =
            |returns| Request::EndOffsets { group: group.clone(), producer, decision, returns };
        while owner.send(&group, end).await.is_err() {
            sleep(PAUSE).await;
        }
    };
    let partitions = stream::iter(participants.partitions.clone()).map(mark);
    let groups = stream::iter(participants.groups.clone()).map(end_offsets);
    let partitions = partitions.buffer_unordered(AT_ONCE).collect::<()>();
    futures::future::join(partitions, groups.buffer_unordered(AT_ONCE).collect::<()>()).await;
    owner.runtime.step("transaction-all-marked");
}
