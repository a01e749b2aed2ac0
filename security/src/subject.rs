//! From a client's certificate to a user's name, as Kafka does it.

use anyhow::{Context, ensure};
use regex::Regex;
use x509_cert::{
    attr::AttributeTypeAndValue,
    der::{Encode, Tag, Tagged},
    name::Name,
};

/// The attributes that RFC 2253 has a name for. Any other is written as its number, with its value in hex.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// A subject in Java's RFC 2253 form.
pub(crate) fn written(subject: &Name) -> String {
    let parts = subject.0.iter().rev().map(|part| part.0.iter().map(attribute).collect::<Vec<_>>());
    parts.map(|attributes| attributes.join("+")).collect::<Vec<_>>().join(",")
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> String {
    let (number, bytes) = (oid.to_string(), value.value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    let text = match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            String::from_utf8(bytes.to_vec()).ok()
        }
        Tag::TeletexString => Some(bytes.iter().map(|byte| char::from(*byte)).collect()),
        Tag::BmpString => {
            let units = bytes.as_chunks().0.iter().map(|unit| u16::from_be_bytes(*unit));
            char::decode_utf16(units).map(Result::ok).collect()
        }
        _ => None,
    };
    let Some((keyword, text)) = keyword.zip(text) else {
        let der = value.to_der().unwrap_or_default();
        let hex: String = der.iter().map(|byte| format!("{byte:02x}")).collect();
        return format!("{}=#{hex}", keyword.unwrap_or(&number));
    };
    let blanks = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(blanks).len()..text.trim_end_matches(blanks).len();
    let letters = text.char_indices().map(|(at, letter)| match letter {
        '\0' => "\\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(letter) || !inner.contains(&at) => format!("\\{letter}"),
        _ => letter.to_string(),
    });
    format!("{keyword}={}", letters.collect::<String>())
}

struct Rule {
    /// The pattern, anchored at both ends.
    whole: Regex,
    pattern: Regex,
    replacement: String,
    case: fn(&str) -> String,
}

/// `ssl.principal.mapping.rules`. `None` is the rule `DEFAULT`.
pub struct Mapping(Vec<Option<Rule>>);

impl Mapping {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let syntax = r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)";
        let (syntax, mut rest, mut rules) = (Regex::new(syntax)?, text.trim(), Vec::new());
        while !rest.is_empty() {
            let found = syntax.captures(rest);
            let found = found.with_context(|| {
                format!("expected DEFAULT or RULE:PATTERN/REPLACEMENT/ at {rest:?}")
            })?;
            let rule =
                found.get(1).map(|pattern| Rule::new(pattern.as_str(), &found[2], &found[3]));
            rules.push(rule.transpose()?);
            rest = &rest[found[0].len()..];
        }
        ensure!(!rules.is_empty(), "there is no rule");
        Ok(Self(rules))
    }

    /// By the first rule that matches. A subject that none matches cannot log in.
    pub fn user(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let Some(Rule { whole, pattern, replacement, case }) = rule else {
                return Some(subject.to_owned());
            };
            whole.is_match(subject).then(|| case(&pattern.replace_all(subject, replacement)))
        })
    }
}

impl Rule {
    fn new(pattern: &str, replacement: &str, case: &str) -> anyhow::Result<Self> {
        let whole = alluvion_protocol::pattern::compile(pattern);
        let whole = whole.with_context(|| format!("{pattern:?} is no regex in RE2's syntax"))?;
        let pattern = Regex::new(&whole.as_str()[1..whole.as_str().len() - 1])?;
        // Java ends a group's number at the first letter, and takes a backslash for a quote.
        let replacement =
            Regex::new(r"\\(.)|\$(\d)")?.replace_all(replacement, |found: &regex::Captures<'_>| {
                match (
                    found.get(1),
                    found.get(2).and_then(|digit| digit.as_str().parse::<usize>().ok()),
                ) {
                    (_, Some(group)) if group < pattern.captures_len() => format!("${{{group}}}"),
                    (quoted, _) => quoted.map_or(&found[0], |it| it.as_str()).replace('$', "$$"),
                }
            });
        let case = match case {
            "L" => str::to_lowercase,
            "U" => str::to_uppercase,
            _ => str::to_owned,
        };
        Ok(Self { replacement: replacement.into_owned(), whole, pattern, case })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_written_as_java_writes_it() {
        let subject = |text: &str| written(&text.parse().unwrap());
        let mail = "1.2.840.113549.1.9.1=#160f6f7073406578616d706c652e636f6d";
        assert_eq!(subject(&format!("{mail},CN=ann,DC=org")), format!("{mail},CN=ann,DC=org"));
        assert_eq!(subject("SERIALNUMBER=7,O=A\\, B=#é\\ "), "2.5.4.5=#130137,O=A\\, B\\=\\#é\\ ");
    }

    #[test]
    fn the_first_rule_that_matches_names_the_user() {
        let rules = r"RULE:^CN=(.*?),OU=Service.*$/$1_x$2/, RULE:^CN=(.*?),O=a\/b$/$1\/\$/U,RULE:.*CN=([\w-.]+)/$1/L";
        let mapping = Mapping::parse(rules).unwrap();
        let users = ["CN=app,OU=Services", "CN=ann,O=a/b", "O=x,CN=Bob.B", "O=x"]
            .map(|it| mapping.user(it));
        assert_eq!(
            users.each_ref().map(Option::as_deref),
            [Some("app_x$2"), Some("ANN/$"), Some("bob.b"), None]
        );
        assert_eq!(Mapping::parse("RULE:a/b/,DEFAULT").unwrap().user("O=x").unwrap(), "O=x");
        assert!(
            ["RULE:a", "default", "RULE:(?=a)/b/"].iter().all(|it| Mapping::parse(it).is_err())
        );
    }
}
