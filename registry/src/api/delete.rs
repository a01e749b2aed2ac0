//! Deleting. A soft deletion hides a version and keeps its schema; a permanent one may follow it.

use std::collections::BTreeSet;

use alluvion_metadata::controller::schemas::{Key, Value as Entry, Version};
use alluvion_security::acl::Operation::Delete;
use serde_json::{Value, json};

use super::Request;
use crate::error::{Code::*, Result};

impl Request<'_> {
    pub(super) fn delete_subject(&self, subject: &str) -> Result<Value> {
        self.view.demand(Delete, Some(subject))?;
        let (is_permanent, is_live) =
            (self.is_set("permanent"), self.view.schemas().latest(subject).is_some());
        let versions = Vec::from_iter(
            self.view.versions(subject, true)?.filter(|(_, it)| it.is_deleted == is_permanent),
        );
        SubjectIsDeleted.unless(is_permanent || is_live, || {
            format!(
                "Subject '{subject}' was soft deleted. Set permanent=true to delete it for good."
            )
        })?;
        SubjectIsNotDeleted.unless(!is_permanent || !is_live, || {
            format!("Subject '{subject}' has to be soft deleted first.")
        })?;
        self.delete(subject, &versions)?;
        Ok(versions.iter().map(|it| it.0).collect())
    }

    pub(super) fn delete_version(&self, subject: &str, number: &str) -> Result<Value> {
        self.view.demand(Delete, Some(subject))?;
        let is_permanent = self.is_set("permanent");
        let (number, version) = self.view.version(
            subject,
            number,
            is_permanent || !["latest", "-1"].contains(&number),
        )?;
        VersionIsDeleted.unless(is_permanent || !version.is_deleted, || {
            format!("Version {number} was soft deleted. Set permanent=true to delete it for good.")
        })?;
        VersionIsNotDeleted.unless(!is_permanent || version.is_deleted, || {
            format!("Version {number} has to be soft deleted first.")
        })?;
        self.delete(subject, &[(number, version)]).map(|()| json!(number))
    }

    /// Those that have been deleted softly go for good.
    fn delete(&self, subject: &str, versions: &[(i32, Version)]) -> Result<()> {
        let (view, schemas, numbers) =
            (self.view, self.view.schemas(), BTreeSet::from_iter(versions.iter().map(|it| it.0)));
        view.check_writable(Some(subject))?;
        let stays = |(it, number): (&str, i32)| it != subject || !numbers.contains(&number);
        for &(number, Version { id, is_deleted }) in versions {
            let needs_it = |id: &i32| {
                if is_deleted {
                    schemas.uses(*id, None).any(stays)
                } else {
                    schemas.live_uses(*id, None).any(stays)
                }
            };
            if let Some(referrer) = schemas.referrers(subject, number).find(needs_it) {
                return Err(IsReferenced.because(format!(
                    "schema {referrer} refers to version {number} of {subject}"
                )));
            }
            let hidden = (!is_deleted).then_some(Entry::Version(Version { id, is_deleted: true }));
            view.write(Key::Version(subject.to_owned(), number), hidden);
            if is_deleted && !schemas.uses(id, None).any(stays) {
                view.write(Key::Schema(id), None);
            }
        }
        // A subject's settings go with its last version.
        if schemas.versions(subject).all(|(number, it)| it.is_deleted || numbers.contains(&number))
        {
            view.write(Key::Config(Some(subject.to_owned())), None);
        }
        Ok(())
    }
}
