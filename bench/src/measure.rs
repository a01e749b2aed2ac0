//! Readings of a process, and the lines of the report.

use std::{fs, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng};

pub const MIB: f64 = (1 << 20) as f64;
/// Linux reports CPU time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time so far.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit(") ").next().unwrap().split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        / TICKS_PER_SECOND
}

/// The most that the process has had resident.
pub fn peak_mib(pid: u32) -> f64 {
    status_mib(pid, "VmHWM:")
}

pub fn resident_mib(pid: u32) -> f64 {
    status_mib(pid, "VmRSS:")
}

fn status_mib(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    kib.unwrap().parse::<f64>().unwrap() / 1024.0
}

pub fn percentile_ms(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort();
    samples[(samples.len() - 1) * percent / 100].as_secs_f64() * 1000.0
}

pub fn median(samples: &[f64]) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

/// Bytes that do not compress.
pub fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    StdRng::seed_from_u64(1).fill_bytes(&mut bytes);
    bytes
}

pub fn show(what: &str, value: f64, unit: &str) {
    println!("  {what:<58}{value:>9.2} {unit}");
}

pub fn show_at_most(what: &str, value: f64, unit: &str, target: f64) {
    let verdict = if value <= target { "met" } else { "MISSED" };
    show(what, value, &format!("{unit:<7} target {target}: {verdict}"));
}

/// The share of all that these brokers were sent that did not go inline.
pub async fn percent_by_placeholder(brokers: &[alluvion_harness::Broker]) -> f64 {
    let (mut inline, mut all) = (0.0, 0.0);
    for broker in brokers {
        inline += broker.metric("alluvion_inline_bytes_total", &[]).await;
        all += broker.metric("alluvion_produced_bytes_total", &[]).await;
    }
    100.0 * (1.0 - inline / all)
}
