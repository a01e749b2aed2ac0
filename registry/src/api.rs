//! The paths of Confluent's REST API.

mod config;
mod delete;
mod read;
pub(crate) mod register;

use std::collections::BTreeMap;

use alluvion_protocol::schema::{Call, Name};
use percent_encoding::percent_decode_str;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    MAX_BODY_BYTES,
    error::{Code::*, Result},
    view::View,
};

pub(crate) use config::{check_level, write_config};
pub(crate) use read::bundle;

const MAX_SUBJECT_BYTES: usize = 512;
const NO_CONTEXTS: &str = "contexts are not supported; give subjects a prefix instead";

struct Request<'a> {
    view: &'a View,
    query: BTreeMap<String, String>,
    body: &'a str,
}

/// The name of the default context may stand before it.
pub(crate) fn subject(name: &str) -> Result<&str> {
    let name = name.strip_prefix(":.:").unwrap_or(name);
    BadSubject.unless(!name.starts_with(":."), || NO_CONTEXTS.to_owned())?;
    let is_legal =
        (1..=MAX_SUBJECT_BYTES).contains(&name.len()) && !name.contains(char::is_control);
    BadSubject.unless(is_legal, || {
        format!("a subject has 1 to {MAX_SUBJECT_BYTES} bytes, and no control characters")
    })?;
    Ok(name)
}

impl Request<'_> {
    fn text(&self, key: &str) -> &str {
        self.query.get(key).map_or("", String::as_str)
    }

    fn is_set(&self, key: &str) -> bool {
        self.text(key).eq_ignore_ascii_case("true")
    }

    fn body<T: DeserializeOwned>(&self) -> Result<T> {
        TooLarge.unless(self.body.len() <= MAX_BODY_BYTES, || {
            "a request may have 2 MiB at most".to_owned()
        })?;
        let body = serde_json::from_str(self.body.trim_start_matches('\u{feff}'));
        body.map_err(|error| BadRequest.because(format!("the body is not as expected: {error}")))
    }

    /// The part of a list that `offset` and `limit` ask for. A negative limit is none.
    fn page<T>(&self, all: impl Iterator<Item = T>) -> Result<impl Iterator<Item = T>> {
        let number = |key: &str| match self.text(key) {
            "" => Ok(None),
            text => text
                .parse::<i64>()
                .map(|it| usize::try_from(it).ok())
                .map_err(|_| BadRequest.because(format!("{key} is not a number"))),
        };
        Ok(all.skip(number("offset")?.unwrap_or(0)).take(number("limit")?.unwrap_or(usize::MAX)))
    }

    fn list(&self, all: impl Iterator<Item: Serialize>) -> Result<Value> {
        Ok(self.page(all)?.map(|it| json!(it)).collect())
    }
}

pub(crate) fn respond(view: &View, Call { method, path, body }: &Call) -> Result<Value> {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let request = Request {
        view,
        query: url::form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        body,
    };
    let parts =
        path.split('/').filter(|it| !it.is_empty()).map(|it| percent_decode_str(it).decode_utf8());
    let parts = parts
        .collect::<std::result::Result<Vec<_>, _>>()
        .map_err(|_| BadRequest.because("the path is not UTF-8"))?;
    let unknown = |name: &str| NoSchema.because(format!("Schema {name} not found"));
    let id = |text: &str| text.parse().map(Name::Id).map_err(|_| unknown(text));
    let guid = |text: &str| text.parse().map(Name::Guid).map_err(|_| unknown(text));
    let scope =
        |rest: &[&'_ str]| rest.first().map(|it| subject(it).map(str::to_owned)).transpose();
    match (method.as_str(), &Vec::from_iter(parts.iter().map(|it| &**it))[..]) {
        ("GET", []) => Ok(json!({})),
        ("GET", ["contexts"]) => Ok(json!(["."])),
        (_, ["contexts", ..]) => Err(BadSubject.because(NO_CONTEXTS)),
        ("GET", ["schemas"]) => request.schemas(),
        ("GET", ["schemas", "types"]) => Ok(json!(["JSON", "PROTOBUF", "AVRO"])),
        ("GET", ["schemas", "ids", it]) => request.schema(id(it)?),
        ("GET", ["schemas", "ids", it, "schema"]) => request.schema(id(it)?).map(read::bare),
        ("GET", ["schemas", "ids", it, "subjects"]) => request.subjects_of(id(it)?),
        ("GET", ["schemas", "ids", it, "versions"]) => request.versions_of(id(it)?),
        ("GET", ["schemas", "guids", it]) => request.schema(guid(it)?),
        ("GET", ["schemas", "guids", it, "ids"]) => request.ids_of(guid(it)?),
        ("GET", ["subjects"]) => request.subjects(),
        ("POST", ["subjects", it]) => request.look_up(subject(it)?),
        ("DELETE", ["subjects", it]) => request.delete_subject(subject(it)?),
        ("GET", ["subjects", it, "versions"]) => request.versions(subject(it)?),
        ("POST", ["subjects", it, "versions"]) => request.register(subject(it)?),
        ("GET", ["subjects", it, "versions", number]) => request.version(subject(it)?, number),
        ("DELETE", ["subjects", it, "versions", number]) => {
            request.delete_version(subject(it)?, number)
        }
        ("GET", ["subjects", it, "versions", number, "schema"]) => {
            request.version(subject(it)?, number).map(read::bare)
        }
        ("GET", ["subjects", it, "versions", number, "referencedby"]) => {
            request.referrers(subject(it)?, number)
        }
        ("POST", ["compatibility", "subjects", it, "versions", rest @ ..]) if rest.len() < 2 => {
            request.check(subject(it)?, rest.first().copied())
        }
        (method, ["config", rest @ ..]) if rest.len() < 2 => {
            request.config(method, scope(rest)?.as_deref())
        }
        (method, ["mode", rest @ ..]) if rest.len() < 2 => {
            request.mode(method, scope(rest)?.as_deref())
        }
        (
            _,
            ["schemas" | "subjects"]
            | ["subjects", _]
            | ["subjects", _, "versions"]
            | ["subjects", _, "versions", _],
        ) => Err(NoSuchMethod.because("HTTP 405 Method Not Allowed")),
        _ => Err(NoSuchPath.because("HTTP 404 Not Found")),
    }
}
