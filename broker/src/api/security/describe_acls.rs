//! DescribeAcls 1–3.

use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};

use crate::api::{prelude::*, security::acl_filter};

impl Serve for DescribeAclsRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Describe, |reply: Self::Response| denied!(reply))
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let filter = acl_filter!(self);
        let response = DescribeAclsResponse::default();
        if let Err(failure) = context.check_enforced().and(filter.check()) {
            return with_outcome!(response, Some(&failure));
        }
        let cluster = context.broker.controller.image();
        let acls: Vec<_> = cluster.security.acls.iter().filter(|acl| filter.matches(acl)).collect();
        let by_resource =
            acls.chunk_by(|a, b| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name));
        let resources = by_resource.map(|acls| {
            let entries = acls.iter().map(|acl| {
                AclDescription::default()
                    .with_principal(text(&acl.entry.principal))
                    .with_host(text(&acl.entry.host))
                    .with_operation(acl.entry.operation as i8)
                    .with_permission_type(acl.entry.permission as i8)
            });
            DescribeAclsResource::default()
                .with_resource_type(acls[0].kind as i8)
                .with_pattern_type(acls[0].pattern as i8)
                .with_resource_name(text(&acls[0].name))
                .with_acls(entries.collect())
        });
        response.with_resources(resources.collect())
    }
}

register!(Api::plain::<DescribeAclsRequest>("DescribeAcls"));
