//! Iceberg's REST catalog, for reading. It lets in whom the console does.

use std::{collections::BTreeMap, sync::Arc};

use alluvion_metadata::controller::tables::Side;
use alluvion_protocol::table::NAMESPACE;
use alluvion_security::acl::{Kind, Operation};
use axum::{
    Router,
    extract::{FromRequestParts, Path, Query},
    http::{
        HeaderValue, StatusCode,
        header::{AUTHORIZATION, CONTENT_TYPE},
        request::Parts,
    },
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::json;

use super::{Console, HEADERS, Refusal, visitor::Visitor};

const ENDPOINTS: [&str; 6] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];

/// A status, the name of Iceberg's exception for it, and a message.
struct Error(StatusCode, &'static str, String);

type Answer = Result<Response, Error>;

fn respond(json: impl IntoResponse) -> Answer {
    Ok(([(CONTENT_TYPE, "application/json")], HEADERS, json).into_response())
}

impl From<Refusal> for Error {
    fn from((status, message): Refusal) -> Self {
        let kind = match status {
            StatusCode::UNAUTHORIZED => "NotAuthorizedException",
            StatusCode::SERVICE_UNAVAILABLE => "ServiceUnavailableException",
            _ => "ForbiddenException",
        };
        Self(status, kind, message)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let Self(status, kind, message) = self;
        let error =
            json!({ "error": { "message": message, "type": kind, "code": status.as_u16() } });
        (status, respond(error.to_string())).into_response()
    }
}

struct Reader(Visitor);

impl FromRequestParts<Arc<Console>> for Reader {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, Error> {
        // This is what PyIceberg sends if it has no login.
        if parts.headers.get(AUTHORIZATION).is_some_and(|it| it == "Bearer None") {
            parts.headers.remove(AUTHORIZATION);
        }
        console.check_name(&parts.headers)?;
        // Some engines send only tokens. One without the dots of a JWT is a user and a password, as in Basic.
        let token = parts
            .headers
            .get(AUTHORIZATION)
            .and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        let basic = token
            .filter(|it| !it.contains('.'))
            .and_then(|it| HeaderValue::try_from(format!("Basic {it}")).ok());
        basic.and_then(|it| parts.headers.insert(AUTHORIZATION, it));
        Ok(Self(Visitor::from_request_parts(parts, console).await?))
    }
}

fn check_namespace(name: &str) -> Result<(), Error> {
    let message = || format!("The only namespace is {NAMESPACE}.");
    (name == NAMESPACE)
        .then_some(())
        .ok_or_else(|| Error(StatusCode::NOT_FOUND, "NoSuchNamespaceException", message()))
}

async fn config(_: Reader) -> Answer {
    respond(json!({ "defaults": {}, "overrides": {}, "endpoints": ENDPOINTS }).to_string())
}

async fn namespaces(_: Reader, Query(query): Query<BTreeMap<String, String>>) -> Answer {
    let all = match query.get("parent").filter(|it| !it.is_empty()) {
        Some(parent) => check_namespace(parent).map(|()| json!([]))?,
        None => json!([[NAMESPACE]]),
    };
    respond(json!({ "namespaces": all }).to_string())
}

async fn namespace(_: Reader, Path(name): Path<String>) -> Answer {
    check_namespace(&name)
        .and_then(|()| respond(json!({ "namespace": [name], "properties": {} }).to_string()))
}

async fn tables(Reader(visitor): Reader, Path(name): Path<String>) -> Answer {
    check_namespace(&name)?;
    let cluster = visitor.backend.catalog.image().await;
    let tables = cluster
        .tables
        .live
        .values()
        .filter(|it| visitor.may(Operation::Read, Kind::Topic, &it.name));
    let names = tables.flat_map(|table| {
        Side::BOTH
            .into_iter()
            .filter(|side| cluster.saved(table).sides[*side as usize].is_some())
            .map(|side| table.name_of(side))
    });
    let names = std::collections::BTreeSet::from_iter(names)
        .into_iter()
        .map(|name| json!({ "namespace": [NAMESPACE], "name": name }));
    respond(json!({ "identifiers": Vec::from_iter(names) }).to_string())
}

async fn table(Reader(visitor): Reader, Path((namespace, name)): Path<(String, String)>) -> Answer {
    let (catalog, cluster) = (&visitor.backend.catalog, visitor.backend.catalog.image().await);
    let missing = || {
        Error(
            StatusCode::NOT_FOUND,
            "NoSuchTableException",
            format!("There is no table {namespace:.256}.{name:.256}."),
        )
    };
    let found = cluster.tables.named(&name).filter(|_| namespace == NAMESPACE);
    if namespace == NAMESPACE {
        visitor.demand(
            Operation::Read,
            Kind::Topic,
            found.map_or(&name, |(table, _)| &table.name),
        )?;
    }
    let (table, side) = found.ok_or_else(missing)?;
    let metadata = catalog.metadata(&cluster, table, side).await;
    let (url, json) = metadata
        .map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?
        .ok_or_else(missing)?;
    let start = format!("{{\"metadata-location\":{},\"config\":{{}},\"metadata\":", json!(url));
    respond([start.as_bytes(), &json, b"}"].concat())
}

/// Clients take only 204 for a yes.
async fn exists(answer: impl Future<Output = Answer>) -> Result<StatusCode, Error> {
    answer.await.map(|_| StatusCode::NO_CONTENT)
}

async fn refuse() -> Error {
    let message = "This catalog only serves tables for reading. They change with their topics.";
    (StatusCode::FORBIDDEN, message.to_owned()).into()
}

pub(super) fn routes() -> Router<Arc<Console>> {
    let unknown = async || {
        Error(
            StatusCode::NOT_FOUND,
            "NotFoundException",
            "The catalog has no such path.".to_owned(),
        )
    };
    Router::new()
        .route("/v1/config", get(config))
        .route("/v1/namespaces", get(namespaces))
        .route(
            "/v1/namespaces/{namespace}",
            get(namespace).head(|reader, path| exists(namespace(reader, path))),
        )
        .route("/v1/namespaces/{namespace}/tables", get(tables))
        .route(
            "/v1/namespaces/{namespace}/tables/{table}",
            get(table).head(|reader, path| exists(table(reader, path))),
        )
        .method_not_allowed_fallback(refuse)
        .fallback(get(unknown).fallback(refuse))
}
