//! Azure's Blob API on an account with a hierarchical namespace. A write makes the folders of its path, and a
//! folder goes only by a delete of its own, once it is empty.

use super::{BUCKET, DATE, Reply, Request, State, batch};

impl State {
    pub(super) fn answer_as_azure(&mut self, request: &Request) -> Reply {
        let key = request.key().to_owned();
        let whole = match (&*request.method, request.query.get("comp").map(String::as_str)) {
            ("GET", Some("list")) => return self.list_as_azure(request),
            ("GET", None) => return self.get(request, "BlobNotFound"),
            ("POST", Some("batch")) => {
                return batch::answer(request, 202, |path| {
                    self.delete_as_azure(&path[BUCKET.len() + 2..])
                });
            }
            ("PUT", Some("block")) => {
                self.parts.insert((key, request.query["blockid"].clone()), request.body.clone());
                return Reply::new(201, "");
            }
            ("PUT", Some("blocklist")) => self.join(&key, request, "Uncommitted").unwrap(),
            ("PUT", None)
                if request.header("if-none-match").is_some() && self.objects.contains_key(&key) =>
            {
                return Reply::error(
                    409,
                    "BlobAlreadyExists",
                    "The specified blob already exists.",
                );
            }
            ("PUT", None) => request.body.clone(),
            _ => return Reply::error(400, "UnsupportedHttpVerb", "The mock lacks this request."),
        };
        self.folders.extend(key.match_indices('/').map(|(at, _)| key[..at].to_owned()));
        self.objects.insert(key, whole);
        Reply::new(201, "")
    }

    fn delete_as_azure(&mut self, key: &str) -> (&'static str, &'static str) {
        if self.objects.keys().chain(&self.folders).any(|it| it.starts_with(&format!("{key}/"))) {
            ("409 This operation is not permitted on a non-empty directory.", "")
        } else if self.objects.remove(key).is_some() || self.folders.remove(key) {
            ("202 Accepted", "")
        } else {
            ("404 The specified blob does not exist.", "")
        }
    }

    fn list_as_azure(&self, request: &Request) -> Reply {
        let (mut page, next) = self.list(request, "marker");
        page.sort_by_key(|(_, size)| size.is_some());
        let blob = |name: &str, size: usize, kind| {
            format!(
                "<Blob><Name>{name}</Name><Properties><Last-Modified>{DATE}</Last-Modified><Content-Length>{size}</Content-Length>\
                 <Content-Type>application/octet-stream</Content-Type><ResourceType>{kind}</ResourceType></Properties></Blob>"
            )
        };
        let entries = String::from_iter(page.into_iter().map(|(key, size)| match size {
            Some(size) => blob(&key, size, "file"),
            None if request.asks("delimiter") => {
                format!("<BlobPrefix><Name>{key}</Name></BlobPrefix>")
            }
            None => blob(key.trim_end_matches('/'), 0, "directory"),
        }));
        let next = next.unwrap_or_default();
        Reply::new(
            200,
            format!(
                "<EnumerationResults><Blobs>{entries}</Blobs><NextMarker>{next}</NextMarker></EnumerationResults>"
            ),
        )
    }
}
