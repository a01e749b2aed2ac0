//! What the bucket knows of how far each broker's disk has come.
//!
//! Each broker keeps one small object whose key has its disk's count of writes, and every L0 object
//! has the counts that its writer knew. A disk that has fewer is an old copy.

use std::collections::BTreeMap;

use alluvion_protocol::{DiskId, Incarnation, NodeId, Stamp, envelope::Format};
use futures::future::try_join_all;

use crate::{Bucket, StoreError, l0::Sections};

const FORMAT: Format = Format { magic: *b"ALVK", version: 1 };
/// The count of a disk that another has taken the place of.
pub const REPLACED: u64 = u64::MAX;
/// Writers may be an epoch apart, so the newest object of each is in one of the last two.
const EPOCHS_READ: usize = 2;

fn folder(incarnation: Incarnation) -> String {
    format!("meta/{incarnation}/disks")
}

fn key(incarnation: Incarnation, Stamp { node, disk, writes }: Stamp) -> String {
    format!("{}/{node}-{:08x}-{writes:020}", folder(incarnation), disk.0)
}

pub fn parse_key(key: &str) -> Option<Stamp> {
    let mut parts = key.strip_prefix("meta/")?.split_once("/disks/")?.1.splitn(3, '-');
    Some(Stamp {
        node: NodeId(parts.next()?.parse().ok()?),
        disk: DiskId(u32::from_str_radix(parts.next()?, 16).ok()?),
        writes: parts.next()?.parse().ok()?,
    })
}

pub async fn list(bucket: &Bucket, of: Incarnation) -> Result<Vec<Stamp>, StoreError> {
    Ok(bucket.list(&folder(of)).await?.iter().filter_map(|key| parse_key(key)).collect())
}

/// Writes `new` in the place of its broker's `old` stamps. The disks that the broker had before stay
/// marked as replaced, for good.
pub async fn replace(
    bucket: &Bucket,
    of: Incarnation,
    old: &[Stamp],
    new: Stamp,
) -> Result<(), StoreError> {
    let outdated =
        old.iter().filter(|it| it.node == new.node && it.writes != REPLACED && **it != new);
    let replaced = outdated.clone().filter(|it| it.disk != new.disk);
    for stamp in
        replaced.map(|it| Stamp { writes: REPLACED, ..*it }).chain([new]).collect::<Vec<_>>()
    {
        bucket.put(&key(of, stamp), FORMAT.seal(&stamp)).await?;
    }
    bucket.delete(&Vec::from_iter(outdated.map(|stamp| key(of, *stamp)))).await
}

/// The greatest count that the bucket has for a disk, or 0.
pub async fn greatest(
    bucket: &Bucket,
    of: Incarnation,
    node: NodeId,
    disk: DiskId,
) -> Result<u64, StoreError> {
    let (listed, resume) = futures::future::try_join(list(bucket, of), in_l0(bucket, of)).await?;
    let ours = listed.iter().chain(&resume).filter(|it| (it.node, it.disk) == (node, disk));
    Ok(ours.map(|stamp| stamp.writes).max().unwrap_or(0))
}

/// The stamps in the last L0 object of each recent writer.
async fn in_l0(bucket: &Bucket, of: Incarnation) -> Result<Vec<Stamp>, StoreError> {
    let (folders, mut last) = (bucket.list_folders(&format!("l0/{of}")).await?, BTreeMap::new());
    for folder in &folders[folders.len().saturating_sub(EPOCHS_READ)..] {
        for (key, size) in bucket.list_sizes(folder).await? {
            let writer = key[folder.len()..].rsplit_once('-').map(|(writer, _)| writer.to_owned());
            last.insert(writer, (key, size));
        }
    }
    let read = last.into_values().map(|(key, size)| async move {
        match Sections::read(bucket, &key, size).await {
            Err(error) if error.is_loss() => Ok(Vec::new()),
            sections => sections.map(|sections| sections.stamps),
        }
    });
    Ok(try_join_all(read).await?.concat())
}
