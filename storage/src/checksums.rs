//! Over plain HTTP, each upload is hashed with SHA-256 so that the store can check it. A CRC does that for a
//! twentieth of the CPU, but a store that does not know it may ignore it in silence. So the store is tried.

use std::{io, sync::Arc, time::Duration};

use object_store::{
    ObjectStore, ObjectStoreExt,
    path::Path,
    prefix::PrefixStore,
    signer::{SignedUrlOptions, Signer},
};
use reqwest::{
    Method,
    header::{HeaderName, HeaderValue},
};

use crate::Location;

const TIMEOUT: Duration = Duration::from_secs(15);
const HEADER: HeaderName = HeaderName::from_static("x-amz-checksum-crc64nvme");
/// Not that of the body that is sent with it.
const WRONG_CRC: HeaderValue = HeaderValue::from_static("AAAAAAAAAAA=");
/// The codes with which S3 and MinIO refuse a body that does not match its checksum.
const MISMATCHES: [&str; 2] = ["BadDigest", "XAmzContentChecksumMismatch"];

impl Location {
    /// A client that sends a CRC in the place of the hash, if the store refuses an upload whose CRC is wrong.
    /// `token` makes the key of that upload unique.
    pub async fn with_crc(&self, token: u64) -> io::Result<Option<Arc<dyn ObjectStore>>> {
        let (Some((bucket, prefix)), Some(with_crc)) = (&self.s3, &self.s3_with_crc) else {
            return Ok(None);
        };
        let prefix = Path::parse(prefix).map_err(io::Error::other)?;
        let key = prefix.clone().join("doctor").join(format!("{token:016x}-crc"));
        let options = SignedUrlOptions::default().with_signed_header(HEADER, WRONG_CRC);
        let url = bucket.signed_url_opts(Method::PUT, &key, 4 * TIMEOUT, &options).await?;
        let put = async {
            let request = reqwest::Client::builder().timeout(TIMEOUT).build()?.put(url);
            let reply = request.header(HEADER, WRONG_CRC).body("trial").send().await?;
            Ok((reply.status(), reply.text().await?))
        };
        // The URL is as good as a password for as long as it lasts.
        let (status, xml) =
            put.await.map_err(|error: reqwest::Error| io::Error::other(error.without_url()))?;
        if status.is_success() {
            bucket.delete(&key).await?;
        }
        let is_checked =
            MISMATCHES.iter().any(|code| xml.contains(&format!("<Code>{code}</Code>")));
        Ok(is_checked.then(|| Arc::new(PrefixStore::new(with_crc.clone(), prefix)) as _))
    }
}
