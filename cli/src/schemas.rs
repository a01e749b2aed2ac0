//! Keys and values to and from JSON, by the schemas in the cluster's registry.

use std::{collections::BTreeMap, path::Path};

use alluvion_client::Client;
use alluvion_config::Properties;
use alluvion_protocol::{
    admin::Request,
    blob::Blob,
    mirror::Login,
    records::Record,
    schema::{Bundle, Framed, Name, Side, Wanted},
};
use alluvion_registry::Source;
use alluvion_schema::{Schema, compact};
use alluvion_security::files;
use anyhow::Context;
use serde::de::IgnoredAny;

use crate::output::note;

/// Bytes that only look like an id can name any number of schemas.
const MAX_KNOWN: usize = 10_000;

async fn fetch(client: &Client, wanted: Wanted) -> anyhow::Result<Option<(i32, Schema)>> {
    let found: Option<(i32, Bundle)> = client.any().await?.admin(&Request::Schema(wanted)).await?;
    found.map(|(id, bundle)| Ok((id, Schema::parse(&bundle)?))).transpose()
}

/// What a client's properties file says of logging in to a registry.
pub fn login_in(path: &Path) -> anyhow::Result<Login> {
    let file = Properties::parse(&files::read(path)?);
    let get = |key: &str| file.get(&[key, &format!("schema.registry.{key}")]);
    let trusted = file
        .get(&["schema.registry.ssl.ca.location"])
        .map(|it| files::read(it.as_ref()))
        .transpose()?;
    let secrets = [Source::USER_INFO, Source::TOKEN]
        .into_iter()
        .filter_map(|key| Some((key, get(key)?.to_owned())));
    Ok(Login(
        secrets
            .chain(trusted.map(|it| (Source::TRUSTED, it)))
            .map(|(key, it)| (key.to_owned(), it))
            .collect(),
    ))
}

#[derive(Default)]
pub struct Decoder {
    /// `None` if the registry has no such schema.
    known: BTreeMap<Name, Option<Schema>>,
    has_failed: bool,
}

impl Decoder {
    pub async fn learn(&mut self, client: &Client, topic: &str, name: Name) -> anyhow::Result<()> {
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        let found = fetch(client, Wanted::Named { topic: topic.to_owned(), name })
            .await
            .with_context(|| format!("cannot get {name}"))?;
        self.known.insert(name, found.map(|it| it.1));
        Ok(())
    }

    /// The key and the value as JSON, or the schema that it has to [`learn`](Self::learn) first.
    pub fn decode(&mut self, record: &Record, wants_key: bool) -> Result<[Vec<u8>; 2], Name> {
        let key = record.key.as_deref().filter(|_| wants_key);
        Ok([
            self.field(Side::Key, key, record)?,
            self.field(Side::Value, record.value.as_deref(), record)?,
        ])
    }

    fn field(
        &mut self,
        side: Side,
        bytes: Option<&[u8]>,
        record: &Record,
    ) -> Result<Vec<u8>, Name> {
        let Some(bytes) = bytes else { return Ok(b"null".into()) };
        if let Some(framed) = Framed::of(side, bytes, &record.headers) {
            let schema = self.known.get(&framed.name).ok_or(framed.name)?.as_ref();
            match schema.context("the registry does not have it").and_then(|it| it.decode(framed)) {
                Ok(json) => return Ok(json),
                Err(_) if std::mem::replace(&mut self.has_failed, true) => {}
                Err(error) => {
                    let cause = format!(
                        "{} at offset {} names {}, but {error:#}",
                        side.name(),
                        record.offset,
                        framed.name
                    );
                    note(&format!(
                        "warning: the {}; it is printed as it is, as are any others like it\n",
                        cause.replace(char::is_control, " ")
                    ));
                }
            }
        }
        let mut json = Vec::new();
        let is_json =
            || str::from_utf8(bytes).is_ok_and(|it| serde_json::from_str::<IgnoredAny>(it).is_ok());
        match bytes.trim_ascii().first() {
            Some(b'{' | b'[') if is_json() => compact(bytes, &mut json),
            _ => {
                serde_json::to_writer(&mut json, &Blob(bytes.to_vec())).expect("a blob can be JSON")
            }
        }
        Ok(json)
    }
}

/// It has a subject's latest version.
pub struct Encoder {
    id: i32,
    schema: Schema,
    message: Option<String>,
}

impl Encoder {
    pub async fn of(
        client: &Client,
        subject: &str,
        message: Option<String>,
    ) -> anyhow::Result<Self> {
        let found = fetch(client, Wanted::Subject(subject.to_owned())).await?;
        let (id, schema) = found.with_context(|| {
            format!("there is no subject {subject:?}; `alluvion schema register` adds one")
        })?;
        Ok(Self { id, schema, message })
    }

    pub fn encode(&self, json: &[u8]) -> anyhow::Result<Vec<u8>> {
        self.schema.encode(self.id, self.message.as_deref(), json)
    }
}
