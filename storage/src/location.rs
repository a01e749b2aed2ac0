//! Turns `--store` into a client.

mod connector;
mod lifecycle;
mod s3;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use alluvion_config::Settings;
use futures::{FutureExt, future::BoxFuture};
use object_store::{
    Attribute, Attributes, ClientConfigKey, RetryConfig,
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    local::LocalFileSystem,
    path::Path as Prefix,
};
use tokio::time::sleep;
use url::Url;

use crate::{
    Store,
    credentials::{Provider, Renewing, files},
};
use connector::Connector;
use s3::{S3, Setup};

/// `Bucket` times each request by its size, so the client's own limit is only a backstop.
const CLIENT_TIMEOUT: &str = "15min";
static NO_RETRIES: LazyLock<RetryConfig> =
    LazyLock::new(|| RetryConfig { max_retries: 0, ..Default::default() });
/// The service that hands out a machine's or a pod's credentials may start just after it.
const LOGIN_TRIES: u32 = 3;
const LOGIN_PAUSE: Duration = Duration::from_secs(1);
/// Objects in these classes cannot be read until they are restored.
const ARCHIVES: [&str; 2] = ["GLACIER", "DEEP_ARCHIVE"];

pub struct Location {
    pub store: Store,
    /// Set for a local store.
    pub folder: Option<PathBuf>,
    s3: Option<S3>,
    login: Option<Login>,
}

struct Login {
    fetch: Box<dyn Fn() -> BoxFuture<'static, object_store::Result<()>> + Send + Sync>,
    /// Where credentials can be given.
    advice: &'static str,
}

impl Login {
    fn new<T: 'static>(provider: &Provider<T>, advice: &'static str) -> Self {
        let provider = provider.clone();
        let fetch = move || {
            let provider = provider.clone();
            async move { provider.get_credential().await.map(drop) }.boxed()
        };
        Self { fetch: Box::new(fetch), advice }
    }
}

impl Location {
    /// Makes no request. Credentials come from each cloud's usual variables and files.
    pub fn open(settings: &Settings) -> io::Result<Self> {
        let location = settings.store_location();
        let is_at = |schemes: &[&str]| schemes.iter().any(|it| location.starts_with(it));
        if (settings.store_encryption.is_some() || settings.store_kms_key.is_some())
            && !is_at(&["s3://"])
        {
            return Err(io::Error::other("store.encryption and store.kms.key.id are only for S3"));
        }
        let mut this = Self::at(&location, || Setup::from_environment()?.encrypting(settings))?;
        if let Some(class) = settings.store_class.as_deref().map(str::to_uppercase) {
            if !is_at(&["s3://", "gs://"]) {
                return Err(io::Error::other("store.class is only for S3 and GCS"));
            }
            if ARCHIVES.contains(&&*class) || !class.bytes().all(|it| it.is_ascii_graphic()) {
                return Err(io::Error::other(format!(
                    "objects of store.class {class:?} cannot be read"
                )));
            }
            let attributes = Attributes::from_iter([(Attribute::StorageClass, class)]);
            this.store
                .with_checksums
                .iter_mut()
                .for_each(|it| it.1.attributes = attributes.clone());
            this.store.attributes = attributes;
        }
        Ok(this)
    }

