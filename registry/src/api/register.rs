//! The requests that bring a schema: to find it, to check it, or to register it.

use std::sync::Arc;

use alluvion_metadata::controller::{
    Named,
    schemas::{Key, Stored, Value as Entry, Version},
};
use alluvion_protocol::{
    envelope,
    mirror::Definition,
    schema::{Kind, Name, Reference},
};
use alluvion_schema::{MAX_TEXT_BYTES, Schema};
use alluvion_security::acl::Operation::{Describe, Write};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Request, read::shown};
use crate::{
    error::{Code::*, Result},
    view::View,
};

const MAX_REFERENCE_BYTES: usize = 1024;

/// A schema as clients send it, and as another registry shows it.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Given {
    schema: Option<String>,
    schema_type: Option<String>,
    pub references: Option<Vec<Reference>>,
    metadata: Option<Value>,
    rule_set: Option<Value>,
    id: Option<i32>,
    version: Option<i32>,
    guid: Option<String>,
}

pub(crate) struct Candidate {
    stored: Stored,
    parsed: Schema,
    id: Option<i32>,
    version: Option<i32>,
}

/// Whether it has nothing but nulls and empty collections, as some clients send for what is not set.
pub(super) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.values().all(is_blank),
        Value::Array(items) => items.is_empty(),
        value => value.is_null(),
    }
}

/// An MD5 of the text, the references and the metadata.
fn guid_of(text: &str, references: &[Reference], metadata: Option<&str>) -> Uuid {
    use md5::Digest;
    let sum = references.iter().fold(md5::Md5::new_with_prefix(text), |sum, it| {
        sum.chain_update(&it.name).chain_update(&it.subject).chain_update(it.version.to_be_bytes())
    });
    Uuid::from_bytes(sum.chain_update(metadata.unwrap_or_default()).finalize().into())
}

fn digest_of(
    kind: Kind,
    normalized: &str,
    references: &[Reference],
    metadata: Option<&str>,
) -> Uuid {
    let references = std::collections::BTreeSet::from_iter(references);
    let parts = envelope::encode(&(kind, normalized, references, metadata));
    let sum = ring::digest::digest(&ring::digest::SHA256, &parts);
    Uuid::from_bytes(std::array::from_fn(|at| sum.as_ref()[at]))
}

impl Given {
    /// Keeps its id from being given to another schema, whether or not this one comes.
    pub fn reserve_id(&self, view: &View) {
        if let Some(id) = self.id.filter(|it| *it > view.schemas().last_id()) {
            view.write(Key::LastId, Some(Entry::LastId(id)));
        }
    }

    pub fn is_placed(&self) -> bool {
        self.id > Some(0) && self.version > Some(0)
    }

    /// An import may refer to deleted versions, and brings its own GUID.
    pub fn parse(self, view: &View, normalizes: bool, is_import: bool) -> Result<Candidate> {
        BadRuleSet.unless(self.rule_set.as_ref().is_none_or(is_blank), || {
            "rule sets are not supported".to_owned()
        })?;
        let kind = self
            .schema_type
            .filter(|it| !it.is_empty())
            .map(|it| serde_json::from_value(it.to_uppercase().into()));
        let kind = kind
            .unwrap_or(Ok(Kind::Avro))
            .map_err(|_| BadSchema.because("schemaType is AVRO, PROTOBUF or JSON"))?;
        let (text, mut references) =
            (self.schema.unwrap_or_default(), self.references.unwrap_or_default());
        TooLarge.unless(text.len() <= MAX_TEXT_BYTES, || {
            "a schema may have 1 MiB at most".to_owned()
        })?;
        for Reference { name, subject, version } in &mut references {
            *subject = super::subject(subject)?.to_owned();
            BadSchema.unless(name.len() <= MAX_REFERENCE_BYTES, || {
                "a reference's name is too long".to_owned()
            })?;
            view.demand(Describe, Some(subject))?;
            let found = view.version(subject, &version.to_string(), is_import);
            *version = found
                .map_err(|error| BadSchema.because(format!("reference {name:?}: {}", error.1)))?
                .0;
        }
        let parsed =
            view.decoder.bundle(kind, &text, &references).and_then(|it| Schema::parse(&it));
        let parsed =
            parsed.map_err(|error| BadSchema.because(format!("Invalid schema: {error:#}")))?;
        normalizes.then(|| references.sort());
        let text = if normalizes { &parsed.normalized } else { &parsed.text }.clone();
        TooLarge.unless(text.len() <= MAX_TEXT_BYTES, || {
            "its normal form has more than 1 MiB".to_owned()
        })?;
        let metadata = self.metadata.filter(|it| !is_blank(it)).map(|it| it.to_string());
        if normalizes && !is_import {
            parsed
                .check_defaults()
                .map_err(|error| BadSchema.because(format!("Invalid schema: {error:#}")))?;
        }
        let digest = digest_of(kind, &parsed.normalized, &references, metadata.as_deref());
        // One text can be a schema in two formats.
        let is_free = |guid: &Uuid| {
            view.schemas()
                .named(*guid)
                .all(|id| view.schemas().schema(id).is_none_or(|it| it.digest == digest))
        };
        let guid = self.guid.filter(|_| is_import).and_then(|it| it.parse().ok());
        let guid = guid
            .or_else(|| Some(guid_of(&text, &references, metadata.as_deref())))
            .filter(is_free)
            .unwrap_or(digest);
        let (id, version) = (self.id.filter(|it| *it > 0), self.version.filter(|it| *it > 0));
        Ok(Candidate {
            stored: Stored { kind, text, references, metadata, guid, digest },
            parsed,
            id,
            version,
        })
    }
}

