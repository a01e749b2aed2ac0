//! The HTTP client under the store library.

use std::io;

use async_trait::async_trait;
use object_store::{
    Certificate, ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
        ReqwestConnector,
    },
};

use crate::bucket::Garbled;

/// Makes clients that trust these authorities besides the system's.
#[derive(Debug, Clone, Default)]
pub(super) struct Connector(Vec<Certificate>);

impl Connector {
    pub fn trusting(bundle: Option<&str>) -> io::Result<Self> {
        let Some(path) = bundle else { return Ok(Self::default()) };
        let unusable = |why: String| io::Error::other(format!("the CA bundle {path} {why}"));
        let text = std::fs::read_to_string(path);
        let text = text.map_err(|error| unusable(format!("cannot be read: {error}")))?;
        let found = Certificate::from_pem_bundle(text.trim_start_matches('\u{feff}').as_bytes());
        let found = found.ok().filter(|certificates| !certificates.is_empty());
        found.map(Self).ok_or_else(|| unusable("has no PEM certificate".to_owned()))
    }

    /// For the services that hand out credentials. Those on the machine itself speak plain HTTP.
    pub fn for_credentials(&self) -> io::Result<HttpClient> {
        Ok(self.connect(&ClientOptions::new().with_allow_http(true))?)
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let options =
            self.0.iter().cloned().fold(options.clone(), ClientOptions::with_root_certificate);
        Ok(HttpClient::new(Garbler(ReqwestConnector::default().connect(&options)?)))
    }
}

/// Passes requests on, and honours [`Garbled`].
#[derive(Debug)]
struct Garbler(HttpClient);

#[async_trait]
impl HttpService for Garbler {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if let Some(Garbled(body)) = request.extensions_mut().remove() {
            *request.body_mut() = body.to_owned().into();
        }
        self.0.execute(request).await
    }
}

/// Hands one client, and so one pool of connections, to every builder that it is given to.
#[derive(Debug, Clone)]
pub(super) struct Pooled {
    connector: Connector,
    client: std::sync::Arc<std::sync::OnceLock<HttpClient>>,
}

impl Pooled {
    pub fn new(connector: Connector) -> Self {
        Self { connector, client: Default::default() }
    }

    /// It exists once a builder has asked for it.
    pub fn client(&self) -> Option<HttpClient> {
        self.client.get().cloned()
    }
}

impl HttpConnector for Pooled {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        if let Some(client) = self.client() {
            return Ok(client);
        }
        let client = self.connector.connect(options)?;
        Ok(self.client.get_or_init(|| client).clone())
    }
}
