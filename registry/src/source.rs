//! Another registry, which is only read.

use std::time::Duration;

use alluvion_cluster::Image;
use alluvion_protocol::{TopicId, mirror::Login};
use alluvion_security::{http, tls};
use anyhow::{Context, ensure};
use reqwest::{Client, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};
use url::Url;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const MAX_ANSWER_MIB: usize = 32;

pub struct Source {
    client: Client,
    url: Url,
    user_info: Option<String>,
    token: Option<String>,
}

impl Source {
    /// The keys of a login that are the registry's: Confluent's two, and the certificates to trust.
    pub const USER_INFO: &str = "basic.auth.user.info";
    pub const TOKEN: &str = "bearer.auth.token";
    pub const TRUSTED: &str = "schema.registry.ssl.ca.pem";

    pub fn new(url: &str, Login(login): &Login) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let url = url.context("a registry's URL begins with http:// or https://")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give the registry's login in --from-config, as {}",
            Self::USER_INFO
        );
        let keys = tls::Keys::from_settings(|key: &str| {
            login.get(Self::TRUSTED).filter(|_| key == "ssl.ca.pem").cloned()
        })?;
        let client = http::client(ANSWER_WITHIN, &keys)?.no_proxy().build()?;
        Ok(Self {
            client,
            url,
            user_info: login.get(Self::USER_INFO).cloned(),
            token: login.get(Self::TOKEN).cloned(),
        })
    }

    /// The registry that the topic's mirror follows, if any.
    pub fn of_topic(cluster: &Image, topic: TopicId) -> anyhow::Result<Option<Self>> {
        let mirror = cluster.mirrored(topic).and_then(|it| cluster.mirror(it.mirror));
        mirror.and_then(|(it, login)| Some(Self::new(&it.registry?, &login))).transpose()
    }

    /// `None` if the registry has no such thing.
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        with_deleted: bool,
    ) -> anyhow::Result<Option<T>> {
        let mut url = self.url.clone();
        url.path_segments_mut().ok().context("the URL has no path")?.pop_if_empty().extend(path);
        url.set_query(with_deleted.then_some("deleted=true"));
        let request = match (self.client.get(url.clone()), &self.token, &self.user_info) {
            (request, Some(token), _) => request.bearer_auth(token),
            (request, _, Some(pair)) => request.basic_auth(
                pair.split(':').next().unwrap_or_default(),
                pair.split_once(':').map(|it| it.1),
            ),
            (request, ..) => request,
        };
        let mut response = request.send().await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(response.status().is_success(), "{url} answers {}", response.status());
        serde_json::from_slice(&http::body(&mut response, MAX_ANSWER_MIB).await?)
            .ok()
            .map(Some)
            .with_context(|| format!("{url} does not answer as a schema registry"))
    }

    /// Fails if it does not answer.
    pub async fn probe(&self) -> anyhow::Result<()> {
        self.get::<IgnoredAny>(&["schemas", "types"], false).await.map(drop)
    }

    /// Deleted ones too, since records may still name their schemas.
    pub async fn subjects(&self) -> anyhow::Result<Vec<String>> {
        self.get(&["subjects"], true)
            .await?
            .with_context(|| format!("{} is not a schema registry", self.url))
    }
}
