//! Whether a caller may do something, for requests and the console alike.

use std::fmt::Display;

use alluvion_metadata::controller::{self};
use alluvion_security::acl::{Caller, Operation};
use metrics::counter;

use crate::Broker;

impl Broker {
    /// `by_acls` gives `None` for a resource that has none.
    pub(crate) fn judge(
        &self,
        caller: Caller<'_>,
        by_acls: impl FnOnce(&controller::Security, Caller<'_>) -> Option<bool>,
    ) -> bool {
        let (settings, is_caller) = (&self.services.settings, |user: &String| user == caller.user);
        if !self.security.enforces_acls || settings.super_users.iter().any(is_caller) {
            return true;
        }
        let security = &self.services.controller.read().security;
        security.superuser.iter().any(is_caller)
            || by_acls(security, caller).unwrap_or(settings.allow_without_acl)
    }

    pub(crate) fn report_denial(
        &self,
        (user, client): (&str, impl Display),
        request: &'static str,
        (operation, resource): (Operation, &str),
    ) {
        counter!("alluvion_denied_total", "api" => request).increment(1);
        if self.security.may_log() {
            tracing::warn!(user, %client, request, %operation, resource, "denied");
        }
    }
}
