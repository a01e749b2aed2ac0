//! A request's parameters, which come from links that people edit, and the page of a list that they choose.

use std::{collections::BTreeMap, str::FromStr};

use axum::{
    extract::{FromRequestParts, Query},
    http::{StatusCode, request::Parts},
};
use serde::Serialize;

use super::Refusal;

const PAGE_ROWS: usize = 50;
/// A list is counted this far beyond the page, so that a page costs the same however long the list is.
const COUNTED_ROWS: usize = 500;

pub struct Asked(BTreeMap<String, String>);

/// Says that a link's parameter is not what is `expected`.
pub fn malformed(key: &str, text: &str, expected: &str) -> Refusal {
    let text = format!("{text:.60}");
    (StatusCode::BAD_REQUEST, format!("The link has {key}={text:?}, but that must be {expected}."))
}

impl<S: Sync> FromRequestParts<S> for Asked {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let refusal = |_| (StatusCode::BAD_REQUEST, "The link is malformed.".to_owned());
        Query::try_from_uri(&parts.uri).map(|Query(all)| Self(all)).map_err(refusal)
    }
}

/// A page of a list.
#[derive(Serialize)]
pub struct Listed<T> {
    pub rows: Vec<T>,
    /// How many rows come before these.
    first: usize,
    page_rows: usize,
    /// The list has at least this many.
    total: usize,
    is_total_exact: bool,
}

impl<T> Listed<T> {
    /// For a list whose length is known without going through it.
    pub fn of_length(self, total: usize) -> Self {
        Self { total, is_total_exact: true, ..self }
    }

    /// The same page, with other rows in the place of its own.
    pub fn with<U>(&self, rows: impl IntoIterator<Item = U>) -> Listed<U> {
        let Self { first, page_rows, total, is_total_exact, .. } = *self;
        Listed { rows: rows.into_iter().collect(), first, page_rows, total, is_total_exact }
    }
}

impl Asked {
    /// An empty one counts as absent.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|it| !it.is_empty())
    }

    pub fn name(&self) -> &str {
        self.text("name").unwrap_or("")
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, Refusal> {
        let parse = |text: &str| text.parse().map_err(|_| malformed(key, text, "a whole number"));
        self.text(key).map(parse).transpose()
    }

    /// The test that `filter` asks for: whether a text contains it, in any case.
    pub fn filter(&self) -> impl Fn(&str) -> bool + Send + Sync + use<> {
        let wanted = self.text("filter").unwrap_or("").trim().to_lowercase();
        move |text| wanted.is_empty() || text.to_lowercase().contains(&wanted)
    }

    /// The page of `all` that begins at the row which the parameter `key` numbers.
    pub fn page<T>(
        &self,
        key: &str,
        all: impl IntoIterator<Item = T>,
    ) -> Result<Listed<T>, Refusal> {
        let first = self.number::<u32>(key)?.unwrap_or(0) as usize;
        let mut all = all.into_iter().fuse();
        let skipped = all.by_ref().take(first).count();
        let rows = Vec::from_iter(all.by_ref().take(PAGE_ROWS));
        let total = skipped + rows.len() + all.by_ref().take(COUNTED_ROWS).count();
        Ok(Listed {
            rows,
            first,
            page_rows: PAGE_ROWS,
            total,
            is_total_exact: all.next().is_none(),
        })
    }
}
