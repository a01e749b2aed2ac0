//! The ports that Kafka clients connect to. Each has a name, which is the same on every broker.

use alluvion_protocol::Address;

use crate::{ConfigError, Settings, value::parsed};

const DEFAULT_NAME: &str = "PLAINTEXT";

/// `NAME://HOST:PORT`, or only `HOST:PORT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    name: Option<String>,
    address: Address,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    pub listen: Address,
    pub advertise: Option<Address>,
}

fn name(text: &str) -> Result<String, String> {
    let fits = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    if text.is_empty() || !text.chars().all(fits) {
        return Err(format!("{text:?} is no listener name: use letters, digits, - and _"));
    }
    Ok(text.to_uppercase())
}

pub(crate) fn endpoint(text: &str) -> Result<Endpoint, String> {
    Ok(match text.split_once("://") {
        Some((given, address)) => Endpoint { name: Some(name(given)?), address: parsed(address)? },
        None => Endpoint { name: None, address: parsed(text)? },
    })
}

impl Settings {
    /// Puts `listen` and `advertise` together. There is at least one.
    pub fn listeners(&self) -> Result<Vec<Listener>, ConfigError> {
        let invalid = |reason| Err(ConfigError::Invalid(reason));
        let mut listeners = Vec::<Listener>::new();
        for Endpoint { name, address } in self.listen.clone() {
            let name = name.unwrap_or(DEFAULT_NAME.to_owned());
            if listeners.iter().any(|other| other.name == name) {
                return invalid(format!(
                    "listen has two listeners called {name}; name each, as in INSIDE://{address}"
                ));
            }
            if name.contains("SSL") || name.contains("SASL") {
                return invalid(format!("listener {name}: TLS and SASL are not supported"));
            }
            listeners.push(Listener { name, listen: address, advertise: None });
        }
        for Endpoint { name, address } in self.advertise.iter().flatten() {
            let name = name.clone().unwrap_or_else(|| listeners[0].name.clone());
            let Some(listener) = listeners.iter_mut().find(|listener| listener.name == name) else {
                return invalid(format!("advertise names {name}, but listen has no such listener"));
            };
            if listener.advertise.replace(address.clone()).is_some() {
                return invalid(format!("advertise gives listener {name} two addresses"));
            }
        }
        let is_unknown =
            |(name, _): &&(String, String)| listeners.iter().all(|it| it.name != *name);
        if let Some((name, _)) = self.listener_zones.iter().flatten().find(is_unknown) {
            return invalid(format!(
                "listener.zones names {name}, but listen has no such listener"
            ));
        }
        Ok(listeners)
    }
}
