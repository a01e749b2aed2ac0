//! What an object says of itself, for `storage inspect`.

use alluvion_storage::{
    Bucket, StoreError,
    checkpoint::{self, Checkpoint},
    l0::{self, Sections},
    l1::{self, L1Id},
    marker::Marker,
};
use anyhow::bail;
use serde_json::{Value, json};

/// It shows no record, and no checkpoint's keys or values.
pub async fn inspect(bucket: &Bucket, key: &str) -> anyhow::Result<Value> {
    let damaged = |reason| StoreError::damaged(key, reason);
    Ok(if l0::parse_key(key).is_some() {
        let Sections { written_at_ms, spans, topics, outcomes, .. } =
            Sections::open(&bucket.get(key).await?).map_err(damaged)?;
        let spans = spans.iter().map(|span| {
            json!({
                "topic": topics.iter().find(|it| it.id == span.partition.topic).map(|it| &it.name),
                "partition": span.partition.index,
                "leader_epoch": span.leader_epoch,
                "position": span.position,
                "batches": span.batches.len(),
                "records": span.batches.iter().map(|it| u64::from(it.offsets)).sum::<u64>(),
                "bytes": span.batches.iter().map(|it| u64::from(it.size)).sum::<u64>(),
            })
        });
        json!({ "kind": "l0", "written_at_ms": written_at_ms, "index": spans.collect::<Value>(), "outcomes": outcomes })
    } else if L1Id::parse(key).is_some_and(L1Id::is_fragment) {
        bail!("{key:?} is a search fragment; any tool for Parquet can inspect it")
    } else if L1Id::parse(key).is_some() {
        let extents = l1::read_directory(bucket, key).await?.into_iter().map(|extent| {
            json!({
                "topic_id": extent.partition.topic,
                "partition": extent.partition.index,
                "base_offset": extent.base_offset,
                "end_offset": extent.end_offset,
                "max_timestamp": extent.max_timestamp,
                "merges": extent.merges,
                "position": extent.position,
                "bytes": extent.size,
            })
        });
        json!({ "kind": "l1", "index": extents.collect::<Value>() })
    } else if checkpoint::parse_key(key).is_some() {
        let Checkpoint { incarnation, index, full, records, .. } =
            Checkpoint::open(key, &bucket.get(key).await?)?;
        let index = json!([{ "incarnation": incarnation, "raft_index": index, "full": full, "records": records.len() }]);
        json!({ "kind": "checkpoint", "index": index })
    } else if let Some(stamp) = alluvion_storage::stamps::parse_key(key) {
        json!({ "kind": "stamp", "index": [stamp] })
    } else if Marker::is_key(key) {
        let Marker { cluster, incarnation, shards, restores, .. } =
            Marker::open(key, &bucket.get(key).await?)?;
        let cluster = cluster.to_base64();
        json!({ "kind": "marker", "index": [{ "cluster_id": cluster, "incarnation": incarnation, "shards": shards, "restores": restores }] })
    } else {
        bail!(
            "{key:?} is not the key of one of Alluvion's objects, which begin with l0/, l1/ or meta/"
        )
    })
}
