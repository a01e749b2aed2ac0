//! A client of an object store, and what it can do beyond single requests.

use std::sync::Arc;

use object_store::{
    Attributes, ObjectStore, list::PaginatedListStore, multipart::MultipartStore, path::Path,
    prefix::PrefixStore,
};

#[derive(Clone)]
pub struct Store {
    pub(crate) objects: Arc<dyn ObjectStore>,
    /// Set if a part of an upload can be sent again.
    pub(crate) parts: Option<Arc<dyn MultipartStore>>,
    /// Set if a listing comes in pages: a client of the whole bucket, and our prefix in it.
    pub(crate) pages: Option<(Arc<dyn PaginatedListStore>, Path)>,
    /// Other clients of the same store that each send a kind of checksum, the cheapest first.
    pub(crate) with_checksums: Vec<(&'static str, Store)>,
    /// What every upload asks for, such as a storage class.
    pub(crate) attributes: Attributes,
    /// Whether a folder may outlast its last object.
    pub(crate) keeps_folders: bool,
}

impl Store {
    pub fn plain(objects: impl ObjectStore) -> Self {
        let (parts, pages, with_checksums, attributes) = Default::default();
        let objects = Arc::new(objects);
        Self { objects, parts, pages, with_checksums, attributes, keeps_folders: false }
    }

    pub fn with_parts(client: impl ObjectStore + MultipartStore + Clone) -> Self {
        Self { parts: Some(Arc::new(client.clone())), ..Self::plain(client) }
    }

    pub(crate) fn in_cloud(
        client: impl ObjectStore + MultipartStore + PaginatedListStore + Clone,
        prefix: &Path,
    ) -> Self {
        let pages = Some((Arc::new(client.clone()) as _, prefix.clone()));
        Self { pages, ..Self::with_parts(PrefixStore::new(client, prefix.clone())) }
    }
}
