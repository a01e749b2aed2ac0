//! A JSON Schema's text and its references, and where a `$ref` in them leads.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde_json::Value;

/// Of the schemas that apply to one value. A few `$ref`s can double that number many times.
const MAX_IN_PLACE: usize = 10_000;
const MAX_IN_PLACE_DEPTH: usize = 50;
/// The validator has these itself.
const META_SCHEMAS: &str = "://json-schema.org/draft";

/// The schemas that apply to one value by way of a `$ref`: how many, and how deep they lie in each other.
#[derive(Clone, Copy)]
pub(super) struct Expansion {
    pub count: usize,
    pub depth: usize,
}

/// Where a value lies in a document.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Schema,
    /// Its members have names that the author chose.
    Names,
    /// It is an example, or the like.
    Data,
}

pub(super) struct Documents {
    /// Each has its name. The schema itself is the last.
    all: Vec<(String, Value)>,
    /// For each document: the schemas that have an anchor.
    anchors: Vec<BTreeMap<String, String>>,
    /// The greatest.
    pub expansion: Expansion,
}

/// A schema, or any other value, in one of the documents.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub value: &'a Value,
    document: usize,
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
        let all: Vec<(String, Value)> = parsed.collect::<anyhow::Result<_>>()?;
        let mut anchors = vec![BTreeMap::new(); all.len()];
        for ((_, document), anchors) in all.iter().zip(&mut anchors) {
            find_anchors(document, &mut String::new(), anchors)?;
        }
        let mut documents = Self { all, anchors, expansion: Expansion { count: 1, depth: 1 } };
        documents.expansion = documents.check_references()?;
        Ok(documents)
    }

    /// Each must lead somewhere, and to where the validator takes it.
    fn check_references(&self) -> anyhow::Result<Expansion> {
        let mut nodes =
            Vec::from_iter((0..self.all.len()).map(|at| (self.document(at), Place::Schema, false)));
        let (mut greatest, mut total) = (self.expansion, 0);
        while let Some((node, place, mut has_own_base)) = nodes.pop() {
            let is_inner = !std::ptr::eq(node.value, &self.all[node.document].1);
            has_own_base |=
                is_inner && node.value["$id"].as_str().is_some_and(|it| !it.contains('#'));
            for key in ["$dynamicRef", "$recursiveRef"] {
                ensure!(!node.value[key].is_string(), "{key} is not supported");
            }
            if let Some(reference) =
                node.value["$ref"].as_str().filter(|it| !it.contains(META_SCHEMAS))
            {
                ensure!(
                    !has_own_base || !reference.starts_with('#'),
                    "a $ref within an inner $id is not supported"
                );
                ensure!(
                    place == Place::Data || node.target().is_some(),
                    "{reference:?} is not in the schema, and not among the references"
                );
                let Expansion { count, depth } = node.target().unwrap_or(node).expand(1)?;
                (greatest, total) = (
                    Expansion {
                        count: count.max(greatest.count),
                        depth: depth.max(greatest.depth),
                    },
                    total + count,
                );
                ensure!(total <= 100 * MAX_IN_PLACE, "its references expand too much");
            }
            nodes.extend(node.items().map(|it| (it, place, has_own_base)));
            nodes.extend(node.members().map(|(key, it)| match (place, key) {
                (Place::Data, _) | (Place::Schema, "const" | "enum" | "default" | "examples") => {
                    (it, Place::Data, has_own_base)
                }
                (Place::Schema, "properties" | "definitions" | "$defs") => {
                    (it, Place::Names, has_own_base)
                }
                _ => (it, Place::Schema, has_own_base),
            }));
        }
        Ok(greatest)
    }

    fn document(&self, at: usize) -> Node<'_> {
        Node { value: &self.all[at].1, document: at, all: self }
    }

    pub fn root(&self) -> Node<'_> {
        self.document(self.all.len() - 1)
    }

    /// A relative name also stands for the URLs that end in it.
    pub fn named(&self, uri: &str) -> Option<Node<'_>> {
        let exact = self.all.iter().position(|(name, value)| name == uri || value["$id"] == uri);
        let ends_in = |long: &str, name: &str| {
            !name.is_empty() && long.ends_with(&format!("/{}", name.trim_start_matches(['.', '/'])))
        };
        let relative = || {
            (0..self.all.len())
                .filter(|at| ends_in(uri, &self.all[*at].0) || ends_in(&self.all[*at].0, uri))
                .max_by_key(|at| self.all[*at].0.len())
        };
        exact.or_else(relative).map(|at| self.document(at))
    }
}

/// Notes the pointer of each anchor within `value`, whose own is `pointer`.
fn find_anchors(
    value: &Value,
    pointer: &mut String,
    anchors: &mut BTreeMap<String, String>,
) -> anyhow::Result<()> {
    let by_id = ["$id", "id"].into_iter().filter_map(|key| value[key].as_str()?.strip_prefix('#'));
    for name in
        by_id.chain(value["$anchor"].as_str()).filter(|it| !it.is_empty() && !it.starts_with('/'))
    {
        ensure!(pointer.len() <= 1000, "anchor {name:?} lies too deep");
        ensure!(
            anchors.insert(name.to_owned(), pointer.clone()).is_none(),
            "it has anchor {name:?} twice"
        );
    }
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(at, it)| (at.to_string(), it));
    let members = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it));
    for (step, inner) in items.chain(members) {
        let length = pointer.len();
        pointer.extend(["/", &step]);
        find_anchors(inner, pointer, anchors)?;
        pointer.truncate(length);
    }
    Ok(())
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

    /// Where its `$ref` leads. `None` if it has none, or one to a meta-schema.
    pub fn target(self) -> Option<Self> {
        let reference = self.value.get("$ref")?.as_str()?;
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let document = if name.is_empty() {
            self.all.document(self.document)
        } else {
            self.all.named(name)?
        };
        let pointer = percent_encoding::percent_decode_str(pointer).decode_utf8().ok()?;
        let pointer =
            self.all.anchors[document.document].get(&*pointer).map_or(&*pointer, String::as_str);
        Some(document.with(document.value.pointer(pointer)?))
    }

    fn expand(self, depth: usize) -> anyhow::Result<Expansion> {
        ensure!(
            depth <= MAX_IN_PLACE_DEPTH,
            "a $ref leads back to itself, or through too many others"
        );
        let lists = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| self.list(key));
        let single = ["not", "if", "then", "else"].into_iter().filter_map(|key| self.get(key));
        let dependent = ["dependencies", "dependentSchemas"]
            .into_iter()
            .filter_map(|key| self.get(key))
            .flat_map(Self::children);
        lists.chain(single).chain(dependent).chain(self.target()).try_fold(
            Expansion { count: 1, depth },
            |all, it| {
                ensure!(all.count <= MAX_IN_PLACE, "its references expand too much");
                it.expand(depth + 1).map(|it| Expansion {
                    count: all.count + it.count,
                    depth: all.depth.max(it.depth),
                })
            },
        )
    }
}
