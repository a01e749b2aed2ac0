//! A store on loopback that answers as S3, GCS or Azure documents it, with the services that hand out
//! its credentials. It checks tokens, but no signatures.

mod azure;
mod batch;
mod logins;
mod xml;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    time::Duration,
};

use alluvion_harness::{Authority, Broker, Port};
use alluvion_runtime::{Runtime, Stream};
use alluvion_security::tls::{ClientCertificates, Keys};
use alluvion_storage::{Bucket, Location};
use axum::{body::Body, http::HeaderMap};
use bytes::Bytes;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::{net::TcpListener, time::sleep};

pub use logins::Logins;

pub const BUCKET: &str = "records";
const PREFIX: &str = "kafka";
const DATE: &str = "Fri, 01 Jan 2027 00:00:00 GMT";
/// Few, so that most listings have several pages.
const KEYS_PER_PAGE: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cloud {
    S3,
    Gcs,
    /// With a hierarchical namespace.
    Azure,
}

pub struct Request {
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into_owned()
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn asks(&self, parameter: &str) -> bool {
        self.query.contains_key(parameter)
    }

    /// Whether it begins an object, whole or in parts.
    pub fn creates(&self) -> bool {
        (self.method == "PUT" && !self.asks("partNumber")) || self.asks("uploads")
    }

