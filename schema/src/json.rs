//! A JSON Schema, with those that it refers to. One that names no draft is of draft 7.

mod compatibility;
mod documents;
mod shape;

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use jsonschema::{Draft, Retrieve, Uri, ValidationError, Validator};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::compact;
use documents::{Documents, Expansion};

/// The validator recurses for each schema that applies to each level of a value.
const MAX_STACKED: usize = 500;
/// To explain a failure, it keeps an error for each way through the alternatives.
const MAX_EXPLAINED: usize = 10_000;

fn depth_of(value: &Value) -> usize {
    let inner = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|it| it.values()));
    1 + inner.map(depth_of).max().unwrap_or(0)
}

pub struct JsonSchema {
    documents: Arc<Documents>,
    validator: Validator,
}

/// It reaches the references, and nothing else.
struct References(Arc<Documents>);

impl Retrieve for References {
    fn retrieve(
        &self,
        uri: &Uri<String>,
    ) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Ok(self.0.named(uri.as_str()).ok_or("it is not among the references")?.value.clone())
    }
}

/// The value is left out, since it may be large or private.
fn explain(error: &ValidationError<'_>) -> anyhow::Error {
    match error.instance_path().as_str() {
        "" => anyhow!("{}", error.masked()),
        path => anyhow!("at {path}: {}", error.masked()),
    }
}

pub fn decode(bytes: &[u8]) -> anyhow::Result<Vec<u8>> {
    serde_json::from_str::<IgnoredAny>(str::from_utf8(bytes)?).context("it is not JSON")?;
    let mut out = Vec::with_capacity(bytes.len());
    compact(bytes, &mut out);
    Ok(out)
}

impl JsonSchema {
    /// Also returns its normal form, which has sorted members.
    pub fn parse(text: &str, dependencies: &[(String, String)]) -> anyhow::Result<(Self, String)> {
        let documents = Arc::new(Documents::parse(text, dependencies)?);
        let root = documents.root().value;
        let mut options = jsonschema::options().with_retriever(References(documents.clone()));
        if root.get("$schema").is_none() {
            options = options.with_draft(Draft::Draft7);
        }
        let (validator, normalized) =
            (options.build(root).map_err(|it| explain(&it))?, root.to_string());
        Ok((Self { documents, validator }, normalized))
    }

    pub fn check(&self, json: &[u8]) -> anyhow::Result<()> {
        let value = serde_json::from_slice(json).context("it is not JSON")?;
        let (depth, Expansion { count, depth: steps }) =
            (depth_of(&value), self.documents.expansion);
        ensure!(
            depth * steps <= MAX_STACKED,
            "it is nested too deeply for this schema's references"
        );
        match count.saturating_pow(depth as u32) <= MAX_EXPLAINED {
            true => self.validator.validate(&value).map_err(|it| explain(&it)),
            false => self.validator.is_valid(&value).then_some(()).context("it is not valid"),
        }
    }

    pub fn shape(&self) -> crate::Shape {
        shape::of(self.documents.root())
    }

    pub fn faults_reading(&self, writer: &Self) -> Vec<String> {
        compatibility::faults(self.documents.root(), writer.documents.root())
    }
}
