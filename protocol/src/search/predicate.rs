//! What a search asks of one field.

use std::{cmp::Ordering, str::FromStr};

use chrono::{DateTime, NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};

use super::{Field, SyntaxError};

/// Release 0.1.0 knows the first two, and sends them as false and true.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operator {
    Equal,
    Prefix,
    Contains,
    Unequal,
    AtMost,
    AtLeast,
    Less,
    Greater,
}

use Operator::*;

const SIGNS: [(&str, Operator); 8] = [
    ("=", Equal),
    ("^=", Prefix),
    ("~=", Contains),
    ("!=", Unequal),
    ("<=", AtMost),
    (">=", AtLeast),
    ("<", Less),
    (">", Greater),
];

/// A field, an operator and a text, of which no character is special.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predicate {
    pub field: Field,
    pub operator: Operator,
    pub text: String,
}

/// A number, or a time in milliseconds since the Unix epoch. A plain decimal is also kept exactly, in two parts.
struct Quantity(f64, Option<(i128, i128)>);

fn exactly(text: &str) -> Option<(i128, i128)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction: i128 = Some(fraction)
        .filter(|it| it.len() <= 38)
        .and_then(|it| format!("{it:0<38}").parse().ok())?;
    Some((whole.parse().ok()?, if whole.starts_with('-') { -fraction } else { fraction }))
}

impl Quantity {
    /// A time without a zone is in UTC.
    fn of(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok().filter(|it| it.len() <= 100)?;
        if let Ok(number) = text.parse::<f64>() {
            return number.is_finite().then(|| Self(number, exactly(text)));
        }
        let time =
            DateTime::parse_from_rfc3339(text).map(|it| it.naive_utc()).or_else(|_| text.parse());
        let time =
            time.or_else(|_| text.parse::<NaiveDate>().map(|it| it.and_time(NaiveTime::MIN)));
        Some(Self(time.ok()?.and_utc().timestamp_micros() as f64 / 1000.0, None))
    }

    fn order(value: &[u8], bound: &[u8]) -> Option<Ordering> {
        match (Self::of(bound)?, Self::of(value)?) {
            (Self(_, Some(bound)), Self(_, Some(value))) => Some(value.cmp(&bound)),
            (Self(bound, _), Self(value, _)) => value.partial_cmp(&bound),
        }
    }
}

impl FromStr for Predicate {
    type Err = SyntaxError;

    fn from_str(whole: &str) -> Result<Self, SyntaxError> {
        let end = whole.find(['=', '^', '!', '<', '>', '~']).unwrap_or(whole.len());
        let field = Field::parse(whole, end)?;
        let found =
            SIGNS.into_iter().find_map(|(sign, it)| Some((it, whole[end..].strip_prefix(sign)?)));
        let (operator, text) = found.ok_or_else(|| {
            SyntaxError::new(whole, end, "expected =, ^=, ~=, !=, <, <=, > or >=")
        })?;
        if operator >= AtMost && Quantity::of(text.as_bytes()).is_none() {
            let reason = "expected a number, or a time such as 2026-03-17 or 2026-03-17T09:00:00Z";
            return Err(SyntaxError::new(whole, whole.len() - text.len(), reason));
        }
        Ok(Self { field, operator, text: text.to_owned() })
    }
}

impl Predicate {
    /// Whether sorted values that satisfy it lie together.
    pub fn prunes(&self) -> bool {
        self.operator <= Prefix
    }

    /// What its author may not have meant, for a search that finds nothing. Other query languages drop these characters.
    pub fn doubt(&self) -> Option<String> {
        let (field, text) = (&self.field, &*self.text);
        let is_between = |quote| text.len() > 1 && text.starts_with(quote) && text.ends_with(quote);
        let cause = if self.operator == Equal && text.starts_with('=') {
            "the operator is a single =, so the second is part of the text"
        } else if text.trim() != text {
            "spaces around the text are part of it"
        } else if is_between('"') || is_between('\'') {
            "quotes are part of the text"
        } else if text.starts_with('*') || text.ends_with('*') {
            "* is no wildcard; ^= finds a beginning, and ~= any part"
        } else {
            return None;
        };
        Some(format!("{field} was compared with `{text:.100}`: {cause}"))
    }

