//! What a record must satisfy, and what that rules out unread.

use alluvion_protocol::{
    records::Record,
    search::{Field, Layout, MAX_PREDICATES, Operator, Place, Predicate, Query},
};
use alluvion_registry::Decoder;
use memchr::memmem::Finder;
use parquet::file::{metadata::RowGroupMetaData, statistics::Statistics};
use serde::{Deserialize, Serialize};

use super::SearchError;
use crate::{
    automaton,
    fields::{Document, Fields, LARGE},
    fragment::Leaves,
    row_key,
};

/// Of all of a query's predicates together. They travel to every partition's leader.
const MAX_PREDICATE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Filter {
    pub predicates: Vec<Predicate>,
    since_ms: Option<i64>,
    until_ms: Option<i64>,
    before: Option<Place>,
    pub counts: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Match,
    Miss,
    /// All holds that does not need the value's members.
    Undecoded,
}

/// The texts that a JSON value must have to match. It has their bytes too, unless it has written some as escapes.
pub struct Sieve<'a>(Vec<[Finder<'a>; 2]>);

impl Sieve<'_> {
    /// A quick test, which is false only if the value does not satisfy the filter.
    pub fn passes(&self, json: Option<&[u8]>) -> bool {
        let has = |finder: &Finder<'_>| json.and_then(|json| finder.find(json)).is_some();
        self.0.iter().all(|either| either.iter().any(has))
    }
}

/// Whether some of a row group's values could not be decoded when it was indexed.
pub fn has_undecoded(layout: &Layout, group: &RowGroupMetaData) -> bool {
    let nulls = |leaf| group.column(leaf).statistics()?.null_count_opt();
    Leaves(layout)
        .of(&Field::Undecoded)
        .is_some_and(|leaf| nulls(leaf) != Some(group.num_rows() as u64))
}

/// Whether some of a row group's records were too large for it.
fn has_large(layout: &Layout, group: &RowGroupMetaData) -> bool {
    let least = |leaf| group.column(leaf).statistics()?.min_bytes_opt();
    Leaves(layout).of(&Field::Undecoded).and_then(least) == Some(LARGE)
}

impl Filter {
    pub fn only(&self, keeps: impl Fn(&Predicate) -> bool) -> Self {
        Self {
            predicates: self.predicates.iter().filter(|it| keeps(it)).cloned().collect(),
            ..*self
        }
    }

    pub fn decodes(&self) -> bool {
        self.predicates.iter().any(|it| it.field.is_member())
    }

    pub fn new(query: &Query) -> Result<Self, SearchError> {
        let Query { ref predicates, since_ms, until_ms, before, counts, limit, .. } = *query;
        let invalid = |message: String| Err(SearchError::Invalid(message));
        if predicates.len() > MAX_PREDICATES
            || predicates.iter().map(String::len).sum::<usize>() > MAX_PREDICATE_BYTES
        {
            return invalid(format!(
                "a search may have {MAX_PREDICATES} predicates, of {MAX_PREDICATE_BYTES} bytes in all"
            ));
        }
        if since_ms.zip(until_ms).is_some_and(|(since, until)| since > until) {
            return invalid("the time range ends before it begins".to_owned());
        }
        if limit == Some(0) {
            return invalid("a limit must be at least 1".to_owned());
        }
        match predicates.iter().map(|text| text.parse::<Predicate>()).collect() {
            Ok(predicates) => Ok(Self { predicates, since_ms, until_ms, before, counts }),
            Err(error) => invalid(error.to_string()),
        }
    }

    pub fn meets_times(&self, (first, last): (i64, i64)) -> bool {
        self.since_ms.is_none_or(|since| last >= since)
            && self.until_ms.is_none_or(|until| first < until)
            && self.before.is_none_or(|before| first <= before.timestamp)
    }

    pub fn admits(&self, place: Place) -> bool {
        self.meets_times((place.timestamp, place.timestamp))
            && self.before.is_none_or(|before| place < before)
    }

