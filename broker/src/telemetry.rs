//! Prometheus metrics. The stages count for themselves; this gathers and renders what they count.

mod catalog;
mod gauges;
pub(crate) mod history;
mod lag;

use std::{sync::Arc, time::Duration};

use alluvion_runtime::Runtime;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::time::sleep;

use crate::http::Started;

const BUCKETS_SECONDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0, 2.5, 10.0, 60.0];
const BUCKETS_BYTES: [f64; 4] = [4096.0, 65_536.0, 1_048_576.0, 16_777_216.0];
pub(crate) const SAMPLE_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Exporter {
    recorder: PrometheusHandle,
    broker: Started,
    group_lag: lag::GroupLag,
}

/// Installs the process's one recorder.
pub(crate) fn start(broker: Started, runtime: &Runtime) -> anyhow::Result<Arc<Exporter>> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&BUCKETS_SECONDS)?
        .set_buckets_for_metric(Matcher::Suffix("_bytes".into()), &BUCKETS_BYTES)?
        .install_recorder()?;
    catalog::describe();
    let exporter = Arc::new(Exporter { recorder, broker, group_lag: Default::default() });
    runtime.spawn(exporter.clone().sample());
    Ok(exporter)
}

impl Exporter {
    async fn sample(self: Arc<Self>) {
        let mut sampler = history::Sampler::new();
        loop {
            sleep(SAMPLE_EVERY).await;
            // Histograms keep their samples until this has run.
            self.recorder.run_upkeep();
            if let Some(broker) = self.broker.get().filter(|it| it.services.settings.console) {
                sampler.take(&self.recorder.render(), broker);
            }
        }
    }

    pub async fn render(&self) -> String {
        let Some(broker) = self.broker.get() else { return self.recorder.render() };
        let group_lag = self.group_lag.render(broker).await;
        gauges::set(broker);
        self.recorder.render() + &lag::of_collection(broker) + &group_lag
    }
}
