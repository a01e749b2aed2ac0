//! Uploads in parts.

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt, path::Path};

use super::{BASE_TIMEOUT, Bucket, LIST_TIMEOUT, attempt, count_bytes, time_for};
use crate::StoreError;

impl Bucket {
    /// The library cannot make its last step conditional, so the key is looked at first.
    pub async fn multipart(&self, key: &str) -> Result<Multipart, StoreError> {
        if self.exists(key).await? {
            return Err(StoreError::Taken { key: key.to_owned() });
        }
        let path = Path::from(key);
        let begin = || attempt("put", key, BASE_TIMEOUT, self.uploader().put_multipart(&path));
        Ok(Multipart { upload: self.retry(begin).await?, key: key.to_owned() })
    }
}

/// An upload in parts, which must end in [`Self::complete`] or [`Self::abort`].
pub struct Multipart {
    upload: Box<dyn MultipartUpload>,
    key: String,
}

impl Multipart {
    /// Parts take their order from these calls, and may be sent at the same time.
    pub fn part(&mut self, body: Bytes) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let (key, size) = (self.key.clone(), body.len());
        let request = self.upload.put_part(body.into());
        async move {
            attempt("put", &key, time_for(size), request).await?;
            count_bytes("put", &key, size);
            Ok(())
        }
    }

    pub async fn complete(&mut self) -> Result<(), StoreError> {
        attempt("put", &self.key, LIST_TIMEOUT, self.upload.complete()).await.map(drop)
    }

    pub async fn abort(mut self) {
        if let Err(error) = attempt("delete", &self.key, BASE_TIMEOUT, self.upload.abort()).await {
            tracing::warn!(%error, "could not abort a multipart upload");
        }
    }
}
