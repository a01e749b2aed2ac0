//! Adds the source's ACLs to this cluster's.

use std::collections::BTreeSet;

use alluvion_client::acls;
use alluvion_cluster::Controller;
use alluvion_metadata::controller::{Command, SecurityChange};

use anyhow::Context;

use crate::kafka::Kafka;

pub(crate) async fn follow(kafka: &mut Kafka, controller: &Controller) -> anyhow::Result<()> {
    let found = kafka.call(None, 2, &acls::request(None)).await?;
    let acls = acls::read(&found).context("cannot read the source's ACLs")?;
    let here = BTreeSet::from_iter(controller.image().security.acls.iter());
    let new = Vec::from_iter(acls.into_iter().filter(|acl| !here.contains(acl)));
    // In one entry, so that no allowance is in force without the denials beside it.
    if !new.is_empty() {
        let lines = Vec::from_iter(new.iter().map(ToString::to_string));
        controller.change(&Command::Secure(SecurityChange::CreateAcls(new))).await?;
        lines.iter().for_each(|acl| tracing::info!(acl, "a mirror has created an ACL"));
    }
    Ok(())
}
