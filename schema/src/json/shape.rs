//! A JSON Schema as a [`Shape`].

use std::collections::BTreeMap;

use serde_json::Value;

use super::documents::Node;
use crate::shape::{Scalar, Shape, Step};

/// The schemas that all apply to one value.
struct All<'a>(Vec<Node<'a>>);

impl PartialEq for All<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.last().zip(other.0.last()).is_some_and(|(a, b)| std::ptr::eq(a.value, b.value))
    }
}

/// `None` unless there is exactly one.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

impl<'a> All<'a> {
    /// Follows references, and choices between null and one other. Parsing has bounded how many that finds.
    fn of(node: Node<'a>) -> Self {
        let (mut all, mut at) = (vec![node], 0);
        while let Some(&node) = all.get(at).filter(|_| at < 100) {
            let choice = |key| only(node.list(key).filter(|it| it.value["type"] != "null"));
            all.extend(node.list("allOf").chain(choice("oneOf")).chain(choice("anyOf")));
            all.extend(node.target());
            at += 1;
        }
        Self(all)
    }

    fn get(&self, key: &str) -> Option<Node<'a>> {
        self.0.iter().find_map(|it| it.get(key))
    }

    fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.value.as_str()
    }

    fn kind(&self) -> Option<&'a str> {
        let are_texts =
            |it: Node<'_>| it.items().all(|it| it.value.is_string() || it.value.is_null());
        match self.get("type").map(|it| it.value) {
            Some(Value::Array(names)) => only(names.iter().filter(|it| *it != "null"))?.as_str(),
            Some(name) => name.as_str(),
            None if self.get("properties").is_some() => Some("object"),
            None => self.get("enum").is_some_and(are_texts).then_some("string"),
        }
    }

    fn step(&self) -> Step<Self> {
        let inner = |key| self.get(key).filter(|it| it.value.is_object()).map(Self::of);
        let has_choices = |key| {
            self.0.iter().any(|it| it.list(key).filter(|it| it.value["type"] != "null").count() > 1)
        };
        let plain = match (self.kind(), self.text("format")) {
            // Its properties alone would leave out those of the alternatives.
            (Some("object"), _) if has_choices("oneOf") || has_choices("anyOf") => {
                let alternatives =
                    self.0.iter().flat_map(|it| it.list("oneOf").chain(it.list("anyOf")));
                let mut all = self.0.clone();
                all.extend(alternatives.take(100).flat_map(|it| Self::of(it).0));
                return Self(all).properties(Self::any);
            }
            (Some("object"), _) if self.get("properties").is_some() => {
                return self.properties(|own, _| own);
            }
            (Some("object"), _) => {
                return inner("additionalProperties").map_or(Step::Scalar(Scalar::Json), Step::Map);
            }
            (Some("array"), _) if self.get("prefixItems").is_none() => {
                return inner("items").map_or(Step::Scalar(Scalar::Json), Step::List);
            }
            (Some("string"), Some("date-time")) => Scalar::Timestamp(1000),
            (Some("string"), Some("date")) => Scalar::Date,
            (Some("string"), _) => Scalar::String,
            (Some("integer"), _) => Scalar::Long,
            (Some("number"), _) => Scalar::Double,
            (Some("boolean"), _) => Scalar::Boolean,
            _ => Scalar::Json,
        };
        Step::Scalar(self.text("title").and_then(Scalar::of_connect).unwrap_or(plain))
    }

    /// Alternatives may give one property different types.
    fn any(own: Self, other: Self) -> Self {
        if own.kind() == other.kind() && own.get("properties").is_none() {
            own
        } else {
            Self(Vec::new())
        }
    }

    /// `merge` decides for a property that is described twice.
    fn properties(&self, merge: impl Fn(Self, Self) -> Self) -> Step<Self> {
        let mut fields = BTreeMap::<String, Self>::new();
        for (name, node) in
            self.0.iter().filter_map(|it| it.get("properties")).flat_map(Node::members)
        {
            let merged = match fields.remove(name) {
                Some(earlier) => merge(earlier, Self::of(node)),
                None => Self::of(node),
            };
            fields.insert(name.to_owned(), merged);
        }
        Step::Struct(fields.into_iter().collect())
    }
}

pub(super) fn of(root: Node<'_>) -> Shape {
    Shape::of(All::of(root), All::step)
}
