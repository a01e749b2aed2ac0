//! S3's API, and GCS's XML API, which differs from it in a few headers and has no bulk delete.

use base64::{Engine, prelude::BASE64_STANDARD};
use crc_fast::CrcAlgorithm::Crc64Nvme;
use ring::digest::{SHA256, digest};

use super::{Cloud, Reply, Request, State, batch, elements};

impl State {
    pub(super) fn answer_in_xml(&mut self, cloud: Cloud, request: &Request) -> Reply {
        let (key, upload) = (request.key().to_owned(), request.query.get("uploadId"));
        let is_conditional = match cloud {
            Cloud::Gcs => request.header("x-goog-if-generation-match") == Some("0"),
            _ => request.header("if-none-match") == Some("*"),
        };
        if let Some(refusal) = self.check_body(request).filter(|_| request.method == "PUT") {
            return refusal;
        }
        match (&*request.method, upload) {
            ("GET", _) if request.asks("lifecycle") => {
                Reply::error(404, "NoSuchLifecycleConfiguration", "")
            }
            ("GET", _) if request.asks("list-type") => self.list_in_xml(request),
            ("GET", _) => self.get(request, "NoSuchKey"),
            ("PUT", Some(upload)) => {
                self.parts.insert(
                    (upload.clone(), request.query["partNumber"].clone()),
                    request.body.clone(),
                );
                Reply::new(200, "")
            }
            ("PUT", _) if is_conditional && self.objects.contains_key(&key) => Reply::error(
                412,
                "PreconditionFailed",
                "At least one of the preconditions did not hold.",
            ),
            ("PUT", _) => {
                self.objects.insert(key, request.body.clone());
                Reply::new(200, "")
            }
            ("POST", _) if request.asks("uploads") => Reply::new(
                200,
                format!(
                    "<InitiateMultipartUploadResult><UploadId>{key}</UploadId></InitiateMultipartUploadResult>"
                ),
            ),
            ("POST", Some(upload)) => match self.join(upload, request, "PartNumber") {
                Some(whole) => {
                    self.objects.insert(key, whole);
                    Reply::new(
                        200,
                        "<CompleteMultipartUploadResult><ETag>tag</ETag></CompleteMultipartUploadResult>",
                    )
                }
                None => Reply::error(404, "NoSuchUpload", "The upload does not exist."),
            },
            ("POST", _) if cloud == Cloud::S3 && request.asks("delete") => {
                self.delete_in_xml(request)
            }
            ("POST", _) if cloud == Cloud::Gcs && request.path == "/batch/storage/v1" => {
                batch::answer(request, 200, |path| {
                    match self.objects.remove(path.split_once("/o/").unwrap().1) {
                        Some(_) => ("204 No Content", ""),
                        None => (
                            "404 Not Found",
                            r#"{"error":{"code":404,"message":"No such object"}}"#,
                        ),
                    }
                })
            }
            ("DELETE", _) => {
                self.objects.retain(|other, _| *other != key || upload.is_some());
                Reply::new(204, "")
            }
            _ => Reply::error(501, "NotImplemented", "The mock lacks this request."),
        }
    }

    fn check_body(&self, request: &Request) -> Option<Reply> {
        let (name, given) = request
            .headers
            .iter()
            .find(|(name, _)| name.as_str().starts_with("x-amz-checksum-"))?;
        let digest = match name.as_str() {
            name if !self.checksums.contains(&name) => {
                return Some(Reply::error(400, "InvalidArgument", "Unsupported header."));
            }
            "x-amz-checksum-sha256" => digest(&SHA256, &request.body).as_ref().to_vec(),
            _ => crc_fast::checksum(Crc64Nvme, &request.body).to_be_bytes().to_vec(),
        };
        (*given != BASE64_STANDARD.encode(digest))
            .then(|| Reply::error(400, "BadDigest", "The checksum did not match."))
    }

    fn list_in_xml(&self, request: &Request) -> Reply {
        let (page, next) = self.list(request, "continuation-token");
        let (keys, folders): (Vec<_>, Vec<_>) =
            page.into_iter().partition(|(_, size)| size.is_some());
        let entries = String::from_iter(keys.into_iter().chain(folders).map(|(key, size)| match size {
            Some(size) => format!("<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2027-01-01T00:00:00Z</LastModified></Contents>"),
            None => format!("<CommonPrefixes><Prefix>{key}</Prefix></CommonPrefixes>"),
        }));
        let next = String::from_iter(
            next.map(|it| format!("<NextContinuationToken>{it}</NextContinuationToken>")),
        );
        Reply::new(200, format!("<ListBucketResult>{entries}{next}</ListBucketResult>"))
    }

    /// The request succeeds even if some of its keys do not.
    fn delete_in_xml(&mut self, request: &Request) -> Reply {
        let answers = elements(request.text(), "Key").map(|key| match self.undeletable.contains(key) {
            true => format!("<Error><Key>{key}</Key><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"),
            false => {
                self.objects.remove(key);
                format!("<Deleted><Key>{key}</Key></Deleted>")
            }
        });
        Reply::new(200, format!("<DeleteResult>{}</DeleteResult>", String::from_iter(answers)))
    }
}
