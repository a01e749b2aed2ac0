//! Bulk deletes.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use object_store::path::Path;

use super::{Bucket, policy::BULK_TIMEOUT};
use crate::StoreError;

const KEYS_PER_DELETE: usize = 1000;

fn parent(key: &str) -> Option<&str> {
    key.rsplit_once('/').map(|(folder, _)| folder)
}

impl Bucket {
    /// A key that is already gone is no error. One that the store will not delete keeps no other there.
    pub async fn delete(&self, keys: &[String]) -> Result<(), StoreError> {
        let (keys, mut refusal) = (Vec::from_iter(keys.iter().map(String::as_str)), Ok(()));
        for keys in keys.chunks(KEYS_PER_DELETE) {
            let folder = parent(keys[0]).unwrap_or(keys[0]);
            let request = || self.attempt("delete", folder, BULK_TIMEOUT, self.delete_once(keys));
            match self.retry(request).await {
                Err(error @ StoreError::Refused { .. }) => refusal = refusal.and(Err(error)),
                result => result?,
            }
            if self.shared.store.keeps_folders {
                self.delete_empty_folders(keys).await;
            }
        }
        refusal
    }

    /// The request has an answer for each key. Its error is the first of theirs.
    async fn delete_once(&self, keys: &[&str]) -> object_store::Result<()> {
        let paths = Vec::from_iter(keys.iter().map(|key| Ok(Path::from(*key))));
        let answers = self.shared.store.objects.delete_stream(stream::iter(paths).boxed());
        let mut errors = answers.collect::<Vec<_>>().await.into_iter().filter_map(Result::err);
        errors.find(|error| !StoreError::classify("", error).is_loss()).map_or(Ok(()), Err)
    }

    /// With a hierarchical namespace, Azure deletes a folder as it does a blob, but only an empty one. So
    /// errors are expected here: the folder has objects, or the account has no folders.
    async fn delete_empty_folders(&self, keys: &[&str]) {
        let mut level = keys.to_vec();
        loop {
            let folders = level.iter().filter_map(|key| parent(key)).filter(|it| it.contains('/'));
            level = BTreeSet::from_iter(folders).into_iter().collect();
            let Some(first) = level.first() else { return };
            let request = async {
                let _ = self.delete_once(&level).await;
                Ok(())
            };
            let _ = self.attempt("delete", first, BULK_TIMEOUT, request).await;
        }
    }
}
