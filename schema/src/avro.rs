//! An Avro schema, as a table of types that name each other by their place in it.

mod compatibility;
mod decode;
mod encode;
pub(crate) mod logical;
mod shape;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value};

use logical::Logical;

type Id = usize;

enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(Id),
    Map(Id),
    Union(Vec<Id>),
    Record(Vec<Field>),
    Enum { symbols: Vec<String>, has_default: bool },
    Fixed(usize),
}

struct Field {
    name: String,
    aliases: Vec<String>,
    of: Id,
    default: Option<Value>,
}

struct Node {
    kind: Type,
    logical: Option<Logical>,
    /// What Kafka Connect's name for the type makes of it.
    in_connect: Option<crate::Scalar>,
    /// The full name of a record, an enum or a fixed. Any other type has the name of its kind.
    name: String,
    aliases: Vec<String>,
}

#[derive(Default)]
pub struct Avro {
    nodes: Vec<Node>,
    names: BTreeMap<String, Id>,
    root: Id,
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "null" => Type::Null,
        "boolean" => Type::Boolean,
        "int" => Type::Int,
        "long" => Type::Long,
        "float" => Type::Float,
        "double" => Type::Double,
        "bytes" => Type::Bytes,
        "string" => Type::String,
        _ => return None,
    })
}

fn checked(name: &str) -> anyhow::Result<String> {
    let is_legal = name.starts_with(|it: char| !it.is_numeric())
        && name.chars().all(|it| it.is_alphanumeric() || it == '_');
    ensure!(is_legal, "{name:?} is not a legal name");
    Ok(name.to_owned())
}

fn qualified(space: &str, name: &str) -> String {
    if space.is_empty() || name.contains('.') {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{space}.{name}")
    }
}

fn text<'a>(object: &'a Map<String, Value>, key: &str) -> anyhow::Result<&'a str> {
    object
        .get(key)
        .and_then(Value::as_str)
        .with_context(|| format!("{key:?} is missing, or is not a string"))
}

fn texts(object: &Map<String, Value>, key: &str) -> anyhow::Result<Vec<String>> {
    let list = object.get(key).map(|it| serde_json::from_value(it.clone()));
    list.unwrap_or(Ok(Vec::new())).with_context(|| format!("{key:?} is not an array of strings"))
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = BTreeSet::new();
    names.find(|name| !seen.insert(*name))
}

impl Avro {
    /// Also returns its normal form, which has full names and sorted members.
    pub fn parse(text: &str, dependencies: &[(String, String)]) -> anyhow::Result<(Self, String)> {
        let mut avro = Self::default();
        for (name, text) in dependencies {
            avro.add(&mut serde_json::from_str(text)?, "")
                .with_context(|| format!("reference {name:?}"))?;
        }
        let mut json = serde_json::from_str(text).context("it is not JSON")?;
        avro.root = avro.add(&mut json, "")?;
        Ok((avro, json.to_string()))
    }

    fn push(&mut self, kind: Type, name: &str) -> Id {
        let (name, aliases) = (name.to_owned(), Vec::new());
        self.nodes.push(Node { kind, logical: None, in_connect: None, name, aliases });
        self.nodes.len() - 1
    }

    /// Adds the type that `json` describes within a namespace, and brings `json` into its normal form.
    fn add(&mut self, json: &mut Value, space: &str) -> anyhow::Result<Id> {
        match json {
            Value::String(name) => self.find(name, space),
            Value::Array(branches) => {
                let ids = branches
                    .iter_mut()
                    .map(|it| self.add(it, space))
                    .collect::<Result<Vec<_>, _>>()?;
                let nodes = || ids.iter().map(|id| &self.nodes[*id]);
                ensure!(
                    nodes().all(|it| !matches!(it.kind, Type::Union(_))),
                    "a union holds a union"
                );
                if let Some(name) = repeated(nodes().map(|it| &it.name)) {
                    bail!("a union has {name} twice");
                }
                Ok(self.push(Type::Union(ids), "union"))
            }
            Value::Object(object) => {
                let id = self.add_object(object, space)?;
                if object.len() == 1 {
                    *json = self.nodes[id].name.clone().into();
                }
                Ok(id)
            }
            _ => bail!("{json} is not a type"),
        }
    }

