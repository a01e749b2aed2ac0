//! `alluvion acl`.

use alluvion_client::{Client, acls, check};
use alluvion_security::acl::{
    self, Acl, CLUSTER, Entry, Kind, Operation, Pattern, Permission, WILDCARD,
};
use anyhow::ensure;
use clap::{ArgGroup, Args, Subcommand};
use kafka_protocol::messages::{
    CreateAclsRequest, DeleteAclsRequest, create_acls_request::AclCreation,
    delete_acls_request::DeleteAclsFilter,
};
use serde_json::{Value, json};

use crate::{
    confirm::Confirm,
    output::{Output, table},
};

#[derive(Subcommand)]
pub enum Command {
    /// Allow or deny each of the operations on each of the resources.
    Create(Acls),
    /// List the ACLs.
    List {
        /// Only this user's.
        #[arg(long, value_name = "NAME", value_parser = principal)]
        user: Option<String>,
    },
    /// Delete the ACLs that `create` makes from the same options.
    Delete {
        #[command(flatten)]
        acls: Acls,
        #[command(flatten)]
        confirm: Confirm,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("resource").required(true).multiple(true)))]
pub struct Acls {
    /// A user's name, a certificate's subject, or * for everyone.
    #[arg(long, value_name = "NAME", value_parser = principal)]
    user: String,
    /// read, write, create, delete, alter, describe, describe-configs, alter-configs or all.
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', required = true)]
    operation: Vec<Operation>,
    /// A topic, or * for all. This and the next two may be repeated.
    #[arg(long, group = "resource")]
    topic: Vec<String>,
    /// A consumer group, or * for all.
    #[arg(long, group = "resource")]
    group: Vec<String>,
    /// A transactional id, or * for all.
    #[arg(long, group = "resource", value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself.
    #[arg(long, group = "resource")]
    cluster: bool,
    /// Cover every name that begins with those given.
    #[arg(long)]
    prefixed: bool,
    /// Deny instead of allowing. A denial beats any allowance.
    #[arg(long)]
    deny: bool,
    /// The client's IP address or CIDR block.
    #[arg(long, default_value = WILDCARD)]
    host: String,
}

fn principal(user: &str) -> Result<String, &'static str> {
    match user.strip_prefix("User:").unwrap_or(user) {
        "" => Err("the name is empty"),
        user => Ok(format!("User:{user}")),
    }
}

impl Acls {
    fn expand(&self) -> Vec<Acl> {
        let pattern = if self.prefixed { Pattern::Prefixed } else { Pattern::Literal };
        let permission = if self.deny { Permission::Deny } else { Permission::Allow };
        let named = [
            (Kind::Topic, &self.topic),
            (Kind::Group, &self.group),
            (Kind::TransactionalId, &self.transactional_id),
        ];
        let named = named
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |name| (kind, pattern, name.as_str())));
        let resources =
            named.chain(self.cluster.then_some((Kind::Cluster, Pattern::Literal, CLUSTER)));
        let acls = resources.flat_map(|(kind, pattern, name)| {
            self.operation.iter().map(move |&operation| {
                let (principal, host) = (self.user.clone(), self.host.clone());
                let entry = Entry { principal, host, operation, permission };
                Acl { kind, pattern, name: name.to_owned(), entry }
            })
        });
        acls.collect()
    }
}

/// Refuses mistakes that the broker would store, and that would then match nothing.
fn check_useful(acl: &Acl) -> anyhow::Result<()> {
    let is_glob =
        acl.name.ends_with('*') && (acl.name != WILDCARD || acl.pattern == Pattern::Prefixed);
    ensure!(
        !is_glob,
        "* only stands by itself; for names that begin alike, give the beginning and --prefixed"
    );
    let host = &acl.entry.host;
    ensure!(
        host == WILDCARD || acl::network(host).is_some(),
        "--host takes an IP address, a CIDR block or *"
    );
    Ok(())
}

async fn create(client: &Client, acls: Vec<Acl>) -> anyhow::Result<Vec<Acl>> {
    acls.iter().try_for_each(check_useful)?;
    let creations = acls.iter().cloned().map(|Acl { kind, pattern, name, entry }| {
        AclCreation::default()
            .with_resource_type(kind as i8)
            .with_resource_pattern_type(pattern as i8)
            .with_resource_name(name.into())
            .with_principal(entry.principal.into())
            .with_host(entry.host.into())
            .with_operation(entry.operation as i8)
            .with_permission_type(entry.permission as i8)
    });
    for result in client
        .call(3, &CreateAclsRequest::default().with_creations(creations.collect()))
        .await?
        .results
    {
        check(result.error_code, result.error_message.as_ref())?;
    }
    Ok(acls)
}

async fn delete(client: &Client, acls: Vec<Acl>) -> anyhow::Result<Vec<Acl>> {
    let filters = acls.iter().cloned().map(|Acl { kind, pattern, name, entry }| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(kind as i8)
            .with_pattern_type_filter(pattern as i8)
            .with_resource_name_filter(Some(name.into()))
            .with_principal_filter(Some(entry.principal.into()))
            .with_host_filter(Some(entry.host.into()))
            .with_operation(entry.operation as i8)
            .with_permission_type(entry.permission as i8)
    });
    let response =
        client.call(3, &DeleteAclsRequest::default().with_filters(filters.collect())).await?;
    let mut deleted = Vec::new();
    for (acl, result) in acls.into_iter().zip(response.filter_results) {
        check(result.error_code, result.error_message.as_ref())?;
        deleted.extend((!result.matching_acls.is_empty()).then_some(acl));
    }
    ensure!(!deleted.is_empty(), "there is no such ACL; `alluvion acl list` shows those there are");
    Ok(deleted)
}

impl Command {
    pub async fn run(self, client: Client, output: Output) -> anyhow::Result<()> {
        let acls = match self {
            Self::Create(acls) => create(&client, acls.expand()).await?,
            Self::Delete { acls, confirm } => {
                confirm.ask(&format!("delete these ACLs of {:?}", acls.user))?;
                delete(&client, acls.expand()).await?
            }
            Self::List { user } => acls::read(&client.call(3, &acls::request(user)).await?)?,
        };
        let rows = acls.iter().map(|Acl { kind, pattern, name, entry }| {
            json!({
                "permission": entry.permission.to_string(), "principal": entry.principal,
                "operation": entry.operation.to_string(), "resource": kind.to_string(),
                "name": name, "pattern": pattern.to_string(), "host": entry.host,
            })
        });
        let rows: Value = rows.collect();
        let columns =
            ["permission", "principal", "operation", "resource", "name", "pattern", "host"];
        output.show(&rows, || table(&rows, &columns))
    }
}
