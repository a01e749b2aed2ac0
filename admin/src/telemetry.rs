//! Prometheus metrics. The stages count for themselves; this gathers and renders what they count.

mod catalog;
pub(crate) mod clients;
mod gauges;
mod lag;
pub(crate) mod topics;

use alluvion_partition::Producers;
use std::sync::{Arc, OnceLock};

use alluvion_cluster::{Controller, Coordinators};
use alluvion_config::Settings;
use alluvion_partition::Uncopied;
use alluvion_runtime::{Budget, Runtime};
use alluvion_storage::ObjectReader;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::time::sleep;

use crate::{
    Inquiry, Status,
    history::{self, BUCKETS_SECONDS, SAMPLE_EVERY},
};

const BUCKETS_BYTES: [f64; 4] = [4096.0, 65_536.0, 1_048_576.0, 16_777_216.0];

/// What is read off the broker at each scrape.
pub struct Gauges {
    pub settings: Arc<Settings>,
    pub budget: Budget,
    pub controller: Arc<Controller>,
    pub objects: Arc<ObjectReader>,
    pub coordinators: Arc<Coordinators>,
    pub status: Status,
    pub inquiry: Arc<Inquiry>,
    pub producers: Arc<Producers>,
    pub uncopied: Arc<Uncopied>,
    pub keeper: alluvion_tables::Keeper,
    pub client_metrics: Arc<clients::ClientMetrics>,
    pub topic_traffic: Arc<topics::TopicTraffic>,
}

/// Set once the broker has started.
type Started = Arc<OnceLock<Arc<Gauges>>>;

pub struct Exporter {
    recorder: PrometheusHandle,
    gauges: Started,
    group_lag: lag::GroupLag,
}

/// Installs the process's one recorder.
pub fn start(
    gauges: Started,
    keeps_history: bool,
    runtime: &Runtime,
) -> anyhow::Result<Arc<Exporter>> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&BUCKETS_SECONDS)?
        .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), &BUCKETS_BYTES)?
        .install_recorder()?;
    catalog::describe();
    let exporter = Arc::new(Exporter { recorder, gauges, group_lag: Default::default() });
    runtime.spawn(exporter.clone().sample(keeps_history));
    Ok(exporter)
}

impl Exporter {
    async fn sample(self: Arc<Self>, keeps_history: bool) {
        let mut sampler = history::Sampler::new();
        loop {
            sleep(SAMPLE_EVERY).await;
            // Histograms keep their samples until this has run.
            self.recorder.run_upkeep();
            self.gauges.get().inspect(|it| it.topic_traffic.forget_deleted(&it.controller.image()));
            if let Some(gauges) = self.gauges.get().filter(|_| keeps_history) {
                sampler.take(
                    &self.recorder.render(),
                    &gauges.status.partitions,
                    &gauges.controller.image(),
                );
            }
        }
    }

    pub async fn render(&self) -> String {
        let Some(gauges) = self.gauges.get() else { return self.recorder.render() };
        let group_lag = self.group_lag.render(&gauges.inquiry).await;
        gauges.set();
        self.recorder.render()
            + &lag::of_collection(&gauges.controller.image())
            + &lag::of_tables(&gauges.keeper.lags())
            + &group_lag
            + &gauges
                .topic_traffic
                .render(&gauges.controller.image(), gauges.settings.metrics_max_topics)
            + &gauges.client_metrics.render()
    }
}
