//! The requests for logins, users, ACLs and quotas, and what they share.

mod alter_client_quotas;
mod alter_user_scram_credentials;
mod create_acls;
mod delete_acls;
mod describe_acls;
mod describe_client_quotas;
mod describe_user_scram_credentials;
pub(super) mod sasl_authenticate;
mod sasl_handshake;

use alluvion_metadata::controller::{Command, SecurityChange};
use alluvion_security::acl::{Acl, Pattern, WILDCARD};

use crate::api::prelude::*;

/// Of a user, a principal, a resource or a client id, and of a salt.
pub(crate) const MAX_NAME_BYTES: usize = 1024;
/// What one request may change, which is one entry of the controller's log.
const MAX_CHANGES: usize = 10_000;
/// Kafka's number for "any", in each field of a filter.
const ANY: i8 = 1;
/// The pattern of a filter for all ACLs that govern a name.
const MATCH: i8 = 2;

impl Context {
    /// Makes a change, logs each part of it, and waits until every live broker knows.
    pub(crate) async fn secure<T>(
        &self,
        parts: Vec<T>,
        change: fn(Vec<T>) -> SecurityChange,
        describe: fn(&T) -> String,
    ) -> Result<(), Failure> {
        if parts.len() > MAX_CHANGES {
            let message = format!("one request makes at most {MAX_CHANGES} changes");
            return Err(Failure::new(ResponseError::PolicyViolation, message));
        }
        if !parts.is_empty() {
            let lines: Vec<_> = parts.iter().map(describe).collect();
            self.broker.controller.change(&Command::Secure(change(parts))).await?;
            lines.iter().for_each(|line| self.audit(line));
            self.broker.spread_and_store().await;
        }
        Ok(())
    }

    /// An ACL that was stored but not enforced would give a false sense of safety.
    pub(crate) fn check_enforced(&self) -> Result<(), Failure> {
        let message = "ACLs are off, since no listener of this broker authenticates";
        let is_on = self.broker.access.authentication.enforces_acls.then_some(());
        is_on.ok_or_else(|| Failure::new(ResponseError::SecurityDisabled, message))
    }
}

/// The fields that DescribeAcls and DeleteAcls both have.
pub(crate) struct AclFilter<'a> {
    /// The kind, the pattern, the operation and the permission.
    pub codes: [i8; 4],
    /// The name, the principal and the host.
    pub texts: [&'a Option<StrBytes>; 3],
}

macro_rules! acl_filter {
    ($it:expr) => {
        $crate::api::security::AclFilter {
            codes: [
                $it.resource_type_filter,
                $it.pattern_type_filter,
                $it.operation,
                $it.permission_type,
            ],
            texts: [&$it.resource_name_filter, &$it.principal_filter, &$it.host_filter],
        }
    };
}

use acl_filter;

impl AclFilter<'_> {
    pub fn check(&self) -> Result<(), Failure> {
        use alluvion_security::acl::{Kind, Operation, Permission};
        let [kind, pattern, operation, permission] = self.codes;
        let is_known = (kind == ANY || Kind::from_code(kind).is_some())
            && (pattern == ANY || pattern == MATCH || Pattern::from_code(pattern).is_some())
            && (operation == ANY || Operation::from_code(operation).is_some())
            && (permission == ANY || Permission::from_code(permission).is_some());
        is_known.then_some(()).ok_or_else(|| invalid("the filter has an unknown type or operation"))
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let ([kind, pattern, operation, permission], entry) = (self.codes, &acl.entry);
        let [name, principal, host] = self.texts.map(|text| text.as_deref());
        let is = |code: i8, value: i8| code == ANY || code == value;
        let is_named = name.is_none_or(|name| match (pattern, acl.pattern) {
            (MATCH, Pattern::Literal) => acl.name == name || acl.name == WILDCARD,
            (MATCH, Pattern::Prefixed) => name.starts_with(&acl.name),
            _ => acl.name == name,
        });
        is_named
            && is(kind, acl.kind as i8)
            && (pattern == MATCH || is(pattern, acl.pattern as i8))
            && is(operation, entry.operation as i8)
            && is(permission, entry.permission as i8)
            && principal.is_none_or(|principal| principal == entry.principal)
            && host.is_none_or(|host| host == entry.host)
    }
}
