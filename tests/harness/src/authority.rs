//! A certificate authority.

use std::{fs, path::PathBuf};

use alluvion_security::tls::{Connector, Keys};
use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    folder: TempDir,
    issuer: rcgen::Issuer<'static, KeyPair>,
}

fn named(name: &str) -> CertificateParams {
    // The second address is a broker's in a network namespace, and the names are those of the simulation's.
    let hosts = ["127.0.0.1", "192.0.2.1", "broker-0", "broker-1", "broker-2"];
    let mut params = CertificateParams::new(hosts.map(String::from)).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Tests");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        let (mut params, key) = (named("authority"), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("ca"), params.self_signed(&key).unwrap().pem()).unwrap();
        Self { folder, issuer: rcgen::Issuer::new(params, key) }
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("ca")
    }

    /// One file with a key and its certificate for `CN=name,O=Tests`, as Windows would save it.
    pub fn issue(&self, name: &str) -> PathBuf {
        let (key, path) = (KeyPair::generate().unwrap(), self.folder.path().join(name));
        let pem = key.serialize_pem() + &named(name).signed_by(&key, &self.issuer).unwrap().pem();
        fs::write(&path, pem.replace('\n', "\r\n")).unwrap();
        path
    }

    /// The settings of a broker with a certificate from here.
    pub fn settings(&self, name: &str) -> [String; 2] {
        [
            format!("ssl.certificate.location={}", self.issue(name).display()),
            format!("ssl.ca.location={}", self.certificate().display()),
        ]
    }

    /// A client that trusts this authority, and shows the certificate in `identity`.
    pub fn client(&self, identity: Option<PathBuf>) -> Connector {
        let identity = identity.map(|path| (path.clone(), path));
        Keys {
            identity: identity.map(|(chain, key): (PathBuf, PathBuf)| (chain.into(), key.into())),
            authorities: Some(self.certificate().into()),
        }
        .connector()
        .unwrap()
    }
}
