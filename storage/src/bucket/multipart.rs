//! Uploads in parts.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use object_store::{
    MultipartId, MultipartUpload, ObjectStoreExt, PutMultipartOptions,
    multipart::{MultipartStore, PartId},
    path::Path,
};
use parking_lot::Mutex;

use super::{
    Bucket,
    policy::{BASE_TIMEOUT, BULK_TIMEOUT, count_bytes, time_for},
};
use crate::StoreError;

/// An upload in parts, which must end in [`Self::complete`] or [`Self::abort`].
pub struct Multipart {
    bucket: Bucket,
    key: String,
    upload: Upload,
    parts: usize,
    bytes: u64,
}

enum Upload {
    /// Each part has a number, under which it can be sent again.
    Numbered(Arc<Numbered>),
    /// To a folder on this machine, whose errors do not pass.
    Local(Box<dyn MultipartUpload>),
}

struct Numbered {
    client: Arc<dyn MultipartStore>,
    path: Path,
    id: MultipartId,
    sent: Mutex<BTreeMap<usize, PartId>>,
}

impl Bucket {
    /// The library cannot make its last step conditional, so the key is looked at first.
    pub async fn multipart(&self, key: &str) -> Result<Multipart, StoreError> {
        if self.exists(key).await? {
            return Err(StoreError::Taken { key: key.to_owned() });
        }
        let begin = || async {
            let (store, path) = (self.uploader().await?, Path::from(key));
            let request = async {
                let Some(client) = store.parts.clone() else {
                    return store.objects.put_multipart(&path).await.map(Upload::Local);
                };
                let options = PutMultipartOptions::from(store.attributes.clone());
                let id = client.create_multipart_opts(&path, options).await?;
                Ok(Upload::Numbered(Numbered { client, path, id, sent: Mutex::default() }.into()))
            };
            self.attempt("put", key, BASE_TIMEOUT, request).await
        };
        let upload = self.retry_write(begin).await?;
        Ok(Multipart { bucket: self.clone(), key: key.to_owned(), upload, parts: 0, bytes: 0 })
    }
}

impl Multipart {
    /// Parts take their order from these calls, and may be sent at the same time.
    pub fn part(&mut self, body: Bytes) -> BoxFuture<'static, Result<(), StoreError>> {
        let (bucket, key) = (self.bucket.clone(), self.key.clone());
        let (number, size) = (self.parts, body.len());
        (self.parts, self.bytes) = (number + 1, self.bytes + size as u64);
        match &mut self.upload {
            Upload::Local(upload) => {
                let request = upload.put_part(body.into());
                let send = async move {
                    bucket.attempt("put", &key, time_for(size), request).await?;
                    count_bytes("put", &key, size);
                    Ok(())
                };
                send.boxed()
            }
            Upload::Numbered(upload) => {
                let upload = upload.clone();
                let send = async move {
                    let Numbered { client, path, id, sent } = &*upload;
                    let request = || client.put_part(path, id, number, body.clone().into());
                    let once = || bucket.attempt("put", &key, time_for(size), request());
                    let part = bucket.retry_write(once).await?;
                    sent.lock().insert(number, part);
                    count_bytes("put", &key, size);
                    Ok(())
                };
                send.boxed()
            }
        }
    }

    /// Every part must have been sent.
    pub async fn complete(&mut self) -> Result<(), StoreError> {
        let (bucket, key, bytes) = (&self.bucket, &*self.key, self.bytes);
        let Numbered { client, path, id, sent } = match &mut self.upload {
            Upload::Numbered(upload) => &**upload,
            Upload::Local(upload) => {
                return bucket.attempt("put", key, BULK_TIMEOUT, upload.complete()).await.map(drop);
            }
        };
        let parts = Vec::from_iter(sent.lock().values().cloned());
        assert_eq!(parts.len(), self.parts, "an upload is completed without all its parts");
        let mut attempts = 0;
        let once = || {
            attempts += 1;
            let (is_repeated, request) =
                (attempts > 1, client.complete_multipart(path, id, parts.clone()));
            async move {
                // An attempt whose reply was lost has ended the upload, and another would be refused.
                if is_repeated && bucket.size_once(key).await.is_ok_and(|size| size == bytes) {
                    return Ok(());
                }
                bucket.attempt("put", key, BULK_TIMEOUT, request).await.map(drop)
            }
        };
        bucket.retry_write(once).await
    }

    pub async fn abort(self) {
        let request = async {
            match self.upload {
                Upload::Numbered(it) => it.client.abort_multipart(&it.path, &it.id).await,
                Upload::Local(mut upload) => upload.abort().await,
            }
        };
        if let Err(error) = self.bucket.attempt("delete", &self.key, BASE_TIMEOUT, request).await {
            tracing::warn!(%error, "could not abort a multipart upload");
        }
    }
}