    fn at(location: &str, s3: impl FnOnce() -> io::Result<Setup>) -> io::Result<Self> {
        if !location.contains("://") {
            return Self::local(location.into());
        }
        let url = Url::parse(location).map_err(io::Error::other)?;
        if let ("file", Ok(folder)) = (url.scheme(), url.to_file_path()) {
            return Self::local(folder);
        }
        let bucket = url.host_str().ok_or_else(|| io::Error::other("it names no bucket"))?;
        let prefix = Prefix::from_url_path(url.path()).map_err(io::Error::other)?;
        // An error only says that a provider is installed already. Ring is deprecated for lacking
        // post-quantum key exchange; its successor would double the time of a cold build.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        match url.scheme() {
            "s3" => Self::on_s3(s3()?, bucket, &prefix),
            "gs" => Self::on_gcs(bucket, &prefix),
            "az" => Self::on_azure(bucket, &prefix),
            _ => Err(io::Error::other("expected s3://, gs://, az:// or a local path")),
        }
    }

    fn on_s3(setup: Setup, bucket: &str, prefix: &Prefix) -> io::Result<Self> {
        let (signs, (store, s3)) = (setup.signs(), setup.build(bucket, prefix)?);
        let advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the machine a role";
        let login = signs.then(|| Login::new(s3.bucket.credentials(), advice));
        Ok(Self { store, folder: None, s3: Some(s3), login })
    }

    fn on_gcs(bucket: &str, prefix: &Prefix) -> io::Result<Self> {
        let builder = GoogleCloudStorageBuilder::from_env()
            .with_bucket_name(bucket)
            .with_retry(NO_RETRIES.clone())
            .with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), CLIENT_TIMEOUT);
        let has_key = [GoogleConfigKey::ServiceAccount, GoogleConfigKey::ServiceAccountKey]
            .iter()
            .any(|key| builder.get_config_value(key).is_some());
        let file = builder.get_config_value(&GoogleConfigKey::ApplicationCredentials);
        let external = match file.filter(|_| !has_key) {
            Some(path) => files::of_google_file(&path, Connector::default().for_credentials()?)?,
            None => None,
        };
        let credentials = match external {
            Some(credentials) => credentials,
            None => Renewing::around(builder.clone().build()?.credentials().clone()),
        };
        let signs = builder.get_config_value(&GoogleConfigKey::SkipSignature);
        let advice = "set GOOGLE_APPLICATION_CREDENTIALS, or give the machine a service account";
        let login = signs.is_none_or(|it| it == "false").then(|| Login::new(&credentials, advice));
        let store = Store::in_cloud(builder.with_credentials(credentials).build()?, prefix);
        Ok(Self { store, folder: None, s3: None, login })
    }

    fn on_azure(container: &str, prefix: &Prefix) -> io::Result<Self> {
        let builder = MicrosoftAzureBuilder::from_env()
            .with_container_name(container)
            .with_retry(NO_RETRIES.clone())
            .with_config(AzureConfigKey::Client(ClientConfigKey::Timeout), CLIENT_TIMEOUT);
        let credentials = Renewing::around(builder.clone().build()?.credentials().clone());
        let signs = builder.get_config_value(&AzureConfigKey::SkipSignature);
        let advice = "set AZURE_STORAGE_ACCOUNT_KEY, or give the machine a managed identity";
        let login = signs.is_none_or(|it| it == "false").then(|| Login::new(&credentials, advice));
        let store = Store::in_cloud(builder.with_credentials(credentials).build()?, prefix);
        Ok(Self { store: Store { keeps_folders: true, ..store }, folder: None, s3: None, login })
    }

    /// Fails if no credentials are to be had. Whether the store accepts them, its first answer tells.
    pub async fn log_in(&self) -> io::Result<()> {
        let Some(Login { fetch, advice }) = &self.login else { return Ok(()) };
        for _ in 1..LOGIN_TRIES {
            if fetch().await.is_ok() {
                return Ok(());
            }
            sleep(LOGIN_PAUSE).await;
        }
        fetch().await.map_err(|error| {
            let cause = std::error::Error::source(&error).map(ToString::to_string);
            io::Error::other(format!("{}; {advice}", cause.unwrap_or_default()))
        })
    }

    /// The ids of the lifecycle rules that would delete or archive objects here.
    pub async fn expiry_rules(&self) -> io::Result<Vec<String>> {
        let s3 = self.s3.as_ref().ok_or_else(|| io::Error::other("only those of S3 can be read"));
        s3?.expiry_rules().await
    }

    /// Another cluster's store, which is only read. `login` has S3's variables, such as `AWS_ACCESS_KEY_ID`.
    /// If it is empty, this broker's own credentials are used.
    pub fn of_another(location: &str, login: &BTreeMap<String, String>) -> io::Result<Store> {
        let url = Url::parse(location).map_err(io::Error::other)?;
        match url.scheme() {
            "s3" if !login.is_empty() => Ok(Self::at(location, || Setup::from_login(login))?.store),
            _ if !login.is_empty() => {
                Err(io::Error::other("only an s3:// source takes credentials of its own"))
            }
            "file" => {
                let folder =
                    url.to_file_path().map_err(|()| io::Error::other("expected file:///PATH"))?;
                Ok(Store::plain(LocalFileSystem::new_with_prefix(folder)?))
            }
            _ => Ok(Self::at(location, Setup::from_environment)?.store),
        }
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
        Ok(Self { store: Store::plain(store), folder: Some(folder), s3: None, login: None })
    }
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
