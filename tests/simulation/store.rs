//! A simulated bucket, whose every request meets the fate that a rule gives it.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{
    memory::InMemory,
    multipart::{MultipartStore, PartId},
    path::Path,
    *,
};
use parking_lot::Mutex;
use tokio::time::sleep;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Put,
    Get,
    List,
    Delete,
}

/// Times are in milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct Fate {
    /// When the request takes effect, if it does. It does so even if its sender has died.
    pub lands: Option<u64>,
    pub replies: u64,
    /// Whether the reply is the true one, or an error.
    pub truthful: bool,
    /// Whether that error says that there is no such key.
    pub denies_key: bool,
}

impl Fate {
    pub const QUICK: Self = Self::after(20);
    pub const FAILS: Self = Self { lands: None, replies: 20, truthful: false, denies_key: false };
    pub const FALSE_404: Self = Self { denies_key: true, ..Self::FAILS };
    pub const LOSES_REPLY: Self = Self { truthful: false, ..Self::QUICK };
    pub const HANGS: Self = Self { replies: 3_600_000, ..Self::FAILS };

    pub const fn after(ms: u64) -> Self {
        Self { lands: Some(ms / 2), replies: ms, truthful: true, denies_key: false }
    }
}

type Rule = Box<dyn FnMut(Verb, &str) -> Fate + Send>;

#[derive(Clone)]
pub struct Store {
    objects: Arc<InMemory>,
    rule: Arc<Mutex<Rule>>,
    /// Every request so far.
    pub requests: Arc<Mutex<Vec<(Verb, String)>>>,
    pub deletions: Arc<AtomicU64>,
    pub l0_bytes_read: Arc<AtomicU64>,
    /// Set while it lacks something that an operator has deleted.
    pub is_tampered: Arc<AtomicBool>,
    /// The keys that it has falsely denied, which it does only once each.
    pub denied: Arc<Mutex<BTreeSet<String>>>,
    /// The keys that have been given other bytes than they had.
    pub overwritten: Arc<Mutex<Vec<String>>>,
}

impl Store {
    pub fn new() -> Self {
        let (objects, requests, deletions, overwritten, is_tampered, denied) = Default::default();
        Self {
            l0_bytes_read: Default::default(),
            is_tampered,
            denied,
            overwritten,
            objects,
            rule: Arc::new(Mutex::new(Box::new(|_, _| Fate::QUICK))),
            requests,
            deletions,
        }
    }

