//! What the sender of a request may do.

use alluvion_metadata::controller::Security;
use alluvion_security::acl::{CLUSTER, Caller, Kind, Operation};
use kafka_protocol::ResponseError;

use super::Context;

/// A name in the log is cut off here.
const MAX_NAME_CHARS: usize = 256;
/// Kafka's value for authorized operations that were not asked for.
const NOT_ASKED: i32 = i32::MIN;

pub(super) type Resource<'a> = (Kind, &'a str);

pub(super) const THE_CLUSTER: Resource<'static> = (Kind::Cluster, CLUSTER);

pub(super) fn refusal(kind: Kind) -> ResponseError {
    match kind {
        Kind::Topic => ResponseError::TopicAuthorizationFailed,
        Kind::Group => ResponseError::GroupAuthorizationFailed,
        Kind::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
        Kind::Cluster | Kind::DelegationToken | Kind::User => {
            ResponseError::ClusterAuthorizationFailed
        }
    }
}

impl Context {
    fn user(&self) -> &str {
        self.session.user.get().map_or("", String::as_str)
    }

    fn judge(&self, by_acls: impl FnOnce(&Security, Caller<'_>) -> Option<bool>) -> bool {
        let Some(user) = self.session.user.get() else { return false };
        self.broker
            .access
            .judge(Caller { user, host: self.session.client.ip().to_canonical() }, by_acls)
    }

    /// For choosing what to show, or which right to go by. Nothing is logged.
    pub(super) fn may(&self, operation: Operation, (kind, name): Resource<'_>) -> bool {
        self.judge(|security, caller| security.acls.allow(caller, operation, kind, name))
    }

    pub(super) fn may_write_some_topic(&self) -> bool {
        let (write, topic) = (Operation::Write, Kind::Topic);
        // No ACL has this name, so only those that cover every topic decide on it.
        self.may(write, (topic, ""))
            || self.judge(|security, caller| Some(security.acls.allow_some(caller, write, topic)))
    }

    /// For what the request asks outright. Logs a refusal, and who was allowed to change something.
    pub(super) fn demand(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ResponseError> {
        use Operation::*;
        let is_allowed = self.may(operation, resource);
        let (user, client, request) = (self.user(), self.session.client, self.api);
        let named = || format!("{} {:.MAX_NAME_CHARS$}", resource.0, resource.1);
        if !is_allowed {
            self.broker.access.report_denial(user, client, request, operation, &named());
        } else if matches!(operation, Create | Delete | Alter | AlterConfigs) {
            tracing::info!(user, %client, request, %operation, resource = named(), "allowed");
        }
        is_allowed.then_some(()).ok_or(refusal(resource.0))
    }

    /// Logs a change that `demand` cannot name.
    pub(super) fn audit(&self, change: &str) {
        tracing::info!(user = self.user(), client = %self.session.client, change, "changed");
    }

    /// Keeps those of a reply's authorized operations that the caller really has.
    pub(super) fn narrow(&self, operations: &mut i32, resource: Resource<'_>) {
        for code in (0..31).filter(|_| *operations != NOT_ASKED).collect::<Vec<_>>() {
            let is_denied = |operation| !self.may(operation, resource);
            if *operations & 1 << code != 0 && Operation::from_code(code).is_some_and(is_denied) {
                *operations &= !(1 << code);
            }
        }
    }

    /// Without the right to describe the cluster, one is not told of any other.
    pub(super) fn narrow_on_cluster(&self, operations: &mut i32) {
        if *operations > 0 && !self.may(Operation::Describe, THE_CLUSTER) {
            *operations = 0;
        }
        self.narrow(operations, THE_CLUSTER);
    }
}
