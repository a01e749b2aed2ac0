//! The macro that declares a group of settings, and its errors.

use std::collections::BTreeMap;

use crate::value;

pub type Overrides = BTreeMap<String, String>;

/// What the docs and DescribeConfigs say of a setting.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub doc: &'static str,
}

/// Whether a setting's value is never to be shown.
pub fn is_secret(name: &str) -> bool {
    let keys = [".keystore.key", ".secret.key", ".access.key", ".account.key", ".master.key"];
    let others = [
        ".secret",
        ".password",
        ".passphrase",
        ".jaas.config",
        ".token",
        ".credentials.json",
        ".connection.string",
        ".user.info",
    ];
    keys.iter().chain(&others).any(|end| name.ends_with(end))
}

impl Setting {
    /// Its environment variable.
    pub fn variable(&self) -> String {
        format!("ALLUVION_{}", self.name.replace('.', "_").to_uppercase())
    }

    /// A valid value as Kafka would report it: a duration or a size as a bare number.
    pub fn plain(&self, value: &str) -> String {
        let number = match self.name.rsplit('.').next() {
            Some("ms") => {
                value::duration(0)(value).map(|duration| duration.as_millis() as i64).ok()
            }
            Some("bytes") => value::size(0..=i64::MAX)(value).ok(),
            _ => None,
        };
        number.map_or_else(|| value.to_owned(), |number| number.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("unknown setting {key:?}; the nearest is {nearest}")]
    Unknown { key: String, nearest: &'static str },
    #[error("{key} cannot be {:?}: {reason}", if value::is_url_with_password(.value) { "[hidden]" } else { .value })]
    Value { key: &'static str, value: String, reason: String },
    #[error("{0}")]
    Invalid(String),
    #[error("{origin}: {error}")]
    In { origin: String, error: Box<ConfigError> },
}

impl ConfigError {
    pub(crate) fn unknown(key: &str, names: impl Iterator<Item = &'static str>) -> Self {
        // Only the start is compared, which bounds the work that a client can ask for.
        let typed = key.chars().take(100).collect::<String>().to_lowercase();

        let nearest = names.min_by_key(|name| strsim::damerau_levenshtein(name, &typed));
        Self::Unknown { key: key.to_owned(), nearest: nearest.unwrap_or_default() }
    }

    pub(crate) fn within(self, origin: impl ToString) -> Self {
        Self::In { origin: origin.to_string(), error: Box::new(self) }
    }
}

/// Declares a struct with a field for each setting: `field: Type = "name", "default", parser;`.
macro_rules! registry {
    ($(#[$meta:meta])* $group:ident {$(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $name:literal, $default:literal, $parse:expr;
    )*}) => {
        $(#[$meta])*
        #[derive(Clone)]
        pub struct $group {
            $($(#[doc = $doc])+ pub $field: $type,)*
            /// The settings that were given a value, secrets too, with that value in plain form.
            pub given: $crate::Overrides,
        }

        impl Default for $group {
            fn default() -> Self {
                Self { $($field: $parse($default).expect("defaults parse"),)* given: Default::default() }
            }
        }

        impl $group {
            pub const ALL: &[$crate::Setting] = &[$(
                $crate::Setting { name: $name, default: $default, doc: concat!($($doc),+) },
            )*];

            pub(crate) fn parse(&mut self, key: &str, value: &str) -> Result<(), $crate::ConfigError> {
                match key {
                    $($name => {
                        let value = value.trim();
                        self.$field = $parse(value).map_err(|reason| {
                            $crate::ConfigError::Value { key: $name, value: value.into(), reason }
                        })?;
                        let setting = $crate::Setting { name: $name, default: $default, doc: "" };
                        self.given.insert($name.to_owned(), setting.plain(value));
                    })*
                    _ => return Err($crate::ConfigError::unknown(key, Self::ALL.iter().map(|it| it.name))),
                }

                Ok(())
            }
        }
    };
}

pub(crate) use registry;
