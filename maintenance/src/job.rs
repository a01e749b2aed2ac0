//! The one way for new files to get into the metastore. A task plans a job. The job registers its files,
//! builds and uploads each a part at a time, and ends in one command that makes them live. After any
//! error it abandons them, and a crash between any two steps is harmless.

use std::{sync::Arc, time::Duration};

use alluvion_cluster::{Controller, MetastoreClient};
use alluvion_metadata::metastore::{Command, Metastore, fragments::Change};
use alluvion_protocol::Shard;
use alluvion_replication::{CallError, Replicated, Returns};
use alluvion_runtime::{Pool, Reservation, Runtime};
use alluvion_storage::{Bucket, Multipart, StoreError, l0::WriterId, l1::L1Id};
use bytes::Bytes;
use futures::future::{OptionFuture, join_all};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::sleep;

/// The names of the points in a kind of job at which a test may crash the broker.
#[derive(Clone, Copy)]
pub struct Steps {
    pub registered: &'static str,
    pub uploaded: &'static str,
    pub committed: &'static str,
}

/// A file's bytes, built as they are needed.
pub trait Body: Sized + Send {
    type Error: From<StoreError> + Send;

    /// The next `size` bytes, or the rest if that is less.
    fn next_part(
        self,
        size: usize,
    ) -> impl Future<Output = Result<(Self, Bytes), Self::Error>> + Send;
    fn is_done(&self) -> bool;
}

#[derive(Clone)]
pub struct Jobs {
    pub runtime: Runtime,
    pub controller: Arc<Controller>,
    pub metastore: MetastoreClient,
    pub bucket: Arc<Bucket>,
    pub uploads: Pool,
    pub writer_id: WriterId,
}

impl Jobs {
    pub fn begin(&self, shard: Shard, steps: Steps) -> Job {
        Job { jobs: self.clone(), shard, steps, registered: Vec::new(), more_memory: None }
    }

    /// Uploads `body`, with a single PUT if it fits one part. Each part holds `memory_bytes` while it is
    /// built and sent, of the usual pool or of `more_memory`. The outer error is the store's.
    pub async fn upload<B: Body>(
        &self,
        key: &str,
        mut body: B,
        part_bytes: usize,
        memory_bytes: usize,
        more_memory: Option<&Pool>,
    ) -> Result<Result<B, B::Error>, StoreError> {
        let (mut multipart, mut sent) = (None, Vec::new());
        let upload = async {
            while !body.is_done() {
                let memory = self.reserve(memory_bytes, more_memory).await;
                let part;
                (body, part) = match body.next_part(part_bytes).await {
                    Ok(next) => next,
                    Err(error) => return Ok(Err(error)),
                };
                let parts = match &mut multipart {
                    None if body.is_done() => {
                        return self.bucket.put(key, part).await.map(|()| Ok(body));
                    }
                    None => multipart.insert(self.bucket.multipart(key).await?),
                    Some(parts) => parts,
                };
                let send = parts.part(part);
                sent.push(self.runtime.start(async move { (send.await, memory).0 }));
            }
            join_all(sent).await.into_iter().collect::<Result<(), _>>()?;
            OptionFuture::from(multipart.as_mut().map(Multipart::complete)).await.transpose()?;
            Ok(Ok(body))
        };
        let result = upload.await;
        if let Some(parts) = multipart.filter(|_| !matches!(result, Ok(Ok(_)))) {
            parts.abort().await
        }
        result
    }

    async fn reserve(&self, bytes: usize, more: Option<&Pool>) -> Reservation {
        let more = more.filter(|pool| pool.capacity_bytes() >= bytes);
        tokio::select! {
            biased;
            memory = self.uploads.reserve(bytes) => memory,
            Some(memory) = OptionFuture::from(more.map(|pool| pool.reserve(bytes))) => memory,
        }
    }

    /// Abandons the files that earlier runs of this broker registered.
    pub async fn abandon_earlier(&self) -> Result<(), CallError> {
        for shard in self.metastore.shards() {
            shard.propose(&Command::Restarted { writer: self.writer_id }).await?;
        }
        Ok(())
    }
}

pub struct Job {
    pub(crate) jobs: Jobs,
    shard: Shard,
    steps: Steps,
    registered: Vec<L1Id>,
    /// Its uploads may take from this, as well as from the usual pool.
    pub more_memory: Option<Pool>,
}

impl Job {
    fn metastore(&self) -> Replicated<Metastore> {
        self.jobs.metastore.shard(self.shard)
    }

    /// Names `count` L1 files.
    pub async fn register(&mut self, count: u32) -> Result<Vec<L1Id>, CallError> {
        let (incarnation, writer) = (self.jobs.controller.image().incarnation, self.jobs.writer_id);
        let register = |returns| Command::Register { incarnation, writer, count, returns };
        let files = self.metastore().propose_for(register).await?;
        self.note_registered(&files);
        Ok(files)
    }

    /// Names a search fragment.
    pub async fn register_fragment(&mut self) -> Result<L1Id, CallError> {
        let (incarnation, writer) = (self.jobs.controller.image().incarnation, self.jobs.writer_id);
        let register =
            |returns| Command::Fragments(Change::Register { incarnation, writer, returns });
        let file = self.metastore().propose_for(register).await?;
        self.note_registered(&[file]);
        Ok(file)
    }

    fn note_registered(&mut self, files: &[L1Id]) {
        self.registered.extend(files);
        self.jobs.runtime.step(self.steps.registered);
    }

    /// Gives a file that is registered a job of its own, so that it is committed by itself.
    pub fn split_off(&mut self) -> Option<(Self, L1Id)> {
        let file = *self.registered.first()?;
        let registered = self.registered.drain(..1).collect();
        Some((Self { registered, ..self.jobs.begin(self.shard, self.steps) }, file))
    }

    /// As [`Jobs::upload`].
    pub async fn upload<B: Body>(
        &self,
        file: L1Id,
        body: B,
        part_bytes: usize,
        memory_bytes: usize,
    ) -> Result<B, B::Error> {
        let (key, more) = (file.to_string(), self.more_memory.as_ref());
        let uploaded = self.jobs.upload(&key, body, part_bytes, memory_bytes, more).await;
        let body = self.keep_if_taken(file, uploaded).await??;
        self.jobs.runtime.step(self.steps.uploaded);
        Ok(body)
    }

    /// If an object was in the way of an upload, the metastore is told to keep that object. It would
    /// otherwise be deleted as the remains of the upload.
    async fn keep_if_taken<T>(
        &self,
        file: L1Id,
        result: Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let Err(error @ StoreError::Taken { .. }) = result else { return result };
        let why = format!("{error}, so a data directory may have been put back from an old copy");
        if !self.jobs.controller.is_at_version_2() {
            self.jobs.runtime.fail(format!("{why}; stop every broker, and use --restore"));
            return std::future::pending().await;
        }
        tracing::error!("{why}; the object is kept");
        while self.metastore().propose(&Command::Keep(file)).await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
        Err(error)
    }

    /// Ends the job with the command that it has built, or abandons its files if it has failed.
    pub async fn commit<T, E>(
        self,
        built: Result<impl FnOnce(Returns<T>) -> Command, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<CallError>,
    {
        let metastore = self.metastore();
        let result = async { Ok(metastore.propose_for(built?).await?) }.await;
        if result.is_ok() {
            self.jobs.runtime.step(self.steps.committed);
        } else if !self.registered.is_empty() {
            // If this fails too, the registrations expire.
            let _ = metastore.propose(&Command::Abandon { files: self.registered }).await;
        }
        result
    }
}
