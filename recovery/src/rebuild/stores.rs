//! A partition of the metastore or of the offsets topic, from a surviving replica or from its checkpoints,
//! whichever is further.

use std::collections::BTreeMap;

use alluvion_coordinator::Store;
use alluvion_maintenance::Error;
use alluvion_metadata::{checkpoints::Chain, controller::Owner, metastore::Metastore};
use alluvion_protocol::{ClusterEpoch, PartitionId, Shard};
use alluvion_replication::{Reach, StateMachine};
use alluvion_storage::checkpoint::Series;
use bytes::Bytes;

use super::{Case, MARGIN, Plan, Rebuilder, first_entry};
use crate::replay::strays::Strays;

/// What the bucket has of a series.
struct Stored {
    /// The checkpoints' records, if they are further than the surviving replica.
    records: Option<BTreeMap<Bytes, Bytes>>,
    chain: Chain,
    reach: Reach,
}

impl Rebuilder {
    async fn stored(&self, series: Series, survivor: Reach) -> Result<Stored, Error> {
        let (bucket, incarnation) = (&self.bucket, self.controller.image().incarnation);
        let newest = series.newest(bucket, incarnation).await?;
        let (number, index) = newest.map_or((0, 0), |it| (it.number, it.index));
        let mut records = None;
        if index > survivor.index {
            let (replayed, _) = series.replay_to_gap(bucket, incarnation).await?;
            records = (replayed.index > survivor.index).then_some(replayed.records);
        }
        let reach = Reach { index: index.max(survivor.index), ..survivor };
        Ok(Stored { records, chain: Chain::after(number), reach })
    }

    pub(super) async fn plan_store(&self, case: &Case) -> Result<Plan, Error> {
        let survivor = self.replicas.replayed(case.group, case.placement.owner).await?;
        match case.placement.owner {
            Owner::Shard(shard) => self.of_shard(shard, case.reach, &survivor).await,
            Owner::Offsets(index) => self.of_offsets(index, case.reach, &survivor).await,
            Owner::Partition(_) => unreachable!("partitions are planned together"),
        }
    }

    /// Whatever the lost replicas took in is in L1 files, so it is found as a restore finds it.
    async fn of_shard(&self, shard: Shard, reach: Reach, survivor: &[u8]) -> Result<Plan, Error> {
        let Stored { records, chain, reach } = self.stored(Series::Metastore(shard), reach).await?;
        let store = Metastore::of_records(shard, records.as_ref().unwrap_or(&BTreeMap::new()))?;
        if records.is_none() {
            store.restore(survivor)?;
        }
        let incarnation = self.controller.image().incarnation;
        let strays = Strays::read(&self.bucket, &store, incarnation).await?;
        let mut tails = BTreeMap::new();
        if strays.partitions().next().is_some() {
            tails = self.read_l0(ClusterEpoch(0)).await?.into_tails();
        }
        let exists = |id: PartitionId| self.controller.image().partition_group(id).is_some();
        let is_mirrored = |id: alluvion_protocol::PartitionId| {
            self.controller.image().mirrored(id.topic).is_some()
        };
        let taken = strays.take_back(&self.bucket, &store, &mut tails, exists, is_mirrored).await?;
        let stakes = taken.holes.iter().map(|(partition, hole)| {
            let name = self.controller.image().name_of(*partition);
            format!("no file has offsets {} to {} of {name}", hole.start, hole.end.0 - 1)
        });
        let state = store.successor(first_entry(reach).index, chain, MARGIN)?.snapshot()?;
        Ok(Plan { state: Some(state), reach, stakes: stakes.collect() })
    }

    async fn of_offsets(&self, index: u32, reach: Reach, survivor: &[u8]) -> Result<Plan, Error> {
        let (Stored { records, chain, reach }, store) =
            (self.stored(Series::Offsets(index), reach).await?, Store::default());
        store.restore(survivor)?;
        let mut head = store.head();
        (head.checkpoints, head.topics_version) = (chain, self.controller.image().reshaped);
        let records = records.unwrap_or_else(|| store.records());
        let state = Store::refounded(records, first_entry(reach).index, head);
        let stake = "the last offsets that its groups committed, and the last steps of its transactions, may be lost";
        Ok(Plan { state: Some(state.snapshot()?), reach, stakes: vec![stake.to_owned()] })
    }
}
