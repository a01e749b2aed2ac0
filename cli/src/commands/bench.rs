//! `alluvion bench`.

mod load;

use std::{collections::BTreeMap, pin::pin, time::Duration};

use alluvion_client::Client;
use alluvion_config::parse_size;
use alluvion_protocol::admin::Request;
use alluvion_runtime::Runtime;
use anyhow::{Context, bail, ensure};
use clap::{Args, value_parser};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::topic;
use crate::{
    output::Output,
    progress::{Progress, bar},
    signals::stopped,
    units,
};
use load::{Load, RECORDS_PER_SECOND};

const MIB: f64 = (1 << 20) as f64;
const MODE: &str = "storage.mode";

#[derive(Args)]
pub struct Bench {
    /// How long to take: a third each for latency, for writing and for reading.
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = units::timeout)]
    duration: Duration,
    /// Stop writing once this much has been written.
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = parse_size)]
    max_bytes: u64,
    /// The size of each record, in bytes.
    #[arg(long, value_name = "BYTES", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=100_000))]
    record_size: u32,
    /// How many partitions the topic has.
    #[arg(long, short, default_value_t = 16, value_parser = value_parser!(i32).range(1..=1000))]
    partitions: i32,
    /// How many requests of 1 MB are in flight while writing.
    #[arg(long, default_value_t = 96, value_parser = value_parser!(u16).range(1..=1000))]
    in_flight: u16,
    /// A setting of the topic. May be repeated. Unless it is given, storage.mode is object, so that each
    /// acknowledgement waits for the bucket.
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = units::setting)]
    config: Vec<(String, String)>,
}

/// What all brokers have done since they started.
#[derive(Clone, Copy)]
struct Totals {
    puts: f64,
    produced_bytes: f64,
}

impl Totals {
    async fn of(client: &Client) -> anyhow::Result<Self> {
        let mut text = String::new();
        for broker in client.brokers.keys() {
            let metrics = client.to(*broker).await?.admin::<String>(&Request::Metrics).await;
            text +=
                &metrics.with_context(|| format!("cannot read the metrics of broker {broker}"))?;
        }
        let sum = |name: &str, label: &str| {
            let lines = text.lines().filter(|it| it.starts_with(name) && it.contains(label));
            lines.filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok()).sum()
        };
        let puts = sum("alluvion_store_requests_total", "operation=\"put\"");
        Ok(Self { puts, produced_bytes: sum("alluvion_produced_bytes_total", "") })
    }
}

/// Draws the bar while `work` goes on. It is the `phase`th of three, each of which may take `length`.
async fn shown<T>(name: &str, phase: u32, length: Duration, work: impl Future<Output = T>) -> T {
    let (mut work, progress, began) = (pin!(work), Progress::default(), Instant::now());
    loop {
        let done = length * phase + began.elapsed().min(length);
        progress.say(&format!(
            "{} {name}",
            bar(done.as_millis() as u64, 3 * length.as_millis() as u64)
        ));
        if let Ok(result) = timeout(Duration::from_millis(200), &mut work).await {
            return result;
        }
    }
}

fn tenths(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}

impl Bench {
    pub async fn run(self, mut client: Client, output: Output) -> anyhow::Result<()> {
        let is_sane = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&self.duration);
        ensure!(is_sane, "--duration must be between a second and an hour");
        ensure!(self.max_bytes > 0, "--max-bytes must not be 0");
        client.metadata(Some(&[]), false).await?;
        Totals::of(&client).await?;
        let name = format!("alluvion-bench-{:08x}", Runtime::system().random() as u32);
        // If this command is killed, its records go by themselves.
        let defaults =
            [(MODE, "object"), ("retention.ms", "3600000"), ("cleanup.policy", "delete")];
        let defaults = defaults.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let config = BTreeMap::from_iter(defaults.into_iter().chain(self.config.clone()));
        let (mode, stop) = (config[MODE].clone(), stopped()?);
        topic::create(&client, &name, Some(self.partitions), None, &Vec::from_iter(config)).await?;
        let measured = tokio::select! {
            measured = self.measure(&mut client, &name) => measured,
            () = stop => Err(anyhow::anyhow!("stopped")),
        };
        let deleted = topic::delete(&client, &name).await;
        let mut figures = measured?;
        figures["storage_mode"] = mode.into();
        output.show(&figures, || self.text(&figures))?;
        deleted
    }

    async fn measure(&self, client: &mut Client, name: &str) -> anyhow::Result<Value> {
        let mut topic = client.topic(name, false).await?;
        for waited in 0.. {
            match topic.partitions.iter().all(|it| it.leader_id.0 >= 0) {
                true => break,
                false if waited == 100 => bail!("the topic's partitions have no leaders"),
                false => sleep(Duration::from_millis(100)).await,
            }
            topic = client.topic(name, false).await?;
        }
        let (load, third) =
            (Load::new(client, topic, self.record_size as usize), self.duration / 3);
        let waits = shown("latency", 0, third, load.trickle(third)).await?;
        let percentile =
            |it: usize| tenths(waits[(waits.len() - 1) * it / 100].as_secs_f64() * 1e3);

        let before = Totals::of(client).await?;
        let flood = load.flood(third, self.max_bytes, self.in_flight.into());
        let written = shown("writing", 1, third, flood).await?;
        let after = Totals::of(client).await?;
        let read = shown("reading", 2, third, load.read(third)).await?;
        let gib = (after.produced_bytes - before.produced_bytes) / MIB / 1024.0;
        Ok(json!({
            "brokers": client.brokers.len(),
            "ack_p50_ms": percentile(50),
            "ack_p99_ms": percentile(99),
            "written_bytes": written.bytes,
            "write_mib_per_second": tenths(written.bytes_per_second() / MIB),
            "read_bytes": read.bytes,
            "read_mib_per_second": tenths(read.bytes_per_second() / MIB),
            "puts_per_gib": ((after.puts - before.puts) / gib).round(),
        }))
    }

    fn text(&self, figures: &Value) -> String {
        let get = |name: &str| figures[name].as_f64().unwrap_or(f64::NAN);
        let rate =
            |rate, bytes| format!("{:.1} MiB/s, over {:.0} MiB", get(rate), get(bytes) / MIB);
        format!(
            "acknowledgements  p50 {:.1} ms, p99 {:.1} ms, at {RECORDS_PER_SECOND} records a second\n\
             writing           {}\n\
             reading back      {}, some of it from the brokers' caches\n\
             PUTs              {:.0} a GiB, in the whole cluster while writing\n\
             records           {} bytes each, with storage.mode={}\n",
            get("ack_p50_ms"),
            get("ack_p99_ms"),
            rate("write_mib_per_second", "written_bytes"),
            rate("read_mib_per_second", "read_bytes"),
            get("puts_per_gib"),
            self.record_size,
            figures["storage_mode"].as_str().unwrap_or_default(),
        )
    }
}
