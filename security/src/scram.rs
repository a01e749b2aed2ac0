//! SCRAM (RFC 5802), both ends. As in Kafka, passwords are taken as UTF-8 without SASLprep, and
//! there is no channel binding.

use std::{fmt, num::NonZeroU32, ops::RangeInclusive};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::LoginError::{self, *};

/// Kafka's bounds.
pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
pub const DEFAULT_ITERATIONS: u32 = 8192;

/// SCRAM's hashes, with Kafka's numbers for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hash {
    Sha256 = 1,
    Sha512 = 2,
}

impl Hash {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|hash| *hash as i8 == code)
    }

    pub fn mechanism(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }

    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    fn hmac(self, key: &[u8], text: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), text.as_bytes()).as_ref().to_vec()
    }

    fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().to_vec()
    }

    /// The salted password. This is slow on purpose.
    pub fn salted(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let (hmac, pbkdf2) = self.algorithms();
        let mut salted = vec![0; hmac.digest_algorithm().output_len()];
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(pbkdf2, iterations, salt, password.as_bytes(), &mut salted);
        salted
    }
}

/// What a server keeps of a password. It is not enough to log in with.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: Hash,
    pub iterations: u32,
    salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.hash.mechanism())
    }
}

impl Credential {
    pub fn from_salted(hash: Hash, salted: &[u8], salt: &[u8], iterations: u32) -> Self {
        let stored_key = hash.digest(&hash.hmac(salted, "Client Key"));
        let server_key = hash.hmac(salted, "Server Key");
        Self { hash, iterations, salt: salt.to_vec(), stored_key, server_key }
    }

    pub fn new(hash: Hash, password: &str, salt: &[u8], iterations: u32) -> Self {
        Self::from_salted(hash, &hash.salted(password, salt, iterations), salt, iterations)
    }

    pub fn is_of(&self, password: &str) -> bool {
        let offered = Self::new(self.hash, password, &self.salt, self.iterations);
        offered.stored_key.ct_eq(&self.stored_key).into()
    }

    /// Turns the client's key into its proof, or the proof back into the key.
    fn mask(&self, bytes: &[u8], transcript: &str) -> Vec<u8> {
        let signature = self.hash.hmac(&self.stored_key, transcript);
        bytes.iter().zip(signature).map(|(a, b)| a ^ b).collect()
    }

    fn verifier(&self, transcript: &str) -> String {
        format!("v={}", BASE64.encode(self.hash.hmac(&self.server_key, transcript)))
    }
}

/// The values of a message's first attributes, which must have these names.
fn attributes<'a, const N: usize>(
    message: &'a str,
    names: [&str; N],
) -> Result<[&'a str; N], LoginError> {
    let values = message.split(',').zip(names).map(|(part, name)| part.strip_prefix(name));
    values.collect::<Option<Vec<_>>>().and_then(|values| values.try_into().ok()).ok_or(Malformed)
}

/// Splits off the GS2 header, and returns the user that it asks to act as.
pub(crate) fn gs2(message: &str) -> Result<(Option<String>, &str), LoginError> {
    let rest = message.strip_prefix("n,").or(message.strip_prefix("y,")).ok_or(Malformed)?;
    match rest.split_once(',').ok_or(Malformed)? {
        ("", rest) => Ok((None, rest)),
        (acting, rest) => Ok((Some(unescape(acting.strip_prefix("a=").ok_or(Malformed)?)), rest)),
    }
}

