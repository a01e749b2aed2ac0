//! Reads tables as an engine does: the metadata from any broker's catalog, and the files from the bucket.

use std::{collections::BTreeMap, time::Duration};

use alluvion_harness::{
    Minio, http,
    iceberg::{Table, place_of},
};
use anyhow::{Context, ensure};
use object_store::{ObjectStoreExt, aws::AmazonS3};
use serde_json::Value;
use tokio::{
    runtime::Handle,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::Role;
use crate::{
    history::{Kind, RecordId, Run},
    stage::REQUEST_LIMIT,
};

/// The current snapshot's rows, for each of the role's partitions.
async fn read(role: &Role, bucket: &AmazonS3) -> anyhow::Result<Vec<Vec<(i64, RecordId)>>> {
    let path = format!("/iceberg/v1/namespaces/alluvion/tables/{}", role.targets[0].topic);
    let (status, body) =
        timeout(REQUEST_LIMIT, http::get(&role.stage.any_addresses().admin, &path)).await??;
    ensure!(status == 200, "{body}");
    let (metadata, bucket) =
        (serde_json::from_str::<Value>(&body)?["metadata"].take(), bucket.clone());
    let get = move |url: &str| {
        let key = url.strip_prefix(&Minio::url(""))?.into();
        Handle::current().block_on(async { bucket.get(&key).await?.bytes().await }).ok()
    };
    let mut partitions = vec![Vec::new(); role.targets.len()];
    for row in spawn_blocking(move || Table { metadata, get }.rows()).await?? {
        let (text, (partition, offset)) =
            (row["text"].as_str().or(row["value"].as_str()), place_of(&row));
        let id = text.and_then(|it| RecordId::parse(it.as_bytes()));
        partitions[partition as usize]
            .push((offset, id.with_context(|| format!("{row} is no record"))?));
    }
    Ok(partitions)
}

/// Each snapshot is a run from the start. One that only adds to the last takes its place.
pub async fn follow(role: Role, bucket: AmazonS3) {
    let (stage, mut runs) = (&role.stage, BTreeMap::<_, usize>::new());
    while !stage.is_over() {
        for (target, records) in
            role.targets.iter().zip(read(&role, &bucket).await.unwrap_or_default())
        {
            let newest = records.last().map(|(_, id)| stage.history.lock()[*id].at);
            stage.progressed(role.name, target.log, newest.unwrap_or_default());
            let all = &mut stage.history.lock().runs;
            match runs.get(&target.log) {
                Some(last) if records.starts_with(&all[*last].records) => {
                    all[*last].records = records
                }
                _ => {
                    runs.insert(target.log, all.len());
                    let (reader, log, from) = (role.name, target.log, Some(0));
                    all.push(Run {
                        reader,
                        log,
                        is_committed: true,
                        is_table: true,
                        from,
                        records,
                        ..Run::default()
                    });
                }
            }
        }
        sleep(Duration::from_secs(4)).await;
    }
}

/// Notes the rows that the table has once it has taken its topic's last records.
pub async fn read_last(role: Role, bucket: &AmazonS3) {
    let caught_up = async || {
        let partitions = read(&role, bucket).await?;
        let history = &mut role.stage.history.lock();
        for (target, rows) in role.targets.iter().zip(partitions) {
            let (log, last) = (&mut history.logs[target.log], rows.last().map(|it| it.0));
            ensure!(last >= Some(log.known_end - 1), "the table of {log} ends at {last:?}");
            log.rows = Some(rows);
        }
        Ok(())
    };
    role.stage.insist(Kind::Unavailable, caught_up).await;
}
