//! Position delete files. All of it blocks.

use std::{collections::BTreeMap, sync::Arc};

use arrow_array::{Int64Array, RecordBatch, StringArray, cast::AsArray, types::Int64Type};

use super::{
    Workspace, Written,
    outputs::{Outputs, arrow_schema},
    reading,
};
use crate::{
    folder::{Downloaded, name_in},
    iceberg::{
        manifest::DELETES,
        spec::Partition,
        types::{Field, Primitive, Type},
    },
};

const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;
const ROWS_PER_WRITE: usize = 8192;

/// The rows to delete in the data files of one partition, by the files' names.
pub type Deletes = BTreeMap<String, Vec<u32>>;

pub fn write(
    workspace: &Workspace,
    partition: &Partition,
    deletes: Deletes,
) -> anyhow::Result<Vec<Written>> {
    let schema = arrow_schema(&[
        Field::required(PATH_ID, "file_path", Type::Primitive(Primitive::String)),
        Field::required(POSITION_ID, "pos", Type::Primitive(Primitive::Long)),
    ]);
    let mut outputs = Outputs::new(workspace.clone(), DELETES, 0);
    for (name, mut rows) in deletes {
        let path = workspace.folder.url_of(&name);
        rows.sort_unstable();
        for rows in rows.chunks(ROWS_PER_WRITE) {
            let paths = StringArray::from_iter_values(std::iter::repeat_n(&path, rows.len()));
            let positions = Int64Array::from_iter_values(rows.iter().map(|it| i64::from(*it)));
            let batch =
                RecordBatch::try_new(schema.clone(), vec![Arc::new(paths), Arc::new(positions)])?;
            outputs.write(partition, &batch, path.len() + 16)?;
        }
    }
    outputs.finish()
}

/// Hands over runs of positions, each with the name of its data file.
pub fn read(
    file: Downloaded,
    batch_bytes: usize,
    mut take: impl FnMut(&str, &[i64]),
) -> anyhow::Result<()> {
    for batch in reading::open(file, None, 1, batch_bytes / 4)?.0 {
        let batch = batch?;
        let (paths, positions) =
            (batch.column(0).as_string::<i32>(), batch.column(1).as_primitive::<Int64Type>());
        let mut start = 0;
        while start < positions.len() {
            let end = (start..positions.len()).find(|it| paths.value(*it) != paths.value(start));
            let end = end.unwrap_or(positions.len());
            take(name_in(paths.value(start)), &positions.values()[start..end]);
            start = end;
        }
    }
    Ok(())
}
