//! The last minutes of a few metrics, for the console's charts.

use std::{collections::VecDeque, ops::Range, time::Duration};

use alluvion_cluster::Image;
use alluvion_config::Stage;
use alluvion_partition::Partitions;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub const BUCKETS_SECONDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0, 2.5, 10.0, 60.0];
pub const SAMPLE_EVERY: Duration = Duration::from_secs(2);
pub const SAMPLES: usize = 150;

/// Newest first, each with the time that it spans. Like the recorder that feeds it, it belongs to the process.
static HISTORY: Mutex<VecDeque<(Range<Instant>, Sample)>> = Mutex::new(VecDeque::new());

/// Rates are by the second, so the samples of several brokers add up.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Sample {
    pub produced_bytes: f64,
    pub fetched_bytes: f64,
    /// PUTs and lists, which are billed alike.
    pub puts: f64,
    pub gets: f64,
    /// Produce requests that were answered within each bucket's bound, and then all of them.
    answered: [f64; BUCKETS_SECONDS.len() + 1],
    /// This and the next two are levels, not rates, and are of the partitions that the broker leads.
    pub unreconciled_bytes: u64,
    pub l1_bytes: u64,
    pub partitions: usize,
}

/// This broker's sample for now, and for each [`SAMPLE_EVERY`] before, as far back as it has run. So the lists of all
/// brokers line up, also after one was paused.
pub fn samples() -> Vec<Sample> {
    by_step(&HISTORY.lock(), Instant::now())
}

fn by_step(history: &VecDeque<(Range<Instant>, Sample)>, now: Instant) -> Vec<Sample> {
    // The newest sample stands for the present, unless the next is long overdue.
    let is_current = history.front().is_some_and(|(span, _)| now - span.end < 5 * SAMPLE_EVERY);
    let mut older = history.iter().filter(|_| is_current).peekable();
    let steps = (0..SAMPLES as u32).map_while(|step| {
        let time = now.checked_sub(SAMPLE_EVERY * step)?;
        while older.next_if(|(span, _)| span.start > time).is_some() {}
        older.peek().map(|(_, sample)| sample.clone())
    });
    steps.collect()
}

impl Sample {
    fn rates(&mut self) -> impl Iterator<Item = &mut f64> {
        [&mut self.produced_bytes, &mut self.fetched_bytes, &mut self.puts, &mut self.gets]
            .into_iter()
            .chain(&mut self.answered)
    }

    pub fn add(&mut self, mut other: Self) {
        self.rates().zip(other.rates()).for_each(|(sum, rate)| *sum += *rate);
        self.unreconciled_bytes += other.unreconciled_bytes;
        self.l1_bytes += other.l1_bytes;
        self.partitions += other.partitions;
    }

    /// A quantile of the time to an acknowledgement, interpolated as Prometheus does it.
    pub fn ack_seconds(&self, quantile: f64) -> Option<f64> {
        let rank = self.answered.last().filter(|all| **all > 0.0)? * quantile;
        let mut lower = (0.0, 0.0);
        for (bound, count) in BUCKETS_SECONDS.into_iter().zip(self.answered) {
            if count >= rank {
                return Some(lower.0 + (bound - lower.0) * (rank - lower.1) / (count - lower.1));
            }
            lower = (bound, count);
        }
        Some(lower.0)
    }

    /// With totals in the place of rates. The recorder gives its values out only as a page.
    fn of_page(page: &str) -> Self {
        let (mut totals, mut bucket) = (Self::default(), 0);
        for (series, value) in page.lines().filter_map(|line| line.rsplit_once(' ')) {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let total = match name {
                "alluvion_produced_bytes_total" => &mut totals.produced_bytes,
                "alluvion_fetched_bytes_total" => &mut totals.fetched_bytes,
                "alluvion_store_requests_total" if labels.contains("\"delete\"") => continue,
                "alluvion_store_requests_total" if labels.contains("\"get\"") => &mut totals.gets,
                "alluvion_store_requests_total" => &mut totals.puts,
                "alluvion_produce_seconds_bucket" => {
                    bucket += 1;
                    &mut totals.answered[bucket - 1]
                }
                _ => continue,
            };
            *total += value.parse().unwrap_or(0.0);
        }
        totals
    }
}

pub struct Sampler {
    last: Instant,
    totals: Sample,
}

impl Sampler {
    pub fn new() -> Self {
        Self { last: Instant::now(), totals: Sample::default() }
    }

    pub fn take(&mut self, page: &str, partitions: &Partitions, cluster: &Image) {
        let (mut sample, seconds) = (Sample::of_page(page), self.last.elapsed().as_secs_f64());
        let mut before = std::mem::replace(&mut self.totals, sample.clone());
        let span = self.last..Instant::now();
        self.last = span.end;
        sample.rates().zip(before.rates()).for_each(|(now, then)| *now = (*now - *then) / seconds);
        for partition in partitions.led() {
            let log = partition.log();
            sample.unreconciled_bytes += log.l0_bytes;
            // A mirror of a bucket stores nothing in this one.
            let mirrored = cluster.mirrored(partition.id.topic);
            if mirrored.is_none_or(|it| it.stage != Stage::Borrowed) {
                sample.l1_bytes += log.l1_bytes;
            }
            sample.partitions += 1;
        }
        let mut history = HISTORY.lock();
        history.truncate(SAMPLES - 1);
        history.push_front((span, sample));
    }
}

#[cfg(test)]
mod tests {
    use metrics::{counter, histogram};
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;

    #[test]
    fn a_pause_does_not_shift_the_past() {
        let began = Instant::now();
        let at = |seconds| began + Duration::from_secs(seconds);
        let history = [(9, 11), (2, 9), (0, 2)]
            .map(|(from, to)| (at(from)..at(to), Sample { puts: to as f64, ..Sample::default() }));
        let puts = |now| {
            Vec::from_iter(by_step(&history.clone().into(), at(now)).iter().map(|it| it.puts))
        };
        assert_eq!(puts(12), [11.0, 11.0, 9.0, 9.0, 9.0, 9.0, 2.0]);
        assert!(puts(30).is_empty());
    }

    #[test]
    fn a_sample_has_what_the_recorder_counted() {
        let recorder = PrometheusBuilder::new().set_buckets(&BUCKETS_SECONDS).unwrap();
        let recorder = recorder.build_recorder();
        metrics::with_local_recorder(&recorder, || {
            for (operation, count) in [("put", 5), ("list", 2), ("get", 11), ("delete", 100)] {
                counter!("alluvion_store_requests_total", "operation" => operation)
                    .increment(count);
            }
            histogram!("alluvion_produce_seconds").record_many(0.15, 9);
            histogram!("alluvion_produce_seconds").record(100.0);
        });
        let sample = Sample::of_page(&recorder.handle().render());
        assert_eq!((sample.puts, sample.gets), (7.0, 11.0));
        assert!((sample.ack_seconds(0.45).unwrap() - 0.15).abs() < 1e-9);
        assert_eq!(sample.ack_seconds(0.99), Some(60.0));
        assert_eq!(Sample::default().ack_seconds(0.5), None);
    }
}
