//! The regular expressions that clients send. Kafka reads them with RE2/J.

use std::str::Chars;

pub use regex::Regex;
use regex::RegexBuilder;

/// Matching takes time in proportion to the compiled size.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// The syntax is RE2's, and a pattern must match the whole of a name.
pub fn compile(pattern: &str) -> Option<Regex> {
    let build = |pattern: &str| {
        RegexBuilder::new(pattern).octal(true).size_limit(MAX_COMPILED_BYTES).build().ok()
    };
    let pattern = translate(pattern)?;
    // On its own first, or `a)(b` would pass.
    build(&pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}

/// One letter, or a set of them in the regex crate's syntax.
enum Atom {
    Letter(char),
    Set(String),
}

impl Atom {
    fn written(self) -> String {
        match self {
            Self::Letter(letter) => format!("\\x{{{:x}}}", letter as u32),
            Self::Set(set) => set,
        }
    }
}

/// Rewrites what the regex crate lacks, or reads in another way.
fn translate(pattern: &str) -> Option<String> {
    let (mut rest, mut out) = (pattern.chars(), String::new());
    while let Some(letter) = rest.next() {
        match letter {
            '\\' if let Some(quoted) = rest.as_str().strip_prefix('Q') => {
                let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
                out += &regex::escape(literal);
                rest = after.chars();
            }
            '\\' => out += &escaped(&mut rest)?.written(),
            '[' => out += &class(&mut rest)?,
            '{' if !begins_count(rest.as_str()) => out += "\\{",
            letter => out.push(letter),
        }
    }
    Some(out)
}

/// Whether a brace before this text begins `{3}`, `{3,}` or `{3,5}`. Any other stands for itself.
fn begins_count(text: &str) -> bool {
    let Some((count, _)) =
        text.get(..text.ceil_char_boundary(24)).and_then(|it| it.split_once('}'))
    else {
        return false;
    };
    let (least, most) = count.split_once(',').unwrap_or((count, ""));
    !least.is_empty() && least.chars().chain(most.chars()).all(|digit| digit.is_ascii_digit())
}

/// Reads what follows a backslash.
fn escaped(rest: &mut Chars<'_>) -> Option<Atom> {
    let letter = rest.next()?;
    let mut argument = |letters: usize| match rest.as_str().strip_prefix('{') {
        Some(braced) => braced.split_once('}').map(|(inside, after)| {
            *rest = after.chars();
            inside.to_owned()
        }),
        None => Some(rest.take(letters).collect()),
    };
    let negation = |is_negated| if is_negated { "^" } else { "" };
    let ascii = |set| Atom::Set(format!("[{}{set}]", negation(letter.is_ascii_uppercase())));
    Some(match letter {
        'd' | 'D' => ascii("0-9"),
        'w' | 'W' => ascii("0-9A-Za-z_"),
        's' | 'S' => ascii(r"\t\n\f\r "),
        'b' | 'B' => Atom::Set(format!("(?-u:\\{letter})")),
        'p' | 'P' => {
            let name = argument(1)?;
            let negation = negation((letter == 'P') != name.starts_with('^'));
            Atom::Set(format!("[{negation}\\p{{{}}}]", name.trim_start_matches('^')))
        }
        'x' => Atom::Letter(char::from_u32(u32::from_str_radix(&argument(2)?, 16).ok()?)?),
        '0'..='7' => {
            let digits =
                rest.as_str().chars().take(2).take_while(|digit| digit.is_digit(8)).count();
            let number: String = [letter].into_iter().chain(rest.take(digits)).collect();
            // One digit alone would refer back to a group.
            let number =
                u32::from_str_radix(&number, 8).ok().filter(|_| letter == '0' || digits > 0)?;
            Atom::Letter(char::from_u32(number)?)
        }
        'A' | 'z' => Atom::Set(format!("\\{letter}")),
        _ if let Some(at) = "atnvfr".find(letter) => Atom::Letter(b"\x07\t\n\x0b\x0c\r"[at].into()),
        _ if letter.is_alphanumeric() => return None,
        _ => Atom::Letter(letter),
    })
}

/// Reads what follows a `[`. In RE2, classes do not nest, and `-` makes a range only between two letters.
fn class(rest: &mut Chars<'_>) -> Option<String> {
    let atom = |rest: &mut Chars<'_>| match rest.next()? {
        '\\' => escaped(rest),
        letter => Some(Atom::Letter(letter)),
    };
    let mut out = String::from("[");
    if rest.as_str().starts_with('^') {
        out.extend(rest.next());
    }
    let empty = out.len();
    while out.len() == empty || !rest.as_str().starts_with(']') {
        let text = rest.as_str();
        if text.starts_with("[:")
            && let Some(end) = text[..text.ceil_char_boundary(12)].find(":]")
        {
            out += &text[..end + 2];
            *rest = text[end + 2..].chars();
            continue;
        }
        let first = atom(rest)?;
        let is_range = matches!(first, Atom::Letter(_))
            && rest.as_str().strip_prefix('-').is_some_and(|after| !after.starts_with(']'));
        out += &first.written();
        if is_range {
            out.extend(rest.next());
            out += &Some(atom(rest)?).filter(|last| matches!(last, Atom::Letter(_)))?.written();
        }
    }
    out.extend(rest.next());
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_re2() {
        for (pattern, name, other) in [
            (r"t[\w-.]+", "t-a.b_9", "t+"),
            (r"t\.\p{L}+", "t.café", "t.1"),
            (r"\p{^L}\PL\pN", "-.1", "a.1"),
            (r"\w+", "cafe", "café"),
            (r"[[a]+", "[a", "b"),
            (r"[a&&b~~]+", "a&b~", "c"),
            (r"[]a-c-]+", "]b-", "d"),
            (r"[^[:alpha:]\d]", "_", "7"),
            (r"a{,2}b{2}c{", "a{,2}bbc{", "aabbc{"),
            (r"\<a\>\-\x41\x{42}\103", "<a>-ABC", "a"),
            (r"\Qa.b\E.\Q*", "a.bc*", "aabc*"),
            (r"(?i)(?P<x>a)\b|b", "A", "ab"),
        ] {
            let regex = compile(pattern).expect(pattern);
            assert!(regex.is_match(name) && !regex.is_match(other), "{pattern}");
        }
        for pattern in
            ["[", "a)(b", r"(a)\1", r"[a-\w]", "(?=a)", r"\p{Nope}", r"\y", "\\", "(.{999}){999}"]
        {
            assert!(compile(pattern).is_none(), "{pattern}");
        }
    }
}