impl Candidate {
    fn ids<'a>(&'a self, view: &'a View) -> impl Iterator<Item = i32> {
        let is_same =
            |id: &i32| view.schemas().schema(*id).is_some_and(|it| it.digest == self.stored.digest);
        view.schemas()
            .named(self.stored.digest)
            .filter(is_same)
            .filter(|id| self.id.is_none_or(|it| it == *id))
    }

    pub fn is(&self, view: &View, name: Name) -> bool {
        let stored = view.decoder.id_of(name).and_then(|id| view.schemas().schema(id));
        stored.is_some_and(|it| it.digest == self.stored.digest)
    }

    /// The subject's last version that has this schema.
    fn find(&self, view: &View, subject: &str, with_deleted: bool) -> Option<(i32, Version)> {
        let uses = self.ids(view).flat_map(|id| view.schemas().uses(id, Some(subject)));
        let versions =
            uses.filter_map(|(_, number)| Some((number, view.schemas().version(subject, number)?)));
        let wanted = versions.filter(|(number, it)| {
            (with_deleted || !it.is_deleted) && self.version.is_none_or(|it| it == *number)
        });
        wanted.max_by_key(|(number, it)| (!it.is_deleted, *number))
    }

    /// Why the subject's level does not allow it after `only`, or else after the versions that the level names.
    fn faults(
        &self,
        view: &View,
        subject: &str,
        only: Option<(i32, Version)>,
    ) -> Result<Vec<String>> {
        let level = view.config(Some(subject)).compatibility.unwrap_or_default();
        let live = view
            .schemas()
            .versions(subject)
            .rev()
            .filter(|(_, it)| !it.is_deleted && only.is_none());
        let count = if level == "NONE" {
            0
        } else if level.ends_with("TRANSITIVE") {
            usize::MAX
        } else {
            1
        };
        for (number, version) in only.into_iter().chain(live).take(count) {
            let old = view
                .decoder
                .parsed(Name::Id(version.id))
                .map_err(|error| BadSchema.because(error))?;
            let mut faults = Vec::new();
            if !level.starts_with("FORWARD") {
                faults.extend(
                    self.parsed
                        .faults_reading(&old)
                        .iter()
                        .map(|it| format!("the new schema cannot read version {number}: {it}")),
                );
            }
            if !level.starts_with("BACKWARD") {
                faults.extend(
                    old.faults_reading(&self.parsed)
                        .iter()
                        .map(|it| format!("version {number} cannot read the new schema: {it}")),
                );
            }
            if !faults.is_empty() {
                return Ok(faults);
            }
        }
        Ok(Vec::new())
    }

    /// Makes it a version of the subject, with the id and the number that it asks for, if any.
    pub fn place(self, view: &View, subject: &str, is_deleted: bool) -> Result<Value> {
        let schemas = view.schemas();
        let last = schemas.versions(subject).next_back().map_or(0, |it| it.0);
        let number = self.version.or(last.checked_add(1));
        let id = self.ids(view).next().or(self.id).or(schemas.last_id().checked_add(1));
        let (id, number) = id
            .zip(number)
            .ok_or_else(|| NotPermitted.because("there are no more ids or versions"))?;
        let known = schemas.schema(id);
        NotPermitted.unless(known.is_none_or(|it| it.digest == self.stored.digest), || {
            format!("id {id} has another schema here")
        })?;
        let is_free = schemas.version(subject, number).is_none_or(|it| it.id == id);
        NotPermitted
            .unless(is_free, || format!("version {number} of {subject} has another id here"))?;
        let mut answer = shown(known.map_or(&self.stored, |it| it));
        (answer["id"], answer["version"]) = (id.into(), number.into());
        if known.is_none() {
            view.write(Key::LastId, Some(Entry::LastId(schemas.last_id().max(id))));
            view.write(Key::Schema(id), Some(Entry::Schema(Arc::new(self.stored))));
        }
        if schemas.version(subject, number) != Some(Version { id, is_deleted }) {
            view.write(
                Key::Version(subject.to_owned(), number),
                Some(Entry::Version(Version { id, is_deleted })),
            );
        }
        Ok(answer)
    }
}

