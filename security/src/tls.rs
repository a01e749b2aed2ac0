//! TLS for both ends of a connection.

use std::{io, path::PathBuf, sync::Arc};

use alluvion_config::Secret;
use alluvion_runtime::Stream;
use anyhow::{Context, bail, ensure};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, crypto::CryptoProvider, pki_types::ServerName,
    server::WebPkiClientVerifier,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::{Certificate, der::Decode};

use crate::{
    keys::{Place, Source},
    subject,
};

const OLD_CERTIFICATE: &str = "the certificate is of X.509 version 1; issue it again with an extension, as `openssl x509 -req -extfile` does";

#[derive(Debug, Clone, Default)]
pub struct Keys {
    /// One's own chain, and the key of its first certificate. They may be the same file.
    pub identity: Option<(Source, Source)>,
    /// The authorities that the other end's certificate must come from.
    pub authorities: Option<Source>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientCertificates {
    Ignored,
    Optional,
    Required,
}

/// Names the cause, where the library has only a code for it.
fn explained(error: &impl std::fmt::Debug) -> Option<&'static str> {
    format!("{error:?}").contains("UnsupportedCertVersion").then_some(OLD_CERTIFICATE)
}

fn mismatch(error: rustls::Error, chain: &Source, key: &Source) -> anyhow::Error {
    let cause = explained(&error).map_or_else(|| error.into(), anyhow::Error::msg);
    cause.context(format!("cannot use the key in {key} with the certificate in {chain}"))
}

fn provider() -> Arc<CryptoProvider> {
    // It is deprecated for lacking post-quantum key exchange.
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider().into()
}

impl Keys {
    /// The same as settings that name no file, for another machine to use.
    pub fn inlined(&self) -> anyhow::Result<Vec<(&'static str, String)>> {
        use base64::{Engine, prelude::BASE64_STANDARD};
        use rustls::pki_types::PrivateKeyDer;
        let pem = |label: &str, der: &[u8]| {
            format!(
                "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
                BASE64_STANDARD.encode(der)
            )
        };
        let certificates = |source: &Source, is_chain| {
            anyhow::Ok(
                source.certificates(is_chain)?.iter().map(|it| pem("CERTIFICATE", it)).collect(),
            )
        };
        let mut settings = Vec::new();
        if let Some(authorities) = &self.authorities {
            settings.push(("ssl.ca.pem", certificates(authorities, false)?));
        }
        if let Some((chain, key)) = &self.identity {
            let key = key.key()?;
            let label = match key {
                PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
                PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
                _ => "PRIVATE KEY",
            };
            settings.push(("ssl.certificate.pem", certificates(chain, true)?));
            settings.push(("ssl.key.pem", pem(label, key.secret_der())));
        }
        Ok(settings)
    }

    /// From settings with the names that Java or librdkafka gives them.
    pub fn from_settings(get: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let first = |keys: &[&'static str], passwords: &[&str]| {
            let (key, value) = keys.iter().find_map(|key| Some((*key, get(key)?)))?;
            let place = match key.ends_with(".location") {
                true => Place::File(value.into()),
                false => Place::Inline(key, Secret(value)),
            };
            Some(Source { place, password: passwords.iter().find_map(|key| get(key)).map(Secret) })
        };
        let passwords = ["ssl.keystore.password", "ssl.key.password"];
        let chains = [
            "ssl.certificate.location",
            "ssl.certificate.pem",
            "ssl.keystore.certificate.chain",
            "ssl.keystore.location",
        ];
        let key = first(&["ssl.key.location", "ssl.key.pem", "ssl.keystore.key"], &passwords[1..]);
        let identity = match (first(&chains, &passwords), key) {
            (None, Some(key)) => bail!("there is a TLS key in {key}, but no certificate"),
            (chain, key) => chain.map(|chain| (chain.clone(), key.unwrap_or(chain))),
        };
        let authorities = [
            "ssl.ca.location",
            "ssl.ca.pem",
            "ssl.truststore.certificates",
            "ssl.truststore.location",
        ];
        Ok(Self { identity, authorities: first(&authorities, &["ssl.truststore.password"]) })
    }

    /// When the first certificate of one's own chain ends, since the Unix epoch.
    pub fn expiry(&self) -> Option<std::time::Duration> {
        let chain = self.identity.as_ref()?.0.certificates(true).ok()?;
        let parsed = chain.iter().filter_map(|der| Certificate::from_der(der).ok());
        parsed.map(|it| it.tbs_certificate.validity.not_after.to_unix_duration()).min()
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        let identity = self.identity.iter().flat_map(|(chain, key)| [chain, key]);
        let files = identity.chain(&self.authorities).filter_map(|source| match &source.place {
            Place::File(path) => Some(path.clone()),
            Place::Inline(..) => None,
        });
        files.collect()
    }

    fn roots(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        match &self.authorities {
            Some(source) => {
                for certificate in source.certificates(false)? {
                    let added = roots.add(certificate);
                    added.with_context(|| format!("{source} holds a bad certificate"))?;
                }
            }
            None => {
                _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            }
        }
        Ok(roots)
    }

    pub fn acceptor(&self, clients: ClientCertificates) -> anyhow::Result<Acceptor> {
        let (chain, key) = self.identity.as_ref().context("TLS needs a certificate")?;
        let verifier = || {
            // The system's authorities would let anyone with a web site in.
            ensure!(self.authorities.is_some(), "client certificates need an authority");
            Ok(WebPkiClientVerifier::builder_with_provider(self.roots()?.into(), provider()))
        };
        let verifier = match clients {
            ClientCertificates::Ignored => WebPkiClientVerifier::no_client_auth(),
            ClientCertificates::Optional => verifier()?.allow_unauthenticated().build()?,
            ClientCertificates::Required => verifier()?.build()?,
        };
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.certificates(true)?, key.key()?)
            .map_err(|error| mismatch(error, chain, key))?;
        Ok(Acceptor(Arc::new(config).into()))
    }

    /// Without authorities, it trusts the system's.
    pub fn client_config(&self) -> anyhow::Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?);
        let config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => builder
                .with_client_auth_cert(chain.certificates(true)?, key.key()?)
                .map_err(|error| mismatch(error, chain, key))?,
        };
        Ok(config)
    }

    pub fn connector(&self) -> anyhow::Result<Connector> {
        Ok(Connector(Arc::new(self.client_config()?).into()))
    }
}

pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// Also returns the subject of the client's certificate, as Kafka writes it.
    pub async fn accept(
        &self,
        stream: Box<dyn Stream>,
    ) -> io::Result<(Box<dyn Stream>, Option<String>)> {
        let stream = self.0.accept(stream).await.map_err(|error| {
            explained(&error)
                .map_or(error, |cause| io::Error::new(io::ErrorKind::InvalidData, cause))
        })?;
        let presented = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
        let parsed = presented.map(|der| Certificate::from_der(der)).transpose();
        let parsed = parsed.map_err(|error| io::Error::other(error.to_string()))?;
        Ok((
            Box::new(stream),
            parsed.map(|parsed| subject::written(&parsed.tbs_certificate.subject)),
        ))
    }
}

#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    /// The server's certificate must name `host`.
    pub async fn connect(
        &self,
        stream: Box<dyn Stream>,
        host: &str,
    ) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.0.connect(name, stream).await?))
    }
}
