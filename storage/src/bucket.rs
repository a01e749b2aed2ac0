//! Requests to the store, each timed, retried and counted.

mod brake;
mod checksums;
mod deleting;
mod listing;
mod multipart;
mod policy;
mod streamed;

use std::{collections::BTreeMap, ops::Range, pin::pin, sync::Arc};

use alluvion_protocol::envelope::FormatError;
use alluvion_runtime::Runtime;
use bytes::{Buf, Bytes};
use futures::future;
use metrics::counter;
use object_store::{Error, GetOptions, ObjectStoreExt, PutMode};
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use crate::{Store, StoreError, hedge::Hedger};
use brake::Brake;
use policy::{BASE_TIMEOUT, Temper, count_bytes, time_for};

pub(crate) use checksums::Garbled;
pub use multipart::Multipart;
pub use streamed::Streamed;

/// So much of an object's end is read in the hope that it has the whole footer.
const FOOTER_GUESS_BYTES: u64 = 16 << 10;

#[derive(Clone)]
pub struct Bucket {
    shared: Arc<Shared>,
    runtime: Runtime,
    temper: Temper,
}

/// What a bucket's brief and patient handles have in common.
struct Shared {
    store: Store,
    /// Which of the store's clients with a checksum makes the uploads, once that is known.
    checksum: OnceCell<Option<usize>>,
    /// By operation and tier.
    brakes: Mutex<BTreeMap<(&'static str, &'static str), Brake>>,
    hedger: Mutex<Hedger>,
    failed_write: Mutex<Option<(StoreError, Instant)>>,
}

pub enum Created {
    New,
    /// The key was taken, perhaps by an attempt of ours whose reply was lost.
    Existing(Bytes),
}

impl Bucket {
    /// Its requests are retried briefly, as suits those that a client waits for.
    pub fn new(store: Store, runtime: Runtime) -> Self {
        let (checksum, brakes, failed_write) = Default::default();
        let hedger = Mutex::new(Hedger::new());
        let shared = Arc::new(Shared { store, checksum, brakes, hedger, failed_write });
        Self { shared, runtime, temper: Temper::Brief }
    }

    /// The same bucket for background work, whose requests outlast a short outage.
    pub fn patient(&self) -> Arc<Self> {
        Arc::new(Self { temper: Temper::Patient, ..self.clone() })
    }

    /// Returns whether it wrote the object, which only [`PutMode::Create`] may leave undone.
    async fn send(&self, key: &str, body: &Bytes, mode: PutMode) -> Result<bool, StoreError> {
        let (store, is_conditional) = (self.uploader().await?, mode == PutMode::Create);
        let request = async {
            match store
                .objects
                .put_opts(&key.into(), body.clone().into(), store.put_options(mode))
                .await
            {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) if is_conditional => {
                    Ok(false)
                }
                result => result.map(|_| true),
            }
        };
        let is_written = self.attempt("put", key, time_for(body.len()), request).await?;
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
            let delay = self.shared.hedger.lock().delay(body.len());
            let mut first = pin!(self.put_once(key, &body));
            match timeout(delay, &mut first).await {
                Ok(result) => result?,
                Err(_) if self.shared.hedger.lock().try_spend() => {
                    counter!("alluvion_store_hedges_total").increment(1);
                    future::select_ok([first, pin!(self.put_once(key, &body))]).await?;
                }
                Err(_) => first.await?,
            }
            self.shared.hedger.lock().record(body.len(), started.elapsed());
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
        let (store, path) = (&self.shared.store.objects, key.into());
        let response = self.attempt("get", key, BASE_TIMEOUT, store.get(&path)).await?;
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
        let request = self.shared.store.objects.get_opts(&path, options);
        Ok(self.attempt("get", key, BASE_TIMEOUT, request).await?.meta.size)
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

    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes, StoreError> {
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
}
