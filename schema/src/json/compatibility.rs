//! Whether one JSON Schema allows all that another does. Each keyword of the reader must follow from the
//! writer's. Where that cannot be shown, they count as incompatible. `oneOf` is compared as if it were `anyOf`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::documents::Node;
use crate::text::{MAX_DEPTH, MAX_STEPS};

/// A set of these is a bit for each. Here a number is one that is not an integer.
const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const NUMBERS: u8 = 4 | 8;
const STRING: u8 = 16;
const ARRAY: u8 = 32;
const OBJECT: u8 = 64;
const ANY: u8 = 127;

/// Each has the types that it applies to, its exclusive form, and 1 if it is an upper bound.
const BOUNDS: [(u8, &str, &str, f64); 8] = [
    (NUMBERS, "maximum", "exclusiveMaximum", 1.0),
    (NUMBERS, "minimum", "exclusiveMinimum", -1.0),
    (STRING, "maxLength", "", 1.0),
    (STRING, "minLength", "", -1.0),
    (ARRAY, "maxItems", "", 1.0),
    (ARRAY, "minItems", "", -1.0),
    (OBJECT, "maxProperties", "", 1.0),
    (OBJECT, "minProperties", "", -1.0),
];

/// If the reader has the first keyword of one of these, the writer must have all of them just the same.
const UNCHANGED: [(u8, &[&str]); 13] = [
    (ANY, &["not"]),
    (ANY, &["if", "then", "else"]),
    (STRING, &["pattern"]),
    (STRING, &["format"]),
    (ARRAY, &["uniqueItems"]),
    (ARRAY, &["contains", "minContains", "maxContains"]),
    (ARRAY, &["unevaluatedItems", "items", "prefixItems", "allOf", "anyOf", "oneOf", "$ref"]),
    (OBJECT, &["patternProperties"]),
    (OBJECT, &["propertyNames"]),
    (OBJECT, &["dependencies"]),
    (OBJECT, &["dependentRequired"]),
    (OBJECT, &["dependentSchemas"]),
    (OBJECT, &["unevaluatedProperties", "properties", "allOf", "anyOf", "oneOf", "$ref"]),
];

const TOO_COMPLEX: &str = "it is too complex to compare";

/// What a writer may put in one place: a value of these types that satisfies all the parts.
#[derive(Clone)]
struct Written<'a> {
    parts: Vec<Node<'a>>,
    /// Lists of schemas, of each of which it satisfies one.
    choices: Vec<Node<'a>>,
    types: u8,
}

type Address = *const Value;
type Verdict = Result<(), String>;

#[derive(Default)]
struct Comparison {
    /// The pairs that are being compared. One that comes up again within itself holds.
    open: Vec<(Address, Vec<Address>, u8)>,
    steps: usize,
}

fn type_of(value: &Value) -> u8 {
    match value {
        Value::Null => 1,
        Value::Bool(_) => 2,
        Value::Number(it) => 4 << u8::from(it.as_f64().is_some_and(|it| it.fract() != 0.0)),
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

fn types_of(schema: Node<'_>) -> u8 {
    let Some(named) = schema.get("type") else {
        return if *schema.value == false { 0 } else { ANY };
    };
    let bits = named
        .items()
        .chain([named])
        .filter_map(|name| TYPES.iter().position(|it| name.value == it));
    bits.fold(0, |all, bit| all | if TYPES[bit] == "number" { NUMBERS } else { 1 << bit })
}

fn values_of<'a>(schema: Node<'a>) -> Option<Vec<&'a Value>> {
    let listed = || schema.value.get("enum")?.as_array().map(|it| it.iter().collect());
    schema.value.get("const").map(|it| vec![it]).or_else(listed)
}

/// The tighter of the two keywords, as a number that a value must be below and whether it may also be that.
fn bound(
    schema: Node<'_>,
    (_, key, exclusive, sign): (u8, &str, &str, f64),
) -> Option<(f64, bool)> {
    let own = schema.value[key].as_f64().map(|it| (sign * it, schema.value[exclusive] != true));
    let other = schema.value[exclusive]
        .as_f64()
        .filter(|_| !exclusive.is_empty())
        .map(|it| (sign * it, false));
    own.into_iter().chain(other).reduce(|a, b| if a < b { a } else { b })
}

/// The schemas of an array's first items, and that of the rest.
fn items_of(schema: Node<'_>) -> (Vec<Node<'_>>, Option<Node<'_>>) {
    match schema.get("items") {
        Some(list) if list.value.is_array() => {
            (list.items().collect(), schema.get("additionalItems"))
        }
        rest => (schema.list("prefixItems").collect(), rest),
    }
}

