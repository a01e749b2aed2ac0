//! Listings, a page at a time.

use futures::TryStreamExt;
use object_store::{
    ListResult,
    list::{PaginatedListOptions, PaginatedListResult},
    path::Path,
};

use super::{Bucket, policy::BULK_TIMEOUT};
use crate::StoreError;

impl Bucket {
    /// The keys under a folder, sorted.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        Ok(self.list_sizes(folder).await?.into_iter().map(|(key, _)| key).collect())
    }

    /// As [`Self::list`], with the size of each object.
    pub async fn list_sizes(&self, folder: &str) -> Result<Vec<(String, u64)>, StoreError> {
        let sizes = |page: ListResult| {
            Vec::from_iter(page.objects.into_iter().map(|it| (it.location, it.size)))
        };
        self.list_pages(folder, false, sizes).await
    }

    /// The folders that lie directly in one, sorted.
    pub(crate) async fn list_folders(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let folders =
            |page: ListResult| Vec::from_iter(page.common_prefixes.into_iter().map(|it| (it, 0)));
        Ok(self.list_pages(folder, true, folders).await?.into_iter().map(|(key, _)| key).collect())
    }

    /// A page that fails is asked for again, and those before it are kept.
    async fn list_pages(
        &self,
        folder: &str,
        is_shallow: bool,
        entries: impl Fn(ListResult) -> Vec<(Path, u64)>,
    ) -> Result<Vec<(String, u64)>, StoreError> {
        let prefix = self.shared.store.pages.as_ref().map(|it| it.1.clone()).unwrap_or_default();
        let (mut listed, mut token) = (Vec::new(), None);
        loop {
            let request = || self.page(folder, is_shallow, token.clone());
            let page = self.retry(|| self.attempt("list", folder, BULK_TIMEOUT, request())).await?;
            listed.extend(entries(page.result).into_iter().filter_map(|(path, size)| {
                Some((Path::from_iter(path.prefix_match(&prefix)?).into(), size))
            }));
            token = page.page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                listed.sort();
                listed.dedup();
                return Ok(listed);
            }
        }
    }

    async fn page(
        &self,
        folder: &str,
        is_shallow: bool,
        page_token: Option<String>,
    ) -> object_store::Result<PaginatedListResult> {
        let (store, folder) = (&self.shared.store, Path::from(folder));
        let result = match &store.pages {
            Some((client, prefix)) => {
                let whole = Path::from_iter(prefix.parts().chain(folder.parts()));
                let whole = (whole != Path::default()).then(|| format!("{whole}/"));
                let delimiter = is_shallow.then_some("/".into());
                let options = PaginatedListOptions { delimiter, page_token, ..Default::default() };
                return client.list_paginated(whole.as_deref(), options).await;
            }
            None if is_shallow => store.objects.list_with_delimiter(Some(&folder)).await?,
            None => ListResult {
                objects: store.objects.list(Some(&folder)).try_collect().await?,
                common_prefixes: Vec::new(),
                extensions: Default::default(),
            },
        };
        Ok(PaginatedListResult { result, page_token: None })
    }
}
