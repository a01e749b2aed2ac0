//! One broker, with a clock, a disk and a way to the store of its own.

use std::{
    fs,
    time::{Duration, Instant},
};

use alluvion_harness::{Broker, Minio, Port, Relays, proxy::Proxy, tool};

use super::{
    PREFIX,
    disk::{self, SmallDisk},
    starver::Starver,
};

const RESTART_DELAY: Duration = Duration::from_secs(1);
const DAMAGED_LOG: &str = "it is damaged, and has lost";
const OLD_COPY: &str = "the data directory is an old copy";

pub struct Machine {
    pub broker: Broker,
    pub zone: usize,
    pub relay: Port,
    pub proxy: Proxy,
    small_disk: Option<SmallDisk>,
    /// The supervisor leaves it alone.
    pub is_held: bool,
    /// It is being decommissioned, and may stop when it likes.
    pub is_leaving: bool,
    /// The log has lost writes that were synced, so the broker must refuse it.
    has_lying_log: bool,
    /// Its disk has been put back from a copy, so the broker may stop once to say so.
    has_old_copy: bool,
    starver: Option<Starver>,

    /// When its process was started, and how long its output was then.
    started: Option<(Instant, usize)>,
    next_start: Instant,
}

impl Machine {
    pub async fn new(
        (node, zone): (usize, usize),
        settings: &[&str],
        minio: &Minio,
        relays: &Relays,
    ) -> Self {
        let (mut broker, proxy) = (Broker::new(settings), Proxy::start(&minio.port).await);
        let relay = relays.relay(node, broker.peer_port.to_string()).await;
        Minio::attach(&mut broker, &proxy.port, PREFIX);
        broker.settings.extend([format!("node.id={node}"), format!("rack=zone-{zone}")]);
        let clock = [
            (
                "LD_PRELOAD",
                &*tool("faketime/lib/faketime/libfaketimeMT.so.1").display().to_string(),
            ),
            ("FAKETIME_TIMESTAMP_FILE", "clock"),
            ("FAKETIME_CACHE_DURATION", "1"),
            ("DONT_FAKE_MONOTONIC", "1"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        broker.environment.extend(clock);
        let mut machine = Self {
            broker,
            zone,
            relay,
            proxy,
            small_disk: None,
            is_held: false,
            is_leaving: false,
            has_lying_log: false,
            has_old_copy: false,
            starver: None,

            started: None,
            next_start: Instant::now(),
        };
        machine.set_clock(0);
        machine
    }

    pub fn set_clock(&mut self, offset_seconds: i64) {
        let folder = self.broker.folder.path();
        fs::write(folder.join("clock.new"), format!("{offset_seconds:+}\n")).unwrap();
        fs::rename(folder.join("clock.new"), folder.join("clock")).unwrap();
    }

    pub fn use_small_disk(&mut self) {
        self.small_disk = Some(SmallDisk::mount(&self.broker.data_dir()));
    }

    pub fn small_disk(&self) -> Option<&SmallDisk> {
        self.small_disk.as_ref()
    }

    pub fn is_running(&self) -> bool {
        self.started.is_some()
    }

    pub fn signal(&self, name: &str) {
        self.started.inspect(|_| self.broker.signal(name));
    }

    pub fn set_starved(&mut self, is_starved: bool) {
        self.starver = (is_starved && self.is_running()).then(|| Starver::start(self.broker.pid()));
    }

    /// The copy is of one instant, as a volume's snapshot is.
    pub fn copy_disk(&self) {
        self.signal("STOP");
        disk::copy(&self.broker.data_dir(), &self.broker.folder.path().join("copy"));
        self.signal("CONT");
    }

    pub fn put_copy_back(&mut self) {
        self.wipe();
        let copy = self.broker.folder.path().join("copy");
        disk::copy(&copy, &self.broker.data_dir());
        fs::remove_dir_all(copy).unwrap();
        self.has_old_copy = true;
    }

    pub fn kill(&mut self) {
        self.starver = None;
        if self.started.take().is_some() {
            // libfaketime removes these only when its process exits by itself.
            let pid = self.broker.pid();
            self.broker.kill();
            let _ = fs::remove_file(format!("/dev/shm/faketime_shm_{pid}"));
            let _ = fs::remove_file(format!("/dev/shm/sem.faketime_sem_{pid}"));
        }
    }

    pub fn wipe(&mut self) {
        self.kill();
        disk::empty(&self.broker.data_dir());
        self.has_lying_log = false;
    }

    pub fn lose_synced_writes(&mut self) {
        self.kill();
        self.has_lying_log = disk::lose_synced_writes(&self.broker.data_dir());
    }

    pub fn tear_log(&mut self, share: f64) {
        self.kill();
        disk::tear_log(&self.broker.data_dir(), share);
    }

    pub fn damage_view(&mut self, choice: u64) {
        self.kill();
        disk::damage_view(&self.broker.data_dir(), choice);
    }

    /// Whether a fault accounts for a broker's stopping with this output.
    fn excuses(&self, output: &str) -> bool {
        // The store turns away a signature from a clock that is far off, and that stops a start.
        let causes =
            ["No space left on device", "StorageFull", "no storage space", "RequestTimeTooSkewed"];
        self.is_leaving || causes.iter().any(|cause| output.contains(cause))
    }

    /// An `Err` has the last words of a broker that had no cause to stop.
    pub fn supervise(&mut self, seeds: &str) -> Result<(), String> {
        if let Some((at, from)) = self.started.filter(|_| !self.is_held) {
            let Some(status) = self.broker.exit_status() else {
                let is_fooled = self.has_lying_log && at.elapsed() > Duration::from_secs(60);
                self.has_lying_log &= !is_fooled;
                return if is_fooled {
                    Err("not at all, though its log has lost writes".into())
                } else {
                    Ok(())
                };
            };
            self.kill();
            let output = self.broker.log().split_off(from);
            if self.has_lying_log && output.contains(DAMAGED_LOG) {
                self.wipe();
            } else if self.has_old_copy && output.contains(OLD_COPY) {
                self.has_old_copy = false;
            } else if !self.excuses(&output) {
                let lines: Vec<_> = output.lines().collect();
                return Err(format!(
                    "{status}\n{}",
                    lines[lines.len().saturating_sub(5)..].join("\n")
                ));
            }
        } else if !self.is_held && self.next_start <= Instant::now() {
            self.broker.arguments = vec!["--seeds".into(), seeds.into()];
            self.started = Some((Instant::now(), self.broker.log().len()));
            self.next_start = Instant::now() + RESTART_DELAY;
            self.broker.spawn();
        }
        Ok(())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kill();
    }
}
