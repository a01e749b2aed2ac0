//! A table's metadata file.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_protocol::table::Partitioning;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    spec::{self, FIRST_FIELD_ID, PartitionField, Spec},
    types::{self, Field},
};

/// Every reader gets all snapshots with each query.
const MAX_SNAPSHOTS: usize = 10_000;
const MAX_SNAPSHOT_BYTES: usize = 16 << 20;
/// Of a snapshot's summary: a JSON array with the next offset of each partition.
pub const OFFSETS: &str = "alluvion.offsets";
/// Of the table's properties. It tells our tables from others in another catalog.
pub const TOPIC: &str = "alluvion.topic";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub struct Schema {
    pub schema_id: i32,
    pub fields: Vec<Field>,
}

/// Its id and its sequence number are both the version of the commit that made it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<u64>,
    pub sequence_number: u64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    pub summary: BTreeMap<String, String>,
    pub schema_id: i32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub table_uuid: Uuid,
    pub location: String,
    pub last_sequence_number: u64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    /// The current one is the last.
    pub schemas: Vec<Arc<Schema>>,
    pub partition_specs: Vec<Spec>,
    pub default_spec_id: i32,
    pub properties: BTreeMap<String, String>,
    /// The current one is the last.
    pub snapshots: Vec<Arc<Snapshot>>,
}

impl Metadata {
    pub fn new(table_uuid: Uuid, topic: &str, fields: Vec<Field>, last_column_id: i32) -> Self {
        // The last keeps other engines from expiring snapshots, and from deleting files.
        let properties =
            [(TOPIC, topic), ("write.parquet.compression-codec", "zstd"), ("gc.enabled", "false")];
        Self {
            table_uuid,
            location: String::new(),
            last_sequence_number: 0,
            last_updated_ms: 0,
            last_column_id,
            schemas: vec![Schema { schema_id: 0, fields }.into()],
            partition_specs: Vec::new(),
            default_spec_id: 0,
            properties: properties.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            snapshots: Vec::new(),
        }
    }

    pub fn schema(&self) -> &Schema {
        self.schemas.last().expect("the current one is kept")
    }

    pub fn spec(&self) -> &Spec {
        &self.partition_specs[self.default_spec_id as usize]
    }

    /// `since` is the id of the last schema that has been committed. Any later one is replaced.
    pub fn set_columns(&mut self, fields: Vec<Field>, since: i32) {
        self.schemas.retain(|it| it.schema_id <= since);
        self.schemas.push(Schema { schema_id: since + 1, fields }.into());
    }

    pub fn partition_fields(&self) -> impl Iterator<Item = &PartitionField> {
        self.partition_specs.iter().flat_map(|it| &it.fields)
    }

    fn last_partition_id(&self) -> i32 {
        self.partition_fields().map(|it| it.field_id).max().unwrap_or(FIRST_FIELD_ID - 1)
    }

    /// Makes these the partition fields of new files. It returns why any has had to be left out.
    pub fn partition_by(&mut self, Partitioning(wanted): &Partitioning) -> Option<String> {
        let leaves = types::leaves(&self.schema().fields);
        let (mut fields, mut last_id, mut problem) = (Vec::new(), self.last_partition_id(), None);
        for (transform, path) in wanted {
            let source = leaves.iter().find(|it| it.2.to_lowercase() == path.to_lowercase());
            let source = source.filter(|it| spec::result_of(*transform, it.1).is_some());
            let Some(&(source_id, ..)) = source else {
                problem = Some(format!(
                    "iceberg.partition.by names {path:?}, and no such column takes the transform {transform}; the table goes on without it"
                ));
                continue;
            };
            let is_it =
                |it: &&PartitionField| (it.source_id, it.transform) == (source_id, *transform);
            if fields.iter().any(|it| is_it(&it)) {
                continue;
            }
            fields.push(self.partition_fields().find(is_it).cloned().unwrap_or_else(|| {
                last_id += 1;
                // It has to be a name in Avro, and not that of a column or of another partition field.
                let name = format!("{path}_{transform}").replace(']', "");
                let mut name = name.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
                if !name.starts_with(char::is_alphabetic)
                    || leaves.iter().any(|it| it.2.eq_ignore_ascii_case(&name))
                    || self.partition_fields().chain(&fields).any(|it| it.name == name)
                {
                    name = format!("p{last_id}_{name}");
                }
                PartitionField { name, transform: *transform, source_id, field_id: last_id }
            }));
        }
        let known = self.partition_specs.iter().position(|it| it.fields == fields);
        self.default_spec_id = known.unwrap_or(self.partition_specs.len()) as i32;
        if known.is_none() {
            self.partition_specs.push(Spec { spec_id: self.default_spec_id, fields });
        }
        problem
    }

    /// How many of the oldest snapshots had been replaced by this time.
    pub fn replaced_by(&self, time_ms: i64) -> usize {
        self.snapshots.partition_point(|it| it.timestamp_ms <= time_ms).saturating_sub(1)
    }

    /// Drops the snapshots that had been replaced by this time, or are too many, and the schemas that only they had.
    pub fn expire(&mut self, time_ms: i64) {
        let each_bytes = 600 + self.snapshots.last().map_or(0, |it| it.summary[OFFSETS].len());
        let most = (MAX_SNAPSHOT_BYTES / each_bytes).clamp(2, MAX_SNAPSHOTS);
        self.snapshots
            .drain(..self.replaced_by(time_ms).max(self.snapshots.len().saturating_sub(most)));
        let oldest = self.snapshots.first().map_or(self.schema().schema_id, |it| it.schema_id);
        self.schemas.retain(|it| it.schema_id >= oldest);
    }

    /// With all that follows from its fields.
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(rename_all = "kebab-case")]
        struct Logged {
            snapshot_id: u64,
            timestamp_ms: i64,
        }
        #[derive(Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            derived: Value,
            #[serde(flatten)]
            own: &'a Metadata,
            #[serde(rename = "snapshot-log")]
            log: Vec<Logged>,
        }
        let mut derived = json!({
            "format-version": 2,
            "current-schema-id": self.schema().schema_id,
            "last-partition-id": self.last_partition_id(),
            "sort-orders": [{ "order-id": 0, "fields": [] }],
            "default-sort-order-id": 0,
            "current-snapshot-id": -1,
            "refs": {},
            "metadata-log": [],
        });
        if let Some(current) = self.snapshots.last() {
            derived["current-snapshot-id"] = current.snapshot_id.into();
            derived["refs"]["main"] =
                json!({ "snapshot-id": current.snapshot_id, "type": "branch" });
        }
        let log = self
            .snapshots
            .iter()
            .map(|it| Logged { snapshot_id: it.snapshot_id, timestamp_ms: it.timestamp_ms });
        serde_json::to_vec(&Whole { derived, own: self, log: log.collect() })
    }
}
