//! The registry's subjects and their versions, under the registry's own ACLs.

use alluvion_metadata::controller::schemas::Schemas;
use alluvion_registry::{config_in_force, may_read, resource};
use alluvion_security::acl::Operation::Describe;
use serde_json::{Value, json};

use super::{Answer, Visitor, asked::Asked, command, missing, respond};

/// Of a subject's versions, the newest ones that a page offers. A link may name any other.
const OFFERED_VERSIONS: usize = 200;

fn live_versions<'a>(
    schemas: &'a Schemas,
    subject: &'a str,
) -> impl DoubleEndedIterator<Item = i32> {
    schemas.versions(subject).filter(|(_, it)| !it.is_deleted).map(|(number, _)| number)
}

fn summary(schemas: &Schemas, subject: &str) -> Option<Value> {
    let ((number, latest), config) =
        (schemas.latest(subject)?, config_in_force(schemas, Some(subject)));
    Some(json!({
        "subject": subject,
        "format": schemas.schema(latest.id)?.kind,
        "latest": number,
        "id": latest.id,
        "compatibility": config.compatibility,
        "mode": config.mode,
    }))
}

fn version(schemas: &Schemas, subject: &str, number: i32) -> Option<Value> {
    let id = schemas.version(subject, number).filter(|it| !it.is_deleted)?.id;
    let stored = schemas.schema(id)?;
    Some(json!({
        "version": number,
        "id": id,
        "format": stored.kind,
        "text": stored.text,
        "references": stored.references,
    }))
}

impl Visitor {
    fn sees_subject(&self, subject: &str) -> bool {
        let (kind, name) = resource(Some(subject));
        self.may(Describe, kind, name)
    }

    pub(super) fn sees_schema(&self, id: i32) -> bool {
        self.may_do_all()
            || may_read(&self.backend.controller.image().schemas, id, |it| self.sees_subject(it))
    }
}

pub async fn list(visitor: Visitor, asked: Asked) -> Answer {
    let (schemas, passes) = (&visitor.backend.controller.image().schemas, asked.filter());
    let shown = schemas.subjects("").filter(|subject| {
        passes(subject) && visitor.sees_subject(subject) && schemas.latest(subject).is_some()
    });
    let page = asked.page("from", shown)?;
    respond(json!(page.with(page.rows.iter().filter_map(|subject| summary(schemas, subject)))))
}

/// A `version`, by default the latest, and the one that it is compared `against`, by default the one before.
pub async fn one(visitor: Visitor, asked: Asked) -> Answer {
    let (subject, schemas) = (asked.name(), &visitor.backend.controller.image().schemas);
    let (kind, name) = resource(Some(subject));
    visitor.demand(Describe, kind, name)?;
    let (latest, _) = schemas.latest(subject).ok_or_else(|| missing("subject"))?;
    let number = asked.number("version")?.unwrap_or(latest);
    let before = live_versions(schemas, subject).rfind(|it| *it < number);
    let find = |number| version(schemas, subject, number).ok_or_else(|| missing("version"));
    respond(json!({
        "subject": summary(schemas, subject),
        "versions": Vec::from_iter(live_versions(schemas, subject).rev().take(OFFERED_VERSIONS)),
        "shown": find(number)?,
        "against": asked.number("against")?.or(before).map(find).transpose()?,
        "command": command::about(&format!("schema get --version {number}"), subject),
    }))
}
