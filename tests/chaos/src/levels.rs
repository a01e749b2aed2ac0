//! The steady run: with retention on every topic, the use of every resource must level off.

use std::{fs, path::Path, time::Duration};

use tokio::time::sleep;

use crate::{
    history::Kind,
    site::{PREFIX, Site},
    stage::Stage,
};

const SAMPLES: u32 = 180;
/// Each with the rise that is put down to noise.
const MEASURES: [(&str, f64); 4] = [
    ("a broker's memory, MiB", 8.0),
    ("a broker's disk, MiB", 16.0),
    ("a broker's open files", 8.0),
    ("objects in the bucket", 40.0),
];
const MIB: f64 = (1 << 20) as f64;

fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |it| it.len()),
    }
}

fn resident_mib(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    kib.map_or(0.0, |kib| kib.trim().parse::<f64>().unwrap() / 1024.0)
}

/// The brokers' figures are those of the one that uses most.
async fn sample(site: &Site) -> [f64; 4] {
    let mut most = [0.0, 0.0, 0.0, site.minio.list(PREFIX).await.len() as f64];
    for broker in site.machines.values().filter(|it| it.is_running()).map(|it| &it.broker) {
        let files = fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().count();
        let own = [resident_mib(broker.pid()), size(&broker.data_dir()) as f64 / MIB, files as f64];
        most.iter_mut().zip(own).for_each(|(most, own)| *most = own.max(*most));
    }
    most
}

/// The peak of the run's last third may be only a tenth, and the noise, above that of the third before.
pub async fn watch(stage: &Stage, site: &mut Site) {
    let (mut samples, step): (_, Duration) = (Vec::new(), stage.plan.length / SAMPLES);
    for _ in 0..SAMPLES {
        site.during(sleep(step)).await;
        samples.push(sample(site).await);
    }
    for (at, (name, noise)) in MEASURES.into_iter().enumerate() {
        let sixths = samples.chunks(SAMPLES as usize / 6);
        let peaks: Vec<_> =
            sixths.map(|it| it.iter().map(|it| it[at]).fold(0.0, f64::max)).collect();
        println!("{name}, the peak of each sixth: {peaks:.0?}");
        if peaks[4].max(peaks[5]) > peaks[2].max(peaks[3]) * 1.1 + noise {
            stage.report(Kind::Growth, format!("{name}: {peaks:.0?}"));
        }
    }
}
