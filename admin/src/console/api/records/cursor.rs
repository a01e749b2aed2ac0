//! Names a page of records by its offsets in each partition, in a form that fits a link: `0.5-30_3.7-7`.

use std::{collections::BTreeMap, fmt, ops::Range, str::FromStr};

#[derive(Debug, Default, PartialEq)]
pub struct Cursor(pub BTreeMap<i32, Range<i64>>);

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|(index, it)| format!("{index}.{}-{}", it.start, it.end));
        formatter.write_str(&Vec::from_iter(parts).join("_"))
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let part = |text: &str| {
            let (index, offsets) = text.split_once('.')?;
            let (start, end) = offsets.split_once('-')?;
            let offsets = start.parse().ok()?..end.parse().ok()?;
            (offsets.start <= offsets.end).then_some((index.parse().ok()?, offsets))
        };
        text.split('_').map(part).collect::<Option<_>>().map(Self).ok_or(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_it_writes_and_nothing_else() {
        let cursor = Cursor([(0, 5..30), (3, 7..7)].into());
        assert_eq!(cursor.to_string().parse(), Ok(cursor));
        for bad in
            ["", "0", "0.5", "0.9-5", "0.-1-5", "0.1-2_", "a.1-2", "0.1-99999999999999999999"]
        {
            assert!(bad.parse::<Cursor>().is_err(), "{bad}");
        }
    }
}
