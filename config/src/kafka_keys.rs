//! What becomes of the keys in a Kafka broker's `server.properties` that are not settings here.

use crate::{ConfigError, Key, Protocol, Settings, items, value::NO_KERBEROS};

enum Role {
    /// It sets that setting, to what the function makes of its value.
    Synonym(&'static str, fn(&Settings, &str) -> Result<String, String>),
    /// It is refused, with this advice, unless it is empty or has one of these values.
    Only(&'static [&'static str], &'static str),
    /// It is stored and reported.
    Inert,
}

use Role::*;

const NO_PLUG_INS: &str = "Alluvion loads no Java classes";

const AUTHORIZERS: &[&str] = &[
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
];
const PRINCIPAL_BUILDER: &str =
    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";
const TOKEN_HANDLER: &str =
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler";

/// The keys that have no meaning here. One that ends in a dot stands for all that begin so.
const INERT: &str = "add.partitions.to.txn. alter.log.dirs.replication. background.threads
    broker.heartbeat.interval.ms broker.id.generation.enable broker.session.timeout.ms controlled.shutdown.
    controller. cordoned.log.dirs delegation.token. delete.records.purgatory. early.start.listeners
    fetch.purgatory. follower.fetch.last.tiered.offset.enable follower.replication.throttled.rate
    group.coordinator. group.share.assignors group.share.enable group.streams.assignors
    group.streams.topology.description.plugin.class initial.broker.registration.timeout.ms inter.broker.
    kafka.metrics. leader.imbalance. leader.replication.throttled.rate log.cleaner.backoff.ms log.cleaner.io.
    log.cleaner.threads log.dir.failure.timeout.ms log.flush. log.message.downconversion.enable
    log.message.format.version log.roll.jitter.hours max.incremental.fetch.session.cache.slots
    max.request.partition.size.limit metadata. metric.reporters metrics. num.io.threads num.network.threads
    num.recovery.threads.per.data.dir num.replica. offsets.commit. offsets.load.buffer.size
    offsets.topic.compression.codec offsets.topic.replication.factor offsets.topic.segment.bytes
    process.roles producer.purgatory. queued.max. quota.window. remote. replica. replication.quota.
    request.timeout.ms reserved.broker.max.id sasl.client.callback.handler.class sasl.login. sasl.mechanism.
    sasl.oauthbearer.allow.unverified. sasl.oauthbearer.assertion. sasl.oauthbearer.client.credentials.
    sasl.oauthbearer.jwks.endpoint.retry. sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.scope
    sasl.oauthbearer.scope.claim.name sasl.oauthbearer.token.endpoint.url sasl.server.max.receive.size
    security.inter.broker.protocol share.coordinator. share.fetch.purgatory. socket.connection.setup.
    socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes ssl.allow.
    ssl.endpoint.identification.algorithm ssl.keymanager.algorithm ssl.keystore.type ssl.protocol
    ssl.secure.random.implementation ssl.trustmanager.algorithm ssl.truststore.type
    transaction.partition.verification.enable transaction.remove.expired.transaction.cleanup.interval.ms
    transaction.state.log. zookeeper.";

fn role(key: &str) -> Option<Role> {
    let same = |_: &Settings, value: &str| Ok(value.to_owned());
    let covers = |name: &str| key == name || (name.ends_with('.') && key.starts_with(name));
    Some(match key {
        "broker.id" => Synonym("node.id", same),
        "broker.rack" => Synonym("rack", same),
        "listeners" => Synonym("listen", for_clients),
        "advertised.listeners" => Synonym("advertise", for_clients),
        "log.dir" | "log.dirs" => Synonym("data.dir", first_folder),
        "log.retention.hours" => Synonym("log.retention.ms", |_, hours| in_ms(hours, 3_600_000)),
        "log.retention.minutes" => Synonym("log.retention.ms", |_, minutes| in_ms(minutes, 60_000)),
        "log.roll.hours" => Synonym("log.roll.ms", |_, hours| in_ms(hours, 3_600_000)),
        "authorizer.class.name" => Only(AUTHORIZERS, "only Kafka's ACLs are enforced"),
        "principal.builder.class" => Only(&[PRINCIPAL_BUILDER], "use ssl.principal.mapping.rules"),
        "sasl.server.callback.handler.class" => Only(&[TOKEN_HANDLER], NO_PLUG_INS),
        "alter.config.policy.class.name"
        | "create.topic.policy.class.name"
        | "client.quota.callback.class"
        | "sasl.oauthbearer.jwt.validator.class"
        | "security.providers"
        | "ssl.engine.factory.class"
        | "ssl.provider" => Only(&[], NO_PLUG_INS),
        "sasl.jaas.config" => Only(&[], "create users with `alluvion user`"),
        "ssl.cipher.suites" => Only(&[], "the cipher suites are fixed; all have forward secrecy"),
        "ssl.enabled.protocols" => {
            Only(&["TLSv1.2,TLSv1.3", "TLSv1.3,TLSv1.2"], "TLS 1.2 and 1.3 are both always on")
        }
        "max.connections.per.ip.overrides" => Only(&[], "max.connections.per.ip applies to all"),
        "log.cleaner.enable" => Only(&["true"], "a topic's cleanup.policy alone decides"),
        "transaction.two.phase.commit.enable" => Only(&["false"], "that is not supported"),
        "delegation.token.secret.key" | "delegation.token.master.key" => {
            Only(&[], "delegation tokens are not supported; use SCRAM users or OAUTHBEARER")
        }
        _ if covers("sasl.kerberos.") => Only(&[], NO_KERBEROS),
        _ if key.starts_with("config.providers") => {
            Only(&[], "give secrets in ALLUVION_* environment variables")
        }
        _ if covers("listener.name.") => Only(
            &[],
            "all listeners share their settings; give this one without the listener's name",
        ),
        _ => return INERT.split_whitespace().any(covers).then_some(Inert),
    })
}

fn in_ms(count: &str, unit_ms: i64) -> Result<String, String> {
    let count: i32 = count.parse().map_err(|_| "expected a whole number")?;
    Ok((i64::from(count) * unit_ms).max(-1).to_string())
}

/// Leaves out the controller's listeners. A listener without a host listens on every address.
fn for_clients(settings: &Settings, listeners: &str) -> Result<String, String> {
    let controllers = settings.given.get("controller.listener.names").map_or("", String::as_str);
    let is_controllers = |listener: &str| {
        let name = listener.split_once("://").unwrap_or_default().0;
        items(controllers).any(|controller| controller.eq_ignore_ascii_case(name))
    };
    let kept = items(listeners).filter(|listener| !is_controllers(listener));
    Ok(kept.map(|it| it.replace("://:", "://0.0.0.0:")).collect::<Vec<_>>().join(","))
}

fn first_folder(_: &Settings, folders: &str) -> Result<String, String> {
    let folder = items(folders).next().ok_or("it needs a value")?;
    match std::path::Path::new(folder).join("meta.properties").exists() {
        true => Err("that folder holds Kafka's data; give Alluvion one of its own".to_owned()),
        false => Ok(folder.to_owned()),
    }
}

/// Keys that come from one source are set in this order, so that the more precise of two synonyms counts.
pub(crate) fn precedence(key: &str) -> u8 {
    match key {
        "controller.listener.names" | "log.retention.hours" | "log.dir" => 0,
        _ if matches!(role(key), Some(Synonym(..))) => 1,
        _ => 2,
    }
}

/// Whether this is a key of Kafka's that is not among our settings.
pub(crate) fn is_kafkas_alone(key: &str) -> bool {
    Settings::named(key).is_none() && (role(key).is_some() || Key::of_broker_setting(key).is_some())
}

/// Whether this is a key of Kafka's that is stored and reported, and has no effect.
pub(crate) fn is_inert(key: &str) -> bool {
    match Key::of_broker_setting(key) {
        Some(default_of) => default_of.setting.doc.is_empty(),
        None => Settings::named(key).is_none() && matches!(role(key), Some(Inert)),
    }
}

impl Settings {
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let refuse = |reason: &str| ConfigError::Invalid(format!("{key} is refused: {reason}"));
        let (is_own, mut value) = (Self::named(key).is_some(), value.trim().to_owned());
        if is_own {
            self.parse(key, &value)?;
            value = self.value(key);
        }
        match (Key::of_broker_setting(key), role(key)) {
            (Some(default_of), _) => value = default_of.check(&value)?,
            _ if is_own => {}
            (_, Some(Synonym(own, convert))) => {
                let converted = convert(self, &value).map_err(|reason| refuse(&reason))?;
                self.set(own, &converted).map_err(|error| error.within(key))?;
            }
            (_, Some(Only(values, advice))) => {
                let typed = items(&value).collect::<Vec<_>>().join(",");
                if !typed.is_empty() && !values.iter().any(|it| it.eq_ignore_ascii_case(&typed)) {
                    return Err(refuse(advice));
                }
            }
            (_, Some(Inert)) => {}
            (_, None) => return self.parse(key, &value),
        }
        self.given.insert(key.to_owned(), value);
        Ok(())
    }

