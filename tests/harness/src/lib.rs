//! Real processes, clients and proxies for the tests and the benchmarks. All of it stays on
//! loopback, and a process ends when its handle is dropped.

#![allow(clippy::disallowed_methods)]

// Its macros are for the modules that follow it.
#[macro_use]
pub mod message;

mod apache;
mod application;
mod authority;
mod broker;
mod cluster;
pub mod crowd;
pub mod frameworks;
pub mod holds;
pub mod http;
pub mod iceberg;
pub mod kafka;
pub mod load;
mod minio;
mod port;
pub mod proxy;
mod registry;
mod relay;
pub mod share;
pub mod transactor;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, sleep};

pub use apache::Kafka;
pub use application::{Application, java_with};
pub use authority::Authority;
pub use broker::{Broker, FAST, binary};
pub use cluster::Cluster;
pub use minio::Minio;
pub use port::Port;
pub use registry::Registry;
pub use relay::{Links, Relays};

/// Only ends a test that would hang. Nothing is asserted about speed.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `condition` holds.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(25)).await;
    }
}

/// A binary of the last release, which `make` builds.
pub fn last_release() -> PathBuf {
    std::env::var_os("OLD_ALLUVION").expect("OLD_ALLUVION names a binary").into()
}

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Something that `tests/compat/install` has put in place.
pub fn tool(path: &str) -> PathBuf {
    let tool = repository("target/tools").join(path);
    assert!(tool.exists(), "{} is missing; run tests/compat/install", tool.display());
    tool
}

/// A store's client cannot be built without one, even for plain HTTP.
pub fn install_tls_provider() {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// At any depth, and sorted.
pub fn files_under(path: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_under(&entry.path())).collect(),
        Err(_) => path.is_file().then(|| path.to_owned()).into_iter().collect(),
    };
    files.sort();
    files
}
