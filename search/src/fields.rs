//! Takes the values of fields from a record.

use std::{borrow::Cow, fmt};

use alluvion_protocol::{
    records::Record,
    schema::{Framed, Side},
    search::Field,
};
use alluvion_registry::Decoder;
use alluvion_schema::Text;
use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The members of a larger value could take many times its size, so it is parsed for each field.
const MAX_REMEMBERED_BYTES: usize = 64 << 10;

/// What [`Field::Undecoded`] says of a row that has too little of its record. It sorts before the field's other value.
pub const LARGE: &[u8] = b"large";

/// An object's members, each still as JSON. Anything but an object has none.
#[derive(Default)]
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

/// All members, or only those that this path can begin with, and of each name the last.
struct Wanted<'n>(Option<&'n str>);

impl<'a> Visitor<'a> for Wanted<'_> {
    type Value = Members<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Members<'a>, A::Error> {
        let mut members = Vec::<(Text<'a>, _)>::new();
        while let Some((Text(name), json)) = map.next_entry()? {
            if let Some(path) = self.0 {
                let rest = path.strip_prefix(&*name);
                if !rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.')) {
                    continue;
                }
                members.retain(|(Text(earlier), _)| *earlier != name);
            }
            members.push((Text(name), json));
        }
        Ok(Members(members))
    }
}

impl<'a> Members<'a> {
    fn of(json: &'a str, path: Option<&str>) -> Self {
        let mut parser = serde_json::Deserializer::from_str(json);
        let members = parser.deserialize_map(Wanted(path));
        members.ok().filter(|_| parser.end().is_ok()).unwrap_or_default()
    }

    /// Of members with one name, the last counts.
    fn find(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(Text(it), _)| it == name).map(|(_, json)| json.get())
    }

    /// The scalar at the end of `path` and the `further` steps. Shorter names are tried first, so
    /// the most nested form wins. No object is parsed twice, since just one way leads to each.
    fn follow(&self, path: &str, further: &[String]) -> Option<Cow<'a, [u8]>> {
        let enter =
            |name, path, further| Self::of(self.find(name)?, Some(path)).follow(path, further);
        let mut dots = path.match_indices('.');
        let nested = dots.find_map(|(at, _)| enter(&path[..at], &path[at + 1..], further));
        nested.or_else(|| match further {
            [] => scalar(self.find(path)?),
            [next, further @ ..] => enter(path, next, further),
        })
    }
}

fn scalar(json: &str) -> Option<Cow<'_, [u8]>> {
    match json.as_bytes().first()? {
        b'"' => Some(match serde_json::from_str::<Text<'_>>(json).ok()?.0 {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        }),
        b'{' | b'[' | b'n' => None,
        _ => Some(json.as_bytes().into()),
    }
}

/// It is not parsed for this.
pub fn looks_like_an_object(value: &[u8]) -> bool {
    matches!(value.trim_ascii(), [b'{', .., b'}'])
}

/// Where a record's members are.
pub enum Document {
    /// In its value, if it has one.
    Plain,
    Decoded(Vec<u8>),
    Undecoded,
    /// The record is too large for a fragment, so only the log has all of it.
    Large,
}

impl Document {
    pub fn of(record: &Record, decoder: &Decoder) -> Self {
        let Some(value) = &record.value else { return Self::Plain };
        match Framed::of(Side::Value, value, &record.headers).map(|it| decoder.decode(it)) {
            Some(Ok(json)) => Self::Decoded(json),
            _ if looks_like_an_object(value) => Self::Plain,
            _ => Self::Undecoded,
        }
    }

    pub fn json<'a>(&'a self, record: &'a Record) -> Option<&'a [u8]> {
        if let Self::Decoded(json) = self { Some(json) } else { record.value.as_deref() }
    }
}

/// It parses the record's value once, and only if a field is in there.
pub struct Fields<'a> {
    record: &'a Record,
    document: &'a Document,
    top: Option<Members<'a>>,
}

impl<'a> Fields<'a> {
    pub fn of(record: &'a Record, document: &'a Document) -> Self {
        Self { record, document, top: None }
    }

