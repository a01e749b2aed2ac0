//! Certificates and keys, from PEM files, PEM text or PKCS #12 stores.

use std::{fmt, path::PathBuf};

use alluvion_config::Secret;
use anyhow::{Context, anyhow, bail, ensure};
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

#[derive(Debug, Clone)]
pub enum Place {
    File(PathBuf),
    /// A setting's name, and its value.
    Inline(&'static str, Secret),
}

#[derive(Debug, Clone)]
pub struct Source {
    pub place: Place,
    /// Of a PKCS #12 store, or of an encrypted PEM key.
    pub password: Option<Secret>,
}

impl From<PathBuf> for Source {
    fn from(path: PathBuf) -> Self {
        Self { place: Place::File(path), password: None }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::File(path) => path.display().fmt(formatter),
            Place::Inline(setting, _) => formatter.write_str(setting),
        }
    }
}

enum Contents {
    Pem(String),
    Store(KeyStore),
}

/// A properties file leaves PEM text on one line. This puts each marker on a line of its own again.
fn with_lines(text: &str) -> String {
    let parts = text.split("-----").enumerate().map(|(at, part)| match at % 2 {
        0 => part.split_whitespace().collect(),
        _ => format!("\n-----{part}-----\n"),
    });
    parts.collect()
}

impl Source {
    fn password(&self) -> &str {
        self.password.as_ref().map_or("", |password| &password.0)
    }

    fn read(&self) -> anyhow::Result<Contents> {
        let bytes = match &self.place {
            Place::Inline(_, text) => return Ok(Contents::Pem(with_lines(&text.0))),
            Place::File(path) => {
                std::fs::read(path).with_context(|| format!("cannot read {self}"))?
            }
        };
        if let Ok(text) = str::from_utf8(&bytes) {
            return Ok(Contents::Pem(text.trim_start_matches('\u{feff}').to_owned()));
        }
        ensure!(
            !bytes.starts_with(&JKS_MAGIC),
            "{self} is a JKS store; convert it with `keytool -importkeystore -deststoretype PKCS12`"
        );
        let store = KeyStore::from_pkcs12(&bytes, self.password(), Pkcs12ImportPolicy::Relaxed);
        let reason =
            |error| anyhow!("{self} is not PEM, nor a PKCS #12 store with that password: {error}");
        store.map(Contents::Store).map_err(reason)
    }

    /// With `is_chain`, those of a store's key. Otherwise a store gives the ones that it trusts.
    pub(crate) fn certificates(
        &self,
        is_chain: bool,
    ) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let owned = |it: &p12_keystore::Certificate| CertificateDer::from(it.as_der().to_vec());
        let all: Option<Vec<_>> = match self.read()? {
            Contents::Pem(text) => {
                CertificateDer::pem_slice_iter(text.as_bytes()).map(Result::ok).collect()
            }
            Contents::Store(store) if is_chain => store
                .private_key_chain()
                .map(|(_, chain)| chain.certs().iter().map(owned).collect()),
            Contents::Store(store) => {
                let trusted = store.entries().filter_map(|(_, entry)| match entry {
                    KeyStoreEntry::Certificate(certificate) => Some(owned(certificate)),
                    _ => None,
                });
                Some(trusted.collect())
            }
        };
        all.filter(|all| !all.is_empty())
            .with_context(|| format!("{self} holds no PEM certificate, nor one in PKCS #12"))
    }

    pub(crate) fn key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        let pkcs8 = |der: &[u8]| PrivateKeyDer::Pkcs8(der.to_vec().into());
        let key = match &self.read()? {
            Contents::Store(store) => {
                store.private_key_chain().map(|(_, it)| pkcs8(it.key().as_der()))
            }
            Contents::Pem(text) if text.contains(",ENCRYPTED") => {
                bail!(
                    "the key in {self} is encrypted in OpenSSL's old way; convert it with `openssl pkey`"
                )
            }
            Contents::Pem(text)
                if let Some((_, rest)) = text.split_once("BEGIN ENCRYPTED PRIVATE KEY-----") =>
            {
                let key = self.decrypt(rest.split('-').next().unwrap_or_default());
                let advice = "give its ssl.key.password, or decrypt it with `openssl pkey`";
                Some(pkcs8(
                    key.with_context(|| format!("the key in {self} is encrypted; {advice}"))?
                        .as_bytes(),
                ))
            }
            // The parser's own message may quote a line of the key.
            Contents::Pem(text) => PrivateKeyDer::from_pem_slice(text.as_bytes()).ok(),
        };
        key.with_context(|| format!("{self} holds no PEM private key, nor one in PKCS #12"))
    }

    fn decrypt(&self, base64: &str) -> Option<pkcs8::SecretDocument> {
        use base64::{Engine, prelude::BASE64_STANDARD};
        let der = BASE64_STANDARD.decode(base64.split_whitespace().collect::<String>()).ok()?;
        pkcs8::EncryptedPrivateKeyInfoRef::try_from(&der[..]).ok()?.decrypt(self.password()).ok()
    }
}
