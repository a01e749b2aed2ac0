//! The compatibility level and the mode, of the registry or of a subject.

use std::collections::BTreeMap;

use alluvion_metadata::controller::schemas::{Config, Key, Value as Entry};
use alluvion_security::acl::Operation::{AlterConfigs, Describe};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Request, register::is_blank};
use crate::{
    error::{Code, Code::*, Result},
    view::View,
};

const LEVELS: [&str; 7] = [
    "NONE",
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
];
const MODES: [&str; 4] = ["READWRITE", "READONLY", "READONLY_OVERRIDE", "IMPORT"];

#[derive(Deserialize)]
struct Given {
    #[serde(alias = "compatibilityLevel")]
    compatibility: Option<String>,
    normalize: Option<bool>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

fn one_of(choices: &[&str], text: &str, otherwise: Code) -> Result<String> {
    let text = text.to_uppercase();
    otherwise
        .unless(choices.contains(&&*text), || format!("expected one of {}", choices.join(", ")))
        .map(|()| text)
}

pub(crate) fn check_level(text: &str) -> Result<String> {
    one_of(&LEVELS, text, BadLevel)
}

pub(crate) fn write_config(view: &View, subject: Option<&str>, config: Config) {
    if config != view.schemas().config(subject) {
        view.write(
            Key::Config(subject.map(str::to_owned)),
            (config != Config::default()).then_some(Entry::Config(config)),
        );
    }
}

fn shown(config: &Config, level_key: &str) -> Value {
    let level = config.compatibility.as_ref().map(|it| (level_key, json!(it)));
    Value::Object(
        level
            .into_iter()
            .chain(config.normalizes.map(|it| ("normalize", json!(it))))
            .map(|(key, it)| (key.to_owned(), it))
            .collect(),
    )
}

impl Request<'_> {
    /// Checks the caller's rights. Returns the settings that it has of its own, and those that the request sees.
    fn settings(&self, method: &str, subject: Option<&str>) -> Result<(Config, Config)> {
        match method {
            "GET" => subject.map_or(Ok(()), |_| self.view.demand(Describe, subject))?,
            "PUT" | "DELETE" => self.view.demand(AlterConfigs, subject)?,
            _ => return Err(NoSuchMethod.because("HTTP 405 Method Not Allowed")),
        }
        let own = self.view.schemas().config(subject);
        let seen = if subject.is_none() || self.is_set("defaultToGlobal") {
            self.view.config(subject)
        } else {
            own.clone()
        };
        Ok((own, seen))
    }

    pub(super) fn config(&self, method: &str, subject: Option<&str>) -> Result<Value> {
        let (own, seen) = self.settings(method, subject)?;
        if method != "GET" {
            self.view.check_writable(subject)?;
        }
        if method != "PUT" {
            NoConfig.unless(seen.compatibility.is_some() || seen.normalizes.is_some(), || {
                "the subject has no settings of its own".to_owned()
            })?;
            (method == "DELETE").then(|| {
                write_config(self.view, subject, Config { mode: own.mode, ..Config::default() })
            });
            return Ok(shown(&seen, "compatibilityLevel"));
        }
        let Given { compatibility, normalize, others } = self.body()?;
        if let Some((key, _)) =
            others.iter().find(|(_, it)| !is_blank(it) && **it != false && **it != "")
        {
            return Err(if key.ends_with("RuleSet") { BadRuleSet } else { NotPermitted }
                .because(format!("{key} is not supported")));
        }
        let given = Config {
            compatibility: compatibility.as_deref().map(check_level).transpose()?,
            normalizes: normalize,
            mode: None,
        };
        let answer = shown(&given, "compatibility");
        let (compatibility, normalizes) =
            (given.compatibility.or(own.compatibility), normalize.or(own.normalizes));
        write_config(self.view, subject, Config { compatibility, normalizes, mode: own.mode });
        Ok(answer)
    }

    pub(super) fn mode(&self, method: &str, subject: Option<&str>) -> Result<Value> {
        let ((own, seen), schemas) = (self.settings(method, subject)?, self.view.schemas());
        if method != "PUT" {
            let mode =
                seen.mode.ok_or_else(|| NoMode.because("the subject has no mode of its own"))?;
            (method == "DELETE")
                .then(|| write_config(self.view, subject, Config { mode: None, ..own }));
            return Ok(json!({ "mode": mode }));
        }
        let mode =
            one_of(&MODES, self.body::<Value>()?["mode"].as_str().unwrap_or_default(), BadMode)?;
        if mode == "IMPORT" {
            // Ids belong to the whole registry.
            self.view.demand(AlterConfigs, None)?;
            let is_live = |subject: &str| schemas.latest(subject).is_some();
            let is_empty = !subject.map_or_else(|| schemas.subjects("").any(is_live), is_live);
            let is_allowed = is_empty || self.is_set("force") || own.mode.as_ref() == Some(&mode);
            NotPermitted.unless(is_allowed, || {
                "there are schemas already; set force=true to import beside them".to_owned()
            })?;
        }
        write_config(self.view, subject, Config { mode: Some(mode.clone()), ..own });
        Ok(json!({ "mode": mode }))
    }
}
