//! DescribeConfigs 1–4.

mod effective;

use alluvion_config::{Key, Kind, Layers, Settings, Source, TOPIC_KEYS, is_secret};
use alluvion_metadata::controller::{Configured, Named};
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};

use super::{Resource, keys_of, screen_resources};
use crate::api::prelude::*;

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
        let cluster = context.broker.controller.image();
        let named: usize = cluster.named.values().map(|all| all.len()).sum();
        check_count(
            self.resources.len(),
            cluster.topics.len() + named + SPARE_RESOURCES,
            "resources",
        )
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

fn describe(broker: &Broker, resource: Resource) -> Vec<Entry> {
    let cluster = broker.controller.image();
    let Resource::Stored(of) = resource else {
        let loggers = broker.state.loggers.lock();
        let levels = loggers.levels(&cluster.live).map(|(name, level)| {
            let entry = Entry::default().with_name(text(name)).with_value(Some(text(level)));
            entry.with_config_source(Source::Logger as i8).with_documentation(None)
        });
        return levels.collect();
    };
    let all = |keys: &'static [Key], own| {
        let layers = cluster.layers(cluster.configs(&of));
        keys.iter().map(|key| alterable(layers, key, key.setting.name, own)).collect()
    };
    match of {
        Configured::Topic(_) => all(TOPIC_KEYS, Source::Topic),
        Configured::Named(Named::Group, _) => all(keys_of(Named::Group), Source::Group),
        Configured::Named(kind, _) => all(keys_of(kind), Source::Subscription),
        Configured::Brokers(None) => {
            let entries =
                of_broker(broker, Layers { broker: None, ..cluster.layers(None) }).into_iter();
            entries.filter(|entry| entry.config_source == Source::Cluster as i8).collect()
        }
        Configured::Brokers(Some(_)) => of_broker(broker, cluster.layers(None)),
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

fn alterable(layers: Layers<'_>, key: &'static Key, name: &str, own: Source) -> Entry {
    let chain = layers.chain(key).map(|(name, value, source)| {
        (name, Some(value), if source == Source::Topic { own } else { source })
    });
    let mut entry = entry(name, key.setting.doc, chain);
    entry.synonyms.pop_if(|_| own != Source::Group && !key.inherits_default());
    entry.with_config_type(match key.kind {
        Kind::Boolean => kind::BOOLEAN,
        Kind::Int(..) => kind::INT,
        Kind::Long(_) => kind::LONG,
        Kind::Ratio => kind::DOUBLE,
        Kind::OneOf(_) | Kind::Text | alluvion_config::Kind::Partitioning => kind::STRING,
        Kind::SomeOf(_) | Kind::Replicas | Kind::Fields(_) | Kind::Texts => kind::LIST,
    })
}

/// The defaults for topics, the broker's own settings, and those of Kafka's keys that have a value here.
fn of_broker(broker: &Broker, layers: Layers<'_>) -> Vec<Entry> {
    let sources = [
        (layers.broker, Source::Broker),
        (layers.cluster, Source::Cluster),
        (Some(&layers.settings.given), Source::Static),
    ];
    let effective = effective::values(broker);
    let given = sources
        .iter()
        .flat_map(|(layer, _)| layer.iter().flat_map(|it| it.keys().map(String::as_str)));
    let names = Settings::ALL.iter().map(|it| it.name).chain(effective.keys().copied());
    let names = BTreeSet::from_iter(names.chain(given.collect::<Vec<_>>()));
    let others =
        names.into_iter().filter(|name| Key::of_broker_setting(name).is_none()).map(|name| {
            let setting = Settings::named(name);
            let default =
                setting.map(|it| it.plain(it.default)).filter(|default| !default.is_empty());
            let default = default.as_ref().or(effective.get(name)).map(String::as_str);
            let given = sources.iter().filter_map(|(layer, source)| {
                let value = (*layer)?.get(name)?;
                Some((name, (!is_secret(name)).then_some(value.as_str()), *source))
            });
            let doc = setting.map_or(
                if effective.contains_key(name) { "Follows from other settings." } else { "" },
                |it| it.doc,
            );
            let mut entry = entry(name, doc, given.chain([(name, default, Source::Default)]));
            entry.value = effective.get(name).map(text).or(entry.value);
            let kind = match default {
                _ if is_secret(name) => kind::PASSWORD,
                Some("true" | "false") => kind::BOOLEAN,
                Some(number) if number.parse::<i64>().is_ok() => {
                    if name.ends_with(".ms") || name.ends_with(".bytes") {
                        kind::LONG
                    } else {
                        kind::INT
                    }
                }
                _ => kind::STRING,
            };
            entry
                .with_read_only(!Settings::is_live(name))
                .with_is_sensitive(is_secret(name))
                .with_config_type(kind)
        });
    let defaults = TOPIC_KEYS
        .iter()
        .filter_map(|key| Some(alterable(layers, key, key.broker_name?, Source::Topic)));
    defaults.chain(others).collect()
}

register!(Api::plain::<DescribeConfigsRequest>("DescribeConfigs"));
