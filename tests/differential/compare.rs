//! Finds where two replies differ, apart from what each broker draws or reads for itself: ids, its
//! port and its clock.

use std::{
    collections::BTreeMap,
    time::{SystemTime, UNIX_EPOCH},
};

use uuid::Uuid;

use super::tree::Tree;

/// Fields whose values a broker may draw at random.
const DRAWN: &[&str] = &[
    "topic_id",
    "member_id",
    "leader",
    "session_id",
    "cluster_id",
    "producer_id",
    "subscription_id",
];
/// The values of those fields that mean "none".
const NO_ID: &[&str] = &["00000000-0000-0000-0000-000000000000", "\"\"", "null", "0"];
/// What tells a list's elements apart: the first of these that an element has a value for.
const KEYS: &[&str] = &[
    "name",
    "topic",
    "topic_name",
    "topic_id",
    "partition_index",
    "partition_id",
    "partition",
    "index",
    "group_id",
    "member_id",
    "resource_name",
    "key",
    "user",
    "mechanism",
    "entity_type",
    "api_key",
    "transactional_id",
    "producer_id",
    "base_offset",
];
/// Lists whose order means something. Kafka fills the others from hash tables.
const ORDERED: &[&str] = &[".synonyms", ".batches"];
/// Lists in which one topic's partitions may be spread over several entries.
const BY_TOPIC: &[&str] = &["Produce.responses", "Fetch.responses", "ListOffsets.topics"];
/// Lists of plain values that are sets.
const SETS: &[&str] = &[".subscribed_topic_names", ".requested_metrics", "].partitions"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mismatch {
    pub path: String,
    pub kafka: String,
    pub ours: String,
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

pub struct Comparer {
    /// Kafka's id for each of ours. Two that first appear in the same place stand for each other.
    ids: BTreeMap<String, String>,
    pub ports: [u16; 2],
    pub began_ms: i64,
}

impl Comparer {
    pub fn new(ports: [u16; 2]) -> Self {
        Self { ids: BTreeMap::new(), ports, began_ms: now_ms() }
    }

    pub fn forget_ids(&mut self) {
        self.ids.clear();
    }

    /// Our id for one of Kafka's.
    pub fn our_id(&self, kafka: &str) -> Option<&str> {
        self.ids.iter().find(|(_, theirs)| *theirs == kafka).map(|(ours, _)| ours.as_str())
    }

    /// Puts our topic and member ids in the place of Kafka's, in an encoded request.
    pub fn translate(&self, request: &[u8]) -> Vec<u8> {
        let encode = |id: &str| match id.strip_prefix('"') {
            Some(text) => Some(text.trim_end_matches('"').as_bytes().to_vec()),
            None => Uuid::parse_str(id).ok().map(|id| id.as_bytes().to_vec()),
        };
        let mut request = request.to_vec();
        for (ours, kafka) in self.ids.iter().filter(|(ours, kafka)| ours != kafka) {
            let Some((ours, kafka)) = encode(ours).zip(encode(kafka)) else { continue };
            while let Some(at) = request.windows(kafka.len()).position(|bytes| bytes == kafka) {
                // In either encoding, the byte before a short string counts its length.
                request[at - 1] = (usize::from(request[at - 1]) + ours.len() - kafka.len()) as u8;
                request.splice(at..at + kafka.len(), ours.iter().copied());
            }
        }
        request
    }

    pub fn compare(&mut self, request: &str, kafka: &Tree, ours: &Tree) -> Vec<Mismatch> {
        let mut found = Vec::new();
        self.walk(request, kafka, ours, &mut found);
        found
    }

    fn walk(&mut self, path: &str, kafka: &Tree, ours: &Tree, found: &mut Vec<Mismatch>) {
        let end = kafka.fetched_end().min(ours.fetched_end());
        let split = end.map(|end| [kafka, ours].map(|tree| tree.with_aborted_split_at(end)));
        let (kafka, ours) = match split
            .as_ref()
            .map_or((kafka, ours), |[kafka, ours]| (kafka, ours))
        {
            (Tree::Leaf(kafka), Tree::Leaf(ours)) if self.agree(path, kafka, ours) => return,
            (Tree::Fields(kafka), Tree::Fields(ours)) => {
                let named = |fields: &'_ [(String, Tree)]| -> Vec<String> {
                    fields.iter().map(|(name, _)| format!(".{name}")).collect()
                };
                let kafka = named(kafka).into_iter().zip(kafka.iter().map(|field| &field.1));
                let ours = named(ours).into_iter().zip(ours.iter().map(|field| &field.1));
                return self.walk_parts(path, kafka.collect(), ours.collect(), found);
            }
            (Tree::List(kafka), Tree::List(ours))
                if path.ends_with(".batches") && (1..kafka.len()).contains(&ours.len()) =>
            {
                self.walk(
                    path,
                    &Tree::List(kafka[..ours.len()].to_vec()),
                    &Tree::List(ours.clone()),
                    found,
                );
                ("more".to_owned(), "fewer".to_owned())
            }
            (Tree::List(kafka), Tree::List(ours)) => {
                let (kafka, ours) = (&merged(path, kafka), &merged(path, ours));
                let (kafka, ours) = (self.keyed(path, kafka, false), self.keyed(path, ours, true));
                let shared = |one: &[(String, &Tree)], other: &[(String, &Tree)]| {
                    let keys = one.iter().map(|(key, _)| key.as_str());
                    keys.filter(|key| other.iter().any(|part| part.0 == *key)).collect::<String>()
                };
                let orders = (shared(&kafka, &ours), shared(&ours, &kafka));
                self.walk_parts(path, kafka, ours, found);
                if orders.0 == orders.1 || !ORDERED.iter().any(|list| path.ends_with(list)) {
                    return;
                }
                orders
            }
            _ => (kafka.brief(), ours.brief()),
        };
        found.push(Mismatch { path: path.to_owned(), kafka, ours });
    }

    fn walk_parts(
        &mut self,
        path: &str,
        kafka: Vec<(String, &Tree)>,
        mut ours: Vec<(String, &Tree)>,
        found: &mut Vec<Mismatch>,
    ) {
        let absent = Tree::leaf("absent");
        for (key, kafka) in kafka {
            let at = ours.iter().position(|part| part.0 == key);
            let ours = at.map_or(&absent, |at| ours.remove(at).1);
            self.walk(&format!("{path}{key}"), kafka, ours, found);
        }
        for (key, ours) in ours {
            self.walk(&format!("{path}{key}"), &absent, ours, found);
        }
    }

    fn keyed<'a>(&self, path: &str, items: &'a [Tree], is_ours: bool) -> Vec<(String, &'a Tree)> {
        let is_set = SETS.iter().any(|list| path.ends_with(list));
        let key = |item: &'a Tree| match item {
            Tree::Leaf(value) => is_set.then(|| value.clone()),
            _ => {
                let mut values = KEYS.iter().filter_map(|key| Some((key, item.field(key)?)));
                let (key, value) =
                    values.find(|(_, value)| *value == "0" || !NO_ID.contains(value))?;
                let mapped = self.ids.get(value).filter(|_| is_ours && DRAWN.contains(key));
                let kind = item.field("resource_type").map(|kind| format!("{kind}:"));
                Some(kind.unwrap_or_default() + mapped.map_or(value, |id| id).trim_matches('"'))
            }
        };
        let mut unkeyed = 0..;
        let label = |item| key(item).unwrap_or_else(|| format!("#{}", unkeyed.next().unwrap()));
        items.iter().map(label).map(|key| format!("[{key}]")).zip(items).collect()
    }

    fn agree(&mut self, path: &str, kafka: &str, ours: &str) -> bool {
        let field = path.rsplit('.').next().unwrap();
        let is_now = |value: &str| {
            value.parse().is_ok_and(|time: i64| (self.began_ms..=now_ms()).contains(&time))
        };
        let is_id = |value| !NO_ID.contains(&value) && value != "-1";
        if DRAWN.contains(&field) && is_id(kafka) && is_id(ours) {
            if self.our_id(kafka).is_none() {
                self.ids.entry(ours.to_owned()).or_insert_with(|| kafka.to_owned());
            }
            return self.ids.get(ours).is_some_and(|id| id == kafka);
        }
        kafka == ours
            || (field == "port" && self.ports.map(|port| port.to_string()) == [kafka, ours])
            || (field.contains("time") && is_now(kafka) && is_now(ours))
    }
}

