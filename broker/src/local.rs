//! A broker on the real machine: its data directory, its store and its signals.

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use alluvion_admin::AdminPort;
use alluvion_config::Settings;
use alluvion_metadata::view::SledPages;
use alluvion_protocol::Incarnation;
use alluvion_recovery::Findings;
use alluvion_replication::EngineDisk;
use alluvion_runtime::{Budget, Runtime, Tcp};
use alluvion_storage::{Bucket, Location, marker::Marker, partial_files};
use anyhow::{Context, bail};
use futures::future::LocalBoxFuture;
use rustix::{
    fs::Mode,
    process::{self, Resource, Rlimit},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::{Platform, drill::Drill};

/// For the log, the view, the store, peers and the admin port.
const OWN_FILES: usize = 1024;
const STALLED_AFTER: Duration = Duration::from_secs(5);

fn lock(folder: &Path) -> anyhow::Result<File> {
    let context = || format!("cannot use the data directory {}", folder.display());
    DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(context)?;
    let file = File::create(folder.join("lock")).with_context(context)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("the data directory {} is locked by another broker", folder.display())
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(context),
    }
}

/// Removes the uploads that crashes have left in a local store. One that has merely stalled fails,
/// and is made again.
async fn sweep_partial_files(bucket: PathBuf, interval: Duration, runtime: Runtime) {
    let find = |bucket: PathBuf| runtime.blocking(move || partial_files(&bucket));
    loop {
        let before = find(bucket.clone()).await;
        sleep(STALLED_AFTER).await;
        for (path, _) in find(bucket.clone()).await.intersection(&before) {
            let _ = std::fs::remove_file(path);
        }
        sleep(interval).await;
    }
}

pub(crate) async fn open_store(settings: &Settings) -> anyhow::Result<Location> {
    let unusable = || format!("cannot use {}", settings.store_location());
    let location = Location::open(settings).with_context(unusable)?;
    location.log_in().await.with_context(unusable)?;
    Ok(location)
}

/// What `--restore` would bring back, as JSON. It only reads.
pub async fn plan_restore(
    settings: Settings,
    runtime: Runtime,
) -> anyhow::Result<serde_json::Value> {
    let (store, old) =
        (settings.store_location(), settings.restore.context("--dry-run needs --restore")?);
    let bucket = Bucket::new(open_store(&settings).await?.store, runtime.clone());
    let marker = Marker::read(&bucket)
        .await?
        .with_context(|| format!("{store} has no cluster to restore"))?;
    let shards = if marker.is_missing() { settings.metastore_partitions } else { marker.shards };
    let old = Incarnation(old);
    let restorable = marker.restorable(&bucket).await?;
    anyhow::ensure!(
        old == restorable,
        "{store} is at incarnation {restorable}; give that to --restore"
    );
    Ok(serde_json::to_value(
        Findings::read(&bucket.patient(), shards, old, &settings, &runtime).await?.report,
    )?)
}

/// Runs a broker until SIGTERM or SIGINT, or until it is decommissioned.
pub fn serve(
    settings: Settings,
    is_drill: bool,
    runtime: Runtime,
) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    // Boxed, so that the broker's code is compiled here and not again in the caller's crate.
    Box::pin(run(settings, is_drill, runtime))
}

/// Keeps files private, and makes sure that clients cannot use up the descriptors that the log needs.
fn prepare_process(settings: &mut Settings) {
    process::umask(Mode::RWXG | Mode::RWXO);
    let limit = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let files = process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
    let room = files - OWN_FILES.min(files / 2);
    settings.max_connections = Some(settings.connection_limit().min(room));
}

async fn run(mut settings: Settings, is_drill: bool, runtime: Runtime) -> anyhow::Result<()> {
    prepare_process(&mut settings);
    let drill = is_drill.then(|| Drill::begin(&mut settings, &runtime)).transpose()?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let folder = settings.data_dir.clone();
    let _lock = lock(&folder)?;
    let admin_port = AdminPort::start(&settings, &runtime).await?;
    let location = open_store(&settings).await?;
    let disk = EngineDisk::open(&folder.join("raft")).context("cannot open the Raft log")?;
    let disk = Arc::new(disk);
    runtime.spawn(disk.clone().keep_erasing(settings.raft_erase_interval, runtime.clone()));
    let cache_bytes = Budget::new(settings.memory_bytes()).view_cache_bytes;
    let pages = SledPages::open(&folder.join("sled"), cache_bytes);
    let pages = Arc::new(pages.context("cannot open the metastore's view")?);
    let network = Arc::new(Tcp);
    let store = location.store.clone();
    let open_store = Arc::new(Location::of_another);
    let platform = Platform { runtime: runtime.clone(), network, disk, pages, store, open_store };
    let start = async {
        match &drill {
            Some(drill) => crate::start(settings, drill.isolate(platform).await?).await,
            None => crate::start(settings, platform).await,
        }
    };
    let broker = tokio::select! {
        started = runtime.enter(start) => started?,
        () = signalled() => return Ok(()),
    };
    let sweep_interval = broker.settings.gc_sweep_interval;
    match location.folder {
        _ if is_drill => {}
        Some(bucket) => runtime.spawn(sweep_partial_files(bucket, sweep_interval, runtime.clone())),
        None => runtime.spawn(broker.health.clone().watch_expiry_rules(location)),
    }
    let _ = broker.state.exporter.set(admin_port.exporter.clone());
    admin_port.open(broker.console.clone(), broker.gauges.clone());
    let settings = &broker.settings;
    if settings.console {
        let scheme = if settings.admin_tls { "https" } else { "http" };
        tracing::info!("the console is at {scheme}://{}", settings.admin_listen);
    }
    tokio::select! {
        () = signalled() => tracing::info!("stopping"),
        () = broker.retired() => tracing::info!("stopping: this broker has been decommissioned or replaced"),
    }
    broker.stop().await;
    Ok(())
}
