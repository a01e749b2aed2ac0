//! Turns `--store` into a client.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use object_store::{
    BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, Checksum},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    local::LocalFileSystem,
    prefix::PrefixStore,
};
use url::Url;

pub struct Location {
    pub store: Arc<dyn ObjectStore>,
    /// Set for a local store.
    pub folder: Option<PathBuf>,
    /// Set for S3: the whole bucket, and the prefix in it.
    pub(crate) s3: Option<(AmazonS3, String)>,
    /// Set where uploads are hashed, and the operator has not chosen how they are checked.
    pub(crate) s3_with_crc: Option<AmazonS3>,
}

/// `Bucket` times each request by its size, so the client's own limit is only a backstop.
const CLIENT_TIMEOUT: &str = "15min";

const S3_LOGIN: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ALLOW_HTTP",
];

impl Location {
    /// Makes no request. Credentials come from each cloud's usual environment variables.
    pub fn open(location: &str) -> io::Result<Self> {
        Self::open_with(location, AmazonS3Builder::from_env())
    }

    fn open_with(location: &str, s3: AmazonS3Builder) -> io::Result<Self> {
        if !location.contains("://") {
            return Self::local(location.into());
        }
        let url = Url::parse(location).map_err(io::Error::other)?;
        if let ("file", Ok(folder)) = (url.scheme(), url.to_file_path()) {
            return Self::local(folder);
        }
        let bucket = url.host_str().ok_or_else(|| io::Error::other("it names no bucket"))?;
        // An error only says that a provider is installed already. Ring is deprecated for lacking
        // post-quantum key exchange; its successor would double the time of a cold build.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // The defaults would outlast a producer's patience.
        let backoff =
            BackoffConfig { init_backoff: Duration::from_millis(50), ..Default::default() };
        let retry = RetryConfig { backoff, max_retries: 2, retry_timeout: Duration::from_secs(30) };
        let timeout = ClientConfigKey::Timeout;
        let (mut on_s3, mut s3_with_crc) = (None, None);
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "s3" => {
                let builder = s3
                    .with_bucket_name(bucket)
                    .with_retry(retry)
                    .with_config(AmazonS3ConfigKey::Client(timeout), CLIENT_TIMEOUT);
                // TLS already protects a body in transit, so only over plain HTTP is it also checked.
                let is_plain = is_plain_http(&builder);
                let is_chosen = ["AWS_CHECKSUM_ALGORITHM", "AWS_UNSIGNED_PAYLOAD"]
                    .iter()
                    .any(|it| std::env::var_os(it).is_some());
                if is_plain && !is_chosen {
                    let unsigned = builder.clone().with_unsigned_payload(true);
                    s3_with_crc =
                        Some(unsigned.with_checksum_algorithm(Checksum::CRC64NVME).build()?);
                }
                let builder = if is_plain { builder } else { builder.with_unsigned_payload(true) };
                Arc::new(on_s3.insert(builder.build()?).clone())
            }
            "gs" => Arc::new(
                GoogleCloudStorageBuilder::from_env()
                    .with_bucket_name(bucket)
                    .with_retry(retry)
                    .with_config(GoogleConfigKey::Client(timeout), CLIENT_TIMEOUT)
                    .build()?,
            ),
            "az" => Arc::new(
                MicrosoftAzureBuilder::from_env()
                    .with_container_name(bucket)
                    .with_retry(retry)
                    .with_config(AzureConfigKey::Client(timeout), CLIENT_TIMEOUT)
                    .build()?,
            ),
            _ => return Err(io::Error::other("expected s3://, gs://, az:// or a local path")),
        };
        let prefix =
            object_store::path::Path::from_url_path(url.path()).map_err(io::Error::other)?;
        let s3 = on_s3.map(|bucket| (bucket, prefix.to_string()));
        Ok(Self { store: Arc::new(PrefixStore::new(store, prefix)), folder: None, s3, s3_with_crc })
    }

    /// Another cluster's store, which is only read. `login` has S3's variables, such as `AWS_ACCESS_KEY_ID`.
    /// If it has any, the environment counts for nothing, so that our own credentials go to no other endpoint.
    pub fn of_another(
        location: &str,
        login: &BTreeMap<String, String>,
    ) -> io::Result<Arc<dyn ObjectStore>> {
        let url = Url::parse(location).map_err(io::Error::other)?;
        match url.scheme() {
            "s3" if !login.is_empty() => {}
            _ if !login.is_empty() => {
                return Err(io::Error::other("only an s3:// source takes credentials of its own"));
            }
            "file" => {
                let folder =
                    url.to_file_path().map_err(|()| io::Error::other("expected file:///PATH"))?;
                return Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?));
            }
            _ => return Ok(Self::open(location)?.store),
        }
        if login.keys().any(|key| !S3_LOGIN.contains(&&**key))
            || !S3_LOGIN[..2].iter().all(|key| login.contains_key(*key))
        {
            let (needed, optional) = (S3_LOGIN[..2].join(" and "), S3_LOGIN[2..].join(", "));
            return Err(io::Error::other(format!(
                "a bucket's login has {needed}, and may have {optional}"
            )));
        }
        let mut builder = AmazonS3Builder::new();
        for (key, value) in login {
            builder = builder.with_config(key.to_lowercase().parse()?, value);
        }
        Ok(Self::open_with(location, builder)?.store)
    }

    /// What query engines call a store, with no slash at its end. They decode no `%` in it.
    pub fn url_of(location: &str) -> String {
        let account = || std::env::var("AZURE_STORAGE_ACCOUNT_NAME").unwrap_or_default();
        let url = match location.split_once("://") {
            None => {
                let folder = std::path::absolute(location).unwrap_or_else(|_| location.into());
                format!("file://{}", folder.canonicalize().unwrap_or(folder).display())
            }
            Some(("az", rest)) => {
                let (container, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                format!("abfss://{container}@{}.dfs.core.windows.net/{prefix}", account())
            }
            Some(_) => percent_encoding::percent_decode_str(location).decode_utf8_lossy().into(),
        };
        url.trim_end_matches('/').to_owned()
    }

    fn local(folder: PathBuf) -> io::Result<Self> {
        std::fs::create_dir_all(&folder)?;
        let store = LocalFileSystem::new_with_prefix(&folder)?;
        let store = store.with_fsync(true).with_automatic_cleanup(true);
        Ok(Self { store: Arc::new(store), folder: Some(folder), s3: None, s3_with_crc: None })
    }
}

fn is_plain_http(builder: &AmazonS3Builder) -> bool {
    let allow_http =
        builder.get_config_value(&AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp));
    allow_http.is_some_and(|allowed| allowed != "false")
}

/// The `name#N` files in a local store, which no listing shows: uploads that are under way, or that
/// a crash has left. Each comes with when it was last written.
pub fn partial_files(folder: &Path) -> BTreeSet<(PathBuf, SystemTime)> {
    let (mut found, mut folders) = (
        BTreeSet::new(),
        ["l0", "l1", "meta", "search", "tables"].map(|tier| folder.join(tier)).to_vec(),
    );
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().contains(&b'#') {
                found.extend(
                    entry.metadata().and_then(|file| file.modified()).map(|at| (entry.path(), at)),
                );
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
    found
}
