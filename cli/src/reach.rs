//! The options that say which brokers to reach, and how to log in.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use alluvion_client::{Client, Credentials, Sasl};
use alluvion_config::{Mechanism, Properties, Protocol};
use alluvion_protocol::{Address, mirror::Login};
use alluvion_runtime::Tcp;
use alluvion_security::{files, scram::Hash, tls};
use anyhow::{Context, anyhow, ensure};
use clap::{ArgMatches, Args, Command, parser::ValueSource};

const PASSWORD_VARIABLE: &str = "ALLUVION_SASL_PASSWORD";

#[derive(Args, Default)]
pub struct Reach {
    /// Brokers to connect to first [default: 127.0.0.1:9092]
    #[arg(long, short, global = true, value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[arg(env = "ALLUVION_BOOTSTRAP_SERVER")]
    bootstrap_server: Vec<Address>,
    /// The rack that this command runs in, so that records do not leave it.
    #[arg(long, global = true, value_name = "RACK", env = "ALLUVION_ZONE")]
    zone: Option<String>,
    /// A Kafka client's properties file, for its servers, TLS and SASL. Other options beat it.
    #[arg(long, global = true, value_name = "FILE", env = "ALLUVION_COMMAND_CONFIG")]
    command_config: Option<PathBuf>,
    /// Use TLS. The other --tls options imply this.
    #[arg(long, global = true)]
    tls: bool,
    /// The PEM authorities to trust [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A PEM certificate to show.
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its PEM key [default: --tls-cert]
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The user to log in as.
    #[arg(long, global = true, value_name = "NAME")]
    sasl_user: Option<String>,
    /// A file with the password, unless that is in ALLUVION_SASL_PASSWORD.
    #[arg(long, global = true, value_name = "FILE")]
    sasl_password_file: Option<PathBuf>,
    /// A file with a JWT, to log in by OAUTHBEARER.
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "sasl_user")]
    sasl_token_file: Option<PathBuf>,
    /// PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER [default: SCRAM-SHA-512]
    #[arg(long, global = true, value_name = "NAME")]
    sasl_mechanism: Option<Mechanism>,
}

/// One of these options that is on the command line.
pub fn typed_flag(matches: &ArgMatches) -> Option<String> {
    let all = Reach::augment_args(Command::new(""));
    let is_typed = |id: &str| matches.value_source(id) == Some(ValueSource::CommandLine);
    all.get_arguments().find(|it| is_typed(it.get_id().as_str()))?.get_long().map(str::to_owned)
}

/// The first of `keys` that is set.
fn parse<T: std::str::FromStr<Err = String>>(
    file: &Properties,
    keys: &[&str],
) -> anyhow::Result<Option<T>> {
    file.get(keys).map(str::parse).transpose().map_err(|error| anyhow!("{}: {error}", keys[0]))
}

impl Reach {
    /// What another cluster's properties file says, in a form that names no file. Our own options and
    /// environment have no part in it.
    pub fn login_in(path: &Path) -> anyhow::Result<Login> {
        let (alone, mut login) =
            (Self { command_config: Some(path.to_owned()), ..Self::default() }, Vec::new());
        let (file, protocol) = alone.file()?;
        if let Some(keys) = alone.tls(&file, protocol)? {
            login.extend(keys.inlined()?.into_iter().chain([("tls", String::new())]));
        }
        match alone.sasl(&file, protocol, None)? {
            Some(Sasl::Password { hash, user, password }) => {
                let mechanism = hash.map_or("PLAIN", Hash::mechanism).to_owned();
                login.extend([("mechanism", mechanism), ("user", user), ("password", password)]);
            }
            Some(Sasl::Token(_)) => {
                anyhow::bail!("a token would expire; give the mirror a password or a certificate")
            }
            None => {}
        }
        Ok(Login(login.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()))
    }

