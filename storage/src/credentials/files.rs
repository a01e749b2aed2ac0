//! The credentials that the store library does not read: AWS's profiles, and Google's external
//! accounts. The `reqsign` crates know their formats, and this gives them files, HTTP and hashes.

use std::{io, sync::Arc, time::Duration};

use alluvion_runtime::Runtime;
use bytes::Bytes;
use futures::FutureExt;
use object_store::{aws::AwsCredential, client::HttpClient, gcp::GcpCredential};
use reqsign_aws_core::{DefaultCredentialProvider, Profile, SharedConfig};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, ProvideCredential,
    Result, Sleep, crypto::CryptoProvider, time::Timestamp,
};
use reqsign_google::FileCredentialProvider;
use ring::{digest, hmac};

use super::{Fetched, Provider, Renewing, cause};

/// A profile with any of these says where its credentials come from.
const PROFILE_SOURCES: [&str; 5] =
    ["aws_access_key_id", "role_arn", "credential_process", "sso_session", "sso_start_url"];
const EXTERNAL_TYPES: [&str; 2] = ["external_account", "impersonated_service_account"];
/// For a session's token whose end is not known, and which another program may replace.
const REREAD_TOKEN_EVERY: Duration = Duration::from_secs(2);
const REREAD_KEYS_EVERY: Duration = Duration::from_secs(300);

#[derive(Debug, Clone)]
struct Machine;

#[derive(Debug)]
struct Http(HttpClient);

fn failed(error: impl ToString) -> Error {
    Error::unexpected(error.to_string())
}

fn read(path: &str) -> io::Result<Vec<u8>> {
    let bytes = std::fs::read(path);
    let bytes = bytes.map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        read(path).map_err(|error| failed("cannot read a file").with_source(error))
    }
}

impl CommandExecute for Machine {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        let output = command.args(arguments).kill_on_drop(true).output().await;
        let output = output.map_err(|error| failed(format!("{program}: {error}")))?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

impl Sleep for Machine {
    async fn sleep(&self, duration: Duration) -> Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}

fn sized<const N: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(failed)
}

impl CryptoProvider for Machine {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

impl HttpSend for Http {
    async fn http_send(&self, mut request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        // For a profile's role, the library would go to AWS itself whatever endpoint has been chosen.
        let is_for_sts = request
            .uri()
            .host()
            .is_some_and(|it| it.starts_with("sts.") && it.contains(".amazonaws."));
        if is_for_sts && let Ok(endpoint) = std::env::var("AWS_ENDPOINT_URL_STS") {
            let path = request.uri().path_and_query().map_or("/", |it| it.as_str());
            *request.uri_mut() =
                format!("{}{path}", endpoint.trim_end_matches('/')).parse().map_err(failed)?;
        }
        let reply = self.0.execute(request.map(Into::into)).await;
        let (head, body) = reply.map_err(|error| failed(cause(&error)))?.into_parts();
        Ok(http::Response::from_parts(head, body.bytes().await.map_err(failed)?))
    }
}

fn offline() -> Context {
    let context = Context::new().with_env(OsEnv).with_file_read(Machine).with_sleep(Machine);
    context.with_command_execute(Machine).with_crypto(Machine)
}

/// Takes what a provider has found, if it has found anything.
type Convert<C, T> = fn(Option<C>) -> std::result::Result<Fetched<T>, &'static str>;
fn renewing<P: ProvideCredential, T: Send + Sync + 'static>(
    provider: P,
    http: HttpClient,
    convert: Convert<P::Credential, T>,
) -> Provider<T> {
    let source = Arc::new((provider, offline().with_http_send(Http(http))));
    Renewing::start(move || {
        let source = source.clone();
        let fetch = async move {
            let found = source.0.provide_credential(&source.1).await;
            Ok(convert(found.map_err(|error| cause(&error))?)?)
        };
        fetch.boxed()
    })
}

fn until<T>(credential: T, end: Option<Timestamp>, or_reread_in: Duration) -> Fetched<T> {
    let Some(end) = end else {
        return Fetched { credential: Arc::new(credential), life: None, renew_in: or_reread_in };
    };
    let left_ms = end.as_second() * 1000 - Runtime::system().now_ms();
    Fetched::lasting(credential, Duration::from_millis(left_ms.max(0) as u64))
}

/// The profile that `AWS_PROFILE` names, or else the default one. It is empty if the files lack it.
pub(crate) fn aws_profile() -> io::Result<Profile> {
    let loaded = SharedConfig::new().load(&offline()).now_or_never();
    let loaded = loaded.expect("files are read without waiting");
    loaded.map_err(|error| io::Error::other(format!("cannot read AWS's profiles: {error}")))
}

/// The library takes a file that it cannot read for an empty one, which would leave the broker with the machine's role.
pub(crate) fn check_aws_files() -> io::Result<()> {
    for (variable, name) in
        [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
    {
        let usual = || Some(format!("{}/.aws/{name}", std::env::var("HOME").ok()?));
        let path = std::env::var(variable).ok().or_else(usual);
        path.filter(|it| std::path::Path::new(it).exists()).map(|it| read(&it)).transpose()?;
    }
    Ok(())
}

pub(crate) fn has_credentials(profile: &Profile) -> bool {
    PROFILE_SOURCES.iter().any(|key| profile.get(key).is_some())
}

pub(crate) fn of_aws_profile(profile: &Profile, http: HttpClient) -> Provider<AwsCredential> {
    let mut chain = DefaultCredentialProvider::builder();
    // Or a profile that fails would leave the broker with the machine's role, which nobody has chosen.
    if profile.get("credential_source").is_none() {
        chain = chain.no_ecs().no_imds();
    }
    renewing(chain.build(), http, |found| {
        let found = found.ok_or("the AWS profile gives none")?;
        let (key_id, secret_key, token) =
            (found.access_key_id, found.secret_access_key, found.session_token);
        let reread_in = if token.is_some() { REREAD_TOKEN_EVERY } else { REREAD_KEYS_EVERY };
        Ok(until(AwsCredential { key_id, secret_key, token }, found.expires_in, reread_in))
    })
}

/// `None` if the file is of a type that the store library reads.
pub(crate) fn of_google_file(
    path: &str,
    http: HttpClient,
) -> io::Result<Option<Provider<GcpCredential>>> {
    let file: serde_json::Value = serde_json::from_slice(&read(path)?)
        .map_err(|error| io::Error::other(format!("{path} is not JSON: {error}")))?;
    Ok(EXTERNAL_TYPES.iter().any(|kind| file["type"] == *kind).then(|| {
        renewing(FileCredentialProvider::new(path), http, |found| {
            let token =
                found.as_ref().and_then(|it| it.token()).ok_or("the file gives no token")?;
            let bearer = token.access_token().to_owned();
            Ok(until(GcpCredential { bearer }, token.expires_at(), REREAD_KEYS_EVERY))
        })
    }))
}
