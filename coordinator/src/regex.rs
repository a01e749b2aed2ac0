//! The patterns that clients send.

use regex_lite::{Regex, RegexBuilder};

/// Matching takes time in proportion to the compiled size.
const MAX_COMPILED_BYTES: usize = 256 << 10;

/// The syntax is RE2's, and a pattern must match the whole of a name.
pub fn compile_regex(pattern: &str) -> Option<Regex> {
    let build =
        |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_COMPILED_BYTES).build().ok();
    let pattern = unquote(pattern);
    // On its own first, or `a)(b` would pass.
    build(&pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}

/// Rewrites `\Q...\E`, which Java's `Pattern.quote` makes and the regex crate lacks.
fn unquote(mut rest: &str) -> String {
    let mut plain = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        plain += before;
        if let Some(quoted) = after.strip_prefix('Q') {
            let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            plain += &regex_lite::escape(literal);
            rest = after;
        } else {
            let (escaped, after) = after.split_at(after.chars().next().map_or(0, char::len_utf8));
            plain.extend(["\\", escaped]);
            rest = after;
        }
    }
    plain + rest
}
