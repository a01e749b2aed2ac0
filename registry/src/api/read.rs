//! The requests that list subjects and versions, and get schemas.

use alluvion_metadata::controller::schemas::{Stored, Version};
use alluvion_protocol::schema::{Bundle, Name, Wanted};
use alluvion_security::acl::Operation::Describe;
use serde_json::{Value, json};

use super::Request;
use crate::{
    Decoder,
    error::{Code::*, Result},
    view::View,
};

/// Of the schemas in one answer.
const MAX_LISTED_BYTES: usize = 32 << 20;

pub(super) fn shown(stored: &Stored) -> Value {
    let mut value =
        json!({ "guid": stored.guid, "schemaType": stored.kind, "schema": stored.text });
    if !stored.references.is_empty() {
        value["references"] = json!(stored.references);
    }
    stored
        .metadata
        .as_ref()
        .inspect(|it| value["metadata"] = serde_json::from_str(it).unwrap_or_default());
    value
}

/// The schema alone. As a string it is sent as it is, and not as JSON.
pub(super) fn bare(mut shown: Value) -> Value {
    shown["schema"].take()
}

fn find(view: &View, name: Name) -> Result<(i32, &Stored)> {
    let found = view.decoder.id_of(name).and_then(|id| Some((id, &**view.schemas().schema(id)?)));
    let (id, stored) = found.ok_or_else(|| NoSchema.because(format!("there is no {name}")))?;
    Denied.unless(view.may_read(id), || {
        format!("{name} needs an ACL that allows describe on a topic that has it")
    })?;
    Ok((id, stored))
}

pub(crate) fn bundle(view: &View, wanted: &Wanted) -> Result<(i32, Bundle)> {
    let name = match wanted {
        Wanted::Named { topic, name } => {
            let suits = view.cluster.topic(topic).is_none_or(|it| {
                let decoder = Decoder::new(view.schemas().clone(), Default::default());
                decoder.of_topic(&view.cluster, it.descriptor.id).id_of(*name).is_some()
            });
            NoSchema.unless(suits, || format!("there is no {name}"))?;
            *name
        }
        Wanted::Subject(subject) => {
            view.demand(Describe, Some(subject))?;
            Name::Id(view.reveal(view.version(subject, "latest", false)?.1.id))
        }
    };
    let (id, it) = find(view, name)?;
    Ok((
        id,
        view.decoder
            .bundle(it.kind, &it.text, &it.references)
            .map_err(|error| BadSchema.because(error))?,
    ))
}

impl Request<'_> {
    pub(super) fn schema(&self, name: Name) -> Result<Value> {
        let (id, stored) = find(self.view, name)?;
        let mut value = shown(stored);
        if self.text("format") == "serialized" {
            let parsed =
                self.view.decoder.parsed(Name::Id(id)).map_err(|error| BadSchema.because(error))?;
            parsed.serialized().into_iter().for_each(|it| value["schema"] = it.into());
        }
        if self.is_set("fetchMaxId") {
            value["maxId"] = self.view.schemas().last_id().into();
        }
        Ok(value)
    }

    pub(super) fn full(&self, subject: &str, (number, version): (i32, Version)) -> Result<Value> {
        let mut value = self.schema(Name::Id(version.id))?;
        (value["subject"], value["version"]) = (subject.into(), number.into());
        (value["id"], value["deleted"]) =
            (self.view.reveal(version.id).into(), version.is_deleted.into());
        Ok(value)
    }

    fn is_wanted(&self, is_deleted: bool) -> bool {
        if self.is_set("deletedOnly") { is_deleted } else { !is_deleted || self.is_set("deleted") }
    }

    fn visible_subjects(&self) -> impl Iterator<Item = &str> {
        let prefix = self.text("subjectPrefix");
        let prefix = prefix.strip_prefix(":*:").or(prefix.strip_prefix(":.:")).unwrap_or(prefix);
        self.view.schemas().subjects(prefix).filter(|it| self.view.sees(it))
    }

    pub(super) fn subjects(&self) -> Result<Value> {
        self.list(
            self.visible_subjects()
                .filter(|it| self.is_wanted(self.view.schemas().latest(it).is_none())),
        )
    }

    pub(super) fn schemas(&self) -> Result<Value> {
        let schemas = self.view.schemas();
        let all = self.visible_subjects().flat_map(|subject| {
            let versions =
                || schemas.versions(subject).filter(|(_, it)| self.is_wanted(it.is_deleted));
            let first =
                versions().next_back().filter(|_| self.is_set("latestOnly")).map_or(0, |it| it.0);
            versions().filter(move |it| it.0 >= first).map(move |it| (subject, it))
        });
        let mut bytes = 0;
        let each = self.page(all)?.map(|(subject, version)| {
            bytes += 1000 + schemas.schema(version.1.id).map_or(0, |it| it.text.len());
            TooLarge.unless(bytes <= MAX_LISTED_BYTES, || {
                "that is too many schemas at once; use offset and limit".to_owned()
            })?;
            self.full(subject, version)
        });
        each.collect()
    }

    fn uses(&self, name: Name) -> Result<impl Iterator<Item = (&str, i32)>> {
        let schemas = self.view.schemas();
        Ok(schemas.uses(find(self.view, name)?.0, None).filter(move |(subject, number)| {
            self.view.sees(subject)
                && schemas.version(subject, *number).is_some_and(|it| self.is_wanted(it.is_deleted))
        }))
    }

    pub(super) fn subjects_of(&self, name: Name) -> Result<Value> {
        self.list(
            std::collections::BTreeSet::from_iter(self.uses(name)?.map(|it| it.0)).into_iter(),
        )
    }

    pub(super) fn versions_of(&self, name: Name) -> Result<Value> {
        self.list(
            self.uses(name)?
                .map(|(subject, version)| json!({ "subject": subject, "version": version })),
        )
    }

    pub(super) fn ids_of(&self, name: Name) -> Result<Value> {
        let ids = self.view.schemas().named(find(self.view, name)?.1.guid);
        self.list(ids.map(|id| json!({ "context": ".", "id": self.view.reveal(id) })))
    }

    pub(super) fn versions(&self, subject: &str) -> Result<Value> {
        self.view.demand(Describe, Some(subject))?;
        let versions = self.view.versions(subject, self.is_wanted(true))?;
        self.list(versions.filter(|(_, it)| self.is_wanted(it.is_deleted)).map(|it| it.0))
    }

    pub(super) fn version(&self, subject: &str, number: &str) -> Result<Value> {
        let found = self.view.version(subject, number, self.is_set("deleted"));
        let mut referrers =
            found.iter().flat_map(|(number, _)| self.view.schemas().referrers(subject, *number));
        if self.view.sees(subject) || !referrers.any(|id| self.view.may_read(id)) {
            self.view.demand(Describe, Some(subject))?;
        }
        drop(referrers);
        self.full(subject, found?)
    }

    pub(super) fn referrers(&self, subject: &str, number: &str) -> Result<Value> {
        self.view.demand(Describe, Some(subject))?;
        let (schemas, (number, _)) =
            (self.view.schemas(), self.view.version(subject, number, true)?);
        let live = schemas
            .referrers(subject, number)
            .filter(|id| schemas.live_uses(*id, None).next().is_some());
        self.list(live.map(|id| self.view.reveal(id)))
    }
}
