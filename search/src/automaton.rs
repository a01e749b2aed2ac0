//! The values of a column as a deterministic automaton over bytes, written as a regular expression.
//!
//! It is their trie, in which siblings with the same future share a character class. To fit its
//! size it is cut at some depth, and all that was deeper becomes `.*`. The grammar is:
//!
//! ```text
//! state  = "" | ".*" | branch | "(" ["|"] branch {"|" branch} ")"
//! branch = (byte | "[" {byte ["-" byte]} "]") state
//! ```

use std::collections::BTreeMap;

const MAX_DEPTH: usize = 128;
/// The most distinct values, or prefixes of them, that are held while a fragment is written.
const MAX_VALUES: usize = 4096;

pub struct Values {
    depth: usize,
    /// Each is cut to `depth`, and says whether anything was cut off.
    seen: BTreeMap<Vec<u8>, bool>,
}

impl Default for Values {
    fn default() -> Self {
        Self { depth: MAX_DEPTH, seen: BTreeMap::new() }
    }
}

impl Values {
    pub fn add(&mut self, value: &[u8]) {
        self.insert(value, false);
        while self.seen.len() > MAX_VALUES {
            self.depth = self.longest() - 1;
            for (value, is_cut) in std::mem::take(&mut self.seen) {
                self.insert(&value, is_cut);
            }
        }
    }

    fn insert(&mut self, value: &[u8], was_cut: bool) {
        let kept = &value[..value.len().min(self.depth)];
        let is_cut = was_cut || kept.len() < value.len();
        match self.seen.get_mut(kept) {
            Some(known) => *known |= is_cut,
            None => drop(self.seen.insert(kept.to_vec(), is_cut)),
        }
    }

    fn longest(&self) -> usize {
        self.seen.keys().map(Vec::len).max().unwrap_or(0)
    }

    /// The deepest that fits `max_bytes`, and at worst `.*`. `None` if there are no values.
    pub fn expression(&self, max_bytes: usize) -> Option<String> {
        let values: Vec<_> = self.seen.iter().map(|(value, cut)| (&value[..], *cut)).collect();
        values.first()?;
        (0..=self.longest()).rev().find_map(|depth| state(&values, 0, depth, max_bytes))
    }
}

/// For sorted values that agree in their first `at` bytes. `None` if it would be too long.
fn state(values: &[(&[u8], bool)], at: usize, depth: usize, max_bytes: usize) -> Option<String> {
    let (ended, longer) = values.split_at(usize::from(values[0].0.len() == at));
    if ended.iter().any(|(_, is_cut)| *is_cut) || (at == depth && !longer.is_empty()) {
        return Some(".*".to_owned());
    }
    let (mut futures, mut size) = (BTreeMap::<String, Vec<u8>>::new(), 0);
    for same in longer.chunk_by(|a, b| a.0[at] == b.0[at]) {
        let future = state(same, at + 1, depth, max_bytes)?;
        size += if futures.contains_key(&future) { 0 } else { future.len() };
        if size > max_bytes {
            return None;
        }
        futures.entry(future).or_default().push(same[0].0[at]);
    }
    let branches = futures.into_iter().map(|(future, bytes)| class(&bytes) + &future);
    let mut branches: Vec<_> = ended.iter().map(|_| String::new()).chain(branches).collect();
    let text = match branches.len() {
        1 => branches.remove(0),
        _ => format!("({})", branches.join("|")),
    };
    (text.len() <= max_bytes).then_some(text)
}

fn class(bytes: &[u8]) -> String {
    let spell = |byte: u8, plain: &[u8]| match byte.is_ascii_alphanumeric() || plain.contains(&byte)
    {
        true => char::from(byte).to_string(),
        false => format!("\\x{byte:02x}"),
    };
    if let [byte] = bytes {
        return spell(*byte, b"-_:/@");
    }
    let ranges = bytes.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{}-{}", spell(*first, b""), spell(*last, b"")),
        _ => run.iter().map(|byte| spell(*byte, b"")).collect(),
    });
    format!("[{}]", ranges.collect::<String>())
}

/// Whether the automaton accepts `text`, or with `is_prefix` anything that begins with it. It runs
/// on the expression as it is, since a search tries each one once. A malformed one accepts all.
pub fn accepts(expression: &str, text: &[u8], is_prefix: bool) -> bool {
    walk(expression.as_bytes(), text, is_prefix).unwrap_or(true)
}

fn walk(mut rest: &[u8], text: &[u8], is_prefix: bool) -> Option<bool> {
    let is_end = |rest: &[u8]| matches!(rest, [] | [b'|' | b')', ..]);
    for byte in text {
        if rest.starts_with(b".*") {
            return Some(true);
        }
        let has_branches = take(&mut rest, b'(');
        while is_end(rest) || !take_class(&mut rest, *byte)? {
            if !has_branches || !skip_branch(&mut rest)? {
                return Some(false);
            }
        }
    }
    Some(is_prefix || is_end(rest) || rest.starts_with(b".*") || rest.starts_with(b"(|"))
}

