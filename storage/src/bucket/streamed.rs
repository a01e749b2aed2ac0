//! One GET that is read at its reader's pace.

use std::{
    fs::File,
    ops::{Deref, Range},
    os::unix::fs::FileExt,
    sync::Arc,
};

use alluvion_protocol::envelope::FormatError;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use object_store::{GetOptions, GetResult, GetResultPayload};
use tokio::time::timeout;

use super::{
    Bucket,
    policy::{BASE_TIMEOUT, count_bytes},
};
use crate::StoreError;

/// A server may drop a body that waits long to be read.
const MAX_BREAKS: u32 = 3;
const FILE_PIECE_BYTES: usize = 512 << 10;

type Body = BoxStream<'static, object_store::Result<Bytes>>;

pub struct Streamed<B = Arc<Bucket>> {
    bucket: B,
    key: String,
    /// What has yet to be returned. It begins with `chunk`.
    left: Range<u64>,
    chunk: Bytes,
    body: Option<Body>,
}

impl Bucket {
    async fn open(&self, key: &str, range: Range<u64>) -> Result<Body, StoreError> {
        let (path, options) = (key.into(), GetOptions::default().with_range(Some(range.clone())));
        let request = || self.shared.store.objects.get_opts(&path, options.clone());
        let get = || self.attempt("get", key, BASE_TIMEOUT, request());
        match self.retry(get).await? {
            response if response.range != range => {
                Err(StoreError::damaged(key, FormatError::Truncated))
            }
            GetResult { payload: GetResultPayload::File(file, _), .. } => {
                Ok(self.read_file(file, range))
            }
            response => Ok(response.into_stream()),
        }
    }

    /// The store library would hand each 8 KiB of a local file to another thread.
    fn read_file(&self, file: File, range: Range<u64>) -> Body {
        let (file, runtime) = (Arc::new(file), self.runtime.clone());
        let read = move |start: u64| {
            let (file, runtime) = (file.clone(), runtime.clone());
            let piece = move || {
                let mut bytes = vec![0; FILE_PIECE_BYTES.min((range.end - start) as usize)];
                file.read_exact_at(&mut bytes, start).map(|()| bytes.into())
            };
            async move {
                let piece = runtime.blocking(piece).await;
                piece.map_err(|error| object_store::Error::Generic {
                    store: "folder",
                    source: error.into(),
                })
            }
        };
        stream::iter((range.start..range.end).step_by(FILE_PIECE_BYTES)).then(read).boxed()
    }
}

impl<B: Deref<Target = Bucket>> Streamed<B> {
    /// The request is made by the first read.
    pub fn new(bucket: B, key: String, range: Range<u64>) -> Self {
        Self { bucket, key, left: range, chunk: Bytes::new(), body: None }
    }

    /// The next `size` bytes. If the body breaks off, another GET takes up from there.
    pub async fn read(&mut self, size: usize) -> Result<Bytes, StoreError> {
        let (mut bytes, mut breaks) = (Vec::with_capacity(size), 0);
        while bytes.len() < size {
            if self.chunk.is_empty() {
                let mut body = match self.body.take() {
                    Some(body) => body,
                    None => self.bucket.open(&self.key, self.left.clone()).await?,
                };
                match timeout(BASE_TIMEOUT, body.next()).await {
                    Ok(Some(Ok(chunk))) => (self.chunk, self.body) = (chunk, Some(body)),
                    _ if breaks < MAX_BREAKS => breaks += 1,
                    Ok(Some(Err(error))) => return Err(StoreError::classify(&self.key, &error)),
                    _ => return Err(StoreError::timed_out(&self.key)),
                }
            }
            let taken = self.chunk.split_to(self.chunk.len().min(size - bytes.len()));
            self.left.start += taken.len() as u64;
            bytes.extend_from_slice(&taken);
        }
        count_bytes("get", &self.key, size);
        Ok(bytes.into())
    }
}
