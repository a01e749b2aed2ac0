//! One revision of the registry as one caller may see it, and the changes that a request makes to it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    sync::Arc,
};

use alluvion_cluster::{Access, Image};
use alluvion_metadata::controller::schemas::{Config, Edit, Key, Schemas, Value, Version};
use alluvion_security::acl::{CLUSTER, Caller, Kind, Operation};

use crate::{
    Decoder, Visitor,
    error::{Code::*, Result},
};

pub(crate) struct View {
    pub decoder: Decoder,
    pub cluster: Arc<Image>,
    pub access: Arc<Access>,
    /// `None` has every right.
    pub visitor: Option<Visitor>,
    pub edits: RefCell<Vec<Edit>>,
    /// The answer has to wait until a checkpoint has this entry.
    pub needs: Cell<u64>,
}

/// What a subject's ACLs are those of. `None` stands for the whole registry.
pub fn resource(subject: Option<&str>) -> (Kind, &str) {
    match subject {
        Some(it) => {
            (Kind::Topic, it.strip_suffix("-value").or(it.strip_suffix("-key")).unwrap_or(it))
        }
        None => (Kind::Cluster, CLUSTER),
    }
}

/// A subject's settings over the registry's, over the defaults.
pub fn config_in_force(schemas: &Schemas, subject: Option<&str>) -> Config {
    let (own, all) = (schemas.config(subject), schemas.config(None));
    let is_overridden = all.mode.as_deref() == Some("READONLY_OVERRIDE");
    Config {
        compatibility: own.compatibility.or(all.compatibility).or(Some("BACKWARD".to_owned())),
        normalizes: own.normalizes.or(all.normalizes),
        mode: own.mode.filter(|_| !is_overridden).or(all.mode).or(Some("READWRITE".to_owned())),
    }
}

/// Whoever `sees` a subject may read its schemas, and those that they refer to.
pub fn may_read(schemas: &Schemas, id: i32, sees: impl Fn(&str) -> bool) -> bool {
    let (mut ids, mut seen) = (vec![id], BTreeSet::from([id]));
    while let Some(id) = ids.pop() {
        for (subject, number) in schemas.uses(id, None) {
            if sees(subject) {
                return true;
            }
            ids.extend(schemas.referrers(subject, number).filter(|it| seen.insert(*it)));
        }
    }
    false
}

impl View {
    pub fn schemas(&self) -> &Schemas {
        &self.decoder.schemas
    }

    pub fn write(&self, key: Key, value: Option<Value>) {
        self.edits.borrow_mut().push((key, value));
    }

    /// Every id in an answer passes through here. A client may put it into a record, which must not outlive it.
    pub fn reveal(&self, id: i32) -> i32 {
        self.needs.set(self.needs.get().max(self.schemas().needs(id)));
        id
    }

    pub fn may(&self, operation: Operation, subject: Option<&str>) -> bool {
        let ((kind, name), Some(Visitor { user, host })) = (resource(subject), &self.visitor)
        else {
            return true;
        };
        self.access.judge(Caller { user, host: *host }, |security, caller| {
            security.acls.allow(caller, operation, kind, name)
        })
    }

    pub fn demand(&self, operation: Operation, subject: Option<&str>) -> Result<()> {
        let Some(Visitor { user, host }) =
            self.visitor.as_ref().filter(|_| !self.may(operation, subject))
        else {
            return Ok(());
        };
        let (kind, name) = resource(subject);
        let resource = format!("{kind} {name}");
        self.access.report_denial(user, host, "Registry", operation, &resource);
        Err(Denied.because(format!("{user} needs an ACL that allows {operation} on {resource}")))
    }

    pub fn sees(&self, subject: &str) -> bool {
        self.may(Operation::Describe, Some(subject))
    }

    pub fn may_read(&self, id: i32) -> bool {
        may_read(self.schemas(), id, |subject| self.sees(subject))
    }

    pub fn config(&self, subject: Option<&str>) -> Config {
        config_in_force(self.schemas(), subject)
    }

    pub fn check_writable(&self, subject: Option<&str>) -> Result<()> {
        let is_writable = self.config(subject).mode.is_none_or(|it| !it.starts_with("READONLY"));
        NotPermitted.unless(is_writable, || {
            format!("{} is in read-only mode", subject.unwrap_or("the registry"))
        })
    }

    /// In order. It fails if there are none.
    pub fn versions(
        &self,
        subject: &str,
        with_deleted: bool,
    ) -> Result<impl DoubleEndedIterator<Item = (i32, Version)>> {
        let versions = move || {
            self.schemas().versions(subject).filter(move |(_, it)| with_deleted || !it.is_deleted)
        };
        NoSubject.unless(versions().next_back().is_some(), || {
            format!("Subject '{subject}' not found.")
        })?;
        Ok(versions())
    }

    /// `number` is as a path has it.
    pub fn version(
        &self,
        subject: &str,
        number: &str,
        with_deleted: bool,
    ) -> Result<(i32, Version)> {
        let wanted =
            if number.eq_ignore_ascii_case("latest") { Some(-1) } else { number.parse().ok() };
        let wanted = wanted.filter(|it| *it == -1 || *it > 0);
        let wanted = wanted.ok_or_else(|| {
            BadVersion.because(format!("{number:?} is neither a positive version nor \"latest\""))
        })?;
        let found = match (self.versions(subject, with_deleted)?.next_back(), wanted) {
            (last, -1) => last,
            _ => self
                .schemas()
                .version(subject, wanted)
                .filter(|it| with_deleted || !it.is_deleted)
                .map(|it| (wanted, it)),
        };
        found.ok_or_else(|| NoVersion.because(format!("Version {wanted} not found.")))
    }
}
