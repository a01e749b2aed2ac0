//! kcat and the Java client carry a large text file through every tier, on MinIO.

use std::collections::BTreeMap;

use alluvion_harness::{Broker, FAST, Minio, eventually};
use alluvion_protocol::{Offset, batch::Batch, compression::Codec};
use alluvion_storage::l1::{Extent, open_directory};
use bytes::Bytes;
use object_store::ObjectStoreExt;

use super::text::{Client, Text, end_offsets};

const FILE_BYTES: usize = 100 << 20;
const NO_RECONCILING: &str = "reconciler.interval.ms=1h";

async fn broker_on_minio(settings: &[&str]) -> (Broker, Minio) {
    let (mut broker, minio) = (Broker::new(settings), Minio::start().await);
    Minio::attach(&mut broker, &minio.port, "text");
    broker.start().await;
    (broker, minio)
}

/// Lets the broker reconcile and collect all of L0, then restarts it with nothing cached.
async fn move_to_l1(broker: &mut Broker, minio: &Minio) {
    broker.kill();
    broker.settings.extend(FAST.iter().map(ToString::to_string));
    broker.start().await;
    eventually("L0 is empty", async || minio.list("text/l0").await.is_empty()).await;
    broker.stop().await;
    broker.start().await;
}

/// Each L1 file's extents, with their batches.
async fn l1_files(minio: &Minio) -> Vec<Vec<(Extent, Bytes)>> {
    let (store, mut files) = (Minio::client(&minio.port), Vec::new());
    for object in minio.list("text/l1").await {
        let file = store.get(&object.location).await.unwrap().bytes().await.unwrap();
        let with_batches = |extent: Extent| {
            (extent, file.slice(extent.position as usize..extent.index_range().start as usize))
        };
        files.push(open_directory(&file).unwrap().into_iter().map(with_batches).collect());
    }
    files
}

async fn comes_back_from_every_tier(client: Client) {
    let text = Text::gather(FILE_BYTES);
    // The tail cache holds the whole file, so however far the reader lags it needs no GET.
    let (mut broker, minio) = broker_on_minio(&[NO_RECONCILING, "memory.limit.bytes=2GiB"]).await;
    broker.cli("topic create text --partitions 64").await;
    let ((), partitions) = tokio::join!(
        client.write(&broker, "text", &text, &[]),
        client.read(&broker, "text", &text)
    );
    assert_eq!((partitions, broker.reads("l0").await), (64, 0.0));

    broker.kill();
    broker.start().await;
    assert_eq!(client.read(&broker, "text", &text).await, 64);
    assert!(broker.reads("l0").await > 0.0);
    assert_eq!(minio.list("text/l1").await, []);

    move_to_l1(&mut broker, &minio).await;
    assert_eq!(client.read(&broker, "text", &text).await, 64);
    assert!(broker.reads("l1").await > 0.0);
}

async fn four_partitions_get_files_of_their_own(client: Client) {
    let text = Text::gather(FILE_BYTES);
    // Java has five requests in flight, each with 16 KiB a partition, so windows must be short.
    // With this little memory, a file of over 32 MiB is uploaded in parts.
    let settings = [NO_RECONCILING, "l0.window.ms=10", "memory.limit.bytes=512MiB"];
    let (mut broker, minio) = broker_on_minio(&settings).await;
    broker.cli("topic create text --partitions 4").await;
    client.write(&broker, "text", &text, &[]).await;
    move_to_l1(&mut broker, &minio).await;

    let mut files = l1_files(&minio).await;
    files.sort_by_key(|extents| extents[0].0.base_offset);
    let mut next = BTreeMap::new();
    for file in &files {
        let [(extent, batches)] = &file[..] else { panic!("a file is shared") };
        let next = next.entry(extent.partition.index).or_insert(Offset(0));
        assert_eq!(extent.base_offset, *next);
        for batch in Batch::all(batches) {
            assert_eq!(batch.base_offset, *next);
            *next = batch.end_offset();
        }
    }
    let ends: Vec<_> = next.values().map(|end| end.0).collect();
    assert_eq!(ends, end_offsets(&broker, "text").await);
    // S3 ends the ETag of a multipart upload with a hyphen and the number of parts.
    let objects = minio.list("text/l1").await;
    assert!(objects.iter().any(|file| file.e_tag.as_ref().unwrap().contains('-')), "{objects:?}");
    assert_eq!(client.read(&broker, "text", &text).await, 4);
}

#[tokio::test]
#[ignore = "needs MinIO and kcat; make compat runs it"]
async fn kcat_reads_its_file_back_from_every_tier() {
    comes_back_from_every_tier(Client::Kcat).await;
}

#[tokio::test]
#[ignore = "needs MinIO and Java; make compat runs it"]
async fn java_reads_its_file_back_from_every_tier() {
    comes_back_from_every_tier(Client::Java).await;
}

#[tokio::test]
#[ignore = "needs MinIO and kcat; make compat runs it"]
async fn kcat_fills_four_partitions_into_multipart_files_of_their_own() {
    four_partitions_get_files_of_their_own(Client::Kcat).await;
}

#[tokio::test]
#[ignore = "needs MinIO and Java; make compat runs it"]
async fn java_fills_four_partitions_into_multipart_files_of_their_own() {
    four_partitions_get_files_of_their_own(Client::Java).await;
}

#[tokio::test]
#[ignore = "needs MinIO, Java and kcat; make compat runs it"]
async fn java_sends_every_codec_to_topics_that_do_not_exist_yet() {
    let text = Text::gather(1 << 20);
    let (mut broker, minio) = broker_on_minio(&[NO_RECONCILING, "l0.window.ms=10"]).await;
    let names = ["gzip", "snappy", "lz4", "zstd"];
    for name in names {
        Client::Java.write(&broker, name, &text, &[&format!("compression.type={name}")]).await;
    }
    move_to_l1(&mut broker, &minio).await;
    for name in names {
        assert_eq!(Client::Java.read(&broker, name, &text).await, 1);
        assert_eq!(Client::Kcat.read(&broker, name, &text).await, 1);
    }
    let extents = l1_files(&minio).await.concat();
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let has_codec = |batch: Batch| batch.info.codec() == Some(codec);
        let is_stored = extents.iter().any(|(_, batches)| Batch::all(batches).all(has_codec));
        assert!(is_stored, "{codec:?} is stored as it was sent");
    }
}
