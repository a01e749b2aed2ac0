//! A JSON Schema's text and its references, and where a `$ref` in them leads.

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::text::MAX_DEPTH;

/// Of the schemas that apply to one value. A few `$ref`s can double that number many times.
const MAX_IN_PLACE: usize = 10_000;

/// Each has its name. The schema itself is the last.
pub(super) struct Documents(Vec<(String, Value)>);

/// A schema, or any other value, in one of the documents.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub value: &'a Value,
    document: &'a Value,
    all: &'a Documents,
}

impl Documents {
    pub fn parse(text: &str, dependencies: &[(String, String)]) -> anyhow::Result<Self> {
        let texts = dependencies
            .iter()
            .map(|(name, text)| (name.clone(), text.as_str()))
            .chain([(String::new(), text)]);
        let parsed = texts
            .map(|(name, text)| Ok((name, serde_json::from_str(text).context("it is not JSON")?)));
        let documents = Self(parsed.collect::<anyhow::Result<_>>()?);
        let (mut nodes, mut total) = (vec![documents.root()], 0);
        while let Some(node) = nodes.pop() {
            if let Some(target) = node.target() {
                total += target.count_in_place(0)?;
                ensure!(total <= 100 * MAX_IN_PLACE, "its references expand too much");
            }
            nodes.extend(node.children());
        }
        Ok(documents)
    }

    pub fn root(&self) -> Node<'_> {
        let (_, value) = self.0.last().expect("there is a schema");
        Node { value, document: value, all: self }
    }

    /// A relative name also stands for the URLs that end in it.
    pub fn named(&self, uri: &str) -> Option<&Value> {
        let exact = self.0.iter().find(|(name, value)| name == uri || value["$id"] == uri);
        let ends_in = |name: &str| {
            !name.is_empty() && uri.ends_with(&format!("/{}", name.trim_start_matches(['.', '/'])))
        };
        let relative =
            || self.0.iter().filter(|(name, _)| ends_in(name)).max_by_key(|(name, _)| name.len());
        exact.or_else(relative).map(|(_, value)| value)
    }
}

impl<'a> Node<'a> {
    pub fn with(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.value.get(key).map(|it| self.with(it))
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.value.as_array().into_iter().flatten().map(move |it| self.with(it))
    }

    pub fn members(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value
            .as_object()
            .into_iter()
            .flatten()
            .map(move |(name, it)| (name.as_str(), self.with(it)))
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.items().chain(self.members().map(|(_, it)| it))
    }

    /// The items under `key`.
    pub fn list(self, key: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(key).into_iter().flat_map(Self::items)
    }

    /// Where its `$ref` leads. `None` if it has none, or one to an anchor.
    pub fn target(self) -> Option<Self> {
        let reference = self.value.get("$ref")?.as_str()?;
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let document = if name.is_empty() { self.document } else { self.all.named(name)? };
        Some(Self { value: document.pointer(pointer)?, document, ..self })
    }

    fn count_in_place(self, depth: usize) -> anyhow::Result<usize> {
        ensure!(depth <= MAX_DEPTH, "a $ref leads back to itself, or through too many others");
        let lists = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| self.list(key));
        let single = ["not", "if", "then", "else"].into_iter().filter_map(|key| self.get(key));
        lists.chain(single).chain(self.target()).try_fold(1, |sum, it| {
            ensure!(sum <= MAX_IN_PLACE, "its references expand too much");
            Ok(sum + it.count_in_place(depth + 1)?)
        })
    }
}
