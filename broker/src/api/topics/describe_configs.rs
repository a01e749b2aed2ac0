//! DescribeConfigs 1–4, of topics and brokers.

use alluvion_config::{Kind, Layers, Settings, Source, TOPIC_KEYS, TopicKey};
use alluvion_metadata::controller::Configured;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};

use crate::api::{prelude::*, topics::configs::screen_resources};

/// Kafka's numbers for the types of settings.
mod kind {
    pub const BOOLEAN: i8 = 1;
    pub const STRING: i8 = 2;
    pub const INT: i8 = 3;
    pub const LONG: i8 = 5;
    pub const DOUBLE: i8 = 6;
    pub const LIST: i8 = 7;
    pub const PASSWORD: i8 = 9;
}

type Entry = DescribeConfigsResourceResult;

/// How many more resources than there are topics one request may have described.
const SPARE_RESOURCES: usize = 500;

impl Serve for DescribeConfigsRequest {
    fn check_counts(&self, context: &Context) -> anyhow::Result<()> {
        let topics = context.broker.controller.image().topics.len();
        check_count(self.resources.len(), topics + SPARE_RESOURCES, "resources")
    }

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        screen_resources!(self, context, DescribeConfigs, DescribeConfigsResult, results)
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let results = self.resources.into_iter().map(|asked| {
            let described = broker
                .resource(asked.resource_type, &asked.resource_name)
                .map(|resource| describe(broker, resource));
            let answer =
                with_outcome!(DescribeConfigsResult::default(), described.as_ref().err(), or_empty);
            let mut entries = described.unwrap_or_default();
            let keys = asked.configuration_keys.unwrap_or_default();
            entries.retain(|entry| keys.is_empty() || keys.contains(&entry.name));
            for entry in &mut entries {
                entry.synonyms.retain(|_| self.include_synonyms);
                entry.documentation.take_if(|_| !self.include_documentation);
            }
            let answer = answer.with_resource_type(asked.resource_type);
            answer.with_resource_name(asked.resource_name).with_configs(entries)
        });
        DescribeConfigsResponse::default().with_results(results.collect())
    }
}

fn describe(broker: &Broker, resource: Configured) -> Vec<Entry> {
    let cluster = broker.controller.image();
    let layers = cluster.layers(None);
    let defaults = |layers| {
        TOPIC_KEYS.iter().filter_map(move |key| Some(alterable(layers, key, key.broker_name?)))
    };
    match resource {
        Configured::Topic(_) => {
            let layers = Layers { topic: cluster.configs(resource), ..layers };
            TOPIC_KEYS.iter().map(|key| alterable(layers, key, key.setting.name)).collect()
        }
        Configured::Brokers(None) => defaults(Layers { broker: None, ..layers })
            .filter(|entry| entry.config_source == Source::Cluster as i8)
            .collect(),
        Configured::Brokers(Some(_)) => defaults(layers).chain(fixed(layers.settings)).collect(),
    }
}

fn entry<'a>(
    name: &str,
    doc: &str,
    chain: impl Iterator<Item = (&'a str, Option<&'a str>, Source)>,
) -> Entry {
    let synonym = |(name, value, source): (&str, Option<&str>, Source)| {
        let named = DescribeConfigsSynonym::default().with_name(text(name));
        named.with_value(value.map(text)).with_source(source as i8)
    };
    let synonyms: Vec<_> = chain.map(synonym).collect();
    let doc = if doc.is_empty() { "Stored and reported; it has no effect here." } else { doc };
    Entry::default()
        .with_name(text(name))
        .with_value(synonyms[0].value.clone())
        .with_config_source(synonyms[0].source)
        .with_documentation(Some(text(doc.trim())))
        .with_synonyms(synonyms)
}

fn alterable(layers: Layers<'_>, key: &'static TopicKey, name: &str) -> Entry {
    let chain = layers.chain(key).map(|(name, value, source)| (name, Some(value), source));
    let mut entry = entry(name, key.setting.doc, chain);
    entry.synonyms.pop_if(|_| !key.inherits_default());
    entry.with_config_type(match key.kind {
        Kind::Boolean => kind::BOOLEAN,
        Kind::Int(..) => kind::INT,
        Kind::Long(_) => kind::LONG,
        Kind::Ratio => kind::DOUBLE,
        Kind::OneOf(_) => kind::STRING,
        Kind::SomeOf(_) | Kind::Replicas | Kind::Fields(_) => kind::LIST,
    })
}

/// The settings that only a restart changes.
fn fixed(settings: &Settings) -> impl Iterator<Item = Entry> {
    let own =
        Settings::ALL.iter().filter(|setting| TopicKey::of_broker_setting(setting.name).is_none());
    own.map(|setting| {
        let (is_secret, default) = (setting.is_secret(), setting.plain(setting.default));
        let given = settings
            .given
            .get(setting.name)
            .map(|value| (setting.name, (!is_secret).then_some(value.as_str()), Source::Static));
        let default = Some(default.as_str()).filter(|default| !default.is_empty());
        let default = (setting.name, default, Source::Default);
        let kind = match default.1 {
            _ if is_secret => kind::PASSWORD,
            Some("true" | "false") => kind::BOOLEAN,
            Some(number) if number.parse::<i64>().is_ok() => {
                let has_unit = setting.name.ends_with(".ms") || setting.name.ends_with(".bytes");
                if has_unit { kind::LONG } else { kind::INT }
            }
            _ => kind::STRING,
        };
        let entry = entry(setting.name, setting.doc, given.into_iter().chain([default]));
        entry.with_read_only(true).with_is_sensitive(is_secret).with_config_type(kind)
    })
}

register!(Api::plain::<DescribeConfigsRequest>("DescribeConfigs"));
