//! The ports that Kafka clients connect to. Each has a name, which is the same on every broker.

use alluvion_protocol::Address;

use crate::{ClientAuth, ConfigError, Mechanism, Protocol, Settings, value::parsed};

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
    /// With TLS, whether clients are asked for a certificate.
    pub tls: Option<ClientAuth>,
    /// Empty without SASL.
    pub mechanisms: Vec<Mechanism>,
}

impl Listener {
    pub fn admits_anonymous(&self) -> bool {
        self.mechanisms.is_empty() && self.tls != Some(ClientAuth::Required)
    }

    pub fn authenticates(&self) -> bool {
        !self.admits_anonymous() || self.tls == Some(ClientAuth::Requested)
    }
}

impl Protocol {
    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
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

pub(crate) fn named_protocol(text: &str) -> Result<(String, Protocol), String> {
    let (given, protocol) = text.split_once(':').ok_or("expected NAME:PROTOCOL,...")?;
    Ok((name(given.trim())?, protocol.trim().parse()?))
}

impl Settings {
    /// Puts together all that the settings say of each listener. There is at least one.
    pub fn listeners(&self) -> Result<Vec<Listener>, ConfigError> {
        let invalid = |reason| Err(ConfigError::Invalid(reason));
        let mut listeners = Vec::<Listener>::new();
        for Endpoint { name, address } in self.listen.clone() {
            let name = name.unwrap_or(Protocol::Plaintext.to_string());
            if listeners.iter().any(|other| other.name == name) {
                return invalid(format!(
                    "listen has two listeners called {name}; name each, as in INSIDE://{address}"
                ));
            }
            let mapped = self.protocol_map.iter().flatten().find(|(mapped, _)| *mapped == name);
            let Some(protocol) = mapped.map(|(_, protocol)| *protocol).or(name.parse().ok()) else {
                return invalid(format!(
                    "listener {name} has no protocol; give it one, as in listener.security.protocol.map={name}:SASL_SSL"
                ));
            };
            // As in Kafka, a client that logs in by SASL is not asked for a certificate too.
            let (client_auth, mechanisms) = match protocol.has_sasl() {
                true => (ClientAuth::None, self.mechanisms_for(protocol)),
                false => (self.client_auth, Vec::new()),
            };
            let tls = protocol.has_tls().then_some(client_auth);
            listeners.push(Listener { name, listen: address, advertise: None, tls, mechanisms });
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

    /// Moves every port but the peers' to 127.0.0.1, and tells clients of no other address.
    pub fn confine_to_loopback(&mut self) {
        let listeners = self.listen.iter_mut().map(|endpoint| &mut endpoint.address);
        for address in listeners.chain([&mut self.admin_listen]).chain(&mut self.registry_listen) {
            "127.0.0.1".clone_into(&mut address.host);
        }
        self.advertise = None;
    }

    fn mechanisms_for(&self, protocol: Protocol) -> Vec<Mechanism> {
        self.mechanisms.clone().unwrap_or_else(|| {
            let mut mechanisms = vec![Mechanism::ScramSha256, Mechanism::ScramSha512];
            if protocol.has_tls() {
                mechanisms.push(Mechanism::Plain);
                mechanisms.extend(self.jwks_url.as_ref().map(|_| Mechanism::OauthBearer));
            }
            mechanisms
        })
    }
}
