//! Takes the values of fields from a record.

use std::{borrow::Cow, fmt};

use alluvion_protocol::{records::Record, search::Field};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// A JSON string, which is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The members of a larger value could take many times its size, so it is parsed for each field.
const MAX_REMEMBERED_BYTES: usize = 64 << 10;

/// An object's members, each still as JSON. Anything but an object has none.
#[derive(Default)]
struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

/// All members, or only the last with this name.
struct Wanted<'n>(Option<&'n str>);

impl<'a> Visitor<'a> for Wanted<'_> {
    type Value = Members<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Members<'a>, A::Error> {
        let mut members = Vec::new();
        while let Some((Text(name), json)) = map.next_entry()? {
            match self.0 {
                None => members.push((Text(name), json)),
                Some(wanted) if wanted == name => members = vec![(Text(name), json)],
                Some(_) => {}
            }
        }
        Ok(Members(members))
    }
}

impl<'a> Members<'a> {
    fn of(json: &'a str, name: Option<&str>) -> Self {
        let mut parser = serde_json::Deserializer::from_str(json);
        let members = parser.deserialize_map(Wanted(name));
        members.ok().filter(|_| parser.end().is_ok()).unwrap_or_default()
    }

    /// Of members with one name, the last counts.
    fn find(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(Text(it), _)| it == name).map(|(_, json)| json.get())
    }
}

/// It parses the record's value once, and only if a field is in there.
pub struct Fields<'a> {
    record: &'a Record,
    top: Option<Members<'a>>,
}

impl<'a> Fields<'a> {
    pub fn of(record: &'a Record) -> Self {
        Self { record, top: None }
    }

    /// A JSON string gives its characters, and a number or a boolean its text as it was written.
    pub fn get(&mut self, field: &Field) -> Option<Cow<'a, [u8]>> {
        let record = self.record;
        let bytes = match field {
            Field::Key => &record.key,
            Field::Value => &record.value,
            Field::Header(name) => &record.headers.iter().rfind(|it| it.0 == name.as_bytes())?.1,
            Field::Json(path) => return self.member(path),
        };
        bytes.as_deref().map(Cow::Borrowed)
    }

    fn member(&mut self, path: &[String]) -> Option<Cow<'a, [u8]>> {
        let (value, (first, rest)) = (self.record.value.as_ref()?, path.split_first()?);
        let parse =
            |name| str::from_utf8(value).map(|it| Members::of(it, name)).unwrap_or_default();
        let top = match value.len() <= MAX_REMEMBERED_BYTES {
            true => self.top.get_or_insert_with(|| parse(None)).find(first)?,
            false => parse(Some(first)).find(first)?,
        };
        let json =
            rest.iter().try_fold(top, |json, name| Members::of(json, Some(name)).find(name))?;
        match json.as_bytes().first()? {
            b'"' => Some(match serde_json::from_str::<Text<'a>>(json).ok()?.0 {
                Cow::Borrowed(text) => text.as_bytes().into(),
                Cow::Owned(text) => text.into_bytes().into(),
            }),
            b'{' | b'[' | b'n' => None,
            _ => Some(json.as_bytes().into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(value: &[u8], field: &str) -> Option<String> {
        let headers = vec![(b"h".into(), Some(b"1".into())), (b"h".into(), Some(b"2".into()))];
        let record = Record { value: Some(value.into()), headers, ..Default::default() };
        let found = Fields::of(&record).get(&field.parse().unwrap());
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