fn item_of(schema: Node<'_>, at: usize) -> Option<Node<'_>> {
    let (first, rest) = items_of(schema);
    first.get(at).copied().or(rest)
}

impl<'a> Written<'a> {
    fn of(schemas: impl IntoIterator<Item = Node<'a>>) -> Self {
        Self { parts: Vec::new(), choices: Vec::new(), types: ANY }.and(schemas)
    }

    fn and(mut self, schemas: impl IntoIterator<Item = Node<'a>>) -> Self {
        let mut more = Vec::from_iter(schemas);
        while let Some(schema) = more.pop() {
            if self.parts.iter().all(|it| !std::ptr::eq(it.value, schema.value)) {
                self.types &= types_of(schema)
                    & values_of(schema)
                        .map_or(ANY, |all| all.into_iter().fold(0, |all, it| all | type_of(it)));
                self.choices
                    .extend(["anyOf", "oneOf"].into_iter().filter_map(|key| schema.get(key)));
                more.extend(schema.list("allOf").chain(schema.target()));
                self.parts.push(schema);
            }
        }
        self
    }

    /// What it may put in a member of this name, or with `None` in one that nothing names.
    fn member(&self, name: Option<&str>) -> Self {
        Self::of(self.parts.iter().filter_map(|part| {
            let named = name.and_then(|name| part.get("properties")?.get(name));
            named.or(part
                .get("additionalProperties")
                .filter(|_| part.get("patternProperties").is_none()))
        }))
    }
}

pub(super) fn faults(reader: Node<'_>, writer: Node<'_>) -> Vec<String> {
    let mut comparison = Comparison::default();
    match comparison.is_same(reader, writer, &mut BTreeSet::new(), 0) {
        true => Vec::new(),
        false => comparison.compare(reader, &Written::of([writer]), "").err().into_iter().collect(),
    }
}

impl Comparison {
    /// It follows `$ref`s.
    fn is_same(
        &mut self,
        a: Node<'_>,
        b: Node<'_>,
        seen: &mut BTreeSet<(Address, Address)>,
        depth: usize,
    ) -> bool {
        self.steps += 1;
        if !seen.insert((a.value, b.value)) {
            return true;
        }
        let is_alike = match (a.value, b.value) {
            _ if depth > 2 * MAX_DEPTH || self.steps > MAX_STEPS => false,
            (Value::Array(a), Value::Array(b)) => a.len() == b.len(),
            (Value::Object(ours), Value::Object(theirs)) => {
                ours.keys().eq(theirs.keys()) && a.target().is_some() == b.target().is_some()
            }
            (a, b) => a == b,
        };
        is_alike
            && a.children()
                .chain(a.target())
                .zip(b.children().chain(b.target()))
                .all(|(a, b)| self.is_same(a, b, seen, depth + 1))
    }

    fn compare(&mut self, reader: Node<'_>, written: &Written<'_>, path: &str) -> Verdict {
        let parts = written.parts.iter().chain(&written.choices).map(|it| it.value as Address);
        let pair = (reader.value as Address, parts.collect(), written.types);
        self.steps += 10 * (1 + written.parts.len());
        if written.types == 0 || self.open.contains(&pair) {
            return Ok(());
        }
        if self.open.len() > MAX_DEPTH || self.steps > MAX_STEPS {
            return Err(TOO_COMPLEX.to_owned());
        }
        self.open.push(pair);
        let mut rest = written.clone();
        let verdict = match rest.choices.pop() {
            Some(choice) => choice
                .items()
                .try_for_each(|it| self.compare(reader, &rest.clone().and([it]), path)),
            None => self.compare_keywords(reader, written, path),
        };
        self.open.pop();
        verdict
    }

    fn compare_keywords(&mut self, reader: Node<'_>, written: &Written<'_>, path: &str) -> Verdict {
        let fault = |reason: String| {
            if path.is_empty() {
                reason
            } else {
                format!("field {}: {reason}", path.trim_start_matches('.'))
            }
        };
        self.compare_own(reader, written).map_err(fault)?;
        reader
            .list("allOf")
            .chain(reader.target())
            .try_for_each(|it| self.compare(it, written, path))?;
        for choice in ["anyOf", "oneOf"].into_iter().filter_map(|key| reader.get(key)) {
            for types in (0..7).map(|bit| written.types & 1 << bit).filter(|it| *it != 0) {
                let (written, mut verdict) =
                    (Written { types, ..written.clone() }, Err(String::new()));
                for branch in choice.items() {
                    // The longest fault is mostly the one that is deepest in the value.
                    verdict = verdict.or_else(|before| {
                        self.compare(branch, &written, path)
                            .map_err(|it| std::cmp::max_by_key(before, it, String::len))
                    });
                }
                verdict?;
            }
        }
        if written.types & ARRAY != 0 {
            let count = written
                .parts
                .iter()
                .map(|it| items_of(*it).0.len())
                .fold(items_of(reader).0.len(), usize::max);
            for (at, reads) in (0..=count).filter_map(|at| Some((at, item_of(reader, at)?))) {
                self.compare(
                    reads,
                    &Written::of(written.parts.iter().filter_map(|it| item_of(*it, at))),
                    &format!("{path}[]"),
                )?;
            }
        }
        if written.types & OBJECT != 0 {
            self.compare_members(reader, written, path)?;
        }
        Ok(())
    }

    /// The keywords that judge the value itself.
    fn compare_own(&mut self, reader: Node<'_>, written: &Written<'_>) -> Verdict {
        if let lacking @ 1.. = written.types & !types_of(reader) {
            return Err(match *reader.value == false {
                true => "it is not allowed, and may have been written".to_owned(),
                false if written.types == ANY => {
                    "any value may have been written, since nothing named or forbade it".to_owned()
                }
                false => {
                    format!("type {} is not allowed", TYPES[lacking.trailing_zeros() as usize])
                }
            });
        }
        let values = written.parts.iter().filter_map(|it| values_of(*it)).min_by_key(Vec::len);
        let values = values.map(|all| {
            Vec::from_iter(all.into_iter().filter(|it| type_of(it) & written.types != 0))
        });
        for allowed in
            ["const", "enum"].into_iter().filter_map(|key| reader.get(key).map(|it| (key, it)))
        {
            let allowed = BTreeSet::from_iter(match allowed {
                ("const", it) => vec![it.value.to_string()],
                (_, list) => list.items().map(|it| it.value.to_string()).collect(),
            });
            self.steps += allowed.len();
            let values = values.as_ref().ok_or("only some values are allowed")?;
            if let Some(value) =
                values.iter().map(ToString::to_string).find(|it| !allowed.contains(it))
            {
                return Err(format!("{value:.100} is not allowed"));
            }
        }
        let any = |test: &mut dyn FnMut(Node<'_>) -> bool| written.parts.iter().any(|it| test(*it));
        for kind in BOUNDS.into_iter().filter(|it| it.0 & written.types != 0) {
            let limit =
                bound(reader, kind).filter(|it| kind.0 == NUMBERS || kind.3 > 0.0 || it.0 != 0.0);
            if limit.is_some()
                && !any(&mut |part| bound(part, kind).is_some_and(|it| Some(it) <= limit))
            {
                return Err(format!("{} is new or tighter", kind.1));
            }
        }
        if let Some(step) =
            reader.value["multipleOf"].as_f64().filter(|_| written.types & NUMBERS != 0)
            && !any(&mut |part| {
                part.value["multipleOf"].as_f64().is_some_and(|it| it % step == 0.0)
            })
        {
            return Err("multipleOf is new or tighter".to_owned());
        }
        let anchored =
            reader.get("$ref").filter(|_| reader.target().is_none()).map(|_| (ANY, &["$ref"][..]));
        for (_, keys) in UNCHANGED
            .into_iter()
            .chain(anchored)
            .filter(|(types, keys)| types & written.types != 0 && reader.get(keys[0]).is_some())
        {
            let mut has_same = |part: Node<'_>| {
                keys.iter().all(|key| match (reader.get(key), part.get(key)) {
                    (Some(a), Some(b)) => self.is_same(a, b, &mut BTreeSet::new(), 0),
                    (a, b) => a.is_none() && b.is_none(),
                })
            };
            let is_off = keys[0] == "uniqueItems" && reader.value["uniqueItems"] == false;
            if !is_off && !any(&mut has_same) {
                return Err(format!("{} is new or has changed", keys[0]));
            }
        }
        Ok(())
    }

    fn compare_members(&mut self, reader: Node<'_>, written: &Written<'_>, path: &str) -> Verdict {
        let within = |name: &str| format!("{path}.{name}");
        let required = BTreeSet::from_iter(
            written
                .parts
                .iter()
                .flat_map(|it| it.list("required"))
                .filter_map(|it| it.value.as_str()),
        );
        if let Some(name) = reader
            .list("required")
            .filter_map(|it| it.value.as_str())
            .find(|it| !required.contains(it))
        {
            return Err(format!(
                "field {}: it is required, and may not have been written",
                within(name).trim_start_matches('.')
            ));
        }
        let (named, other) = (reader.get("properties"), reader.get("additionalProperties"));
        let theirs = written
            .parts
            .iter()
            .filter_map(|it| it.get("properties"))
            .flat_map(Node::members)
            .map(|it| it.0);
        for name in BTreeSet::from_iter(
            named.into_iter().flat_map(Node::members).map(|it| it.0).chain(theirs),
        ) {
            if let Some(reads) = named.and_then(|it| it.get(name)).or(other) {
                self.compare(reads, &written.member(Some(name)), &within(name))?;
            }
        }
        let Some(other) = other else { return Ok(()) };
        // Both have the same patterns, or it would have failed by now.
        let written = match reader.get("patternProperties") {
            Some(ours) => Written::of(
                written
                    .parts
                    .iter()
                    .filter(|it| it.value.get("patternProperties") == Some(ours.value))
                    .filter_map(|it| it.get("additionalProperties")),
            ),
            None => written.member(None),
        };
        self.compare(other, &written, &within("*"))
    }
}
