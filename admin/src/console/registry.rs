//! The schema registry over HTTP. It lets in whom the console does.

use std::sync::Arc;

use alluvion_protocol::schema::Call;
use alluvion_registry::MAX_BODY_BYTES;
use axum::{
    body::to_bytes,
    extract::{Request, State},
    http::{
        Method, StatusCode,
        header::{CONTENT_TYPE, ORIGIN},
        request::Parts,
    },
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{Console, HEADERS, Refusal, visitor::Visitor};

/// Each may hold a body.
pub(super) const REQUESTS_AT_ONCE: usize = 32;
const MEDIA_TYPES: [&str; 4] = [
    "application/vnd.schemaregistry.v1+json",
    "application/vnd.schemaregistry+json",
    "application/json",
    "application/octet-stream",
];

/// A browser says where a request comes from unless it only reads, and no page may do more than that.
fn keep_pages_out(console: &Console, Parts { method, headers, .. }: &Parts) -> Result<(), Refusal> {
    if method != Method::GET
        && (headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site"))
    {
        return Err((StatusCode::FORBIDDEN, "A web page cannot change the registry.".into()));
    }
    console.check_name(headers)?;
    let given = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
    let is_known = given
        .is_none_or(|given| MEDIA_TYPES.iter().any(|it| it.eq_ignore_ascii_case(given.trim())));
    if !is_known && (method == Method::POST || method == Method::PUT) {
        return Err((
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("Send it as {}.", MEDIA_TYPES[0]),
        ));
    }
    Ok(())
}

async fn serve(console: &Console, request: Request) -> Result<(u16, Value), Refusal> {
    let (parts, body) = request.into_parts();
    keep_pages_out(console, &parts)?;
    let Visitor { backend, user, host, .. } = Visitor::admit(&parts, console).await?;
    // Consumers' requests for schemas must not wait behind changes while the store is down.
    let has_body = parts.method == Method::POST || parts.method == Method::PUT;
    let _turn = if has_body { console.registry_turns.acquire().await.ok() } else { None };
    let body = to_bytes(body, if has_body { MAX_BODY_BYTES } else { 1024 }).await;
    let body = body.map_err(|_| {
        (StatusCode::PAYLOAD_TOO_LARGE, "A request may have 2 MiB at most.".to_owned())
    })?;
    let body = String::from_utf8(body.into())
        .map_err(|_| (StatusCode::BAD_REQUEST, "The body is not UTF-8.".to_owned()))?;
    let path = parts.uri.path_and_query().map_or("/", |it| it.as_str()).to_owned();
    let call = Call { method: parts.method.to_string(), path, body };
    Ok(backend.registry.answer(alluvion_registry::Visitor { user, host }, call).await)
}

pub(super) async fn answer(State(console): State<Arc<Console>>, request: Request) -> Response {
    let (status, body) = serve(&console, request).await.unwrap_or_else(|(status, message)| {
        (status.as_u16(), json!({ "error_code": status.as_u16(), "message": message }))
    });
    let body = if let Value::String(schema) = body { schema } else { body.to_string() };
    (
        StatusCode::from_u16(status).unwrap_or_default(),
        [(CONTENT_TYPE, MEDIA_TYPES[0])],
        HEADERS,
        body,
    )
        .into_response()
}
