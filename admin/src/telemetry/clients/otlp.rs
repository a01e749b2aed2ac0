//! The part of OpenTelemetry's `MetricsData` that Kafka's clients send: gauges and sums.

use std::collections::BTreeMap;

use prost::Message;

const DELTA: i32 = 1;
/// Keeps a client from writing a series that has the name of one of the broker's.
const PREFIX: &str = "kafka_client_";
const MAX_SERIES_BYTES: usize = 1024;

/// A message of which only one repeated field is read.
macro_rules! lists {
    ($($name:ident = $tag:literal: $item:ident;)*) => {$(
        #[derive(Message)]
        struct $name(#[prost(message, repeated, tag = $tag)] Vec<$item>);
    )*};
}

lists! {
    MetricsData = "1": ResourceMetrics;
    ResourceMetrics = "2": ScopeMetrics;
    ScopeMetrics = "2": Metric;
}

#[derive(Message)]
struct Metric {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "5")]
    gauge: Option<Points>,
    #[prost(message, optional, tag = "7")]
    sum: Option<Points>,
}

#[derive(Message)]
struct Points {
    #[prost(message, repeated, tag = "1")]
    points: Vec<Point>,
    #[prost(int32, tag = "2")]
    temporality: i32,
}

#[derive(Message)]
struct Point {
    #[prost(double, tag = "4")]
    as_double: f64,
    #[prost(sfixed64, tag = "6")]
    as_int: i64,
    #[prost(message, repeated, tag = "7")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(int64, optional, tag = "3")]
    number: Option<i64>,
}

pub struct Sample {
    pub(super) name: std::sync::Arc<str>,
    pub(super) value: f64,
    /// Whether it is to be added to the last one.
    pub(super) is_delta: bool,
    attributes: Vec<Attribute>,
}

/// A name that Prometheus takes.
fn plain(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

impl Sample {
    pub fn parse(bytes: &[u8]) -> Option<Vec<Self>> {
        let metrics =
            MetricsData::decode(bytes).ok()?.0.into_iter().flat_map(|it| it.0).flat_map(|it| it.0);
        let samples =
            metrics.filter(|metric| metric.name.len() < MAX_SERIES_BYTES).flat_map(|metric| {
                let (Points { points, temporality }, name) =
                    (metric.gauge.or(metric.sum).unwrap_or_default(), metric.name.into());
                points.into_iter().map(move |Point { as_double, as_int, attributes }| Self {
                    name: std::sync::Arc::clone(&name),
                    value: as_double + as_int as f64,
                    is_delta: temporality == DELTA,
                    attributes,
                })
            });
        Some(samples.filter(|sample| sample.value.is_finite()).collect())
    }

    /// Its name and labels as `/metrics` shows them, unless they are too long. `own` beat its attributes.
    pub(super) fn series(&self, own: [(&str, &String); 2]) -> Option<(String, String)> {
        let attributes = self
            .attributes
            .iter()
            .filter(|it| it.key.starts_with(|it: char| it.is_ascii_alphabetic()));
        let mut labels = BTreeMap::from_iter(attributes.filter_map(|Attribute { key, value }| {
            let AnyValue { text, number } = value.as_ref()?;
            Some((plain(key), number.map_or_else(|| text.clone(), |number| number.to_string())))
        }));
        labels.extend(own.map(|(name, value)| (name.to_owned(), value.clone())));
        let quoted =
            |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels = Vec::from_iter(
            labels.iter().map(|(name, value)| format!("{name}=\"{}\"", quoted(value))),
        );
        let name = PREFIX.to_owned() + &plain(self.name.trim_start_matches("org.apache.kafka."));
        Some((name, labels.join(",")))
            .filter(|(name, labels)| name.len() + labels.len() <= MAX_SERIES_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_text_stays_text() {
        let attribute = |key: &str, text: &str| Attribute {
            key: key.into(),
            value: Some(AnyValue { text: text.into(), number: None }),
        };
        let attributes = vec![
            attribute("a b", "\"} 1\n\\"),
            attribute("client_id", "lie"),
            attribute("__name__", "up"),
        ];
        let sum = Some(Points {
            points: vec![Point { as_double: 0.0, as_int: 7, attributes }],
            temporality: DELTA,
        });
        let metric = Metric { name: "org.apache.kafka.x{y}".into(), gauge: None, sum };
        let bytes =
            MetricsData(vec![ResourceMetrics(vec![ScopeMetrics(vec![metric])])]).encode_to_vec();
        let (sample, id) = (Sample::parse(&bytes).unwrap().remove(0), "c".to_owned());
        let (name, labels) =
            sample.series([("client_instance_id", &id), ("client_id", &id)]).unwrap();
        assert_eq!(
            (name.as_str(), sample.value, sample.is_delta),
            ("kafka_client_x_y_", 7.0, true)
        );
        assert_eq!(labels, r#"a_b="\"} 1\n\\",client_id="c",client_instance_id="c""#);
        assert!(Sample::parse(b"\x0a\xff").is_none());
    }
}