fn take(rest: &mut &[u8], sign: u8) -> bool {
    rest.strip_prefix(&[sign]).map(|after| *rest = after).is_some()
}

fn take_byte(rest: &mut &[u8]) -> Option<u8> {
    if !take(rest, b'\\') {
        return rest.split_off_first().copied();
    }
    u8::from_str_radix(str::from_utf8(&rest.split_off(..3)?[1..]).ok()?, 16).ok()
}

/// Whether the class has `byte`.
fn take_class(rest: &mut &[u8], byte: u8) -> Option<bool> {
    if !take(rest, b'[') {
        return Some(take_byte(rest)? == byte);
    }
    let mut has_it = false;
    while !take(rest, b']') {
        let first = take_byte(rest)?;
        let last = if take(rest, b'-') { take_byte(rest)? } else { first };
        has_it |= (first..=last).contains(&byte);
    }
    Some(has_it)
}

/// Whether another follows.
fn skip_branch(rest: &mut &[u8]) -> Option<bool> {
    let mut nesting = 0;
    loop {
        match (rest.split_off_first()?, nesting) {
            (sign @ (b'|' | b')'), 0) => return Some(*sign == b'|'),
            (b'(', _) => nesting += 1,
            (b')', _) => nesting -= 1,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn of<T: AsRef<[u8]>>(values: &[T], max_bytes: usize) -> String {
        let mut all = Values::default();
        values.iter().for_each(|value| all.add(value.as_ref()));
        all.expression(max_bytes).unwrap()
    }

    fn random_value(random: &mut StdRng, alphabet: &[u8], longest: usize) -> Vec<u8> {
        let length = random.random_range(0..=longest);
        (0..length).map(|_| alphabet[random.random_range(0..alphabet.len())]).collect()
    }

    #[test]
    fn siblings_share_a_class_and_depth_gives_way_to_size() {
        let values = ["api", "app", "db-1", "db-2", "db-3", "db"];
        assert_eq!(of(&values, 100), "(db(|-[1-3])|ap[ip])");
        assert_eq!(of(&values, 19), "(db(|-.*)|ap[ip])");
        assert_eq!(of(&values, 1), ".*");
        assert_eq!(Values::default().expression(100), None);
    }

    #[test]
    fn no_trimmed_automaton_rejects_a_value_that_it_holds() {
        let every_byte = Vec::from_iter(0..=255);
        let alphabets: [&[u8]; 4] =
            [b"ab", b"0123456789abcdef", b".*|()[]\\-^x\n\0\xff", &every_byte];
        let (mut exact, mut trimmed) = (0, 0);
        for seed in 0..160 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (alphabet, longest) =
                (alphabets[seed as usize % 4], [2, 6, 12, 140][random.random_range(0..4)]);
            let count = if seed % 53 == 1 { 2 * MAX_VALUES } else { random.random_range(1..60) };
            let values =
                Vec::from_iter((0..count).map(|_| random_value(random, alphabet, longest)));
            let max_bytes = 2 << random.random_range(0..12);
            let expression = of(&values, max_bytes);
            assert!(expression.len() <= max_bytes, "seed {seed}");
            for value in &values {
                let prefix = &value[..random.random_range(0..=value.len())];
                assert!(accepts(&expression, value, false), "seed {seed}: {value:?}");
                assert!(accepts(&expression, prefix, true), "seed {seed}: {prefix:?}");
            }
            // A library must read the expression the same way, with a character for each byte.
            let regex = regex::RegexBuilder::new(&format!("(?s)^{expression}$"))
                .nest_limit(1000)
                .build()
                .unwrap();
            let is_exact = !expression.contains(".*");
            *(if is_exact { &mut exact } else { &mut trimmed }) += 1;
            let strangers = (0..20).map(|_| random_value(random, alphabet, longest));
            for probe in strangers.chain(values.iter().take(3).cloned()) {
                let accepted = accepts(&expression, &probe, false);
                let text: String = probe.iter().copied().map(char::from).collect();
                assert_eq!(accepted, regex.is_match(&text), "seed {seed}: {probe:?}");
                if is_exact {
                    let is_prefix = values.iter().any(|value| value.starts_with(&probe));
                    assert_eq!(accepted, values.contains(&probe), "seed {seed}: {probe:?}");
                    assert_eq!(accepts(&expression, &probe, true), is_prefix, "seed {seed}");
                }
            }
        }
        assert!(exact > 20 && trimmed > 20, "{exact} were exact and {trimmed} trimmed");
    }
}
