//! Requests to the store, each timed, retried and counted.

mod multipart;
mod streamed;

use std::{ops::Range, pin::pin, sync::Arc, time::Duration};

use alluvion_protocol::envelope::FormatError;
use alluvion_runtime::Runtime;
use bytes::Bytes;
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
const BASE_TIMEOUT: Duration = Duration::from_secs(10);
/// A transfer slower than this is taken for stuck.
const MIN_BYTES_PER_SECOND: u64 = 1 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(300);
const KEYS_PER_DELETE: usize = 1000;

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
    hedger: Mutex<Hedger>,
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
    ["l0", "l1", "search"].into_iter().find(|tier| key.starts_with(tier)).unwrap_or("meta")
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
        Err(_) => counter!("alluvion_store_errors_total", &labels).increment(1),
    }
    result
}

impl Bucket {
    pub fn new(store: Arc<dyn ObjectStore>, runtime: Runtime) -> Self {
        Self { store, runtime, hedger: Mutex::new(Hedger::new()) }
    }

    async fn retry<T, F>(&self, mut once: impl FnMut() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let started = Instant::now();
        let mut backoff = Duration::from_millis(100);
        loop {
            match once().await {
                Err(StoreError::Unavailable { .. }) if started.elapsed() + backoff < RETRY_FOR => {
                    sleep(self.runtime.jitter(backoff)).await;
                    backoff *= 2;
                }
                result => return result,
            }
        }
    }

    async fn put_once(&self, key: &str, body: &Bytes) -> Result<(), StoreError> {
        let path = Path::from(key);
        attempt("put", key, time_for(body.len()), self.store.put(&path, body.clone().into()))
            .await?;
        count_bytes("put", key, body.len());
        Ok(())
    }

    /// Writes an object whose key is never used for other contents.
    pub async fn put(&self, key: &str, body: Bytes) -> Result<(), StoreError> {
        self.retry(|| self.put_once(key, &body)).await
    }

    /// As [`Self::put`], for a write that a client waits on.
    pub async fn put_hedged(&self, key: &str, body: Bytes) -> Result<(), StoreError> {
        self.retry(|| async {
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
        let path = Path::from(key);
        let request = || async {
            match self.store.put_opts(&path, body.clone().into(), PutMode::Create.into()).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
                result => result.map(|_| true),
            }
        };
        let is_new = self.retry(|| attempt("put", key, time_for(body.len()), request())).await?;
        count_bytes("put", key, if is_new { body.len() } else { 0 });
        Ok(is_new)
    }

    /// As [`Self::try_create`], and it reads what is in the way.
    pub async fn create(&self, key: &str, body: Bytes) -> Result<Created, StoreError> {
        if self.try_create(key, body).await? {
            return Ok(Created::New);
        }
        match self.get(key).await {
            // S3 also reports a conflict while another conditional write is still under way.
            Err(StoreError::Missing { .. }) => Err(StoreError::timed_out(key)),
            result => result.map(Created::Existing),
        }
    }

    pub async fn get(&self, key: &str) -> Result<Bytes, StoreError> {
        self.retry(|| async {
            let response = attempt("get", key, BASE_TIMEOUT, self.store.get(&key.into())).await?;
            let limit = time_for(response.meta.size as usize);
            let body =
                timeout(limit, response.bytes()).await.map_err(|_| StoreError::timed_out(key))?;
            let body = body.map_err(|error| StoreError::classify(key, &error))?;
            count_bytes("get", key, body.len());
            Ok(body)
        })
        .await
    }

    pub(crate) async fn size(&self, key: &str) -> Result<u64, StoreError> {
        let path = Path::from(key);
        Ok(self.retry(|| attempt("get", key, BASE_TIMEOUT, self.store.head(&path))).await?.size)
    }

    pub(crate) async fn get_range(
        &self,
        key: &str,
        range: Range<u64>,
    ) -> Result<Bytes, StoreError> {
        let mut body = Bytes::new();
        self.get_pieces(key, &[range], |_, bytes| body = bytes).await?;
        Ok(body)
    }

    /// Reads consecutive pieces with one GET, and delivers each as soon as it has arrived. A retry
    /// takes up where the last attempt stopped.
    pub async fn get_pieces(
        &self,
        key: &str,
        pieces: &[Range<u64>],
        deliver: impl FnMut(usize, Bytes),
    ) -> Result<(), StoreError> {
        let progress = Mutex::new((0, deliver));
        self.retry(|| async {
            let left = &pieces[progress.lock().0..];
            let (Some(first), Some(last)) = (left.first(), left.last()) else { return Ok(()) };
            let range = first.start..last.end;
            let options = GetOptions::default().with_range(Some(range.clone()));
            let response =
                attempt("get", key, BASE_TIMEOUT, self.store.get_opts(&key.into(), options))
                    .await?;
            if response.range != range {
                return Err(StoreError::damaged(key, FormatError::Truncated));
            }
            let mut body = response.into_stream();
            let mut chunk = Bytes::new();
            for piece in left {
                let size = (piece.end - piece.start) as usize;
                let mut bytes = Vec::with_capacity(size);
                while bytes.len() < size {
                    if chunk.is_empty() {
                        let next = timeout(BASE_TIMEOUT, body.next()).await.ok().flatten();
                        let next = next.ok_or_else(|| StoreError::timed_out(key))?;
                        chunk = next.map_err(|error| StoreError::classify(key, &error))?;
                    }
                    bytes.extend_from_slice(&chunk.split_to(chunk.len().min(size - bytes.len())));
                }
                count_bytes("get", key, size);
                let (delivered, deliver) = &mut *progress.lock();
                deliver(*delivered, bytes.into());
                *delivered += 1;
            }
            Ok(())
        })
        .await
    }

    /// The keys under a folder, sorted.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let path = Path::from(folder);
        let keys = || self.store.list(Some(&path)).map_ok(|object| object.location.into());
        let mut keys: Vec<String> =
            self.retry(|| attempt("list", folder, LIST_TIMEOUT, keys().try_collect())).await?;
        keys.sort();
        Ok(keys)
    }

    /// Deletes in bulk. A key that is already gone is no error.
    pub async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        for keys in keys.chunks(KEYS_PER_DELETE) {
            let request = || async {
                let paths: Vec<_> = keys.iter().map(|key| Ok(Path::from(key.as_str()))).collect();
                let mut results = self.store.delete_stream(stream::iter(paths).boxed());
                while let Some(result) = results.next().await {
                    match result {
                        Ok(_) | Err(Error::NotFound { .. }) => {}
                        Err(error) => return Err(error),
                    }
                }
                Ok(())
            };
            self.retry(|| attempt("delete", &keys[0], LIST_TIMEOUT, request())).await?;
        }
        Ok(())
    }
}
