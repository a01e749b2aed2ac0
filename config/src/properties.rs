//! A properties file, as Java and librdkafka read it.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Properties(pub BTreeMap<String, String>);

impl Properties {
    pub fn parse(text: &str) -> Self {
        let (mut properties, mut line) = (BTreeMap::new(), String::new());
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for part in text.split(['\r', '\n']).chain([""]).map(str::trim_start) {
            if line.is_empty() && (part.is_empty() || part.starts_with(['#', '!'])) {
                continue;
            }
            line += part;
            if part.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1 {
                line.pop();
                continue;
            }
            let (key, rest) = line.split_at(line.find(['=', ':', ' ', '\t']).unwrap_or(line.len()));
            let value = rest.trim_start().strip_prefix(['=', ':']).unwrap_or(rest);
            properties.insert(key.to_lowercase(), unescape(value.trim()));
            line.clear();
        }
        Self(properties)
    }

    /// The first of these that has a value.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter()
            .filter_map(|key| self.0.get(*key))
            .map(String::as_str)
            .find(|value| !value.is_empty())
    }

    /// An option of the login module, as in `username="ann"`.
    pub fn jaas(&self, option: &str) -> Option<String> {
        let mut rest = self.get(&["sasl.jaas.config"])?;
        loop {
            let (before, after) = rest.split_once('=')?;
            let mut letters = after.trim_start().chars();
            let (first, mut value) = (letters.next()?, String::new());
            let quote = Some(first).filter(|first| "\"'".contains(*first));
            value.extend(quote.is_none().then_some(first));
            while let Some(letter) = letters.next() {
                match letter {
                    '\\' => value.extend(letters.next()),
                    _ if quote.map_or(letter.is_whitespace() || letter == ';', |quote| {
                        quote == letter
                    }) =>
                    {
                        break;
                    }
                    _ => value.push(letter),
                }
            }
            if before.split_whitespace().last() == Some(option) {
                return Some(value);
            }
            rest = letters.as_str();
        }
    }
}

fn unescape(text: &str) -> String {
    let (mut letters, mut units) = (text.chars(), Vec::new());
    while let Some(letter) = letters.next() {
        let letter = match (letter == '\\').then(|| letters.next()).flatten() {
            Some('u') => {
                units
                    .extend(u16::from_str_radix(&letters.by_ref().take(4).collect::<String>(), 16));
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            escaped => escaped.unwrap_or(letter),
        };
        units.extend_from_slice(letter.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}
