//! Keeps another REST catalog up to date with the tables, where this broker leads the controller. A table is
//! registered there once, and then gets our snapshots as commits. Nothing else waits for this.

mod remote;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use alluvion_config::Settings;
use alluvion_maintenance::{Error, Task};
use alluvion_metadata::controller::tables::{Concern, Pointer, Side, Table};
use alluvion_protocol::TableId;
use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use metrics::counter;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Catalog,
    folder::METADATA,
    iceberg::metadata::{Metadata, TOPIC},
    keeper::note,
};
use remote::Remote;

const TABLES_AT_ONCE: usize = 4;
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Of a table's folder. The other catalog writes its own metadata files there, and deletes the old ones.
const FOLDER: &str = "published";

pub struct Publisher {
    pub settings: Arc<Settings>,
    pub catalog: Catalog,
    pub withdrawn: crate::Withdrawn,
    /// What the other catalog is known to have: each side's metadata, or `None` for a deleted table.
    pub state: BTreeMap<TableId, [Option<Pointer>; 2]>,
}

/// What makes the other catalog's table equal to `ours`. `None` if no commit can, since the catalog chooses the
/// ids of schemas and specs, or since something else has written there.
fn updates(ours: &Metadata, theirs: &Value) -> Option<Vec<Value>> {
    let ids = |list: &str, key: &str| {
        Vec::from_iter(
            theirs[list].as_array().into_iter().flatten().filter_map(|it| it[key].as_i64()),
        )
    };
    let (last_schema, last_spec) = (
        ids("schemas", "schema-id").into_iter().max()?,
        ids("partition-specs", "spec-id").into_iter().max()?,
    );
    let (snapshots, sequence) =
        (ids("snapshots", "snapshot-id"), theirs["last-sequence-number"].as_u64()?);
    let schemas =
        Vec::from_iter(ours.schemas.iter().filter(|it| i64::from(it.schema_id) > last_schema));
    let is_foreign = |it: &Value| it["summary"][crate::iceberg::metadata::OFFSETS].is_null();
    if last_schema + schemas.len() as i64 != i64::from(ours.schema().schema_id)
        || theirs["table-uuid"] != json!(ours.table_uuid)
        || theirs["location"] != ours.location
        || last_spec >= ours.partition_specs.len() as i64
        || theirs["snapshots"].as_array().into_iter().flatten().any(is_foreign)
    {
        return None;
    }
    let mut all = Vec::from_iter(schemas.iter().map(
        |it| json!({ "action": "add-schema", "schema": it, "last-column-id": ours.last_column_id }),
    ));
    if theirs["current-schema-id"] != ours.schema().schema_id {
        all.push(json!({ "action": "set-current-schema", "schema-id": ours.schema().schema_id }));
    }
    all.extend(
        ours.partition_specs[last_spec as usize + 1..]
            .iter()
            .map(|it| json!({ "action": "add-spec", "spec": it })),
    );
    if theirs["default-spec-id"] != ours.default_spec_id {
        all.push(json!({ "action": "set-default-spec", "spec-id": ours.default_spec_id }));
    }
    let new = ours.snapshots.iter().filter(|it| it.sequence_number > sequence);
    all.extend(new.map(|it| json!({ "action": "add-snapshot", "snapshot": it })));
    if let Some(current) =
        ours.snapshots.last().filter(|it| theirs["current-snapshot-id"] != it.snapshot_id)
    {
        all.push(json!({ "action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": current.snapshot_id }));
    }
    let expired = snapshots
        .into_iter()
        .filter(|id| ours.snapshots.first().is_some_and(|it| (*id as u64) < it.snapshot_id));
    // Iceberg's library before 1.10 takes one at a time.
    all.extend(expired.map(|id| json!({ "action": "remove-snapshots", "snapshot-ids": [id] })));
    Some(all)
}

impl Task for Publisher {
    const NAME: &'static str = "publish";

