//! The macro that declares a group of settings, and its errors.

/// What the docs and DescribeConfigs say of a setting.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub doc: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("unknown setting {key:?}; the nearest is {nearest}")]
    Unknown { key: String, nearest: &'static str },
    #[error("{key} cannot be {value:?}: {reason}")]
    Value { key: &'static str, value: String, reason: String },
    #[error("{0}")]
    Invalid(String),
    #[error("{origin}: {error}")]
    In { origin: String, error: Box<ConfigError> },
}

impl ConfigError {
    pub(crate) fn unknown(key: &str, known: &[Setting]) -> Self {
        // Only the start is compared, which bounds the work that a client can ask for.
        let typed = key.chars().take(100).collect::<String>().to_lowercase();
        let names = known.iter().map(|setting| setting.name);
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
        #[derive(Debug, Clone)]
        pub struct $group {$(
            $(#[doc = $doc])+
            pub $field: $type,
        )*}

        impl Default for $group {
            fn default() -> Self {
                Self { $($field: $parse($default).expect("defaults parse"),)* }
            }
        }

        impl $group {
            pub const ALL: &[$crate::Setting] = &[$(
                $crate::Setting { name: $name, default: $default, doc: concat!($($doc),+) },
            )*];

            pub fn set(&mut self, key: &str, value: &str) -> Result<(), $crate::ConfigError> {
                match key {
                    $($name => {
                        self.$field = $parse(value.trim()).map_err(|reason| {
                            $crate::ConfigError::Value { key: $name, value: value.into(), reason }
                        })?;
                    })*
                    _ => return Err($crate::ConfigError::unknown(key, Self::ALL)),
                }
                Ok(())
            }
        }
    };
}

pub(crate) use registry;
