//! The S3 model: MinIO behind a proxy that adds log-normal delays, fitted to published figures.

use std::time::Duration;

use alluvion_harness::{
    Broker, Cluster, Minio,
    proxy::{Proxy, Treatment},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::measure::MIB;

const PUT_MEDIAN_MS: f64 = 60.0;
const PUT_MS_PER_MIB: f64 = 20.0;
const PUT_P99_OVER_MEDIAN: f64 = 2.86;
const GET_MEDIAN_MS: f64 = 25.0;
const GET_P99_MS: f64 = 120.0;
const GET_BYTES_PER_SECOND: f64 = 90e6;
/// The 99th percentile of the standard normal distribution.
const Z_99: f64 = 2.326;

pub struct Model {
    pub proxy: Proxy,
    pub minio: Minio,
}

fn log_normal(random: &mut StdRng, median_ms: f64, p99_over_median: f64) -> Duration {
    let (radius, angle): (f64, f64) = (1.0 - random.random::<f64>(), random.random());
    let normal = (-2.0 * radius.ln()).sqrt() * (std::f64::consts::TAU * angle).cos();
    Duration::from_secs_f64(median_ms * p99_over_median.powf(normal / Z_99) / 1000.0)
}

impl Model {
    pub async fn start() -> Self {
        let minio = Minio::start().await;
        let model = Self { proxy: Proxy::start(&minio.port).await, minio };
        model.behave();
        model
    }

    /// Gives the proxy the model's delays, in place of any other rule.
    pub fn behave(&self) {
        let mut random = StdRng::seed_from_u64(1);
        self.proxy.set_rule(move |request| match request.method.as_str() {
            "GET" => Treatment::Pass {
                delay: log_normal(&mut random, GET_MEDIAN_MS, GET_P99_MS / GET_MEDIAN_MS),
                bytes_per_second: Some(GET_BYTES_PER_SECOND),
            },
            _ => {
                let median_ms = PUT_MEDIAN_MS + PUT_MS_PER_MIB * request.size as f64 / MIB;
                Treatment::Pass {
                    delay: log_normal(&mut random, median_ms, PUT_P99_OVER_MEDIAN),
                    bytes_per_second: None,
                }
            }
        });
    }

    /// Not started yet.
    pub fn broker(&self, settings: &[&str]) -> Broker {
        let mut broker = Broker::new(settings).in_default_mode();
        let prefix = broker.port.to_string().replace([':', '.'], "-");
        Minio::attach(&mut broker, &self.proxy.port, &prefix);
        broker
    }

    /// Not started yet, in the default mode, and with a prefix of its own.
    pub fn cluster(&self, size: usize) -> Cluster {
        let cluster = Cluster::new(size, &[]).in_default_mode();
        let prefix = cluster.brokers[0].port.to_string().replace([':', '.'], "-");
        cluster.on_s3(&self.proxy.port, &prefix)
    }

    /// With the default settings.
    pub async fn started(&self) -> Broker {
        let mut broker = self.broker(&[]);
        broker.start().await;
        broker
    }
}
