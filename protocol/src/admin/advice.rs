//! What a producer costs between zones, and the settings that would let L0 carry it.

use serde::Serialize;

use super::{Obstacle, ProducerStatus};

/// AWS's list price for a GB that leaves one zone and enters another.
const DOLLARS_PER_GB: f64 = 0.02;
const SECONDS_A_MONTH: f64 = 30.0 * 86_400.0;
/// Clients limit a request to about a megabyte by default. One that is this large has met that limit.
const FULL_REQUEST_BYTES: u64 = 700_000;

#[derive(Debug, Serialize)]
pub struct Advice {
    /// What its inline batches cost between zones. For one that is held back, what its present rate would.
    pub monthly_dollars: f64,
    /// In the spelling of its own library.
    settings: Vec<String>,
    /// What else would help.
    remedies: Vec<&'static str>,
}

#[derive(PartialEq)]
enum Library {
    Java,
    Connect,
    Librdkafka,
}

impl Library {
    /// Libraries that are neither Java's nor built on librdkafka mostly follow Java's names.
    fn of(producer: &ProducerStatus) -> Self {
        let has = |word| producer.software.contains(word);
        if producer.client_id.starts_with("connector-producer-") {
            Self::Connect
        } else if has("rdkafka") || has("confluent-kafka") || has("kcat") {
            Self::Librdkafka
        } else {
            Self::Java
        }
    }
}

/// `None` for a producer that is neither held back nor inline across zones.
pub fn of(producer: &ProducerStatus) -> Option<Advice> {
    let bytes_per_second = match producer.held_by {
        Some(_) => producer.bytes_per_second,
        None if producer.path() == "inline" && producer.zone_crossings > 0 => {
            producer.inline_bytes_per_second
        }
        None => return None,
    };
    let gigabytes =
        (bytes_per_second * producer.zone_crossings as u64) as f64 * SECONDS_A_MONTH / 1e9;
    let (library, is_full) = (Library::of(producer), producer.request_bytes >= FULL_REQUEST_BYTES);
    let (mut settings, mut remedies) = (Vec::new(), Vec::new());
    settings.extend(match (&library, is_full) {
        (Library::Librdkafka, false) => &["linger.ms=250", "sticky.partitioning.linger.ms=250"][..],
        (Library::Librdkafka, true) => {
            &["batch.size=8000000", "message.max.bytes=8000000", "batch.num.messages=1000000"]
        }
        (_, false) => &["batch.size=1000000", "linger.ms=100"],
        (_, true) => &["batch.size=1000000", "max.request.size=8000000", "buffer.memory=134217728"],
    });
    if library == Library::Librdkafka && is_full {
        remedies.push("give its topics max.message.bytes=8000000");
    }
    match library {
        _ if producer.in_flight > 1 => {}
        // Connect allows one request in flight, and needs idempotence to keep the order of more.
        Library::Connect => {
            settings.extend(["max.in.flight.requests.per.connection=5", "enable.idempotence=true"])
        }
        _ => remedies.push("have it send more before it waits for an acknowledgement"),
    }
    remedies.extend(producer.held_by.map(|obstacle| match obstacle {
        Obstacle::Mode => "or let it go inline: alter its topic to storage.mode=object-first",
        Obstacle::Version => "or let it go inline: run `alluvion cluster upgrade`",
        Obstacle::Replicas => {
            "or let it go inline: give its topic three replicas, or storage.mode=auto"
        }
        Obstacle::Behind => "and see what slows the store, with `alluvion doctor`",
        Obstacle::Cap => "or raise storage.inline.max.bytes.per.second",
    }));
    let prefix = if library == Library::Connect { "producer.override." } else { "" };
    let settings = settings.iter().map(|setting| format!("{prefix}{setting}")).collect();
    Some(Advice {
        monthly_dollars: (gigabytes * DOLLARS_PER_GB * 100.0).round() / 100.0,
        settings,
        remedies,
    })
}

impl Advice {
    pub fn text(&self, producer: &ProducerStatus) -> String {
        let (name, dollars) = (
            format!("{:?} on broker {}", producer.client_id, producer.broker),
            self.monthly_dollars,
        );
        let state = match producer.held_by {
            Some(why) => format!("is held back, since {why}. Inline, its present rate would cost"),
            None => "goes inline, which costs".to_owned(),
        };
        let remedies: String = self.remedies.iter().map(|remedy| format!("  {remedy}\n")).collect();
        format!(
            "\n{name} {state} ${dollars:.2} a month between zones.\n  set {}\n{remedies}",
            self.settings.join(" ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inline(client_id: &str, software: &str, in_flight: u32) -> ProducerStatus {
        let (client_id, software) = (client_id.to_owned(), software.to_owned());
        let (bytes_per_second, inline_bytes_per_second) = (1_000_000, 1_000_000);
        let rest =
            ProducerStatus { request_bytes: 16_000, zone_crossings: 2, ..Default::default() };
        ProducerStatus {
            client_id,
            software,
            in_flight,
            bytes_per_second,
            inline_bytes_per_second,
            ..rest
        }
    }

    #[test]
    fn a_megabyte_a_second_to_two_other_zones_costs_104_dollars_a_month() {
        let producer = inline("app", "apache-kafka-java", 5);
        assert_eq!(of(&producer).unwrap().monthly_dollars, 103.68);
        assert!(of(&ProducerStatus { zone_crossings: 0, ..producer.clone() }).is_none());
        assert!(of(&ProducerStatus { inline_bytes_per_second: 0, ..producer }).is_none());
    }

    #[test]
    fn settings_are_spelled_as_the_client_takes_them() {
        let settings = |producer| of(&producer).unwrap().settings;
        assert_eq!(
            settings(inline("app", "apache-kafka-java", 5)),
            ["batch.size=1000000", "linger.ms=100"]
        );
        assert_eq!(settings(inline("rdkafka", "confluent-kafka-python", 5))[0], "linger.ms=250");
        let connect = settings(inline("connector-producer-orders-0", "apache-kafka-java", 1));
        assert_eq!(connect[2], "producer.override.max.in.flight.requests.per.connection=5");
    }
}
