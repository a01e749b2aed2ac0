//! Requests to the store, each timed, retried and counted.

mod multipart;
mod streamed;

use std::{
    ops::Range,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use alluvion_protocol::envelope::FormatError;
use alluvion_runtime::Runtime;
use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, future, stream};
use metrics::{counter, histogram};
use object_store::{Error, GetOptions, ObjectStore, ObjectStoreExt, PutMode, path::Path};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{StoreError, hedge::Hedger};

pub use multipart::Multipart;
pub use streamed::Streamed;

/// No attempt starts later than this after the first.
const RETRY_FOR: Duration = Duration::from_secs(4);
/// So much of an object's end is read in the hope that it has the whole footer.
const FOOTER_GUESS_BYTES: u64 = 16 << 10;
const BASE_TIMEOUT: Duration = Duration::from_secs(10);
/// A transfer slower than this is taken for stuck.
const MIN_BYTES_PER_SECOND: u64 = 1 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(300);
const KEYS_PER_DELETE: usize = 1000;
/// How long a write that failed counts against the store, if none has succeeded since.
const REMEMBER_FAILURE_FOR: Duration = Duration::from_secs(10);

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    /// Another client of the same store, which takes over the uploads once it is set.
    uploader: OnceLock<Arc<dyn ObjectStore>>,
    runtime: Runtime,
    hedger: Mutex<Hedger>,
    failed_write: Mutex<Option<(StoreError, Instant)>>,
}

pub enum Created {
    New,
    /// The key was taken, perhaps by an attempt of ours whose reply was lost.
    Existing(Bytes),
}

fn time_for(bytes: usize) -> Duration {
    BASE_TIMEOUT + Duration::from_secs(bytes as u64 / MIN_BYTES_PER_SECOND)
}

fn tier(key: &str) -> &'static str {
    ["l0", "l1", "search", "tables"]
        .into_iter()
        .find(|tier| key.starts_with(tier))
        .unwrap_or("meta")
}

fn count_bytes(operation: &'static str, key: &str, bytes: usize) {
    counter!("alluvion_store_bytes_total", "operation" => operation, "tier" => tier(key))
        .increment(bytes as u64);
}

async fn attempt<T>(
    operation: &'static str,
    key: &str,
    limit: Duration,
    request: impl Future<Output = object_store::Result<T>>,
) -> Result<T, StoreError> {
    let labels = [("operation", operation), ("tier", tier(key))];
    counter!("alluvion_store_requests_total", &labels).increment(1);
    let started = Instant::now();
    let result = match timeout(limit, request).await {
        Ok(result) => result.map_err(|error| StoreError::classify(key, &error)),
        Err(_) => Err(StoreError::timed_out(key)),
    };
    match result {
        Ok(_) => histogram!("alluvion_store_request_seconds", &labels).record(started.elapsed()),
        Err(StoreError::Missing { .. }) => {}
        Err(_) => counter!("alluvion_store_errors_total", &labels).increment(1),
    }
    result
}

impl Bucket {
    pub fn new(store: Arc<dyn ObjectStore>, runtime: Runtime) -> Self {
        let (uploader, failed_write) = Default::default();
        Self { store, uploader, runtime, hedger: Mutex::new(Hedger::new()), failed_write }
    }

    pub fn upload_with(&self, client: Arc<dyn ObjectStore>) {
        let _ = self.uploader.set(client);
    }

    fn uploader(&self) -> &dyn ObjectStore {
        &**self.uploader.get().unwrap_or(&self.store)
    }

    /// Repeats a request that may yet succeed. That a key is missing is believed the second time.
    async fn retry<T, F>(&self, mut once: impl FnMut() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let started = Instant::now();
        let (mut backoff, mut was_missing) = (Duration::from_millis(100), false);
        loop {
            match once().await {
                Err(StoreError::Missing { .. }) if !was_missing => was_missing = true,
                Err(StoreError::Unavailable { .. }) if started.elapsed() + backoff < RETRY_FOR => {}
                result => return result,
            }
            sleep(self.runtime.jitter(backoff)).await;
            backoff *= 2;
        }
    }

