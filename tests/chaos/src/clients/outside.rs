//! A broker of another cluster, which meets no faults. The cluster mirrors one of its topics, and it
//! reads one of the cluster's from the bucket.

use std::sync::Arc;

use alluvion_harness::{Broker, FAST, Minio, kafka::Requests};
use anyhow::ensure;
use tokio::task::spawn_blocking;

use super::{Role, Target, readers, topics};
use crate::{history::Kind, site::PREFIX, stage::Stage};

pub const MIRROR: &str = "inward";
/// The cluster's topic that is read from its bucket.
pub const SHARED: &str = "object";
const MIRRORED: &str = "mirrored";
const PARTITIONS: i32 = 2;
const SETTINGS: &[&str] = &[
    "auto.create.topics.enable=false",
    "log.initial.task.delay.ms=1s",
    "log.retention.check.interval.ms=1s",
    "offsets.topic.num.partitions=1",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=1s",
];

pub struct Outside {
    stage: Arc<Stage>,
    broker: Broker,
    /// Written here, and read in the cluster.
    pub mirrored: Vec<Target>,
}

impl Outside {
    pub async fn start(stage: &Arc<Stage>, minio: &Minio) -> Self {
        let mut broker = Broker::new(&[FAST, SETTINGS].concat());
        broker.environment.extend(Minio::variables(&minio.port));
        broker.start().await;
        let settings = topics::complete(stage, &[topics::OBJECT]);
        broker.connect().await.create_with(MIRRORED, PARTITIONS, &settings).await.unwrap();
        let source = format!("--from {} --topics {MIRRORED}", broker.address());
        stage.cli(&format!("mirror create {MIRROR} {source}")).await.unwrap();
        let outward =
            format!("mirror create outward --from {} --topics {SHARED}", Minio::url(PREFIX));
        broker.cli(&outward).await;
        let mirrored = topics::register(stage, MIRRORED, PARTITIONS, &settings);
        Self { stage: stage.clone(), broker, mirrored }
    }

    pub fn role(&self, name: &'static str, targets: &[Target]) -> Role {
        Role {
            elsewhere: Some(self.broker.address()),
            ..Role::new(&self.stage, name, &[], targets)
        }
    }

    /// It waits for the last transaction here to time out.
    pub async fn promote(&self) {
        let promote = async || self.stage.cli(&format!("mirror promote {MIRROR}")).await;
        self.stage.insist(Kind::Unavailable, promote).await;
    }

    /// Reads the shared topic from its start, once the bucket shows all that the cluster has.
    pub async fn read_bucket(&self, shared: &[Target]) {
        for target in shared {
            let end = self.stage.history.lock().logs[target.log].known_end;
            let has_all = async || {
                let mut connection = self.broker.connect().await;
                let found = connection.offset_at(SHARED, target.partition, -1).await?.offset;
                ensure!(
                    found >= end,
                    "the bucket shows {SHARED}/{} to {found}, not {end}",
                    target.partition
                );
                Ok(())
            };
            self.stage.insist(Kind::Unavailable, has_all).await;
            let (role, target) = (self.role("last bucket reader", shared), target.clone());
            spawn_blocking(move || readers::read_through(&role, &target)).await.unwrap();
        }
    }
}
