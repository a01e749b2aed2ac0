//! Listing a cluster's ACLs.

use alluvion_security::acl::{Acl, Entry, Kind, Operation, Pattern, Permission};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use crate::check;

/// Kafka's number for "any", in each field of a filter.
const ANY: i8 = 1;

/// Asks for all of them, or for those of one principal.
pub fn request(principal: Option<String>) -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_pattern_type_filter(ANY)
        .with_operation(ANY)
        .with_permission_type(ANY)
        .with_resource_name_filter(None)
        .with_host_filter(None)
        .with_principal_filter(principal.map(Into::into))
}

/// Leaves out those of resources and operations that Alluvion does not have.
pub fn read(response: &DescribeAclsResponse) -> anyhow::Result<Vec<Acl>> {
    check(response.error_code, response.error_message.as_ref())?;
    let acls = response.resources.iter().flat_map(|resource| {
        resource.acls.iter().filter_map(|acl| {
            let entry = Entry {
                principal: acl.principal.to_string(),
                host: acl.host.to_string(),
                operation: Operation::from_code(acl.operation)?,
                permission: Permission::from_code(acl.permission_type)?,
            };
            let kind = Kind::from_code(resource.resource_type)?;
            let pattern = Pattern::from_code(resource.pattern_type)?;
            Some(Acl { kind, pattern, name: resource.resource_name.to_string(), entry })
        })
    });
    Ok(acls.collect())
}
