//! The offsets topic, as clients see it.

use super::log::{EARLIEST, LATEST, list_offsets};
use crate::differential::pair::Pair;
use alluvion_harness::message::Null;

const NAME: &str = "__consumer_offsets";

/// Must run last, since Kafka lets its topic be deleted.
pub async fn offsets_topic(pair: &mut Pair) {
    pair.round = 12;
    pair.check("metadata", &message!(MetadataRequest { topics: [{ name: NAME }] })).await;
    pair.check("described", &message!(DescribeTopicPartitionsRequest { topics: [{ name: NAME }] }))
        .await;
    let configs = message!(DescribeConfigsRequest { resources: [{
        resource_type: 2, resource_name: NAME, configuration_keys: ["cleanup.policy"],
    }] });
    pair.check("its configs", &configs).await;
    pair.check("its start", &list_offsets(&[(NAME, 0, EARLIEST), (NAME, 1, EARLIEST)])).await;
    pair.check("its end", &list_offsets(&[(NAME, 0, LATEST)])).await;
    pair.check("read", &pair.fetch_up_to(&[(NAME, 0, 0)], 1)).await;
    pair.check("written", &pair.produce(&[(NAME, 0, pair.plain(&[0]))])).await;
    let trim = message!(DeleteRecordsRequest { timeout_ms: 30_000, topics: [
        { name: NAME, partitions: [{ partition_index: 0, offset: 0 }] },
    ] });
    pair.check("trimmed", &trim).await;
    pair.create(NAME, 1, &[]).await;
    let growth = message!(CreatePartitionsRequest { timeout_ms: 30_000, topics: [
        { name: NAME, count: 2, assignments: Null },
    ] });
    pair.check("changed in size, only validated", &amend!(growth.clone(), { validate_only: true }))
        .await;
    pair.check("changed in size", &growth).await;
    let deletion = message!(DeleteTopicsRequest { timeout_ms: 30_000, topic_names: [NAME] });
    pair.call_in(5, "changed by deletion", &deletion).await;
}