    /// A null satisfies none.
    pub fn holds_for(&self, value: Option<&[u8]>) -> bool {
        let (Some(value), text) = (value, self.text.as_bytes()) else { return false };
        let order = || Quantity::order(value, text);
        match self.operator {
            Equal => value == text,
            Prefix => value.starts_with(text),
            Contains => memchr::memmem::find(value, text).is_some(),
            Unequal => order().map_or(value != text, Ordering::is_ne),
            AtMost => order().is_some_and(Ordering::is_le),
            AtLeast => order().is_some_and(Ordering::is_ge),
            Less => order().is_some_and(Ordering::is_lt),
            Greater => order().is_some_and(Ordering::is_gt),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_after_the_operator_is_text() {
        let predicate: Predicate = "value.a.b^==.*|^= ".parse().unwrap();
        assert_eq!((predicate.field.to_string(), predicate.operator), ("value.a.b".into(), Prefix));
        assert!(predicate.holds_for(Some(b"=.*|^= and more")) && !predicate.holds_for(Some(b"=x")));
        let empty: Predicate = "header.a.b=".parse().unwrap();
        assert_eq!(empty.field, Field::Header("a.b".into()));
        assert!(empty.holds_for(Some(b"")) && !empty.holds_for(None));
    }

    #[test]
    fn habits_from_other_languages_are_doubted() {
        for (text, cause) in [
            ("value.a==x", Some("a single =")),
            ("value.a=x ", Some("`x `: spaces")),
            ("key^= x", Some("spaces")),
            ("key=\"x\"", Some("quotes")),
            ("key='x'", Some("quotes")),
            ("key=x*", Some("wildcard")),
            ("key^==x", None),
            ("key=\"", None),
            ("key=a b", None),
        ] {
            let doubt = text.parse::<Predicate>().unwrap().doubt();
            assert_eq!(doubt.is_some(), cause.is_some(), "{text}");
            assert!(doubt.zip(cause).is_none_or(|(doubt, cause)| doubt.contains(cause)), "{text}");
        }
    }

    #[test]
    fn numbers_and_times_are_compared_by_their_values() {
        for (predicate, yes, no) in [
            ("key>9", "10", "ten"),
            ("key<=1.5", "1.50", "1e3"),
            ("key>9007199254740992", "9007199254740993", "9007199254740992"),
            ("key!=1", "one", "1.0"),
            ("key<-12345678901234567.01", "-12345678901234567.02", "-12345678901234567.010"),
            ("key~=nn", "anna", "ana"),
            ("key>=2026-03-17", "1773705600000", "2026-03-17T00:30:00+01:00"),
            ("key<2026-03-17T09:00:00.000002Z", "2026-03-17T09:00:00.000001", "NaN"),
        ] {
            let predicate: Predicate = predicate.parse().unwrap();
            let holds =
                [Some(yes), Some(no), None].map(|it| predicate.holds_for(it.map(str::as_bytes)));
            assert_eq!(holds, [true, false, false], "{predicate:?}");
        }
    }

    #[test]
    fn an_error_points_at_the_fault() {
        for (text, caret, reason) in [
            ("service=api", "^", "expected key, value, header.NAME or value.NAME"),
            ("", "^", "expected key,"),
            ("value.é!1", "       ^", "expected =, ^="),
            ("value.a", "       ^", "expected =, ^="),
            ("key^api", "   ^", "expected =, ^="),
            ("key>=api", "     ^", "expected a number"),
            ("value.a..b=1", "        ^", "expected a member's name"),
            ("header.=1", "       ^", "expected the header's name"),
            ("key = 1", "   ^", "a field's name cannot end in a space"),
        ] {
            let message = text.parse::<Predicate>().unwrap_err().to_string();
            assert!(
                message.starts_with(reason) && message.ends_with(&format!("\n  {text}\n  {caret}")),
                "{message}"
            );
        }
        let long = format!("value.{}", "é".repeat(100_000));
        assert!(long.parse::<Predicate>().unwrap_err().to_string().len() < 300);
    }
}