    /// As [`Self::retry`], and it keeps the result for [`Self::failed_write`].
    async fn retry_write<T, F>(&self, once: impl FnMut() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let result = self.retry(once).await;
        let failure = result.as_ref().err().filter(|it| !matches!(it, StoreError::Taken { .. }));
        *self.failed_write.lock() = failure.map(|error| (error.clone(), Instant::now()));
        result
    }

    /// Why the last write failed, if it did and that was just now.
    pub fn failed_write(&self) -> Option<StoreError> {
        let failure = self.failed_write.lock().clone();
        failure.filter(|(_, at)| at.elapsed() < REMEMBER_FAILURE_FOR).map(|(error, _)| error)
    }

    /// Returns whether it wrote the object, which only [`PutMode::Create`] may leave undone.
    async fn send(&self, key: &str, body: &Bytes, mode: PutMode) -> Result<bool, StoreError> {
        let request = async {
            match self.uploader().put_opts(&key.into(), body.clone().into(), mode.into()).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
                result => result.map(|_| true),
            }
        };
        let is_written = attempt("put", key, time_for(body.len()), request).await?;
        count_bytes("put", key, if is_written { body.len() } else { 0 });
        Ok(is_written)
    }

    async fn create_once(&self, key: &str, body: &Bytes) -> Result<Created, StoreError> {
        if self.send(key, body, PutMode::Create).await? {
            return Ok(Created::New);
        }
        match self.get_once(key).await {
            // S3 also reports a conflict while another conditional write is still under way.
            Err(StoreError::Missing { .. }) => Err(StoreError::timed_out(key)),
            result => result.map(Created::Existing),
        }
    }

    async fn put_once(&self, key: &str, body: &Bytes) -> Result<(), StoreError> {
        match self.create_once(key, body).await? {
            Created::Existing(bytes) if bytes != body => Err(StoreError::Taken { key: key.into() }),
            _ => Ok(()),
        }
    }

    /// Writes an object. A key that exists is never given other bytes.
    pub async fn put(&self, key: &str, body: Bytes) -> Result<(), StoreError> {
        self.retry_write(|| self.put_once(key, &body)).await
    }

    /// Writes a good copy of an object over one that is damaged or missing.
    pub async fn put_back(&self, key: &str, body: Bytes) -> Result<(), StoreError> {
        self.retry_write(|| self.send(key, &body, PutMode::Overwrite)).await.map(drop)
    }

    /// As [`Self::put`], for a write that a client waits on.
    pub async fn put_hedged(&self, key: &str, body: Bytes) -> Result<(), StoreError> {
        self.retry_write(|| async {
            let started = Instant::now();
            let delay = self.hedger.lock().delay(body.len());
            let mut first = pin!(self.put_once(key, &body));
            match timeout(delay, &mut first).await {
                Ok(result) => result?,
                Err(_) if self.hedger.lock().try_spend() => {
                    counter!("alluvion_store_hedges_total").increment(1);
                    future::select_ok([first, pin!(self.put_once(key, &body))]).await?;
                }
                Err(_) => first.await?,
            }
            self.hedger.lock().record(body.len(), started.elapsed());
            Ok(())
        })
        .await
    }

    /// Writes an object unless its key is taken, and returns whether it did.
    pub(crate) async fn try_create(&self, key: &str, body: Bytes) -> Result<bool, StoreError> {
        self.retry(|| self.send(key, &body, PutMode::Create)).await
    }

    /// Writes an object unless its key is taken, and then reads what is in the way.
    pub async fn create(&self, key: &str, body: Bytes) -> Result<Created, StoreError> {
        self.retry_write(|| self.create_once(key, &body)).await
    }

    async fn get_once(&self, key: &str) -> Result<Bytes, StoreError> {
        let response = attempt("get", key, BASE_TIMEOUT, self.store.get(&key.into())).await?;
        let limit = time_for(response.meta.size as usize);
        let body =
            timeout(limit, response.bytes()).await.map_err(|_| StoreError::timed_out(key))?;
        let body = body.map_err(|error| StoreError::classify(key, &error))?;
        count_bytes("get", key, body.len());
        Ok(body)
    }

    pub async fn get(&self, key: &str) -> Result<Bytes, StoreError> {
        self.retry(|| self.get_once(key)).await
    }

    /// By a GET of one byte, since the reply to a HEAD cannot say who sends a 404.
    async fn size_once(&self, key: &str) -> Result<u64, StoreError> {
        let (path, options) = (key.into(), GetOptions::default().with_range(Some(0..1)));
        Ok(attempt("get", key, BASE_TIMEOUT, self.store.get_opts(&path, options)).await?.meta.size)
    }

    pub(crate) async fn size(&self, key: &str) -> Result<u64, StoreError> {
        self.retry(|| self.size_once(key)).await
    }

    /// For a key that is expected to be free. It is asked for only once, so nothing may be given up
    /// on this answer.
    pub(crate) async fn exists(&self, key: &str) -> Result<bool, StoreError> {
        self.retry(|| async {
            match self.size_once(key).await {
                Err(StoreError::Missing { .. }) => Ok(false),
                Ok(_) | Err(StoreError::Damaged { .. }) => Ok(true),
                Err(error) => Err(error),
            }
        })
        .await
    }

    /// The footer of an object that ends in one and in its length, with that length.
    pub(crate) async fn get_footer(&self, key: &str, size: u64) -> Result<Bytes, StoreError> {
        let damaged = |reason| StoreError::damaged(key, reason);
        size.checked_sub(4).ok_or(damaged(FormatError::Truncated))?;
        let end = self.get_range(key, size.saturating_sub(FOOTER_GUESS_BYTES)..size).await?;
        let length = u64::from((&end[end.len() - 4..]).get_u32()) + 4;
        match end.len().checked_sub(length as usize) {
            Some(start) => Ok(end.slice(start..)),
            None => {
                let start = size.checked_sub(length).ok_or(damaged(FormatError::Malformed))?;
                self.get_range(key, start..size).await
            }
        }
    }

    pub(crate) async fn get_range(
        &self,
        key: &str,
        range: Range<u64>,
    ) -> Result<Bytes, StoreError> {
        let size = (range.end - range.start) as usize;
        Streamed::new(self, key.to_owned(), range).read(size).await
    }

    /// Reads consecutive pieces with one GET, and delivers each as soon as it has arrived.
    pub async fn get_pieces(
        &self,
        key: &str,
        pieces: &[Range<u64>],
        mut deliver: impl FnMut(usize, Bytes),
    ) -> Result<(), StoreError> {
        let Some((first, last)) = pieces.first().zip(pieces.last()) else { return Ok(()) };
        let mut body = Streamed::new(self, key.to_owned(), first.start..last.end);
        for (number, piece) in pieces.iter().enumerate() {
            deliver(number, body.read((piece.end - piece.start) as usize).await?);
        }
        Ok(())
    }

    /// The keys under a folder, sorted.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        Ok(self.list_sizes(folder).await?.into_iter().map(|(key, _)| key).collect())
    }

    /// As [`Self::list`], with the size of each object.
    pub async fn list_sizes(&self, folder: &str) -> Result<Vec<(String, u64)>, StoreError> {
        let path = Path::from(folder);
        let objects = || self.store.list(Some(&path)).map_ok(|it| (it.location.into(), it.size));
        let mut objects: Vec<_> =
            self.retry(|| attempt("list", folder, LIST_TIMEOUT, objects().try_collect())).await?;
        objects.sort();
        Ok(objects)
    }

    /// The folders that lie directly in one, sorted.
    pub(crate) async fn list_folders(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let path = Path::from(folder);
        let list =
            || attempt("list", folder, LIST_TIMEOUT, self.store.list_with_delimiter(Some(&path)));
        let mut folders =
            Vec::from_iter(self.retry(list).await?.common_prefixes.into_iter().map(String::from));
        folders.sort();
        Ok(folders)
    }

    /// Deletes in bulk. A key that is already gone is no error.
    pub async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        for keys in keys.chunks(KEYS_PER_DELETE) {
            let request = || async {
                let paths: Vec<_> = keys.iter().map(|key| Ok(Path::from(key.as_str()))).collect();
                let mut results = self.store.delete_stream(stream::iter(paths).boxed());
                while let Some(result) = results.next().await {
                    match result {
                        Err(error) if !StoreError::classify(&keys[0], &error).is_loss() => {
                            return Err(error);
                        }
                        _ => {}
                    }
                }
                Ok(())
            };
            self.retry(|| attempt("delete", &keys[0], LIST_TIMEOUT, request())).await?;
        }
        Ok(())
    }
}