fn unescape(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

/// A client's first message.
pub struct Hello<'a> {
    pub user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

/// A server that waits for the client's proof.
pub struct Challenged {
    credential: Credential,
    binding: String,
    nonce: String,
    transcript: String,
}

impl<'a> Hello<'a> {
    pub fn parse(message: &'a str) -> Result<Self, LoginError> {
        let (acting, bare) = gs2(message)?;
        let [user, nonce] = attributes(bare, ["n=", "r="])?;
        let (user, header) = (unescape(user), &message[..message.len() - bare.len()]);
        match acting {
            _ if user.is_empty() || nonce.is_empty() => Err(Malformed),
            Some(acting) if acting != user => Err(Impersonation),
            _ if bare.split(',').any(|it| it == "tokenauth=true") => {
                Err(LoginError::DelegationToken)
            }
            _ => Ok(Self { user, header, bare, nonce }),
        }
    }

    pub fn challenge(&self, credential: Credential, random: u128) -> (Challenged, String) {
        let (nonce, salt) =
            (format!("{}{random:032x}", self.nonce), BASE64.encode(&credential.salt));
        let challenge = format!("r={nonce},s={salt},i={}", credential.iterations);
        let (binding, transcript) =
            (BASE64.encode(self.header), format!("{},{challenge}", self.bare));
        (Challenged { credential, binding, nonce, transcript }, challenge)
    }
}

impl Challenged {
    /// Returns the server's last message.
    pub fn verify(self, message: &str) -> Result<String, LoginError> {
        let (signed, proof) = message.rsplit_once(",p=").ok_or(Malformed)?;
        let [binding, nonce] = attributes(signed, ["c=", "r="])?;
        // librdkafka before 2.6.1 repeats its own nonce in front.
        if binding != self.binding || !nonce.ends_with(&self.nonce) {
            return Err(Malformed);
        }
        let (credential, transcript) = (self.credential, format!("{},{signed}", self.transcript));
        let key = credential.mask(&BASE64.decode(proof).map_err(|_| Malformed)?, &transcript);
        let is_right = credential.hash.digest(&key).ct_eq(&credential.stored_key);
        bool::from(is_right).then(|| credential.verifier(&transcript)).ok_or(WrongPassword)
    }
}

pub struct Client {
    hash: Hash,
    nonce: String,
    bare: String,
}

impl Client {
    pub fn new(hash: Hash, user: &str, nonce: String) -> Self {
        let user = user.replace('=', "=3D").replace(',', "=2C");
        Self { hash, bare: format!("n={user},r={nonce}"), nonce }
    }

    pub fn hello(&self) -> String {
        format!("n,,{}", self.bare)
    }

    /// The proof, and the answer that only a server which has the credential can give to it.
    pub fn prove(&self, password: &str, challenge: &str) -> Result<(String, String), LoginError> {
        let [nonce, salt, iterations] = attributes(challenge, ["r=", "s=", "i="])?;
        let iterations = iterations.parse().ok().filter(|count| ITERATIONS.contains(count));
        let iterations = iterations.filter(|_| nonce.starts_with(&self.nonce)).ok_or(Malformed)?;
        let salt = BASE64.decode(salt).map_err(|_| Malformed)?;
        let salted = self.hash.salted(password, &salt, iterations);
        let credential = Credential::from_salted(self.hash, &salted, &salt, iterations);
        let signed = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{signed}", self.bare);
        let proof = credential.mask(&self.hash.hmac(&salted, "Client Key"), &transcript);
        Ok((format!("{signed},p={}", BASE64.encode(proof)), credential.verifier(&transcript)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_password_passes_and_no_proof_can_be_replayed() {
        for hash in Hash::ALL {
            let credential = Credential::new(hash, "pässword", b"salt", 4096);
            assert!(credential.is_of("pässword") && !credential.is_of("password"));
            let client = Client::new(hash, "a=2C,b", "nonce".into());
            let hello = client.hello();
            let hello = Hello::parse(&hello).unwrap();
            assert_eq!(hello.user, "a=2C,b");
            let server = |random| hello.challenge(credential.clone(), random);
            let (proof, verifier) = client.prove("pässword", &server(1).1).unwrap();
            assert_eq!(server(1).0.verify(&proof), Ok(verifier));
            assert_eq!(server(2).0.verify(&proof), Err(Malformed));
            let wrong = client.prove("other", &server(1).1).unwrap().0;
            assert_eq!(server(1).0.verify(&wrong), Err(WrongPassword));
            let empty = format!("{},p=", proof.rsplit_once(",p=").unwrap().0);
            assert_eq!(server(1).0.verify(&empty), Err(WrongPassword));
        }
        assert_eq!(Hello::parse("n,a=root,n=user,r=x").err(), Some(Impersonation));
    }
}
