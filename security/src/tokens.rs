//! Keeps the issuer's keys at hand, and checks tokens against them.

use std::{net::IpAddr, sync::Arc, time::Duration};

use alluvion_config::Settings;
use alluvion_runtime::Runtime;
use anyhow::{Context, anyhow, bail, ensure};
use parking_lot::RwLock;
use reqwest::Url;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    LoginError,
    files::{self, Watched},
    http,
    oauth::{Bearer, Expected, Keys},
};

const URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone can show a token with an unknown key, so the issuer is asked no more often than this.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_JWKS_MIB: usize = 1;

pub struct Tokens {
    expected: Expected,
    source: Source,
}

enum Source {
    File(Arc<Watched<Keys>>),
    Web(Arc<Web>),
}

struct Web {
    client: reqwest::Client,
    url: Url,
    keys: RwLock<Keys>,
    fetched: Mutex<Option<Instant>>,
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

impl Tokens {
    pub fn start(settings: &Settings, runtime: &Runtime) -> anyhow::Result<Arc<Self>> {
        // Without an issuer, a token that was made for any other service would do.
        let (Some(url), Some(issuer)) = (&settings.jwks_url, settings.token_issuer.clone()) else {
            bail!("OAUTHBEARER needs {URL} and sasl.oauthbearer.expected.issuer");
        };
        let audiences = settings.token_audiences.clone().unwrap_or_default();
        let url = Url::parse(url).with_context(|| format!("{URL} is not a URL"))?;
        ensure!(
            url.password().is_none(),
            "{URL} is shown to operators, so it cannot hold a password"
        );
        let source = match url.scheme() {
            "file" => {
                let path =
                    url.to_file_path().map_err(|()| anyhow!("{URL} needs an absolute path"))?;
                Source::File(Watched::start(vec![path.clone()], runtime, move || {
                    Keys::parse(&files::read(&path)?).with_context(|| path.display().to_string())
                })?)
            }
            scheme if scheme == "https" || (scheme == "http" && is_loopback(&url)) => {
                Source::Web(Web::start(url, settings.jwks_refresh, runtime)?)
            }
            _ => bail!("{URL} must be https: or file:, or http: on loopback"),
        };
        let subject_claim = settings.token_subject_claim.clone();
        let clock_skew_ms = 1000 * settings.token_clock_skew_seconds;
        Ok(Arc::new(Self {
            expected: Expected { issuer, audiences, subject_claim, clock_skew_ms },
            source,
        }))
    }

    pub async fn verify(&self, token: &str, now_ms: i64) -> Result<Bearer, LoginError> {
        let web = match &self.source {
            Source::File(keys) => return keys.get().verify(token, &self.expected, now_ms),
            Source::Web(web) => web,
        };
        let verify = || web.keys.read().verify(token, &self.expected, now_ms);
        match verify() {
            Err(LoginError::UnknownKey) => web.refresh().await,
            result => return result,
        }
        verify()
    }
}

impl Web {
    fn start(url: Url, interval: Duration, runtime: &Runtime) -> anyhow::Result<Arc<Self>> {
        let client = http::client(FETCH_TIMEOUT, &Default::default())?;
        let client = if is_loopback(&url) { client.no_proxy() } else { client }.build()?;
        let web =
            Arc::new(Self { client, url, keys: Default::default(), fetched: Default::default() });
        let this = web.clone();
        runtime.spawn(async move {
            loop {
                this.refresh().await;
                sleep(interval).await;
            }
        });
        Ok(web)
    }

    /// Returns after a fetch that began later than this call. If it fails, the old keys stay.
    async fn refresh(&self) {
        let asked = Instant::now();
        let mut fetched = self.fetched.lock().await;
        match *fetched {
            Some(began) if began >= asked => return,
            Some(began) => tokio::time::sleep_until(began + MIN_FETCH_INTERVAL).await,
            None => {}
        }
        *fetched = Some(Instant::now());
        match self.fetch().await {
            Ok(keys) => *self.keys.write() = keys,
            Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot fetch the JWKS"),
        }
    }

    async fn fetch(&self) -> anyhow::Result<Keys> {
        let mut response = self.client.get(self.url.clone()).send().await?;
        ensure!(response.status().is_success(), "{} answers {}", self.url, response.status());
        Keys::parse(&String::from_utf8_lossy(&http::body(&mut response, MAX_JWKS_MIB).await?))
    }
}