    async fn step(&mut self) -> Result<(), Error> {
        let (controller, cluster) = (&self.catalog.controller, self.catalog.controller.image());
        let tables = &cluster.tables;
        self.state.retain(|id, _| {
            controller.is_led_here()
                && (tables.live.contains_key(id) || tables.deleted.contains_key(id))
        });
        let deleted = tables.deleted.values().map(|it| (it.clone(), Default::default()));
        let wanted = deleted
            .chain(tables.live.values().map(|it| (it.clone(), cluster.saved(it).sides.clone())));
        let due = Vec::from_iter(wanted.filter(|(table, sides)| {
            controller.is_led_here() && self.state.get(&table.id) != Some(sides)
        }));
        if due.is_empty() {
            return Ok(());
        }
        let remote = Remote::connect(&self.settings).await;
        let publish = |(table, sides): (Arc<Table>, [Option<Pointer>; 2])| {
            let (this, remote, is_live) = (&*self, &remote, tables.live.contains_key(&table.id));
            async move {
                let published = match remote {
                    Ok(remote) => this
                        .publish(remote, &table, &sides, is_live)
                        .await
                        .map_err(|error| format!("{error:#}")),
                    Err(error) => Err(format!("{error:#}")),
                };
                if is_live {
                    let problem =
                        published.as_ref().err().map(|it| format!("it cannot be published: {it}"));
                    note(controller, &table, Concern::Publishing, problem).await;
                }
                published.map(|()| (table.id, sides))
            }
        };
        let results: Vec<_> = stream::iter(Vec::from_iter(due.into_iter().map(publish)))
            .buffered(TABLES_AT_ONCE)
            .collect()
            .await;
        let has_failed = results.iter().any(Result::is_err);
        let published = results.iter().flatten().map(|(id, _)| *id);
        self.withdrawn.lock().extend(published.filter(|id| tables.deleted.contains_key(id)));
        self.state.extend(results.into_iter().flatten());
        if has_failed {
            counter!("alluvion_background_errors_total", "task" => Self::NAME).increment(1);
            sleep(RETRY_AFTER).await;
        }
        Ok(())
    }
}

impl Publisher {
    async fn publish(
        &self,
        remote: &Remote,
        table: &Table,
        sides: &[Option<Pointer>; 2],
        is_live: bool,
    ) -> anyhow::Result<()> {
        for (side, pointer) in Side::BOTH.into_iter().zip(sides) {
            if is_live
                && (pointer.is_none()
                    || self.state.get(&table.id).is_some_and(|it| it[side as usize] == *pointer))
            {
                continue;
            }
            let (name, folder) = (table.name_of(side), self.catalog.folder(table, side));
            let theirs =
                remote.table(Method::GET, &name, None).await?.map(|mut it| it["metadata"].take());
            let Some(pointer) = pointer else {
                if theirs.is_some_and(|it| it["location"] == folder.url) {
                    remote.table(Method::DELETE, &name, None).await?;
                }
                continue;
            };
            let mut ours = folder.metadata(&pointer.metadata).await?;
            if let Some(theirs) = theirs {
                let is_same = theirs["table-uuid"] == json!(ours.table_uuid);
                // A broker that has just lost the lead may be behind.
                if is_same
                    && theirs["last-sequence-number"].as_u64() > Some(ours.last_sequence_number)
                    && updates(&ours, &theirs).is_some()
                {
                    continue;
                }
                if let Some(updates) = updates(&ours, &theirs) {
                    let current =
                        Some(&theirs["current-snapshot-id"]).filter(|it| it.as_i64() > Some(0));
                    let requirements = json!([
                        { "type": "assert-table-uuid", "uuid": ours.table_uuid },
                        { "type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": current },
                    ]);
                    if !updates.is_empty() {
                        let commit = json!({ "requirements": requirements, "updates": updates });
                        remote
                            .table(Method::POST, &name, Some(commit))
                            .await?
                            .context("the table has just gone")?;
                    }
                    continue;
                }
                let is_in_store = theirs["location"].as_str().is_some_and(|it| {
                    it.starts_with(&format!("{}/tables/", self.catalog.store_url))
                });
                ensure!(
                    is_same || (is_in_store && theirs["properties"][TOPIC].is_string()),
                    "the catalog has another table named {name}"
                );
                remote.table(Method::DELETE, &name, None).await?;
            }
            let properties = [
                ("write.metadata.path", format!("{}/{FOLDER}", folder.url)),
                ("write.metadata.delete-after-commit.enabled", "true".to_owned()),
                ("write.metadata.previous-versions-max", "10".to_owned()),
            ];
            ours.properties.extend(properties.map(|(key, value)| (key.to_owned(), value)));
            // One name for each commit, so that attempts which the catalog refuses leave nothing more behind.
            let file = format!(
                "{FOLDER}/00000-{}.{METADATA}",
                pointer.metadata.split('.').next().unwrap_or_default()
            );
            folder.bucket.put(&format!("{}/{file}", folder.key), ours.to_json()?.into()).await?;
            let registered = remote.register(&name, &format!("{}/{file}", folder.url)).await;
            if registered.is_err() && remote.table(Method::GET, &name, None).await?.is_none() {
                folder.bucket.delete(&[format!("{}/{file}", folder.key)]).await?;
            }
            registered?;
        }
        Ok(())
    }
}
