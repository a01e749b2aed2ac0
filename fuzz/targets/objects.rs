//! L0 and L1 objects that have been changed in the bucket, read as a fetch reads them.

use std::sync::Arc;

use alluvion_protocol::{
    LeaderEpoch, Offset, PartitionId, batch::Batch, compression::Codec, envelope::checksum,
};
use alluvion_runtime::Budget;
use alluvion_storage::{
    Bucket, Gather, ObjectReader, Urgency,
    l0::{L0Id, L0Object, Outcome, Sections, Span, TopicDescriptor, WriterId},
    l1::{self, FileBuilder, L1Id, Origin},
};
use bytes::Buf;
use object_store::{ObjectStoreExt, memory::InMemory};

use crate::{batches::sample, machine};

fn partition() -> PartitionId {
    PartitionId { topic: Default::default(), index: 0 }
}

fn with_reader(key: String, object: Vec<u8>, read: impl AsyncFnOnce(Arc<ObjectReader>)) {
    let ((threads, runtime, _), store) = (machine::start(), Arc::new(InMemory::new()));
    threads.block_on(runtime.enter(async {
        store.put(&key.into(), object.into()).await.unwrap();
        let bucket = Arc::new(Bucket::new(alluvion_storage::Store::plain(store), runtime.clone()));
        read(ObjectReader::new(bucket, runtime.clone(), &Budget::new(128 << 20))).await;
    }));
}

/// Both formats end in an envelope and its size.
fn reseal_footer(object: &mut [u8]) {
    let Some((rest, size)) = object.split_last_chunk_mut::<4>() else { return };
    let start = rest.len().saturating_sub((&size[..]).get_u32() as usize);
    crate::reseal(&mut rest[start..]);
}

pub fn l0(mode: u8, input: &[u8]) {
    let writer = WriterId { node: Default::default(), boot: Default::default() };
    let id =
        L0Id { incarnation: Default::default(), epoch: Default::default(), writer, sequence: 0 };
    let batch = sample(Codec::None);
    let topic = TopicDescriptor {
        id: Default::default(),
        name: "a".into(),
        partitions: 1,
        replication_factor: None,
        configs: [("key".into(), "value".into())].into(),
    };
    let sections = Sections {
        stamps: Vec::new(),
        copies: [(0, alluvion_protocol::Offset(7))].into(),
        not_before: Default::default(),
        id,
        written_at_ms: 1000,
        topics_version: 0,
        spans: vec![Span {
            partition: partition(),
            leader_epoch: LeaderEpoch(0),
            position: 0,
            batches: vec![Batch::first(&batch).unwrap().info],
            follows_inline: true,
        }],
        topics: vec![topic],
        outcomes: vec![Outcome::Abandoned { sequence: 1 }],
    };
    let whole = sections.build([&batch[..]].into_iter());
    let mut object = if mode.is_multiple_of(4) { input.to_vec() } else { whole.to_vec() };
    if !mode.is_multiple_of(4) {
        crate::patch(&mut object, input);
    }
    if mode % 4 != 1 {
        reseal_footer(&mut object);
    }
    let opened = Sections::open(&object);
    // One byte cannot be changed without a checksum noticing.
    if mode % 4 == 1 && input.len() < 6 {
        assert_eq!(opened.is_ok(), object == whole);
    }
    with_reader(id.to_string(), object, async |reader| {
        if let Ok(bytes) = reader.fetch_l0(L0Object { id, size: whole.len() as u32 }).await {
            assert_eq!(checksum(&bytes[..batch.len()]), checksum(&batch));
        }
    });
}

pub fn l1(mode: u8, input: &[u8]) {
    let id = L1Id { incarnation: Default::default(), shard: Default::default(), number: 0 };
    let (mut builder, batch) = (FileBuilder::new(id), sample(Codec::None));
    let mut whole = Vec::new();
    builder.begin(Origin {
        partition: partition(),
        base_offset: Offset(0),
        appended_ms: (0, 0),
        merges: 0,
    });
    for base_offset in [0, 2, 4].map(Offset) {
        builder.push(&Batch { base_offset, ..Batch::first(&batch).unwrap() });
        // This ends a block.
        whole.extend(builder.take(usize::MAX));
    }
    let extent = builder.finish()[0];
    whole.extend(builder.take(usize::MAX));
    let mut file = if mode.is_multiple_of(4) { input.to_vec() } else { whole.clone() };
    if !mode.is_multiple_of(4) {
        crate::patch(&mut file, input);
    }
    let index = extent.index_range();
    if let Some(index) =
        file.get_mut(index.start as usize..index.end as usize).filter(|_| mode % 4 != 1)
    {
        crate::reseal(index);
    }
    reseal_footer(&mut file);
    drop(l1::open_directory(&file));
    let (from, is_whole) = (Offset(i64::from(mode >> 2) % 6), file == whole);
    with_reader(id.to_string(), file, async |reader| {
        let mut gather = Gather::new(from, 1 << 20, true);
        let read = reader.read_l1(&[extent], &mut gather, Urgency::Needed).await;
        assert!(!is_whole || gather.next == Offset(6));
        let served = gather.records.copy_to_bytes(gather.records.len());
        assert!(
            read.is_err() || whole[..extent.size as usize].ends_with(&served),
            "damage was served"
        );
        drop(reader.find_time(&extent, 1000, from).await);
    });
}
