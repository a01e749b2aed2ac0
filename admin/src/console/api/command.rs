//! Commands that the console suggests. They get pasted into shells, so a name in one must stay a name.

/// `alluvion`, these words, and the name as one argument.
pub fn about(words: &str, name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let end_of_options = if name.starts_with('-') { "-- " } else { "" };
    match !name.is_empty() && name.chars().all(is_plain) {
        true => format!("alluvion {words} {end_of_options}{name}"),
        false => {
            // A terminal would act on a control character as it is pasted.
            let quoted = name.replace(char::is_control, "?").replace('\'', r"'\''");
            format!("alluvion {words} {end_of_options}'{quoted}'")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_argument() {
        for (name, shown) in [
            ("orders.v1", "orders.v1"),
            ("--yes", "-- --yes"),
            ("", "''"),
            ("a'; $(b)\n", r"'a'\''; $(b)?'"),
        ] {
            assert_eq!(about("group describe", name), format!("alluvion group describe {shown}"));
        }
    }
}
