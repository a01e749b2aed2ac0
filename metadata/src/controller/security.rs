//! Users, ACLs and quotas. The proposer has checked them.

use std::collections::BTreeMap;

use alluvion_security::{
    acl::{Acl, Acls},
    quota::{Entity, Quotas, Traffic},
    scram::{Credential, Hash},
};
use serde::{Deserialize, Serialize};

use super::Refusal;

/// Of users, of ACLs, and of entities with quotas: every broker holds them all in memory.
pub const MAX_SECURITY_ENTRIES: usize = 100_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum SecurityChange {
    /// Does nothing if the cluster has ever had a first superuser.
    Bootstrap(String, Vec<Credential>),
    SetCredentials(Vec<(String, Hash, Option<Credential>)>),
    CreateAcls(Vec<Acl>),
    DeleteAcls(Vec<Acl>),
    SetQuotas(Vec<(Entity, Traffic, Option<u64>)>),
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Security {
    pub users: BTreeMap<String, BTreeMap<Hash, Credential>>,
    pub is_bootstrapped: bool,
    /// The first superuser, until that user is deleted.
    pub superuser: Option<String>,
    pub acls: Acls,
    pub quotas: Quotas,
}

fn check_room(has: usize, more: usize) -> Result<(), Refusal> {
    (has + more <= MAX_SECURITY_ENTRIES).then_some(()).ok_or(Refusal::TooManySecurityEntries)
}

impl Security {
    pub(super) fn change(&mut self, change: SecurityChange) -> Result<(), Refusal> {
        match change {
            SecurityChange::Bootstrap(..) if self.is_bootstrapped => {}
            SecurityChange::Bootstrap(user, credentials) => {
                let credentials = credentials.into_iter().map(|it| (it.hash, it));
                self.users.insert(user.clone(), credentials.collect());
                (self.is_bootstrapped, self.superuser) = (true, Some(user));
            }
            SecurityChange::SetCredentials(changes) => {
                let new = changes.iter().filter(|(user, ..)| !self.users.contains_key(user));
                check_room(self.users.len(), new.count())?;
                for (user, hash, credential) in changes {
                    let credentials = self.users.entry(user).or_default();
                    credentials.remove(&hash);
                    credentials.extend(credential.map(|credential| (hash, credential)));
                }
                self.users.retain(|_, credentials| !credentials.is_empty());
                self.superuser.take_if(|user| !self.users.contains_key(user));
            }
            SecurityChange::CreateAcls(acls) => {
                check_room(self.acls.count(), acls.len())?;
                acls.into_iter().for_each(|acl| self.acls.insert(acl));
            }
            SecurityChange::DeleteAcls(acls) => acls.iter().for_each(|acl| self.acls.remove(acl)),
            SecurityChange::SetQuotas(changes) => {
                let is_new = |entity| !self.quotas.0.contains_key(entity);
                let new =
                    changes.iter().filter(|(entity, _, rate)| rate.is_some() && is_new(entity));
                check_room(self.quotas.0.len(), new.count())?;
                for (entity, traffic, rate) in changes {
                    self.quotas.set(entity, traffic, rate);
                }
            }
        }
        Ok(())
    }
}