    pub fn set_rule(&self, rule: impl FnMut(Verb, &str) -> Fate + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    pub fn count(&self, verb: Verb, prefix: &str) -> usize {
        self.requests
            .lock()
            .iter()
            .filter(|(sent, key)| *sent == verb && key.starts_with(prefix))
            .count()
    }

    /// What is in a folder at this instant, in order of key.
    pub fn peek(&self, folder: &str) -> Vec<(String, Bytes)> {
        let read = self.objects.list(Some(&folder.into())).and_then(async |object| {
            Ok((
                object.location.to_string(),
                self.objects.get(&object.location).await?.bytes().await?,
            ))
        });
        read.try_collect().now_or_never().unwrap().unwrap()
    }

    /// As an operator would, behind the cluster's back.
    pub fn remove(&self, key: &str) {
        self.objects.delete(&key.into()).now_or_never().unwrap().unwrap();
    }

    pub fn remove_all(&self, folder: &str) {
        self.peek(folder).iter().for_each(|(key, _)| self.remove(key));
    }

    pub fn plant(&self, key: &str, bytes: Bytes) {
        self.objects.put(&key.into(), bytes.into()).now_or_never().unwrap().unwrap();
    }

    pub fn has(&self, key: &str) -> bool {
        self.objects.head(&key.into()).now_or_never().unwrap().is_ok()
    }

    async fn request<T: Send + 'static>(
        &self,
        verb: Verb,
        key: &str,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.requests.lock().push((verb, key.to_owned()));
        let fate = self.rule.lock()(verb, key);
        let landed =
            fate.lands.map(|ms| tokio::spawn(sleep(Duration::from_millis(ms)).then(|()| work)));
        sleep(Duration::from_millis(fate.replies)).await;
        match landed.filter(|_| fate.truthful) {
            Some(landed) => landed.await.unwrap(),
            None if fate.denies_key => {
                Err(Error::NotFound { path: key.into(), source: "a fault".into() })
            }
            None => Err(Error::Generic { store: "simulated", source: "a fault".into() }),
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the simulated store")
    }
}

impl fmt::Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[async_trait]
impl ObjectStore for Store {
    async fn put_opts(
        &self,
        key: &Path,
        body: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (objects, path) = (self.objects.clone(), key.clone());
        let overwritten = self.overwritten.clone();
        self.request(Verb::Put, key.as_ref(), async move {
            let read = async || objects.get(&path).await.ok()?.bytes().await.ok();
            let (before, result) = (read().await, objects.put_opts(&path, body, options).await);
            if before.is_some() && before != read().await {
                overwritten.lock().push(path.to_string());
            }
            result
        })
        .await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        let (objects, path) = (self.objects.clone(), key.clone());
        let get = async move { objects.get_opts(&path, options).await };
        let result = self.request(Verb::Get, key.as_ref(), get).await?;
        if key.as_ref().starts_with("l0") {
            self.l0_bytes_read.fetch_add(result.range.end - result.range.start, Ordering::Relaxed);
        }
        Ok(result)
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let deleted = async move {
            let (keys, objects, deletions): (Vec<_>, _, _) =
                (keys.collect().await, this.objects.clone(), this.deletions.clone());
            let delete = async move {
                deletions.fetch_add(1, Ordering::Relaxed);
                Ok(objects
                    .delete_stream(futures::stream::iter(keys).boxed())
                    .collect::<Vec<_>>()
                    .await)
            };
            this.request(Verb::Delete, "", delete).await.map(futures::stream::iter)
        };
        deleted.into_stream().try_flatten().boxed()
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, objects, folder) =
            (self.clone(), self.objects.clone(), folder.cloned().unwrap_or_default());
        let listed = async move {
            let key = folder.to_string();
            this.request(Verb::List, &key, async move { Ok(objects.list(Some(&folder))) }).await
        };
        listed.into_stream().try_flatten().boxed()
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(key, options).await
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        let (objects, folder) = (self.objects.clone(), folder.cloned().unwrap_or_default());
        let key = folder.to_string();
        self.request(
            Verb::List,
            &key,
            async move { objects.list_with_delimiter(Some(&folder)).await },
        )
        .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}

#[async_trait]
impl MultipartStore for Store {
    async fn create_multipart(&self, key: &Path) -> Result<MultipartId> {
        let (objects, path) = (self.objects.clone(), key.clone());
        self.request(Verb::Put, key.as_ref(), async move { objects.create_multipart(&path).await })
            .await
    }

    async fn put_part(
        &self,
        key: &Path,
        id: &MultipartId,
        number: usize,
        body: PutPayload,
    ) -> Result<PartId> {
        let (objects, path, id) = (self.objects.clone(), key.clone(), id.clone());
        let put = async move { objects.put_part(&path, &id, number, body).await };
        self.request(Verb::Put, key.as_ref(), put).await
    }

    async fn complete_multipart(
        &self,
        key: &Path,
        id: &MultipartId,
        parts: Vec<PartId>,
    ) -> Result<PutResult> {
        let (objects, path, id) = (self.objects.clone(), key.clone(), id.clone());
        let complete = async move { objects.complete_multipart(&path, &id, parts).await };
        self.request(Verb::Put, key.as_ref(), complete).await
    }

    async fn abort_multipart(&self, key: &Path, id: &MultipartId) -> Result<()> {
        self.objects.abort_multipart(key, id).await
    }
}
