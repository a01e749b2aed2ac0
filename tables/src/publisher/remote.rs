//! A client of another Iceberg REST catalog.

use std::time::Duration;

use alluvion_config::Settings;
use alluvion_security::http;
use anyhow::{Context, ensure};
use reqwest::{Client, Method, RequestBuilder, StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

const ANSWER_WITHIN: Duration = Duration::from_secs(20);
const MAX_ANSWER_MIB: usize = 32;

pub struct Remote {
    client: Client,
    /// It ends in `v1` and the catalog's prefix.
    url: Url,
    token: Option<String>,
    namespace: String,
}

/// `None` if the catalog has no such thing.
async fn send(request: RequestBuilder) -> anyhow::Result<Option<Value>> {
    let mut response = request.send().await?;
    let body = http::body(&mut response, MAX_ANSWER_MIB).await?;
    let (status, answer) =
        (response.status(), serde_json::from_slice::<Value>(&body).unwrap_or_default());
    let words =
        answer["error"]["message"].as_str().or(answer["error"].as_str()).unwrap_or_default();
    ensure!(
        status.is_success() || status == StatusCode::NOT_FOUND,
        "{} answers {status}: {words:.300}",
        response.url()
    );
    Ok(status.is_success().then_some(answer))
}

impl Remote {
    /// Logs in, and asks for the catalog's prefix.
    pub async fn connect(settings: &Settings) -> anyhow::Result<Self> {
        let url = Url::parse(settings.catalog_uri.as_deref().unwrap_or_default())
            .context("iceberg.catalog.uri is not a URL")?;
        let client = http::client(ANSWER_WITHIN, &Default::default())?.no_proxy().build()?;
        let (token, namespace) = (
            settings.catalog_token.as_ref().map(|it| it.0.clone()),
            settings.catalog_namespace.clone(),
        );
        let mut remote = Self { client, url, token, namespace };
        remote.url = remote.url_of(&["v1"])?;
        if let Some(client) = &settings.catalog_client {
            let form = form_urlencoded::Serializer::new(String::new())
                .append_pair("grant_type", "client_credentials")
                .append_pair("client_id", client)
                .append_pair(
                    "client_secret",
                    settings.catalog_client_secret.as_ref().map_or("", |it| &it.0),
                )
                .append_pair("scope", &settings.catalog_oauth_scope)
                .finish();
            let url = settings
                .catalog_oauth_uri
                .clone()
                .unwrap_or(remote.url_of(&["oauth", "tokens"])?.into());
            let request = remote
                .client
                .post(&url)
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form);
            let token =
                send(request).await?.and_then(|it| Some(it["access_token"].as_str()?.to_owned()));
            remote.token = Some(token.with_context(|| format!("{url} gives no token"))?);
        }
        let mut url = remote.url_of(&["config"])?;
        settings
            .catalog_warehouse
            .iter()
            .for_each(|it| _ = url.query_pairs_mut().append_pair("warehouse", it));
        let config = remote.call(Method::GET, url, None).await?.filter(Value::is_object);
        let config = config.with_context(|| {
            format!("{} is not an Iceberg REST catalog, or has no such warehouse", remote.url)
        })?;
        // The prefix comes encoded already.
        if let Some(prefix) =
            config["overrides"]["prefix"].as_str().or(config["defaults"]["prefix"].as_str())
        {
            remote.url.set_path(&format!("{}/{prefix}", remote.url.path()));
        }
        Ok(remote)
    }

    fn url_of(&self, path: &[&str]) -> anyhow::Result<Url> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .ok()
            .context("iceberg.catalog.uri has no path")?
            .pop_if_empty()
            .extend(path);
        Ok(url)
    }

    async fn call(
        &self,
        method: Method,
        url: Url,
        body: Option<Value>,
    ) -> anyhow::Result<Option<Value>> {
        let mut request = self.client.request(method, url);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        }
        send(if let Some(token) = &self.token { request.bearer_auth(token) } else { request }).await
    }

    /// Loads a table, commits to it, or drops it without its files.
    pub async fn table(
        &self,
        method: Method,
        name: &str,
        body: Option<Value>,
    ) -> anyhow::Result<Option<Value>> {
        self.call(method, self.url_of(&["namespaces", &self.namespace, "tables", name])?, body)
            .await
    }

    pub async fn register(&self, name: &str, metadata: &str) -> anyhow::Result<()> {
        let is_there = async || {
            anyhow::Ok(
                self.call(Method::GET, self.url_of(&["namespaces", &self.namespace])?, None)
                    .await?
                    .is_some(),
            )
        };
        if !is_there().await? {
            let created = self
                .call(
                    Method::POST,
                    self.url_of(&["namespaces"])?,
                    Some(json!({ "namespace": [self.namespace] })),
                )
                .await;
            // Another table's turn may have come first.
            if !is_there().await? {
                created?;
            }
        }
        let (url, body) = (
            self.url_of(&["namespaces", &self.namespace, "register"])?,
            json!({ "name": name, "metadata-location": metadata }),
        );
        self.call(Method::POST, url, Some(body))
            .await?
            .map(drop)
            .context("the catalog does not register tables")
    }
}