    fn file(&self) -> anyhow::Result<(Properties, Protocol)> {
        let file = self.command_config.as_deref().map(files::read).transpose()?;
        let file = Properties::parse(&file.unwrap_or_default());
        let protocol: Option<Protocol> = parse(&file, &["security.protocol"])?;
        let secure = [
            "sasl.jaas.config",
            "sasl.username",
            "ssl.ca.location",
            "ssl.truststore.location",
            "ssl.truststore.certificates",
            "ssl.ca.pem",
        ];
        ensure!(
            protocol.is_some() || file.get(&secure).is_none(),
            "the properties file has TLS or SASL settings, but no security.protocol"
        );
        Ok((file, protocol.unwrap_or(Protocol::Plaintext)))
    }

    pub fn client(self) -> anyhow::Result<Client> {
        let (file, protocol) = self.file()?;
        let tls = self.tls(&file, protocol)?.map(|keys| keys.connector()).transpose()?;
        let credentials = Credentials {
            tls,
            sasl: self.sasl(&file, protocol, std::env::var(PASSWORD_VARIABLE).ok())?,
        };
        let mut servers = self.bootstrap_server;
        if servers.is_empty() {
            for server in file.get(&["bootstrap.servers"]).unwrap_or("127.0.0.1:9092").split(',') {
                let address = server.trim().rsplit("://").next().unwrap_or_default().parse();
                servers.push(address.map_err(|error| anyhow!("bootstrap.servers: {error}"))?);
            }
        }
        Ok(Client::new(Arc::new(Tcp), servers)
            .in_zone(self.zone.clone())
            .with_credentials(credentials))
    }

    fn tls(&self, file: &Properties, protocol: Protocol) -> anyhow::Result<Option<tls::Keys>> {
        if !(self.tls
            || protocol.has_tls()
            || self.tls_ca.is_some()
            || self.tls_cert.is_some()
            || self.tls_key.is_some())
        {
            return Ok(None);
        }
        let get = |key: &str| {
            let flag = match key {
                "ssl.certificate.location" => &self.tls_cert,
                "ssl.key.location" => &self.tls_key,
                "ssl.ca.location" => &self.tls_ca,
                _ => &None,
            };
            flag.as_ref()
                .map(|path| path.display().to_string())
                .or(file.get(&[key]).map(str::to_owned))
        };
        tls::Keys::from_settings(get).map(Some)
    }

    fn sasl(
        &self,
        file: &Properties,
        protocol: Protocol,
        from_environment: Option<String>,
    ) -> anyhow::Result<Option<Sasl>> {
        let is_asked = self.sasl_user.is_some()
            || self.sasl_mechanism.is_some()
            || self.sasl_password_file.is_some();
        let mechanism = match (&self.sasl_token_file, self.sasl_mechanism) {
            (Some(path), None | Some(Mechanism::OauthBearer)) => {
                return Ok(Some(Sasl::Token(path.clone())));
            }
            _ if !is_asked && !protocol.has_sasl() => return Ok(None),
            (_, None) => parse(file, &["sasl.mechanism", "sasl.mechanisms"])?,
            (_, given) => given,
        };
        let hash = match mechanism.unwrap_or(Mechanism::ScramSha512) {
            Mechanism::Plain => None,
            Mechanism::ScramSha256 => Some(Hash::Sha256),
            Mechanism::ScramSha512 => Some(Hash::Sha512),
            Mechanism::OauthBearer => {
                let path = file
                    .get(&["sasl.oauthbearer.token.endpoint.url"])
                    .and_then(|url| url.strip_prefix("file:"));
                let path = path.context(
                    "OAUTHBEARER needs --sasl-token-file; tokens are not fetched from an issuer",
                )?;
                return Ok(Some(Sasl::Token(path.into())));
            }
        };
        let in_file = |name: &str| {
            file.get(&[&format!("sasl.{name}")]).map(str::to_owned).or(file.jaas(name))
        };
        let user = self.sasl_user.clone().or(in_file("username")).context(
            "a login needs sasl.username or sasl.jaas.config in the file, or --sasl-user",
        )?;
        let password = self.sasl_password_file.as_deref().map(files::read_secret).transpose()?;
        let password = password.or(from_environment).or(in_file("password"));
        let password = password.with_context(|| {
            format!("a login needs sasl.password or sasl.jaas.config in the file, --sasl-password-file, or {PASSWORD_VARIABLE}")
        })?;
        Ok(Some(Sasl::Password { hash, user, password }))
    }
}
