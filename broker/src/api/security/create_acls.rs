//! CreateAcls 1–3. By the answer, every live broker enforces them.

use alluvion_metadata::controller::SecurityChange;
use alluvion_security::acl::{Acl, CLUSTER, Entry, Pattern, Permission};
use kafka_protocol::messages::{
    create_acls_request::AclCreation, create_acls_response::AclCreationResult,
};

use super::{MAX_NAME_BYTES, invalid};
use crate::api::prelude::*;

impl Serve for CreateAclsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, Alter, |reply: Self::Response| {
            reply.with_results(vec![denied!(AclCreationResult::default()); self.creations.len()])
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let parsed =
            self.creations.iter().map(|asked| context.check_enforced().and_then(|()| parse(asked)));
        let parsed: Vec<_> = parsed.collect();
        let acls = parsed.iter().flatten().cloned().collect();
        let created = context
            .secure(acls, SecurityChange::CreateAcls, |acl| format!("created ACL: {acl}"))
            .await;
        let results = parsed.into_iter().map(|parsed| {
            let failure = parsed.and(created.clone()).err();
            with_outcome!(AclCreationResult::default(), failure.as_ref(), or_empty)
        });
        CreateAclsResponse::default().with_results(results.collect())
    }
}

fn parse(asked: &AclCreation) -> Result<Acl, Failure> {
    let acl = || {
        let entry = Entry {
            principal: asked.principal.to_string(),
            host: asked.host.to_string(),
            operation: Operation::from_code(asked.operation)?,
            permission: Permission::from_code(asked.permission_type)?,
        };
        let kind = Kind::from_code(asked.resource_type)?;
        let pattern = Pattern::from_code(asked.resource_pattern_type)?;
        Some(Acl { kind, pattern, name: asked.resource_name.to_string(), entry })
    };
    let acl = acl().ok_or_else(|| {
        invalid("an ACL needs a definite resource type, pattern, operation and permission")
    })?;
    let texts = [&acl.name, &acl.entry.principal, &acl.entry.host];
    let is_long = texts.iter().any(|text| text.len() > MAX_NAME_BYTES);
    let faults = [
        (acl.name.is_empty(), "the resource's name is empty"),
        (acl.kind == Kind::Cluster && acl.name != CLUSTER, "the cluster's name is kafka-cluster"),
        (!acl.entry.principal.contains(':'), "a principal has the form User:NAME"),
        (is_long, "a name, principal or host exceeds 1 KiB"),
    ];
    faults
        .into_iter()
        .find(|(applies, _)| *applies)
        .map_or(Ok(acl), |(_, fault)| Err(invalid(fault)))
}

register!(Api::plain::<CreateAclsRequest>("CreateAcls"));
