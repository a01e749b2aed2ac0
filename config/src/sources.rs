//! Layers a file, the environment and flags over the defaults.

use std::path::PathBuf;

use toml::{Table, Value};

use crate::{ConfigError, Settings};

/// Where settings come from, weakest first.
#[derive(Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub environment: Vec<(String, String)>,
    pub flags: Vec<(String, String)>,
}

impl Sources {
    pub fn load(&self) -> Result<Settings, ConfigError> {
        let mut settings = Settings::default();
        if let Some(path) = &self.file {
            let text = std::fs::read_to_string(path).map_err(invalid);
            let applied = text.and_then(|text| apply_toml(&mut settings, &text));
            applied.map_err(|error| error.within(path.display()))?;
        }
        // Only known names are looked up: Kubernetes injects ALLUVION_PORT and its like.
        for setting in Settings::ALL {
            let variable = setting.variable();
            if let Some((_, value)) = self.environment.iter().find(|(name, _)| *name == variable) {
                settings.set(setting.name, value).map_err(|error| error.within(variable))?;
            }
        }
        for (key, value) in &self.flags {
            if let Some(secret) = Settings::ALL.iter().find(|it| it.name == key && it.is_secret()) {
                return Err(invalid(format!(
                    "other users can read a process's arguments; give {key} as {key}.file, or in {}",
                    secret.variable()
                )));
            }
            settings.set(key, value)?;
        }
        settings.memory_limit_bytes = settings.memory_limit_bytes.or_else(half_the_container);
        Ok(settings)
    }
}

fn invalid(reason: impl ToString) -> ConfigError {
    ConfigError::Invalid(reason.to_string())
}

fn apply_toml(settings: &mut Settings, text: &str) -> Result<(), ConfigError> {
    // The parser's own message quotes the line, which may hold a secret.
    let table = text.parse::<Table>().map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.iter().filter(|byte| **byte == b'\n').count() + 1;
        invalid(format!("line {line} is not valid TOML: {}", error.message()))
    })?;
    apply_table(settings, "", &table)
}

fn apply_table(settings: &mut Settings, prefix: &str, table: &Table) -> Result<(), ConfigError> {
    table.iter().try_for_each(|(key, value)| match value {
        Value::Table(inner) => apply_table(settings, &format!("{prefix}{key}."), inner),
        value => settings.set(&format!("{prefix}{key}"), &text_of(value)),
    })
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(flag) => flag.to_string(),
        Value::Datetime(time) => time.to_string(),
        Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        Value::Table(_) => "a table".to_owned(),
    }
}

/// Cgroup v2 writes "max" for no limit, and v1 a number near 2^63.
fn half_the_container() -> Option<u64> {
    let paths = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limit = paths.iter().find_map(|path| std::fs::read_to_string(path).ok())?;
    limit.trim().parse::<u64>().ok().filter(|limit| *limit < 1 << 60).map(|limit| limit / 2)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn a_flag_beats_the_environment_which_beats_the_file() {
        let sources = Sources {
            file: Some(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/s3.toml").into()),
            environment: pairs(&[
                ("ALLUVION_PORT", "tcp://injected"),
                ("ALLUVION_NUM_PARTITIONS", "7"),
                ("ALLUVION_GC_GRACE_MS", "1"),
            ]),
            flags: pairs(&[("gc.grace.ms", "2s")]),
        };
        let settings = sources.load().unwrap();
        assert_eq!(settings.store.as_deref(), Some("s3://my-bucket/alluvion"));
        assert_eq!(settings.num_partitions, 7);
        assert_eq!(settings.gc_grace, Duration::from_secs(2));
    }

    #[test]
    fn a_file_may_be_saved_and_laid_out_in_any_usual_way() {
        let text = "\u{feff}\"l0.window.ms\" = 9\r\n\r\nrack = \"zürich\"\r\n[l0.window]\r\n\
                    bytes = \"2 mib\"\r\nearly.close = \"False\"\r\n";
        let mut settings = Settings::default();
        apply_toml(&mut settings, text).unwrap();
        assert_eq!((settings.window.as_millis(), settings.window_bytes), (9, 2 << 20));
        assert_eq!((settings.window_early_close, settings.rack), (false, Some("zürich".into())));
    }

    #[test]
    fn mistakes_are_named() {
        let error = |text| apply_toml(&mut Settings::default(), text).unwrap_err().to_string();
        assert!(error("l0.windw.ms = 1").ends_with("the nearest is l0.window.ms"));
        assert!(error("num.partitions = 0").starts_with("num.partitions cannot be \"0\""));
        let syntax = error("\ncluster.secret = hunter2");
        assert!(syntax.starts_with("line 2 ") && !syntax.contains("hunter2"), "{syntax}");
    }
}
