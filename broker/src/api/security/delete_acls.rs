//! DeleteAcls 1–3. Unlike in Kafka, an ACL that several filters match is reported by the first only.

use alluvion_metadata::controller::SecurityChange;
use alluvion_security::acl::Acl;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};

use crate::api::{prelude::*, security::acl_filter};

impl Serve for DeleteAclsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Alter, |reply: Self::Response| {
            let refused = denied!(DeleteAclsFilterResult::default());
            reply.with_filter_results(vec![refused; self.filters.len()])
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        // So that an ACL that was just created through another broker is not missed.
        let _ = context.broker.controller.refresh().await;
        let mut left: Vec<_> = context.broker.controller.image().security.acls.iter().collect();
        let mut matched = Vec::<Result<Vec<Acl>, Failure>>::new();
        for asked in &self.filters {
            let filter = acl_filter!(asked);
            let checked = context.check_enforced().and(filter.check());
            matched
                .push(checked.map(|()| left.extract_if(.., |acl| filter.matches(acl)).collect()));
            tokio::task::consume_budget().await;
        }
        let acls = matched.iter().flatten().flatten().cloned().collect();
        let deleted = context
            .secure(acls, SecurityChange::DeleteAcls, |acl| format!("deleted ACL: {acl}"))
            .await;
        let results = matched.into_iter().map(|matched| {
            let result = matched.and_then(|acls| deleted.clone().map(|()| acls));
            with_outcome!(DeleteAclsFilterResult::default(), result.as_ref().err())
                .with_matching_acls(result.iter().flatten().map(describe).collect())
        });
        DeleteAclsResponse::default().with_filter_results(results.collect())
    }
}

fn describe(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind as i8)
        .with_pattern_type(acl.pattern as i8)
        .with_resource_name(text(&acl.name))
        .with_principal(text(&acl.entry.principal))
        .with_host(text(&acl.entry.host))
        .with_operation(acl.entry.operation as i8)
        .with_permission_type(acl.entry.permission as i8)
}

register!(Api::plain::<DeleteAclsRequest>("DeleteAcls"));