/// Joins the entries of a topic that a reply lists more than once.
fn merged(path: &str, items: &[Tree]) -> Vec<Tree> {
    fn name(topic: &Tree) -> [Option<&str>; 3] {
        ["name", "topic", "topic_id"].map(|field| topic.field(field))
    }
    let mut topics: Vec<Tree> = Vec::new();
    for mut item in items.iter().cloned() {
        match topics.iter_mut().find(|topic| BY_TOPIC.contains(&path) && name(topic) == name(&item))
        {
            Some(topic) => topic.first_list().append(item.first_list()),
            None => topics.push(item),
        }
    }
    topics
}

#[test]
fn every_kind_of_difference_is_found() {
    let topics = |names: [&str; 2], id, code| {
        Tree::of(&message!(MetadataResponse { topics: [
            { name: names[0], topic_id: Uuid::from_u128(id), error_code: code },
            { name: names[1] },
        ] }))
    };
    let (mut comparer, kafka) = (Comparer::new([1, 2]), topics(["a", "b\"]"], 1, 0));
    let mut paths = |ours| -> Vec<_> {
        comparer.compare("", &kafka, &ours).into_iter().map(|found| found.path).collect()
    };
    assert_eq!(paths(topics(["a", "b\"]"], 2, 0)), [""; 0]);
    assert_eq!(paths(topics(["a", "b\"]"], 3, 0)), [".topics[a].topic_id"]);
    assert_eq!(paths(topics(["a", "b\"]"], 2, 3)), [".topics[a].error_code"]);
    assert_eq!(paths(topics(["a", "c"], 2, 0)), [".topics[b\\\"]]", ".topics[c]"]);
    assert_eq!(paths(Tree::leaf("closed")), [""]);
}