    fn find(&mut self, name: &mut String, space: &str) -> anyhow::Result<Id> {
        if let Some(kind) = primitive(name) {
            return Ok(self.push(kind, name));
        }
        let found = self.names.get(&qualified(space, name)).or(self.names.get(name));
        let id = *found.with_context(|| format!("no type is named {name:?}"))?;
        name.clone_from(&self.nodes[id].name);
        Ok(id)
    }

    fn add_object(&mut self, object: &mut Map<String, Value>, space: &str) -> anyhow::Result<Id> {
        let mut kind = text(object, "type")?.to_owned();
        let mut inner = |key: &str| {
            self.add(object.get_mut(key).with_context(|| format!("{key:?} is missing"))?, space)
        };
        let id = match kind.as_str() {
            "array" => inner("items").map(Type::Array).map(|it| self.push(it, "array"))?,
            "map" => inner("values").map(Type::Map).map(|it| self.push(it, "map"))?,
            "record" | "error" | "enum" | "fixed" => self.add_named(object, &kind, space)?,
            _ if primitive(&kind).is_none() => return self.find(&mut kind, space),
            _ => self.find(&mut kind, space)?,
        };
        self.nodes[id].logical = Logical::of(&kind, object);
        self.nodes[id].in_connect =
            text(object, "connect.name").ok().and_then(crate::Scalar::of_connect);
        Ok(id)
    }

    fn add_named(
        &mut self,
        object: &mut Map<String, Value>,
        kind: &str,
        space: &str,
    ) -> anyhow::Result<Id> {
        let name = qualified(text(object, "namespace").unwrap_or(space), text(object, "name")?);
        let (own_space, simple) = name.rsplit_once('.').unwrap_or(("", &name));
        checked(simple)?;
        ensure!(
            name.len() <= crate::text::MAX_NAME_BYTES,
            "a full name may have {} bytes at most",
            crate::text::MAX_NAME_BYTES
        );
        object.insert("name".into(), name.clone().into());
        match own_space.is_empty() && !space.is_empty() {
            true => object.insert("namespace".into(), "".into()),
            false => object.remove("namespace"),
        };
        // A record's fields may name it.
        let id = self.push(Type::Null, &name);
        ensure!(
            primitive(&name).is_none() && self.names.insert(name.clone(), id).is_none(),
            "{name} is defined twice"
        );
        self.nodes[id].aliases =
            texts(object, "aliases")?.iter().map(|it| qualified(own_space, it)).collect();
        let defined = match kind {
            "enum" => symbols(object),
            "fixed" => object
                .get("size")
                .and_then(Value::as_u64)
                .map(|it| Type::Fixed(it as usize))
                .context("it has no size"),
            _ => self.fields(object, own_space),
        };
        self.nodes[id].kind = defined.with_context(|| format!("{kind} {name}"))?;
        Ok(id)
    }

    fn fields(&mut self, object: &mut Map<String, Value>, space: &str) -> anyhow::Result<Type> {
        let mut fields = Vec::new();
        for field in object
            .get_mut("fields")
            .and_then(Value::as_array_mut)
            .context("it has no array of fields")?
        {
            let field = field.as_object_mut().context("a field is not an object")?;
            let name = checked(text(field, "name")?)?;
            let of =
                field.get_mut("type").context("it has no type").and_then(|it| self.add(it, space));
            let of = of.with_context(|| format!("field {name}"))?;
            fields.push(Field {
                name,
                of,
                aliases: texts(field, "aliases")?,
                default: field.get("default").cloned(),
            });
        }
        if let Some(name) = repeated(fields.iter().map(|it| &it.name)) {
            bail!("it has field {name} twice");
        }
        Ok(Type::Record(fields))
    }
}

fn symbols(object: &Map<String, Value>) -> anyhow::Result<Type> {
    ensure!(object.contains_key("symbols"), "it has no symbols");
    let symbols =
        texts(object, "symbols")?.iter().map(|it| checked(it)).collect::<Result<Vec<_>, _>>()?;
    if let Some(symbol) = repeated(symbols.iter()) {
        bail!("it has symbol {symbol} twice");
    }
    let default = text(object, "default").ok();
    ensure!(
        default.is_none_or(|default| symbols.iter().any(|it| it == default)),
        "its default is not among its symbols"
    );
    Ok(Type::Enum { symbols, has_default: default.is_some() })
}