    /// The keys that were given and have no effect.
    pub fn inert_keys(&self) -> impl Iterator<Item = &str> {
        self.given.keys().map(String::as_str).filter(|key| is_inert(key))
    }

    /// Refuses a key that would keep a Kafka broker safe, where the other settings would not keep this one so.
    pub(crate) fn check_kafka_keys(&self) -> Result<(), ConfigError> {
        let given = |key: &str| self.given.get(key).map_or("", String::as_str);
        let protocol_of = |listener: &str| {
            let mapped = self.protocol_map.iter().flatten();
            let mut mapped = mapped.filter(|(name, _)| name.eq_ignore_ascii_case(listener));
            mapped.next().map(|(_, protocol)| *protocol).or(listener.parse::<Protocol>().ok())
        };
        let mut faults = Vec::new();
        if !given("authorizer.class.name").is_empty()
            && !self.listeners()?.iter().any(|listener| listener.authenticates())
        {
            let reason = "ACLs apply only once a listener authenticates, and none does";
            faults.push(("authorizer.class.name", reason));
        }
        for key in [
            "security.inter.broker.protocol",
            "inter.broker.listener.name",
            "controller.listener.names",
        ] {
            let wants_tls = items(given(key)).filter_map(protocol_of).any(Protocol::has_tls);
            if wants_tls && !self.peer_tls && !self.seeds.is_empty() {
                faults
                    .push((key, "brokers talk on peer.listen; set peer.ssl=true to give that TLS"));
            }
        }
        for key in [
            "controller.quorum.voters",
            "controller.quorum.bootstrap.servers",
            "zookeeper.connect",
            "process.roles",
        ] {
            let has_others = match (key, items(given(key)).count()) {
                ("process.roles", _) => given(key) == "broker",
                ("zookeeper.connect", 1) => given("broker.id").parse().is_ok_and(|id: i32| id > 1),
                (_, count) => count > 1,
            };
            if has_others && self.seeds.is_empty() {
                faults.push((key, "each broker would be a cluster of its own; name them in seeds"));
            }
        }
        if given("process.roles") == "controller" {
            faults.push(("process.roles", "the controller runs inside the brokers"));
        }
        let Some((key, reason)) = faults.first() else { return Ok(()) };
        Err(ConfigError::Invalid(format!("{key} is refused: {reason}")))
    }
}
