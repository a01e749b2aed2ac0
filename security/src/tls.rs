//! TLS for both ends of a connection, from PEM files.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use alluvion_runtime::Stream;
use anyhow::{Context, bail, ensure};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_cert::{Certificate, der::Decode};

use crate::files;

#[derive(Debug, Clone, Default)]
pub struct Files {
    /// One's own chain, and the key of its first certificate. They may be the same file.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The authorities that the other end's certificate must come from.
    pub authorities: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientCertificates {
    Ignored,
    Optional,
    Required,
}

fn pem(path: &Path) -> anyhow::Result<String> {
    if std::fs::read(path).is_ok_and(|bytes| str::from_utf8(&bytes).is_err()) {
        bail!("{} is not PEM; convert a DER, JKS or PKCS #12 file first", path.display());
    }
    files::read(path)
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem(path)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.with_context(|| format!("{} holds no PEM certificate", path.display()))
}

fn key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let text = pem(path)?;
    let is_encrypted = text.contains("BEGIN ENCRYPTED") || text.contains(",ENCRYPTED");
    let path = path.display();
    ensure!(!is_encrypted, "the key in {path} is encrypted; decrypt it with `openssl pkey`");
    // The parser's own message may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes()).ok();
    key.with_context(|| format!("{path} holds no PEM private key"))
}

fn mismatch(chain: &Path, key: &Path) -> String {
    format!("cannot use the key in {} with the certificate in {}", key.display(), chain.display())
}

fn provider() -> Arc<CryptoProvider> {
    // It is deprecated for lacking post-quantum key exchange.
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider().into()
}

impl Files {
    pub fn paths(&self) -> Vec<PathBuf> {
        let identity = self.identity.iter().flat_map(|(chain, key)| [chain, key]);
        identity.chain(&self.authorities).cloned().collect()
    }

    fn roots(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        match &self.authorities {
            Some(path) => {
                for certificate in certificates(path)? {
                    let added = roots.add(certificate);
                    added.with_context(|| format!("{} holds a bad certificate", path.display()))?;
                }
            }
            None => {
                _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
            }
        }
        Ok(roots)
    }

    pub fn acceptor(&self, clients: ClientCertificates) -> anyhow::Result<Acceptor> {
        let (chain, key_path) = self.identity.as_ref().context("TLS needs a certificate")?;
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
            .with_single_cert(certificates(chain)?, key(key_path)?)
            .with_context(|| mismatch(chain, key_path))?;
        Ok(Acceptor(Arc::new(config).into()))
    }

    /// Without authorities, it trusts the system's.
    pub fn client_config(&self) -> anyhow::Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?);
        let config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key_path)) => builder
                .with_client_auth_cert(certificates(chain)?, key(key_path)?)
                .with_context(|| mismatch(chain, key_path))?,
        };
        Ok(config)
    }

    pub fn connector(&self) -> anyhow::Result<Connector> {
        Ok(Connector(Arc::new(self.client_config()?).into()))
    }
}

pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// Also returns the subject of the client's certificate, as RFC 4514 writes it.
    pub async fn accept(
        &self,
        stream: Box<dyn Stream>,
    ) -> io::Result<(Box<dyn Stream>, Option<String>)> {
        let stream = self.0.accept(stream).await?;
        let presented = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
        let parsed = presented.map(|der| Certificate::from_der(der)).transpose();
        let parsed = parsed.map_err(|error| io::Error::other(error.to_string()))?;
        Ok((Box::new(stream), parsed.map(|parsed| parsed.tbs_certificate.subject.to_string())))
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
