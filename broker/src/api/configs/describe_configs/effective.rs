//! The values that tools look for under Kafka's names, where no one setting gives them.

use std::collections::BTreeMap;

use alluvion_config::{Listener, Protocol};

use crate::Broker;

fn protocol(listener: &Listener) -> Protocol {
    match (listener.tls.is_some(), listener.mechanisms.is_empty()) {
        (false, true) => Protocol::Plaintext,
        (true, true) => Protocol::Ssl,
        (false, false) => Protocol::SaslPlaintext,
        (true, false) => Protocol::SaslSsl,
    }
}

pub(super) fn values(broker: &Broker) -> BTreeMap<&'static str, String> {
    let cluster = broker.controller.image();
    let (settings, listeners) = (&cluster.live, cluster.live.listeners().unwrap_or_default());
    let each = |show: &dyn Fn(&Listener) -> String| {
        listeners.iter().map(show).collect::<Vec<_>>().join(",")
    };
    let advertised =
        cluster.members.get(&settings.node_id).into_iter().flat_map(|it| &it.broker.listeners);
    let advertised =
        Vec::from_iter(advertised.map(|(name, address)| format!("{name}://{address}")));
    let mechanisms = listeners.iter().flat_map(|it| &it.mechanisms).map(ToString::to_string);
    let mechanisms = Vec::from_iter(std::collections::BTreeSet::from_iter(mechanisms));
    let in_units = |name, unit_ms: i64| match settings.value(name).parse::<i64>() {
        Ok(ms @ 0..) => (ms / unit_ms).min(i64::from(i32::MAX)).to_string(),
        _ => "-1".to_owned(),
    };
    let (replicas, folder) = (cluster.default_replicas(), settings.data_dir.display().to_string());
    let offsets = Some(cluster.offsets.len())
        .filter(|count| *count > 0)
        .unwrap_or(settings.offsets_partitions);
    let mut values = BTreeMap::from([
        ("advertised.listeners", advertised.join(",")),
        ("broker.id", settings.node_id.to_string()),
        (
            "default.replication.factor",
            settings.replication_factor.map_or(replicas, |it| it as usize).to_string(),
        ),
        ("group.coordinator.rebalance.protocols", "classic,consumer,streams".to_owned()),
        ("listener.security.protocol.map", each(&|it| format!("{}:{}", it.name, protocol(it)))),
        ("listeners", each(&|it| format!("{}://{}", it.name, it.listen))),
        ("log.cleaner.enable", "true".to_owned()),
        ("log.dir", folder.clone()),
        ("log.dirs", folder),
        ("log.retention.hours", in_units("log.retention.ms", 3_600_000)),
        ("log.retention.minutes", in_units("log.retention.ms", 60_000)),
        ("log.roll.hours", in_units("log.roll.ms", 3_600_000)),
        ("max.connections", settings.connection_limit().to_string()),
        ("memory.limit.bytes", settings.memory_bytes().to_string()),
        ("offsets.topic.num.partitions", offsets.to_string()),
        ("offsets.topic.replication.factor", replicas.to_string()),
        ("process.roles", "broker,controller".to_owned()),
        ("sasl.enabled.mechanisms", mechanisms.join(",")),
        ("transaction.state.log.num.partitions", offsets.to_string()),
        ("transaction.state.log.replication.factor", replicas.to_string()),
    ]);
    values.extend(settings.rack.clone().map(|rack| ("broker.rack", rack)));
    values
}
