//! From a schema's name to the parsed schema.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use alluvion_cluster::Image;
use alluvion_metadata::controller::schemas::{Schemas, Stored};
use alluvion_protocol::{
    TopicId,
    schema::{Bundle, Framed, Kind, Name, Reference},
};
use alluvion_schema::Schema;
use anyhow::{Context, ensure};
use lru::LruCache;
use parking_lot::Mutex;

use crate::resource;

/// Of the schemas that one uses, directly or not.
const MAX_DEPENDENCIES: usize = 100;
const MAX_DEPENDENCY_BYTES: usize = 4 << 20;
/// Of the text of the schemas that are kept parsed, with 2 KiB more for each. Parsed, they take about ten times that.
const CACHE_BYTES: usize = 4 << 20;

struct Parsed {
    /// An import may give a deleted schema's id to another.
    of: Arc<Stored>,
    schema: Arc<Schema>,
    bytes: usize,
}

pub(crate) struct Cache(LruCache<i32, Parsed>, usize);

impl Default for Cache {
    fn default() -> Self {
        Self(LruCache::unbounded(), 0)
    }
}

/// It has the schemas of one moment.
#[derive(Default)]
pub struct Decoder {
    pub(crate) schemas: Schemas,
    cache: Arc<Mutex<Cache>>,
    /// The topic whose records it is for, if their ids may be those of another registry.
    foreign: Option<String>,
    /// The ids that are known to be the same there.
    pub(crate) trusted: BTreeSet<i32>,
    /// Most records have the schema of the one before.
    last: RefCell<Option<(Name, Arc<Schema>)>>,
}

impl Decoder {
    pub(crate) fn new(schemas: Schemas, cache: Arc<Mutex<Cache>>) -> Self {
        Self { schemas, cache, foreign: None, trusted: BTreeSet::new(), last: RefCell::default() }
    }

    /// From now on, an id that only other topics have here is taken to be the same number by chance.
    pub fn doubt(&mut self, topic: &str) {
        self.foreign = Some(topic.to_owned());
    }

    /// A mirrored topic's ids are its source's. They are in doubt unless the mirror brings all of those over.
    pub(crate) fn of_topic(mut self, cluster: &Image, topic: TopicId) -> Self {
        let is_followed = |name| {
            cluster.mirror(name).is_some_and(|(it, _)| it.registry.is_some() && !it.lacks_schemas)
        };
        if cluster.mirrored(topic).is_some_and(|it| !is_followed(it.mirror)) {
            self.doubt(&cluster.topics[&topic].descriptor.name);
        }
        self
    }

    fn suits(&self, id: i32) -> bool {
        self.foreign.as_deref().filter(|_| !self.trusted.contains(&id)).is_none_or(|topic| {
            let mut subjects = self.schemas.uses(id, None).map(|it| it.0);
            subjects.any(|subject| [topic, subject].contains(&resource(Some(subject)).1))
        })
    }

    pub fn id_of(&self, name: Name) -> Option<i32> {
        self.any_id_of(name).filter(|id| name != Name::Id(*id) || self.suits(*id))
    }

    pub(crate) fn any_id_of(&self, name: Name) -> Option<i32> {
        match name {
            Name::Id(id) => self.schemas.schema(id).map(|_| id),
            Name::Guid(guid) => self.schemas.named(guid).next(),
        }
    }

    pub(crate) fn bundle(
        &self,
        kind: Kind,
        text: &str,
        references: &[Reference],
    ) -> anyhow::Result<Bundle> {
        let mut bundle = Bundle { kind, text: text.to_owned(), dependencies: Vec::new() };
        self.add_dependencies(&mut bundle, references, &mut BTreeMap::new())?;
        Ok(bundle)
    }

    /// `sizes` has those that have been met. Of two versions under one name, the first counts.
    fn add_dependencies(
        &self,
        bundle: &mut Bundle,
        references: &[Reference],
        sizes: &mut BTreeMap<String, usize>,
    ) -> anyhow::Result<()> {
        for Reference { name, subject, version } in references {
            let stored =
                self.schemas.version(subject, *version).and_then(|it| self.schemas.schema(it.id));
            let stored = stored.filter(|it| it.kind == bundle.kind);
            let stored = stored
                .with_context(|| format!("{subject:?} has no version {version} in this format"))?;
            if sizes.insert(name.clone(), stored.text.len()).is_none() {
                ensure!(
                    sizes.len() <= MAX_DEPENDENCIES
                        && sizes.values().sum::<usize>() <= MAX_DEPENDENCY_BYTES,
                    "a schema may use {MAX_DEPENDENCIES} others, of 4 MiB in all"
                );
                self.add_dependencies(bundle, &stored.references, sizes)?;
                // Avro goes by the names within a schema, and not by the reference's.
                if bundle.kind != Kind::Avro
                    || bundle.dependencies.iter().all(|it| it.1 != stored.text)
                {
                    bundle.dependencies.push((name.clone(), stored.text.clone()));
                }
            }
        }
        Ok(())
    }

    /// The schema of a subject's latest version.
    pub fn latest(&self, subject: &str) -> Option<Name> {
        let (_, version) = self.schemas.latest(subject)?;
        // A GUID holds in any topic.
        let guid = self.schemas.schema(version.id).filter(|_| !self.suits(version.id));
        Some(guid.map_or(Name::Id(version.id), |it| Name::Guid(it.guid)))
    }

    /// It blocks.
    pub fn parsed(&self, name: Name) -> anyhow::Result<Arc<Schema>> {
        if let Some((_, schema)) = self.last.borrow().as_ref().filter(|(last, _)| *last == name) {
            return Ok(schema.clone());
        }
        let found = self.id_of(name).and_then(|id| Some((id, self.schemas.schema(id)?)));
        let (id, of) = found.with_context(|| match self.foreign {
            Some(_) => format!("no mirror has brought {name} in from the source's registry"),
            None => format!("the registry has no {name}"),
        })?;
        let cached = self
            .cache
            .lock()
            .0
            .get(&id)
            .filter(|it| Arc::ptr_eq(&it.of, of))
            .map(|it| it.schema.clone());
        let schema = cached.map_or_else(|| self.parse(id, of), Ok)?;
        self.last.replace(Some((name, schema.clone())));
        Ok(schema)
    }

    fn parse(&self, id: i32, of: &Arc<Stored>) -> anyhow::Result<Arc<Schema>> {
        let bundle = self.bundle(of.kind, &of.text, &of.references)?;
        let bytes = (2 << 10)
            + of.text.len()
            + bundle.dependencies.iter().map(|it| it.1.len()).sum::<usize>();
        let schema = Arc::new(Schema::parse(&bundle)?);
        let Cache(all, total) = &mut *self.cache.lock();
        *total += bytes;
        *total -= all
            .put(id, Parsed { of: of.clone(), schema: schema.clone(), bytes })
            .map_or(0, |it| it.bytes);
        while *total > CACHE_BYTES && all.len() > 1 {
            *total -= all.pop_lru().map_or(0, |(_, it)| it.bytes);
        }
        Ok(schema)
    }

    /// Gives a key or a value as one line of JSON. It blocks.
    pub fn decode(&self, framed: Framed<'_>) -> anyhow::Result<Vec<u8>> {
        self.parsed(framed.name)?.decode(framed)
    }
}
