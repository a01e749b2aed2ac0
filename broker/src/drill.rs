//! `--drill`: a restore that can neither change the bucket nor reach the cluster that it is from.
//!
//! The broker runs alone, on loopback, and makes no connection to any other. It only reads the store. What it
//! writes goes to a folder that is removed when it stops.

use std::{io, path::Path, sync::Arc, time::Duration};

use alluvion_config::{Secret, Settings};
use alluvion_protocol::Address;
use alluvion_runtime::{Listener, Network, Runtime, Stream, Tcp};
use alluvion_storage::overlay;
use anyhow::{Context, ensure};
use async_trait::async_trait;
use tempfile::TempDir;

use crate::Platform;

const PREFIX: &str = "drill-";
const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub(crate) struct Drill {
    folder: TempDir,
}

struct ListenOnly;

fn isolated<T>() -> io::Result<T> {
    Err(io::Error::other("a drill connects to no other cluster"))
}

#[async_trait]
impl Network for ListenOnly {
    async fn bind(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        Tcp.bind(address).await
    }

    async fn connect(&self, _: &str) -> io::Result<Box<dyn Stream>> {
        isolated()
    }
}

/// Removes the folders of drills that were killed, and so no longer hold their locks.
fn remove_killed(within: &Path) -> io::Result<()> {
    for entry in std::fs::read_dir(within)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && std::fs::File::open(entry.path().join("lock")).is_ok_and(|it| it.try_lock().is_ok())
        {
            std::fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

impl Drill {
    /// Rids `settings`, which may be production's own, of all that leads there.
    pub fn begin(settings: &mut Settings, runtime: &Runtime) -> anyhow::Result<Self> {
        ensure!(settings.restore.is_some(), "--drill needs --restore");
        let store = settings.store_location();
        ensure!(store.contains("://") || Path::new(&store).is_dir(), "{store} is not a folder");
        let within = &settings.data_dir;
        let folder = std::fs::create_dir_all(within)
            .and_then(|()| remove_killed(within))
            .and_then(|()| TempDir::with_prefix_in(PREFIX, within))
            .with_context(|| format!("cannot use the data directory {}", within.display()))?;
        (settings.store, settings.data_dir) = (Some(store), folder.path().to_owned());

        settings.confine_to_loopback();
        settings.peer_listen = Address { host: "127.0.0.1".to_owned(), port: 0 };
        settings.cluster_secret = Some(Secret(format!("{:032x}", runtime.random_u128())));
        (settings.peer_advertise, settings.cluster_secret_file) = (None, None);
        (settings.seeds, settings.catalog_uri) = (Vec::new(), None);
        // Compaction would copy much of the bucket to this disk.
        (settings.initial_task_delay, settings.retention_check_interval) = (NEVER, NEVER);
        Ok(Self { folder })
    }

    pub async fn isolate(&self, platform: Platform) -> anyhow::Result<Platform> {
        let written = self.folder.path().join("written");
        std::fs::create_dir(&written)?;
        let store = overlay(platform.store, &written, &platform.runtime).await?;
        tracing::info!("this is a drill: the store is only read, and no other broker is reached");
        let open_store = Arc::new(|_: &str, _: &_| isolated());
        Ok(Platform { store, network: Arc::new(ListenOnly), open_store, ..platform })
    }
}
