//! Counts in messages for people.

use std::fmt::Display;

/// "1 record", "2 records".
pub fn counted(count: impl Display, noun: &str) -> String {
    counted_as(count, noun, &format!("{noun}s"))
}

/// For words that change in another way: "1 partition has", "2 partitions have".
pub fn counted_as(count: impl Display, one: &str, many: &str) -> String {
    let count = count.to_string();
    format!("{count} {}", if count == "1" { one } else { many })
}
