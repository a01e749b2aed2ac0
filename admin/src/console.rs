//! The read-only web console: its files, and the guards that keep other sites' pages out of it.

mod api;
mod iceberg;
mod registry;
mod visitor;

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use alluvion_cluster::{Access, Controller};
use alluvion_config::{Listener, Settings};
use alluvion_replication::Node;
use alluvion_runtime::Runtime;
use alluvion_search::Searcher;
use axum::{
    Router,
    extract::{Request, State},
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{CONTENT_TYPE, HOST},
        uri::Authority,
    },
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::sync::Semaphore;

use crate::{Health, Inquiry, Status, vitals::Vitals};

/// Each may hold a picture of every partition.
const REQUESTS_AT_ONCE: usize = 4;

macro_rules! files {
    ($($kind:literal: $($name:literal)+;)+) => {
        &[$($((
            concat!("/", $name),
            concat!($kind, "; charset=utf-8"),
            include_str!(concat!("../console/", $name)),
        )),+),+]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "text/html": "index.html";
    "text/css": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript": "main.js" "address.js" "api.js" "chart.js" "diff.js" "entries.js" "format.js"
        "list.js" "live.js" "render.js" "widgets.js"
        "pages/groups.js" "pages/login.js" "pages/mirrors.js" "pages/overview.js"
        "pages/producers.js" "pages/records.js" "pages/schemas.js" "pages/search.js"
        "pages/tables.js" "pages/topics.js";
};

/// The policy allows no outside request, no inline script, and no text to be parsed as HTML.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// The other end of a request's connection.
#[derive(Clone)]
pub struct Remote {
    pub host: IpAddr,
    /// The subject of the client's certificate.
    pub subject: Option<String>,
}

/// What the pages show comes from these.
pub struct Backend {
    pub runtime: Runtime,
    pub node: Arc<Node>,
    pub controller: Arc<Controller>,
    pub access: Arc<Access>,
    pub status: Status,
    pub inquiry: Arc<Inquiry>,
    pub health: Arc<Health>,
    pub searcher: Arc<Searcher>,
    pub registry: Arc<alluvion_registry::Registry>,
    pub catalog: alluvion_tables::Catalog,
    pub mirrors: Arc<alluvion_mirror::Mirrors>,
    pub state: Memory,
}

/// What is kept from one request to the next.
#[derive(Default)]
pub struct Memory {
    vitals: Vitals,
    denials: visitor::Denials,
}

impl Backend {
    /// Without the controller and most brokers, what this one knows may have been overtaken.
    fn is_in_touch(&self) -> bool {
        let members = &self.controller.image().members;
        let live = members.keys().filter(|it| self.node.is_live(**it)).count();
        self.node.leader(alluvion_metadata::controller::GROUP).is_some() && 2 * live > members.len()
    }
}

/// Set once the broker has started.
type Started = Arc<OnceLock<Arc<Backend>>>;

/// What the pages, the schema registry and the catalog share: who may come in, and by which names.
pub(crate) struct Console {
    backend: Started,
    settings: Settings,
    listeners: Vec<Listener>,
    /// The names that it answers to. `None` under TLS, where the certificate decides.
    hosts: Option<Vec<String>>,
    turns: Arc<Semaphore>,
    registry_turns: Semaphore,
}

/// A request that is not served, and the reason in words for the page.
type Refusal = (StatusCode, String);

impl Console {
    pub fn new(settings: &Settings, backend: Started) -> anyhow::Result<Arc<Self>> {
        let listeners = settings.listeners()?;
        let advertised = listeners.iter().map(|it| it.advertise.as_ref().unwrap_or(&it.listen));
        let hosts = advertised
            .chain([&settings.admin_listen])
            .chain(&settings.registry_listen)
            .map(|address| address.host.clone());
        let hosts = hosts.chain(settings.console_hosts.clone().unwrap_or_default());
        let hosts = (!settings.admin_tls).then(|| hosts.chain(["localhost".to_owned()]).collect());
        let turns = Arc::new(Semaphore::new(REQUESTS_AT_ONCE));
        let registry_turns = Semaphore::new(registry::REQUESTS_AT_ONCE);
        Ok(Arc::new(Self {
            backend,
            settings: settings.clone(),
            listeners,
            hosts,
            turns,
            registry_turns,
        }))
    }

    pub fn pages(self: &Arc<Self>) -> Router {
        let files = FILES.iter().fold(Router::new(), |routes, &(path, kind, text)| {
            let path = path.strip_suffix("index.html").unwrap_or(path);
            routes.route(path, get(([(CONTENT_TYPE, kind)], text)))
        });
        let routes = files.nest("/api", api::routes()).with_state(self.clone());
        routes.route_layer(from_fn_with_state(self.clone(), guard))
    }

    pub fn registry(self: &Arc<Self>) -> Router {
        Router::new().fallback(registry::answer).with_state(self.clone())
    }

    pub fn catalog(self: &Arc<Self>) -> Router {
        iceberg::routes().with_state(self.clone())
    }

    /// For programs' requests. A page that has pointed its own name at this address has no login to send.
    fn check_name(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let advice = "The broker does not answer to this name. Add it to console.hosts.";
        let is_known =
            headers.contains_key(axum::http::header::AUTHORIZATION) || self.answers_to(headers);
        is_known.then_some(()).ok_or_else(|| (StatusCode::MISDIRECTED_REQUEST, advice.into()))
    }

    /// Another site could point its own name at this address, and so become the same origin.
    fn answers_to(&self, headers: &HeaderMap) -> bool {
        let Some(hosts) = &self.hosts else { return true };
        let asked = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        asked.is_some_and(|asked| {
            asked.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || hosts.iter().any(|host| host.eq_ignore_ascii_case(asked.host()))
        })
    }
}

async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let site = request.headers().get("sec-fetch-site");
    let is_foreign = site.is_some_and(|site| site != "same-origin" && site != "none");
    let mut response = if !console.answers_to(request.headers()) {
        let advice = "The console does not answer to this name. Add it to console.hosts.\n";
        (StatusCode::MISDIRECTED_REQUEST, advice).into_response()
    } else if is_foreign && request.uri().path() != "/" {
        (StatusCode::FORBIDDEN, "Other sites may only link to the console.\n").into_response()
    } else {
        next.run(request).await
    };
    if console.backend.get().is_some_and(|it| !it.is_in_touch()) {
        response.headers_mut().insert("alluvion-cut-off", HeaderValue::from_static("true"));
    }
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
