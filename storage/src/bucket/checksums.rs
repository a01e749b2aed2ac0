//! Chooses the checksum that uploads carry.
//!
//! S3 needs one under Object Lock, and over plain HTTP a CRC saves hashing each body. But a server that
//! does not know a checksum may refuse it, or ignore it in silence. So before the first upload, the store
//! is sent a body that has been garbled on the way, and the first checksum by which it notices is used.

use object_store::{Error, ObjectStoreExt, PutMode, PutOptions, path::Path};
use tokio::time::timeout;

use super::{Bucket, policy::BASE_TIMEOUT};
use crate::{Store, StoreError};

/// The codes with which servers refuse a body that does not match its checksum.
const MISMATCHES: [&str; 3] = ["BadDigest", "InvalidDigest", "XAmzContentChecksumMismatch"];

/// Asks the HTTP client to send these bytes in the place of a request's body.
#[derive(Clone)]
pub(crate) struct Garbled(pub &'static str);

impl Store {
    pub(super) fn put_options(&self, mode: PutMode) -> PutOptions {
        PutOptions { mode, attributes: self.attributes.clone(), ..Default::default() }
    }
}

impl Bucket {
    pub(super) async fn uploader(&self) -> Result<&Store, StoreError> {
        Ok(self.choice().await?.map_or(&self.shared.store, |(_, store)| store))
    }

    /// The name of the checksum that uploads carry, if the store knows any of ours.
    pub async fn checksum(&self) -> Result<Option<&'static str>, StoreError> {
        Ok(self.retry(|| self.choice()).await?.map(|(name, _)| *name))
    }

    async fn choice(&self) -> Result<Option<&(&'static str, Store)>, StoreError> {
        let clients = &self.shared.store.with_checksums;
        let choose = || async {
            for (index, (_, client)) in clients.iter().enumerate() {
                if self.notices_garbling(client).await? {
                    return Ok(Some(index));
                }
            }
            Ok(None)
        };
        Ok(self.shared.checksum.get_or_try_init(choose).await?.map(|index| &clients[index]))
    }

    async fn notices_garbling(&self, client: &Store) -> Result<bool, StoreError> {
        let key = format!("doctor/{:016x}-checksum", self.runtime.random());
        let (path, mut options) = (Path::from(&*key), client.put_options(PutMode::Overwrite));
        options.extensions.insert(Garbled("TRIAL"));
        let trial = async {
            client.objects.put_opts(&path, "trial".into(), options).await?;
            let _ = client.objects.delete(&path).await;
            Ok::<_, Error>(())
        };
        let result = timeout(BASE_TIMEOUT, trial).await.map_err(|_| StoreError::timed_out(&key))?;
        match result.map_err(|error| StoreError::classify(&key, &error)) {
            Err(error) if error.has_code(&MISMATCHES) => Ok(true),
            // A server may also answer a header that it does not know with an internal error.
            Err(error) if error.may_pass() && !error.has_code(&["InternalError"]) => Err(error),
            _ => Ok(false),
        }
    }
}
