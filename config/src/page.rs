//! Writes the tables of `docs/settings.md` from the registry.

use crate::{GROUP_KEYS, Key, SUBSCRIPTION_KEYS, Setting, Settings, TOPIC_KEYS};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const HEADER: &str = "| Name | Default | Meaning |\n|---|---|---|\n";

fn row(Setting { name, default, doc }: &Setting) -> String {
    let default = if default.is_empty() { String::new() } else { format!("`{default}`") };
    format!("| `{name}` | {default} |{doc} |\n")
}

#[test]
fn the_settings_page_is_as_the_registry_has_it() {
    let topic_settings = TOPIC_KEYS.iter().map(|key| &key.setting);
    let (inert, active): (Vec<_>, Vec<_>) = topic_settings.partition(|it| it.doc.is_empty());
    let own = Settings::ALL.iter().map(|setting| {
        let mark = if Settings::is_live(setting.name) { "` ↻ |" } else { "` |" };
        row(setting).replacen("` |", mark, 1)
    });
    let rows = |keys: &[Key]| keys.iter().map(|key| row(&key.setting)).collect();
    let tables: [String; 4] = [
        own.collect(),
        active.into_iter().map(row).collect(),
        rows(GROUP_KEYS),
        rows(SUBSCRIPTION_KEYS),
    ];
    let page = std::fs::read_to_string(PAGE).unwrap();
    let parts: Vec<_> = page.split(HEADER).collect();
    assert_eq!(parts.len(), 1 + tables.len());
    let mut wanted = parts[0].to_owned();
    for (part, table) in parts[1..].iter().zip(tables) {
        wanted += &format!("{HEADER}{table}\n{}", part.split_once("\n\n").unwrap().1);
    }
    if std::env::var_os("WRITE_DOCS").is_some() {
        return std::fs::write(PAGE, wanted).unwrap();
    }
    assert!(page == wanted, "docs/settings.md is out of date; run `make docs`");
    for Setting { name, .. } in inert {
        assert!(page.contains(&format!("`{name}`")), "docs/settings.md does not list {name}");
    }
}
