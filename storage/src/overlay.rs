//! A store that reads another and never changes it. What is written goes to a local folder, and what
//! is deleted is only forgotten.

use std::{collections::BTreeMap, fmt, io, sync::Arc};

use alluvion_runtime::Runtime;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result, local::LocalFileSystem, path::Path,
};
use parking_lot::Mutex;

use crate::{Bucket, Store, StoreError};

const CHECKPOINTS: &str = "meta";
const L0: &str = "l0";
const GETS_AT_ONCE: usize = 16;
const MOST_LISTINGS: u32 = 10;

#[derive(Debug, Clone)]
struct Overlay {
    /// It is only ever sent GETs.
    original: Arc<dyn ObjectStore>,
    /// The original's objects that have not been deleted or replaced here, with their sizes.
    inherited: Arc<Mutex<BTreeMap<Path, u64>>>,
    own: Arc<LocalFileSystem>,
}

/// It has the objects that `original` lists now. `folder` must exist, and be empty.
pub async fn overlay(
    original: Store,
    folder: &std::path::Path,
    runtime: &Runtime,
) -> io::Result<Store> {
    let bucket = Bucket::new(original.clone(), runtime.clone()).patient();
    let own = LocalFileSystem::new_with_prefix(folder)?.with_automatic_cleanup(true);
    // They are read before the rest is listed, so that none of them names a file that is not.
    for (key, body) in checkpoints(&bucket).await.map_err(io::Error::other)? {
        own.put(&Path::parse(key).map_err(io::Error::other)?, body.into()).await?;
    }
    // A running cluster keeps collecting L0. What it has collected is in L1, which is listed afterwards.
    let copy = async |key: String| match bucket.get(&key).await {
        Ok(body) => {
            own.put(&Path::parse(key).map_err(io::Error::other)?, body.into()).await?;
            Ok(())
        }
        Err(StoreError::Missing { .. }) => Ok(()),
        Err(error) => Err(io::Error::other(error)),
    };
    let copies = stream::iter(bucket.list(L0).await.map_err(io::Error::other)?).map(copy);
    copies.buffer_unordered(GETS_AT_ONCE).try_collect::<()>().await?;
    let listed = bucket.list_sizes("").await.map_err(io::Error::other)?.into_iter();
    let inherited = listed
        .filter_map(|(key, size)| Some((Path::parse(key).ok()?, size)))
        .filter(|(key, _)| ![CHECKPOINTS, L0].iter().any(|it| key.prefix_matches(&(*it).into())));
    Ok(Store::plain(Overlay {
        original: original.objects,
        inherited: Arc::new(Mutex::new(inherited.collect())),
        own: Arc::new(own),
    }))
}

/// All that one listing shows. A running cluster keeps deleting its old checkpoints, so that may take several.
async fn checkpoints(bucket: &Bucket) -> Result<Vec<(String, Bytes)>, StoreError> {
    let mut listings = 0;
    loop {
        listings += 1;
        let get = async |key: String| bucket.get(&key).await.map(|body| (key, body));
        let bodies = stream::iter(bucket.list(CHECKPOINTS).await?).map(get);
        match bodies.buffered(GETS_AT_ONCE).try_collect().await {
            Err(StoreError::Missing { .. }) if listings < MOST_LISTINGS => {}
            read => return read,
        }
    }
}

impl Overlay {
    fn inherits(&self, key: &Path) -> bool {
        self.inherited.lock().contains_key(key)
    }

    fn inherited_in(&self, folder: &Path) -> Vec<ObjectMeta> {
        let inherited = self.inherited.lock();
        let near = inherited.range(folder.clone()..);
        let near = near.take_while(|(key, _)| key.as_ref().starts_with(folder.as_ref()));
        let meta = |(key, size): (&Path, &u64)| {
            let (last_modified, e_tag, version) = Default::default();
            ObjectMeta { location: key.clone(), size: *size, last_modified, e_tag, version }
        };
        near.filter(|(key, _)| key.prefix_matches(folder)).map(meta).collect()
    }
}

impl fmt::Display for Overlay {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} over {}", self.own, self.original)
    }
}

#[async_trait]
impl ObjectStore for Overlay {
    async fn put_opts(&self, key: &Path, body: PutPayload, how: PutOptions) -> Result<PutResult> {
        if how.mode == PutMode::Create && self.inherits(key) {
            return Err(Error::AlreadyExists { path: key.to_string(), source: "it exists".into() });
        }
        let written = self.own.put_opts(key, body, how).await?;
        self.inherited.lock().remove(key);
        Ok(written)
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.own.put_multipart_opts(key, how).await
    }

    async fn get_opts(&self, key: &Path, how: GetOptions) -> Result<GetResult> {
        match self.inherits(key) {
            true => self.original.get_opts(key, how).await,
            false => self.own.get_opts(key, how).await,
        }
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |key: Path| {
            let (was_inherited, own) = (this.inherited.lock().remove(&key), this.own.clone());
            async move {
                match was_inherited {
                    Some(_) => Ok(key),
                    None => own.delete(&key).await.map(|()| key),
                }
            }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let inherited = self.inherited_in(&folder.cloned().unwrap_or_default());
        stream::iter(inherited).map(Ok).chain(self.own.list(folder)).boxed()
    }

    async fn list_with_delimiter(&self, folder: Option<&Path>) -> Result<ListResult> {
        let mut listed = self.own.list_with_delimiter(folder).await?;
        let folder = folder.cloned().unwrap_or_default();
        for object in self.inherited_in(&folder) {
            let child = Path::from_iter(object.location.parts().take(folder.parts().count() + 1));
            match child == object.location {
                true => listed.objects.push(object),
                false => listed.common_prefixes.push(child),
            }
        }
        listed.common_prefixes.sort();
        listed.common_prefixes.dedup();
        Ok(listed)
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(Error::NotSupported { source: "a broker copies no objects".into() })
    }
}