    /// Empty for a request of the bucket.
    fn key(&self) -> &str {
        self.path.strip_prefix(&format!("/{BUCKET}/")).unwrap_or_default()
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

pub struct Reply {
    status: u16,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self { status, headers: vec![("etag", "\"tag\"".to_owned())], body: body.into() }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::new(status, format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>"))
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

pub enum Verdict {
    Serve,
    Answer(Reply),
    /// A conditional write looks whether its key is free, and only a moment later writes.
    WithoutLock,
}

type Rule = Box<dyn FnMut(&mut Request) -> Verdict + Send>;

#[derive(Default)]
pub struct State {
    pub objects: BTreeMap<String, Bytes>,
    /// Azure's, which outlast their objects.
    pub folders: BTreeSet<String>,
    /// The parts of each upload, by its id and theirs.
    parts: BTreeMap<(String, String), Bytes>,
    pub uploads_completed: usize,
    /// The headers of the checksums that it checks. It refuses any other.
    pub checksums: Vec<&'static str>,
    pub undeletable: BTreeSet<String>,
    pub logins: Logins,
    rule: Option<Rule>,
}

/// A key or a folder, and for a key its size.
type Listed = (String, Option<usize>);

impl State {
    fn get(&self, request: &Request, missing_code: &str) -> Reply {
        let Some(object) = self.objects.get(request.key()) else {
            return Reply::error(404, missing_code, "The specified key does not exist.");
        };
        let Some((first, last)) = request.header("range").and_then(|it| it[6..].split_once('-'))
        else {
            return Reply::new(200, object.clone()).with("last-modified", DATE);
        };
        let (first, end) =
            (first.parse().unwrap(), object.len().min(last.parse::<usize>().unwrap() + 1));
        if first >= end {
            return Reply::error(416, "InvalidRange", "The requested range cannot be satisfied.");
        }
        let range = format!("bytes {first}-{}/{}", end - 1, object.len());
        Reply::new(206, object.slice(first..end))
            .with("content-range", range)
            .with("last-modified", DATE)
    }

    /// One page, and the token for the next.
    fn list(&self, request: &Request, token_parameter: &str) -> (Vec<Listed>, Option<String>) {
        let parameter = |name| request.query.get(name).cloned().unwrap_or_default();
        let (prefix, after) = (parameter("prefix"), parameter(token_parameter));
        let keys = self.objects.iter().map(|(key, bytes)| (key.clone(), Some(bytes.len())));
        let folders = self.folders.iter().map(|folder| (format!("{folder}/"), None));
        let entries = keys.chain(folders).filter_map(|(key, size)| {
            match key.strip_prefix(&prefix)?.find('/').filter(|_| request.asks("delimiter")) {
                Some(at) => Some((key[..=prefix.len() + at].to_owned(), None)),
                None => Some((key, size)).filter(|(key, _)| *key != prefix),
            }
        });
        let mut page = Vec::from_iter(BTreeSet::from_iter(entries.filter(|(key, _)| *key > after)));
        let next = (page.len() > KEYS_PER_PAGE).then(|| page[KEYS_PER_PAGE - 1].0.clone());
        page.truncate(KEYS_PER_PAGE);
        (page, next)
    }

    /// Joins the parts that an XML body names in elements of this name. `None` if one is missing.
    fn join(&mut self, upload: &str, request: &Request, element: &str) -> Option<Bytes> {
        let part = |id: &str| self.parts.remove(&(upload.to_owned(), id.to_owned()));
        let parts = elements(request.text(), element).map(part).collect::<Option<Vec<_>>>()?;
        self.uploads_completed += usize::from(!request.key().contains("doctor/"));
        Some(parts.concat().into())
    }
}

fn elements<'a>(xml: &'a str, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let pieces = Vec::from_iter(xml.split(&format!("<{name}>")).skip(1));
    pieces.into_iter().map(|rest| rest.split_once('<').unwrap().0)
}

async fn answer(
    cloud: Cloud,
    state: Arc<Mutex<State>>,
    request: hyper::Request<Incoming>,
) -> io::Result<hyper::Response<Body>> {
    let (head, body) = request.into_parts();
    let url = reqwest::Url::parse(&format!("http://mock{}", head.uri)).unwrap();
    let mut request = Request {
        method: head.method.to_string(),
        path: decoded(url.path()),
        query: url.query_pairs().into_owned().collect(),
        headers: head.headers,
        body: axum::body::to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?,
    };
    let early = state.lock().logins.answer(cloud, &request);
    let verdict = match early {
        Some(reply) => Verdict::Answer(reply),
        None => state.lock().rule.as_mut().map_or(Verdict::Serve, |rule| rule(&mut request)),
    };
    if matches!(verdict, Verdict::WithoutLock) && !state.lock().objects.contains_key(request.key())
    {
        request.headers.remove("if-none-match");
        sleep(Duration::from_millis(300)).await;
    }
    let reply = match verdict {
        Verdict::Answer(reply) => reply,
        _ if cloud == Cloud::Azure => state.lock().answer_as_azure(&request),
        _ => state.lock().answer_in_xml(cloud, &request),
    };
    let response = hyper::Response::builder().status(reply.status);
    let response =
        reply.headers.into_iter().fold(response, |it, (name, value)| it.header(name, value));
    Ok(response.body(reply.body.into()).unwrap())
}

pub struct Mock {
    cloud: Cloud,
    /// Plain HTTP, and TLS with a certificate from `authority`.
    port: Port,
    tls_port: Port,
    pub authority: Authority,
    pub state: Arc<Mutex<State>>,
}

impl Mock {
    pub async fn start(cloud: Cloud) -> Self {
        let checksums = vec!["x-amz-checksum-crc64nvme", "x-amz-checksum-sha256"];
        let state = Arc::new(Mutex::new(State { checksums, ..State::default() }));
        let (authority, port, tls_port) = (Authority::new(), Port::reserve(), Port::reserve());
        let own = authority.issue("store");
        let keys = Keys { identity: Some((own.clone().into(), own.into())), authorities: None };
        let tls = Arc::new(keys.acceptor(ClientCertificates::Ignored).unwrap());
        for (port, tls) in [(&port, None), (&tls_port, Some(tls))] {
            let (listener, state) =
                (TcpListener::bind(port.to_string()).await.unwrap(), state.clone());
            tokio::spawn(async move {
                while let Ok((socket, _)) = listener.accept().await {
                    let (tls, state) = (tls.clone(), state.clone());
                    tokio::spawn(async move {
                        socket.set_nodelay(true)?;
                        let mut stream: Box<dyn Stream> = Box::new(socket);
                        if let Some(tls) = tls {
                            stream = tls.accept(stream).await?.0;
                        }
                        let service = service_fn(|request| answer(cloud, state.clone(), request));
                        anyhow::Ok(
                            http1::Builder::new()
                                .serve_connection(TokioIo::new(stream), service)
                                .await?,
                        )
                    });
                }
            });
        }
        Self { cloud, port, tls_port, authority, state }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    pub fn tls_url(&self) -> String {
        format!("https://{}", self.tls_port)
    }

    pub fn set_rule(&self, rule: impl FnMut(&mut Request) -> Verdict + Send + 'static) {
        self.state.lock().rule = Some(Box::new(rule));
    }

    /// How many objects are in a tier.
    pub fn count(&self, tier: &str) -> usize {
        self.state
            .lock()
            .objects
            .keys()
            .filter(|it| it.starts_with(&format!("{PREFIX}/{tier}")))
            .count()
    }

    /// A broker with this store and no credentials. Every address at which it might look for some is this mock's.
    pub fn broker(&self) -> Broker {
        let (mut broker, url, host) = (Broker::new(&[]), self.url(), self.port.to_string());
        let identity = format!("{url}/metadata/identity/oauth2/token");
        let (scheme, variables) = match self.cloud {
            Cloud::S3 => (
                "s3",
                vec![
                    ("AWS_ENDPOINT", &*url),
                    ("AWS_ALLOW_HTTP", "true"),
                    ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &url),
                    ("AWS_METADATA_ENDPOINT", &url),
                    ("AWS_ENDPOINT_URL_STS", &url),
                ],
            ),
            Cloud::Gcs => (
                "gs",
                vec![
                    ("GOOGLE_BASE_URL", &*url),
                    ("GOOGLE_ALLOW_HTTP", "true"),
                    ("GCE_METADATA_HOST", &host),
                    ("GCE_METADATA_IP", &host),
                ],
            ),
            Cloud::Azure => (
                "az",
                vec![
                    ("AZURE_STORAGE_ACCOUNT_NAME", "account"),
                    ("AZURE_STORAGE_ENDPOINT", &url),
                    ("AZURE_ALLOW_HTTP", "true"),
                    ("IDENTITY_ENDPOINT", &identity),
                ],
            ),
        };
        broker.settings.push(format!("store={scheme}://{BUCKET}/{PREFIX}"));
        let home = broker.folder.path().display().to_string();
        // A request for any other host would come here too.
        let confined = [("HOME", &*home), ("ALL_PROXY", &url), ("NO_PROXY", "127.0.0.1")];
        broker.set_variables(&[&variables[..], &confined].concat());
        broker
    }

    /// A client in this process, with static keys. The mock must be S3.
    pub fn bucket(&self) -> Bucket {
        let login = [
            ("AWS_ACCESS_KEY_ID", "key"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_ENDPOINT_URL", &self.url()),
            ("AWS_ALLOW_HTTP", "true"),
        ];
        let login = login.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let store = Location::of_another(&format!("s3://{BUCKET}/{PREFIX}"), &login).unwrap();
        Bucket::new(store, Runtime::system())
    }
}
