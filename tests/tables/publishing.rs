//! Publishing to a catalog that demands a login, and is down for a while.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_harness::{Broker, FAST, Port, eventually};
use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{ENABLED, caught_up, has_problem};

#[derive(Default)]
struct Catalog {
    is_down: bool,
    /// Each one's metadata.
    tables: BTreeMap<String, Value>,
}

impl Catalog {
    fn answer(
        &mut self,
        method: &str,
        path: &str,
        token: &str,
        body: &str,
    ) -> Result<Value, StatusCode> {
        let table = path.strip_prefix("/v1/lake/namespaces/alluvion/tables/").unwrap_or_default();
        let found = match (method, path) {
            _ if self.is_down => return Err(StatusCode::SERVICE_UNAVAILABLE),
            ("POST", "/v1/oauth/tokens")
                if body.contains("client_id=broker&client_secret=a%26b&") =>
            {
                Some(json!({ "access_token": "issued" }))
            }
            _ if token != "Bearer issued" => return Err(StatusCode::UNAUTHORIZED),
            ("GET", "/v1/config") => Some(json!({ "overrides": { "prefix": "lake" } })),
            ("GET", "/v1/lake/namespaces/alluvion") => Some(json!({})),
            ("POST", "/v1/lake/namespaces/alluvion/register") => {
                let body: Value = serde_json::from_str(body).unwrap();
                let file = body["metadata-location"].as_str().unwrap().strip_prefix("file://");
                let metadata = serde_json::from_slice(&std::fs::read(file.unwrap()).unwrap());
                self.tables.insert(body["name"].as_str().unwrap().to_owned(), metadata.unwrap());
                Some(json!({}))
            }
            ("DELETE", _) => self.tables.remove(table),
            _ => self.tables.get(table).map(|it| json!({ "metadata": it })),
        };
        found.ok_or(StatusCode::NOT_FOUND)
    }
}

#[tokio::test]
async fn a_table_is_published_with_a_login_and_withdrawn_even_after_an_outage() {
    let (port, catalog) = (Port::reserve(), Arc::<Mutex<Catalog>>::default());
    let served = catalog.clone();
    let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
        let token = headers.get("authorization").map_or("", |it| it.to_str().unwrap());
        served.lock().answer(method.as_str(), uri.path(), token, &body).map(|it| it.to_string())
    };
    let listener = TcpListener::bind(port.to_string()).await.unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    let mut broker = Broker::new(FAST);
    broker.set_variables(&[
        ("ALLUVION_ICEBERG_CATALOG_URI", &format!("http://{port}")),
        ("ALLUVION_ICEBERG_CATALOG_TOKEN", "stale"),
    ]);
    broker.start().await;
    broker.cli(&format!("topic create t {ENABLED}")).await;
    has_problem(&broker, "401 Unauthorized").await;
    broker.stop().await;
    broker.set_variables(&[
        ("ALLUVION_ICEBERG_CATALOG_CLIENT_ID", "broker"),
        ("ALLUVION_ICEBERG_CATALOG_CLIENT_SECRET", "a&b"),
    ]);
    broker.start().await;
    eventually("it is published", async || catalog.lock().tables.contains_key("t")).await;

    catalog.lock().is_down = true;
    broker.cli("topic delete t --yes").await;
    broker.cli("table delete t --yes").await;
    eventually("its files have gone", async || broker.objects("tables").is_empty()).await;
    broker.cli(&format!("topic create u {ENABLED}")).await;
    has_problem(&broker, "503").await;
    catalog.lock().is_down = false;
    eventually("it is withdrawn", async || catalog.lock().tables.keys().eq(["u"])).await;

    catalog.lock().is_down = true;
    broker.cli(&format!("topic create v {ENABLED}")).await;
    has_problem(&broker, "problem of v").await;
    broker.stop().await;
    broker.environment.clear();
    broker.start().await;
    eventually("with no catalog there is no problem", async || {
        caught_up(&broker, "v").await["problems"] == json!([])
    })
    .await;
}