    /// A JSON string gives its characters, and a number or a boolean its text as it was written.
    pub fn get(&mut self, field: &Field) -> Option<Cow<'a, [u8]>> {
        let record = self.record;
        let bytes = match field {
            Field::Key => &record.key,
            Field::Value => &record.value,
            Field::Header(name) => &record.headers.iter().rfind(|it| it.0 == name.as_bytes())?.1,
            Field::Json(steps) => return self.member(steps),
            Field::Member(path) => return self.member(std::slice::from_ref(path)),
            Field::Undecoded => {
                return match self.document {
                    Document::Undecoded => Some(Cow::Borrowed(b"true")),
                    Document::Large => Some(Cow::Borrowed(LARGE)),
                    _ => None,
                };
            }
        };
        bytes.as_deref().map(Cow::Borrowed)
    }

    fn member(&mut self, steps: &[String]) -> Option<Cow<'a, [u8]>> {
        let (value, (first, further)) = (self.document.json(self.record)?, steps.split_first()?);
        let parse =
            |path| str::from_utf8(value).map(|it| Members::of(it, path)).unwrap_or_default();
        match value.len() <= MAX_REMEMBERED_BYTES {
            true => self.top.get_or_insert_with(|| parse(None)).follow(first, further),
            false => parse(Some(first)).follow(first, further),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(value: &[u8], field: &str) -> Option<String> {
        let headers = vec![(b"h".into(), Some(b"1".into())), (b"h".into(), Some(b"2".into()))];
        let record = Record { value: Some(value.into()), headers, ..Default::default() };
        let found = Fields::of(&record, &Document::Plain).get(&field.parse().unwrap());
        found.map(|bytes| String::from_utf8(bytes.into()).unwrap())
    }

    #[test]
    fn scalars_give_their_text_and_all_else_a_null() {
        let json = br#" {"s": "old", "\u0073": "a\"\u00e9", "n": 1.50, "id": 123456789012345678901,
            "o": {"t": true, "z": null, "l": [1]}, "half": "\ud800"} "#;
        for (field, expected) in [
            ("value.s", Some("a\"é")),
            ("value.n", Some("1.50")),
            ("value.id", Some("123456789012345678901")),
            ("value.o.t", Some("true")),
            ("header.h", Some("2")),
        ] {
            assert_eq!(get(json, field).as_deref(), expected);
        }
        for field in ["value.o", "value.o.z", "value.o.l", "value.s.x", "value.half", "key"] {
            assert_eq!(get(json, field), None, "{field}");
        }
    }

    #[test]
    fn a_dot_may_be_part_of_a_name_and_the_most_nested_scalar_wins() {
        let forms = [r#""a":{"b":{"c":0},"b.c":1}"#, r#""a.b":{"c":2}"#, r#""a.b.c":3"#];
        let padding = format!(r#""a.":"{}""#, "x".repeat(MAX_REMEMBERED_BYTES));
        for (members, expected) in [
            (forms.join(","), Some("0")),
            ([forms[2], forms[1], r#""a":{"b.c":1}"#].join(","), Some("1")),
            ([forms[2], forms[1]].join(","), Some("2")),
            ([r#""a":{"b":{"c":null},"b.c":[]},"a.b":7"#, forms[2]].join(","), Some("3")),
            (r#""a.b.c.d":1,"a.bc":1,"b.c":1,"a":{"":{"b.c":1}}"#.to_owned(), None),
        ] {
            for json in [format!("{{{members}}}"), format!("{{{members},{padding}}}")] {
                assert_eq!(get(json.as_bytes(), "value.a.b.c").as_deref(), expected, "{members}");
            }
        }
    }

    #[test]
    fn a_column_of_cluster_version_1_has_only_nested_members() {
        let field = Field::Json(vec!["a".into(), "b".into()]);
        for (json, is_found) in [(r#"{"a":{"b":1}}"#, true), (r#"{"a.b":1}"#, false)] {
            let record = Record { value: Some(json.into()), ..Default::default() };
            assert_eq!(Fields::of(&record, &Document::Plain).get(&field).is_some(), is_found);
        }
    }

    #[test]
    fn a_large_value_keeps_only_the_member_that_is_wanted() {
        let json = format!(r#"{{{}"a":{{"b":1}}}}"#, r#""a":0,"":0,"#.repeat(20_000));
        assert_eq!(get(json.as_bytes(), "value.a.b").as_deref(), Some("1"));
        assert_eq!(Members::of(&json, Some("a")).0.len(), 1);
    }

    #[test]
    fn a_value_that_is_not_one_json_object_has_no_members() {
        let deep = format!(r#"{{"a":1,"b":{}}}"#, "[".repeat(100_000));
        let values: [&[u8]; 6] = [
            b"",
            b"a=1",
            br#"{"a":1"#,
            br#"{"a":1}x"#,
            b"{\"a\":1,\"b\":\"\xff\"}",
            deep.as_bytes(),
        ];
        values.iter().for_each(|value| assert_eq!(get(value, "value.a"), None));
    }
}