    pub fn sieve(&self) -> Sieve<'_> {
        let in_json = self
            .predicates
            .iter()
            .filter(|it| matches!(it.field, Field::Json(_) | Field::Member(_)));
        let finders = in_json.filter(|it| it.operator <= Operator::Contains).map(
            |Predicate { text, .. }| {
                let has_short_escape = text.contains(|it: char| it < ' ' || "\"\\/".contains(it));
                [text.as_str(), if has_short_escape { "\\" } else { "\\u" }].map(Finder::new)
            },
        );
        Sieve(finders.collect())
    }

    pub fn judge(&self, record: &Record, sieve: &Sieve<'_>, decoder: &Decoder) -> Verdict {
        let document = if self.decodes() { Document::of(record, decoder) } else { Document::Plain };
        let (is_undecoded, mut fields) =
            (matches!(document, Document::Undecoded), Fields::of(record, &document));
        let mut predicates =
            self.predicates.iter().filter(|it| !(is_undecoded && it.field.is_member()));
        let holds = (is_undecoded || sieve.passes(document.json(record)))
            && predicates.all(|it| it.holds_for(fields.get(&it.field).as_deref()));
        match (holds, is_undecoded) {
            (false, _) => Verdict::Miss,
            (true, false) => Verdict::Match,
            (true, true) => Verdict::Undecoded,
        }
    }

    pub fn meets_keys(&self, layout: &Layout, row_keys: (&[u8], &[u8])) -> bool {
        row_key::may_begin_with(row_keys, &row_key::prefix(&layout.sort, &self.predicates))
    }

    pub fn meets_automata(&self, layout: &Layout, automata: &[Option<String>]) -> bool {
        layout.sort.iter().zip(automata).all(|(field, automaton)| {
            self.predicates.iter().filter(|it| it.field == *field && it.prunes()).all(|it| {
                let accepts = |text| {
                    automaton::accepts(text, it.text.as_bytes(), it.operator == Operator::Prefix)
                };
                automaton.as_deref().is_some_and(accepts)
            })
        })
    }

    /// By Parquet's statistics, whose bounds hold even where they have been shortened.
    pub fn meets_group(&self, layout: &Layout, group: &RowGroupMetaData) -> bool {
        let may_hold = |predicate: &Predicate| {
            if predicate.field.is_member() && has_undecoded(layout, group) {
                return None;
            }
            let statistics = group.column(Leaves(layout).of(&predicate.field)?).statistics()?;
            if statistics.null_count_opt() == Some(group.num_rows() as u64) {
                return Some(false);
            }
            let (least, greatest) = statistics.min_bytes_opt().zip(statistics.max_bytes_opt())?;
            let text = predicate.text.as_bytes();
            Some(match predicate.operator {
                Operator::Prefix => row_key::may_begin_with((least, greatest), text),
                Operator::Equal => (least..=greatest).contains(&text),
                _ => true,
            })
        };
        self.meets_times(times_of(layout, group))
            && (has_large(layout, group)
                || self.predicates.iter().all(|predicate| may_hold(predicate) != Some(false)))
    }
}

pub fn times_of(layout: &Layout, group: &RowGroupMetaData) -> (i64, i64) {
    let bounds = match group.column(Leaves(layout).timestamp()).statistics() {
        Some(Statistics::Int64(times)) => times.min_opt().copied().zip(times.max_opt().copied()),
        _ => None,
    };
    bounds.unwrap_or((i64::MIN, i64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sieve_lets_every_match_through_however_it_is_written() {
        for (predicate, value, is_match) in [
            ("value.a=ann", r#"{"a":"ann"}"#, true),
            ("value.a=ann", r#"{"a":"a\u006en"}"#, true),
            ("value.a^=a/b", r#"{"a":"a\/bc"}"#, true),
            ("value.a=a\tb", r#"{"a":"a\tb"}"#, true),
            ("value.a=1.50", r#"{"a":1.50}"#, true),
            ("value.a=", r#"{"a":""}"#, true),
            ("value.a=ann", r#"{"a":"bob","b":"\n"}"#, false),
        ] {
            let query = Query { predicates: vec![predicate.to_owned()], ..Query::default() };
            let filter = Filter::new(&query).unwrap();
            let record = Record { value: Some(value.into()), ..Default::default() };
            let verdict = filter.judge(&record, &Sieve(Vec::new()), &Decoder::default());
            assert_eq!(verdict == Verdict::Match, is_match, "{value}");
            assert_eq!(filter.sieve().passes(record.value.as_deref()), is_match, "{value}");
        }
    }
}
