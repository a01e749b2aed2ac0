//! Files that hold secrets, certificates and keys, and are replaced while a broker runs.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use alluvion_runtime::Runtime;
use anyhow::{Context, bail, ensure};
use parking_lot::RwLock;

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// A text file, without its byte order mark.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let Ok(text) = String::from_utf8(bytes) else { bail!("{} is not UTF-8 text", path.display()) };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The one line of `text`. Spaces may be part of a password, so only line ends are dropped.
pub fn one_line(text: &str) -> anyhow::Result<String> {
    let line = text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']);
    ensure!(!line.is_empty(), "it is empty");
    ensure!(!line.contains('\n'), "it has more than one line");
    Ok(line.to_owned())
}

pub fn read_secret(path: &Path) -> anyhow::Result<String> {
    one_line(&read(path)?).with_context(|| format!("cannot use {}", path.display()))
}

/// A value that follows the files it is made from.
pub struct Watched<T>(RwLock<Arc<T>>);

impl<T: Send + Sync + 'static> Watched<T> {
    pub fn fixed(value: T) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Arc::new(value))))
    }

    /// Fails if `load` does now. When it fails later, the last good value stays.
    pub fn start(
        paths: Vec<PathBuf>,
        runtime: &Runtime,
        load: impl Fn() -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> anyhow::Result<Arc<Self>> {
        // Contents are compared, since a mounted secret changes by a swap of links.
        let contents = |paths: &[PathBuf]| -> Vec<_> {
            paths.iter().map(|path| std::fs::read(path).ok()).collect()
        };
        let mut seen = contents(&paths);
        let watched = Self::fixed(load()?);
        let (this, host, source) = (watched.clone(), runtime.clone(), Arc::new((paths, load)));
        runtime.spawn(async move {
            loop {
                tokio::time::sleep(CHECK_EVERY).await;
                let (this, source) = (this.clone(), source.clone());
                let check = move || {
                    let (files, load) = &*source;
                    let now = contents(files);
                    if now != seen {
                        match load() {
                            Ok(value) => {
                                *this.0.write() = Arc::new(value);
                                tracing::info!(?files, "reloaded");
                            }
                            Err(error) => tracing::warn!(
                                error = format!("{error:#}"),
                                "cannot reload, so the earlier contents stay in use"
                            ),
                        }
                    }
                    now
                };
                seen = host.blocking(check).await;
            }
        });
        Ok(watched)
    }

    pub fn get(&self) -> Arc<T> {
        self.0.read().clone()
    }
}
