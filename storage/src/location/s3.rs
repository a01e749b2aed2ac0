//! A client of S3: its endpoint, credentials, encryption and checksums.

use std::{collections::BTreeMap, env, io};

use alluvion_config::Settings;
use object_store::{
    ClientConfigKey,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, Checksum},
    client::HttpClient,
    path::Path,
};

use super::{
    CLIENT_TIMEOUT, NO_RETRIES,
    connector::{Connector, Pooled},
};
use crate::{
    Store,
    credentials::{Provider, Renewing, files},
};

const LOGIN: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ALLOW_HTTP",
];
/// With any of these, the environment has named the credentials, and no profile gives them.
const SOURCES: [Key; 3] = [Key::AccessKeyId, Key::SecretAccessKey, Key::WebIdentityTokenFile];

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// What is known of the client before it is built.
pub(super) struct Setup {
    builder: AmazonS3Builder,
    connector: Connector,
    /// If not set, the store library finds them.
    credentials: Option<Provider<AwsCredential>>,
}

/// The whole bucket, for the requests that the store library lacks.
pub(super) struct S3 {
    pub bucket: AmazonS3,
    pub prefix: Path,
    pub http: HttpClient,
}

impl Setup {
    /// As AWS's own tools do it: variables beat the profile.
    pub fn from_environment() -> io::Result<Self> {
        let (mut builder, profile) = (AmazonS3Builder::from_env(), files::aws_profile()?);
        let bundle = variable("AWS_CA_BUNDLE").or(profile.get("ca_bundle").map(str::to_owned));
        let connector = Connector::trusting(bundle.as_deref())?;
        let is_given = |keys: &[Key]| keys.iter().any(|it| builder.get_config_value(it).is_some());
        let credentials = if is_given(&SOURCES) {
            None
        } else if files::has_credentials(&profile) {
            Some(files::of_aws_profile(&profile, connector.for_credentials()?))
        } else if !["", "default"].contains(&profile.name()) && profile.get("region").is_none() {
            let name = profile.name();
            return Err(io::Error::other(format!(
                "AWS_PROFILE names {name:?}, which ~/.aws/config and ~/.aws/credentials lack"
            )));
        } else {
            files::check_aws_files().map(|()| None)?
        };
        let metadata = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
        for (key, value) in [
            (Key::Region, profile.region()),
            (Key::Endpoint, profile.endpoint_url()),
            (Key::MetadataEndpoint, metadata.as_deref().map(|it| it.trim_end_matches('/'))),
        ] {
            if let Some(value) = value.filter(|_| builder.get_config_value(&key).is_none()) {
                builder = builder.with_config(key, value);
            }
        }
        Ok(Self { builder, connector, credentials })
    }

    /// Neither the environment's credentials nor its endpoint count, so that ours go to no other server.
    pub fn from_login(login: &BTreeMap<String, String>) -> io::Result<Self> {
        if login.keys().any(|key| !LOGIN.contains(&&**key))
            || !LOGIN[..2].iter().all(|key| login.contains_key(*key))
        {
            let (needed, optional) = (LOGIN[..2].join(" and "), LOGIN[2..].join(", "));
            return Err(io::Error::other(format!(
                "a bucket's login has {needed}, and may have {optional}"
            )));
        }
        let mut builder = AmazonS3Builder::new();
        for (key, value) in login {
            builder = builder.with_config(key.to_lowercase().parse()?, value);
        }
        let connector = Connector::trusting(variable("AWS_CA_BUNDLE").as_deref())?;
        Ok(Self { builder, connector, credentials: None })
    }

    pub fn encrypting(mut self, settings: &Settings) -> io::Result<Self> {
        let key_id = settings.store_kms_key.as_deref();
        let kind = settings.store_encryption.map(|kind| kind.to_string());
        let kind = kind.as_deref().or(key_id.map(|_| "aws:kms"));
        if key_id.is_some() && kind == Some("AES256") {
            return Err(io::Error::other("store.kms.key.id needs store.encryption=aws:kms"));
        }
        for (key, value) in [("server_side_encryption", kind), ("sse_kms_key_id", key_id)] {
            if let Some(value) = value {
                self.builder = self.builder.with_config(key.parse()?, value);
            }
        }
        Ok(self)
    }

    pub fn signs(&self) -> bool {
        self.builder.get_config_value(&Key::SkipSignature).is_none_or(|skips| skips == "false")
    }

    pub fn build(self, bucket: &str, prefix: &Path) -> io::Result<(Store, S3)> {
        let builder = self.builder.with_bucket_name(bucket).with_retry(NO_RETRIES.clone());
        let builder = builder.with_config(Key::Client(ClientConfigKey::Timeout), CLIENT_TIMEOUT);
        let credentials = match self.credentials {
            Some(credentials) => credentials,
            None => {
                let finder = builder.clone().with_http_connector(self.connector.clone()).build()?;
                Renewing::around(finder.credentials().clone())
            }
        };
        let pooled = Pooled::new(self.connector);
        let builder = builder.with_credentials(credentials).with_http_connector(pooled.clone());
        let unsigned = builder.clone().with_unsigned_payload(true);

        // Where no checksum covers a body, TLS does, or else a hash in the signature.
        let allows_http = builder.get_config_value(&Key::Client(ClientConfigKey::AllowHttp));
        let is_plain = allows_http.is_some_and(|allowed| allowed != "false");
        let bucket = if is_plain { builder } else { unsigned.clone() }.build()?;
        let mut store = Store::in_cloud(bucket.clone(), prefix);
        if ["AWS_CHECKSUM_ALGORITHM", "AWS_UNSIGNED_PAYLOAD"].map(variable) == [None, None] {
            for (name, kind) in [("CRC64NVME", Checksum::CRC64NVME), ("SHA256", Checksum::SHA256)] {
                let client = unsigned.clone().with_checksum_algorithm(kind).build()?;
                store.with_checksums.push((name, Store::in_cloud(client, prefix)));
            }
        }
        let http = pooled.client().expect("the builder has connected");
        Ok((store, S3 { bucket, prefix: prefix.clone(), http }))
    }
}
