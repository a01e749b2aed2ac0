//! Adds the source's ACLs to this cluster's.

use std::collections::BTreeSet;

use alluvion_client::check;
use alluvion_cluster::Controller;
use alluvion_metadata::controller::{Command, SecurityChange};
use alluvion_security::acl::{Acl, Entry, Kind, Operation, Pattern, Permission};
use anyhow::Context;
use kafka_protocol::messages::DescribeAclsRequest;

use crate::kafka::Kafka;

/// Kafka's number for "any", in each field of a filter.
const ANY: i8 = 1;

pub(crate) async fn follow(kafka: &mut Kafka, controller: &Controller) -> anyhow::Result<()> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_pattern_type_filter(ANY)
        .with_operation(ANY)
        .with_permission_type(ANY)
        .with_resource_name_filter(None)
        .with_principal_filter(None)
        .with_host_filter(None);
    let found = kafka.call(None, 2, &request).await?;
    check(found.error_code, None).context("cannot read the source's ACLs")?;
    let acls = found.resources.iter().flat_map(|resource| {
        resource.acls.iter().filter_map(|it| {
            let entry = Entry {
                principal: it.principal.to_string(),
                host: it.host.to_string(),
                operation: Operation::from_code(it.operation)?,
                permission: Permission::from_code(it.permission_type)?,
            };
            let (kind, pattern) = (
                Kind::from_code(resource.resource_type)?,
                Pattern::from_code(resource.pattern_type)?,
            );
            Some(Acl { kind, pattern, name: resource.resource_name.to_string(), entry })
        })
    });
    let here = BTreeSet::from_iter(controller.image().security.acls.iter());
    let new = Vec::from_iter(acls.filter(|acl| !here.contains(acl)));
    // In one entry, so that no allowance is in force without the denials beside it.
    if !new.is_empty() {
        let lines = Vec::from_iter(new.iter().map(ToString::to_string));
        controller.change(&Command::Secure(SecurityChange::CreateAcls(new))).await?;
        lines.iter().for_each(|acl| tracing::info!(acl, "a mirror has created an ACL"));
    }
    Ok(())
}
