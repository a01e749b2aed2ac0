//! A partition of the metastore or of the offsets topic, from a surviving replica or from its checkpoints,
//! whichever is further.

use std::collections::BTreeMap;

use alluvion_coordinator::Store;
use alluvion_metadata::{checkpoints::Chain, controller::Owner, metastore::Metastore};
use alluvion_partition::{Replicas, Services};
use alluvion_protocol::{ClusterEpoch, PartitionId, Shard};
use alluvion_replication::{Reach, StateMachine};
use alluvion_storage::checkpoint::Series;
use bytes::Bytes;

use super::{Case, MARGIN, Plan, first_entry, partitions::read_l0};
use crate::{Error, restore::strays::Strays};

/// What the bucket has of a series.
struct Stored {
    /// Only if they are further than the survivor.
    records: Option<BTreeMap<Bytes, Bytes>>,
    chain: Chain,
    reach: Reach,
}

async fn stored(services: &Services, series: Series, survivor: Reach) -> Result<Stored, Error> {
    let (bucket, incarnation) = (&services.bucket, services.controller.read().incarnation);
    let newest = series.newest(bucket, incarnation).await?;
    let (number, index) = newest.map_or((0, 0), |it| (it.number, it.index));
    let mut records = None;
    if index > survivor.index {
        records = series.replay(bucket, incarnation).await?.map(|it| it.records);
    }
    Ok(Stored {
        records,
        chain: Chain::after(number),
        reach: Reach { index: index.max(survivor.index), ..survivor },
    })
}

pub(super) async fn plan(replicas: &Replicas, case: &Case) -> Result<Plan, Error> {
    let survivor = replicas.replayed(case.group, case.placement.owner).await?;
    match case.placement.owner {
        Owner::Shard(shard) => of_shard(&replicas.services, shard, case.reach, &survivor).await,
        Owner::Offsets(index) => of_offsets(&replicas.services, index, case.reach, &survivor).await,
        Owner::Partition(_) => unreachable!("partitions are planned together"),
    }
}

/// Whatever the lost replicas took in is in L1 files, so it is found as a restore finds it.
async fn of_shard(
    services: &Services,
    shard: Shard,
    reach: Reach,
    survivor: &[u8],
) -> Result<Plan, Error> {
    let Stored { records, chain, reach } =
        stored(services, Series::Metastore(shard), reach).await?;
    let store = Metastore::of_records(shard, records.as_ref().unwrap_or(&BTreeMap::new()))?;
    if records.is_none() {
        store.restore(survivor)?;
    }
    let incarnation = services.controller.read().incarnation;
    let strays = Strays::read(&services.bucket, &store, incarnation).await?;
    let mut tails = BTreeMap::new();
    if strays.partitions().next().is_some() {
        tails = read_l0(services, ClusterEpoch(0)).await?.into_tails();
    }
    let exists = |id: PartitionId| services.controller.read().partition_group(id).is_some();
    let taken = strays.take_back(&services.bucket, &store, &mut tails, exists).await?;
    let stakes = taken.holes.iter().map(|(partition, hole)| {
        let name = super::name(&services.controller.read(), Owner::Partition(*partition));
        format!("no file has offsets {} to {} of {name}", hole.start, hole.end.0 - 1)
    });
    let state = store.successor(first_entry(reach).index, chain, MARGIN)?.snapshot()?;
    Ok(Plan { state: Some(state), reach, stakes: stakes.collect() })
}

async fn of_offsets(
    services: &Services,
    index: u32,
    reach: Reach,
    survivor: &[u8],
) -> Result<Plan, Error> {
    let (Stored { records, chain, reach }, store) =
        (stored(services, Series::Offsets(index), reach).await?, Store::default());
    store.restore(survivor)?;
    let mut head = store.head();
    (head.checkpoints, head.topics_version) = (chain, services.controller.read().reshaped);
    let state = Store::refounded(
        records.unwrap_or_else(|| store.records()),
        first_entry(reach).index,
        head,
    );
    let stake = "the last offsets that its groups committed, and the last steps of its transactions, may be lost";
    Ok(Plan { state: Some(state.snapshot()?), reach, stakes: vec![stake.to_owned()] })
}
