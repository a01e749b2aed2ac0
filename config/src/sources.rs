//! Layers a file, the environment and flags over the defaults.

use std::path::PathBuf;

use toml::{Table, Value};

use crate::{
    ConfigError, Properties, Settings, cgroup, is_secret,
    kafka_keys::{is_kafkas_alone, precedence},
};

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
            let is_kafkas =
                path.extension().is_some_and(|it| it.eq_ignore_ascii_case("properties"));
            let applied = text.and_then(|text| match is_kafkas {
                true => apply(&mut settings, Properties::parse(&text).0.into_iter().collect()),
                false => apply_toml(&mut settings, &text),
            });
            applied.map_err(|error| error.within(path.display()))?;
        }
        // Only known names are looked up: Kubernetes injects ALLUVION_PORT and its like.
        let keys = self.environment.iter().filter_map(|(name, value)| {
            let key = name.strip_prefix("ALLUVION_")?.replace('_', ".").to_lowercase();
            is_kafkas_alone(&key).then(|| (key, value.clone()))
        });
        apply(&mut settings, keys.collect()).map_err(|error| error.within("the environment"))?;
        for setting in Settings::ALL {
            let variable = setting.variable();
            if let Some((_, value)) = self.environment.iter().find(|(name, _)| *name == variable) {
                settings.set(setting.name, value).map_err(|error| error.within(variable))?;
            }
        }
        if let Some((key, _)) = self.flags.iter().find(|(key, _)| is_secret(key)) {
            let file =
                Settings::named(&format!("{key}.file")).map_or("the --config file", |it| it.name);
            let variable = Settings::named(key).map(|it| format!(", or in {}", it.variable()));
            return Err(invalid(format!(
                "other users can read a process's arguments; give {key} in {file}{}",
                variable.unwrap_or_default()
            )));
        }
        apply(&mut settings, self.flags.clone())?;
        settings.check_kafka_keys()?;
        let half_the_cgroup = || cgroup::memory_limit().map(|limit| limit / 2);
        settings.memory_limit_bytes = settings.memory_limit_bytes.or_else(half_the_cgroup);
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
    apply(settings, flatten("", &table))
}

fn flatten(prefix: &str, table: &Table) -> Vec<(String, String)> {
    let pairs = table.iter().flat_map(|(key, value)| match value {
        Value::Table(inner) => flatten(&format!("{prefix}{key}."), inner),
        value => vec![(format!("{prefix}{key}"), text_of(value))],
    });
    pairs.collect()
}

fn apply(settings: &mut Settings, mut pairs: Vec<(String, String)>) -> Result<(), ConfigError> {
    pairs.sort_by_key(|(key, _)| precedence(key));
    pairs.iter().try_for_each(|(key, value)| settings.set(key, value))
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
                ("ALLUVION_BROKER_ID", "4"),
            ]),
            flags: pairs(&[("gc.grace.ms", "2s")]),
        };
        let settings = sources.load().unwrap();
        assert_eq!(settings.store.as_deref(), Some("s3://my-bucket/alluvion"));
        assert_eq!((settings.num_partitions, &*settings.value("node.id")), (7, "4"));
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

    fn from_properties(text: &str) -> Result<Settings, ConfigError> {
        let mut settings = Settings::default();
        apply(&mut settings, Properties::parse(text).0.into_iter().collect())?;
        settings.check_kafka_keys().map(|()| settings)
    }

    #[test]
    fn kafkas_synonyms_take_effect_and_its_other_keys_are_kept() {
        let text = "\u{feff}# Kafka\r\n\r\nlisteners=PLAINTEXT://:9092,\\\r\n  CONTROLLER://:9093\r\nbroker.id = 7\r\n\
                    controller.listener.names=CONTROLLER\r\nlog.retention.minutes=3\r\n\
                    log.retention.hours=72\r\nmin.insync.replicas=2\r\nnum.io.threads=8\r\nlog.dirs=a,b";
        let settings = from_properties(text).unwrap();
        let values =
            ["listen", "node.id", "log.retention.ms", "data.dir"].map(|it| settings.value(it));
        assert_eq!(values, ["PLAINTEXT://0.0.0.0:9092", "7", "180000", "a"]);
        let inert = ["controller.listener.names", "min.insync.replicas", "num.io.threads"];
        assert_eq!(Vec::from_iter(settings.inert_keys()), inert);
        let exact = from_properties("log.retention.ms=5\nlog.retention.hours=-1").unwrap();
        assert_eq!(exact.value("log.retention.ms"), "5");
    }

    #[test]
    fn a_key_that_would_have_protected_a_kafka_broker_is_refused_by_name() {
        let standard =
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        for line in [
            standard,
            "authorizer.class.name=com.example.Own\nlisteners=SASL_SSL://:9092",
            "listener.name.inside.ssl.client.auth=required",
            "security.inter.broker.protocol=SSL\nseeds=1@a:1",
            "controller.quorum.voters=1@a:1,2@b:1",
            "process.roles=broker",
            "zookeeper.connect=a:2181,b:2181",
            "zookeeper.connect=a:2181\nbroker.id=2",
            "create.topic.policy.class.name=com.example.Policy",
            "ssl.enabled.protocols=TLSv1.3",
            "sasl.kerberos.service.name=kafka",
            "delegation.token.secret.key=hunter2",
        ] {
            let error = from_properties(line).err().expect(line).to_string();
            let key = line.split_once('=').unwrap().0;
            assert!(
                error.starts_with(&format!("{key} is refused: ")) && !error.contains("hunter2")
            );
        }
        assert!(from_properties(&format!("{standard}\nlisteners=SASL_SSL://:9092")).is_ok());
    }

    #[test]
    fn mistakes_are_named() {
        let error = |text| apply_toml(&mut Settings::default(), text).unwrap_err().to_string();
        assert!(error("l0.windw.ms = 1").ends_with("the nearest is l0.window.ms"));
        assert!(error("num.partitions = 0").starts_with("num.partitions cannot be \"0\""));
        for line in
            ["store = 's3://key:hunter2/x@b/p'", "iceberg.catalog.uri = 'http://a:hunter2@b'"]
        {
            assert!(error(line).contains("a password") && !error(line).contains("hunter2"));
        }
        let syntax = error("\ncluster.secret = hunter2");
        assert!(syntax.starts_with("line 2 ") && !syntax.contains("hunter2"), "{syntax}");
    }
}
