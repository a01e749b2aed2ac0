//! The small languages that users type, and the messages of logins.

use alluvion_config::{
    GROUP_KEYS, GroupConfig, Layers, Properties, Settings, Subscription, TOPIC_KEYS,
};
use alluvion_protocol::{pattern, search::Predicate, table::Partitioning};
use alluvion_security::{
    oauth, plain,
    scram::{self, Credential, Hash, Hello},
    subject::Mapping,
};

/// It says whether the text is valid.
type Parser = fn(&str) -> bool;

/// Each parser, with texts that it takes. One that needs two texts has them on two lines.
const PARSERS: &[(Parser, &[&str])] = &[
    (
        predicate,
        &[
            "value.a.b>=2026-03-17T09:00:00Z\n1773738000000",
            "header.trace^=ab\nabc",
            "key!=1.5e3\n7",
        ],
    ),
    (partitioning, &["month(created), bucket(16, customer.id), truncate(3, name), region"]),
    (|text| pattern::compile(text).is_some(), &[r"orders\.\Q(eu)\E[[:alpha:]\d]{2,3}\pL*(?i:a|b)"]),
    (
        properties,
        &[
            "a = b\\\n  c\n# d\nsasl.jaas.config: Plain required username=\"a\\u00e9\" password='b';",
        ],
    ),
    (
        settings,
        &[
            "listen=PLAINTEXT://0.0.0.0:9092,SSL://[::1]:9093\nseeds=1@a:1,2@b:2\ngc.grace.ms=90s\nmemory.limit.bytes=2GiB",
        ],
    ),
    (
        topic,
        &[
            "cleanup.policy=compact,delete\nsearch.sort.by=value.a,header.b\nmin.cleanable.dirty.ratio=0.5",
        ],
    ),
    (
        group,
        &["share.auto.offset.reset=by_duration:P1DT2H3M4.5S\nshare.isolation.level=read_committed"],
    ),
    (
        |text| Subscription::parse(&Properties::parse(text).0).is_ok(),
        &["match=client_id=a.*\ninterval.ms=1000\nmetrics=org."],
    ),
    (mapping, &["RULE:^CN=(.*?),OU=(\\w+)$/$1@$2/L, DEFAULT\nCN=Ann,OU=a"]),
    (|text| plain::parse(text).is_ok(), &["ann\0ann\0secret"]),
    (|text| oauth::parse(text).is_ok(), &["n,a=ann,\x01auth=Bearer a.b.c\x01host=a\x01\x01"]),
    (scram_server, &["n,,n=a=2Cb,r=abc\nc=biws,r=abc00000000000000000000000000000000,p=AAAA"]),
];

fn two(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn predicate(text: &str) -> bool {
    let (text, value) = two(text);
    let parsed = text.parse::<Predicate>().map_err(|error| error.to_string());
    parsed.map(|it| (it.doubt(), it.holds_for(Some(value.as_bytes())))).is_ok()
}

fn partitioning(text: &str) -> bool {
    text.parse::<Partitioning>().is_ok()
}

fn properties(text: &str) -> bool {
    Properties::parse(text).jaas("username").is_some()
}

fn settings(text: &str) -> bool {
    let mut settings = Settings::default();
    Properties::parse(text).0.iter().all(|(key, value)| settings.set(key, value).is_ok())
}

fn checked(
    keys: &'static [alluvion_config::Key],
    text: &str,
) -> Option<alluvion_config::Overrides> {
    let check = |(key, value): (String, String)| {
        alluvion_config::Key::among(keys, &key)
            .and_then(|it| it.check(&value))
            .ok()
            .map(|it| (key, it))
    };
    Properties::parse(text).0.into_iter().map(check).collect()
}

fn topic(text: &str) -> bool {
    let (own, settings) = (checked(TOPIC_KEYS, text), &Settings::default());
    Layers { topic: own.as_ref(), broker: None, cluster: None, settings, default_mode: "object" }
        .resolve();
    own.is_some()
}

fn group(text: &str) -> bool {
    let (own, settings) = (checked(GROUP_KEYS, text), &Settings::default());
    let config = GroupConfig { own: own.as_ref(), settings };
    config.check().map(|()| (config.reset(), config.share(), config.rack_tags())).is_ok()
        && own.is_some()
}

fn mapping(text: &str) -> bool {
    let (rules, subject) = two(text);
    Mapping::parse(rules).is_ok_and(|it| it.user(subject).is_some())
}

/// A mirror is the client of such a login, so the second text is also taken as a server's challenge.
fn scram_server(text: &str) -> bool {
    let (first, second) = two(text);
    let _ = scram::Client::new(Hash::ALL[0], "a", "abc".into()).prove("a", second);
    let Ok(hello) = Hello::parse(first) else { return false };
    let (challenged, _) = hello.challenge(Credential::new(Hash::ALL[0], "a", b"salt", 1), 0);
    assert!(challenged.verify(second).is_err(), "a stranger has logged in");
    true
}

pub fn run(mode: u8, input: &[u8]) {
    PARSERS[usize::from(mode) % PARSERS.len()].0(&String::from_utf8_lossy(input));
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for (mode, (parse, samples)) in (0..).zip(PARSERS) {
        for text in *samples {
            assert!(parse(text), "{text} is not valid");
            all.push([&[mode], text.as_bytes()].concat());
        }
    }
    // Every setting, with its default.
    let of_topics = TOPIC_KEYS.iter().map(|key| (5, &key.setting));
    let of_groups = GROUP_KEYS.iter().map(|key| (6, &key.setting));
    for (mode, it) in Settings::ALL.iter().map(|it| (4, it)).chain(of_topics).chain(of_groups) {
        all.push([&[mode], format!("{}={}", it.name, it.default).as_bytes()].concat());
    }
    all
}