/// The mirror that brings another registry's ids here, if any.
fn follower(view: &View) -> Option<&String> {
    let follows = |it: Definition| it.registry.is_some() && !it.is_promoted;
    let mut mirrors = view.cluster.all_named(Named::Mirror).map(|it| it.0);
    mirrors.find(|name| view.cluster.mirror(name).is_some_and(|it| follows(it.0)))
}

impl Request<'_> {
    fn candidate(&self, subject: &str) -> Result<Candidate> {
        self.view.demand(Describe, Some(subject))?;
        let config = self.view.config(Some(subject));
        let normalizes = self.is_set("normalize") || config.normalizes == Some(true);
        self.body::<Given>()?.parse(self.view, normalizes, config.mode.as_deref() == Some("IMPORT"))
    }

    pub(super) fn look_up(&self, subject: &str) -> Result<Value> {
        self.view.demand(Describe, Some(subject))?;
        let with_deleted = self.is_set("deleted");
        self.view.versions(subject, with_deleted).map(drop)?;
        let found = self.candidate(subject)?.find(self.view, subject, with_deleted);
        self.full(subject, found.ok_or_else(|| NoSchema.because("Schema not found"))?)
    }

    pub(super) fn check(&self, subject: &str, number: Option<&str>) -> Result<Value> {
        let candidate = self.candidate(subject)?;
        let only = match number {
            Some("latest" | "-1") | None => number.and(self.view.schemas().latest(subject)),
            Some(number) => Some(self.view.version(subject, number, false)?),
        };
        let faults = candidate.faults(self.view, subject, only)?;
        Ok(match self.is_set("verbose") {
            true => json!({ "is_compatible": faults.is_empty(), "messages": faults }),
            false => json!({ "is_compatible": faults.is_empty() }),
        })
    }

    pub(super) fn register(&self, subject: &str) -> Result<Value> {
        let (view, candidate) = (self.view, self.candidate(subject)?);
        if let Some(found) = candidate.find(view, subject, false) {
            return self.full(subject, found);
        }
        view.demand(Write, Some(subject))?;
        view.check_writable(Some(subject))?;
        if let Some(mirror) = follower(view) {
            return Err(NotPermitted.because(format!(
                "mirror {mirror:?} follows another registry; register it there until the promotion"
            )));
        }
        if view.config(Some(subject)).mode.as_deref() == Some("IMPORT") {
            NotPermitted.unless(candidate.id.is_some(), || {
                format!("{subject} is in import mode, where a schema brings its id")
            })?;
            return candidate.place(view, subject, false);
        }
        NotPermitted.unless(candidate.id.is_none(), || {
            format!("{subject} is not in import mode, so a schema cannot bring its id")
        })?;
        let last = view.schemas().versions(subject).next_back().map_or(0, |it| it.0);
        BadSchema.unless(candidate.version.is_none_or(|it| it - 1 == last), || {
            format!("the subject's last version is {last}")
        })?;
        let faults = candidate.faults(view, subject, None)?;
        Incompatible.unless(faults.is_empty(), || {
            format!(
                "the schema is incompatible with an earlier one of {subject}: {}",
                faults.join("; ")
            )
        })?;
        candidate.place(view, subject, false)
    }
}
