use std::{collections::BTreeMap, sync::Arc};

use alluvion_metadata::metastore::fragments::Fragment;
use alluvion_protocol::{Incarnation, Offset, Shard, records::Record, search::Layout};
use alluvion_storage::{StoreError, l1::L1Id};
use bytes::Bytes;

use super::*;
use crate::{Error, Result, inventory::Source};

const GROUP_BYTES: usize = 1000;

fn record(number: i64) -> Record {
    let value = format!(r#"{{"n":"{number:02}","filler":"{}"}}"#, "x".repeat(number as usize * 9));
    Record {
        offset: Offset(number),
        timestamp: number - 5,
        key: (number % 3 > 0).then(|| vec![0xff; number as usize % 3 - 1]),
        value: (number > 0).then(|| value.into()),
        headers: [(vec![], None), (b"h".into(), Some(vec![0]))][..number as usize % 3].into(),
    }
}

fn write(records: &[Record]) -> (Fragment, Bytes) {
    let fields = |name: &str| vec![name.parse().unwrap()];
    let layout = Arc::new(Layout::new(fields("value.n"), fields("header.h"), 1000));
    let file = L1Id::of_fragment(Incarnation(1), Shard(0), 7);
    let mut writer = Writer::new(file, layout.clone(), GROUP_BYTES).unwrap();
    for record in records {
        let mut builder = Builder::new(layout.clone());
        builder.push(4, record, &crate::Document::Plain);
        writer.write(&builder.finish().unwrap()).unwrap();
    }
    let (fragment, bytes) = writer.finish(&BTreeMap::from([(4, 9)])).unwrap();
    (fragment, bytes.into())
}

/// The records of each row group.
fn read(fragment: &Fragment, file: &Bytes) -> Result<Vec<Vec<Record>>> {
    let footer = &file[fragment.footer.position as usize..];
    let opened = Opened::of_footer(Source::of(fragment), footer)?;
    let groups = (0..opened.groups().len()).map(|group| {
        let range = opened.range(group, opened.all_leaves());
        let bytes = file.slice(range.start as usize..range.end as usize);
        let batch = opened.decode(group, opened.all_leaves(), bytes)?;
        let (columns, places, rows) = (Columns::of(&batch), Places::of(&batch), batch.num_rows());
        assert!(
            rows == 1 || (0..rows).map(|row| columns.weight(row)).sum::<usize>() <= GROUP_BYTES
        );
        Ok((0..rows).map(|row| columns.record(row, places.get(row))).collect())
    });
    groups.collect()
}

#[test]
fn records_come_back_whole_from_row_groups_that_are_bounded_in_bytes() {
    let records = Vec::from_iter((0..100).map(record));
    let (fragment, file) = write(&records);
    let groups = read(&fragment, &file).unwrap();
    assert_eq!(groups.concat(), records);
    assert!(groups[0].len() > 4 && groups.last().unwrap().len() == 1);
    assert_eq!((fragment.rows, fragment.times, fragment.size), (100, (-5, 94), file.len() as u64));
    assert_eq!(fragment.automata, [Some("([1-9][0-9]|0[1-9])".to_owned())]);
    assert_eq!(fragment.shares[0].offsets, Offset(0)..Offset(100));
    assert_eq!(fragment.file.to_string(), "search/1/0/000000000007.parquet");
    assert_eq!(L1Id::parse(&fragment.file.to_string()), Some(fragment.file));
}

#[test]
fn damage_to_any_byte_that_is_read_is_an_error() {
    let (fragment, file) = write(&[1, 2, 3].map(record));
    // Parquet's leading magic number is not read.
    for at in 4..file.len() {
        let mut damaged = file.to_vec();
        damaged[at] ^= 1 << (at % 8);
        let result = read(&fragment, &damaged.into());
        assert!(matches!(result, Err(Error::Store(StoreError::Damaged { .. }))), "byte {at}");
    }
}
