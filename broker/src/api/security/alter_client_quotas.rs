//! AlterClientQuotas 0–1.

use alluvion_metadata::controller::SecurityChange;
use alluvion_security::quota::{CLIENT_ID, Entity, IP, USER, Whose};
use kafka_protocol::messages::{
    alter_client_quotas_request::EntryData, alter_client_quotas_response as response,
};

use super::{MAX_NAME_BYTES, invalid};
use crate::api::prelude::*;

type Change = (Entity, Traffic, Option<u64>);

impl Serve for AlterClientQuotasRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, AlterConfigs, |reply: Self::Response| {
            reply.with_entries(self.entries.iter().map(|entry| denied!(answer_to(entry))).collect())
        })
    }

    async fn serve(self, context: &Context) -> Self::Response {
        let twice = repeated(self.entries.iter().flat_map(entity));
        let parsed = self.entries.iter().map(|entry| match entity(entry)? {
            entity if twice.contains(&entity) => Err(invalid("the request names the entity twice")),
            entity => changes(entity, entry).and_then(|all| {
                if all.iter().any(|(_, traffic, _)| *traffic > Traffic::Fetch) {
                    context.broker.check_upgraded()?;
                }
                Ok(all)
            }),
        });
        let parsed: Vec<_> = parsed.collect();
        let changes =
            parsed.iter().flatten().flatten().filter(|_| !self.validate_only).cloned().collect();
        let describe = |(entity, traffic, rate): &Change| match rate {
            Some(rate) => format!("set {} of {entity} to {}", traffic.key(), traffic.rate(*rate)),
            None => format!("deleted {} of {entity}", traffic.key()),
        };
        let changed = context.secure(changes, SecurityChange::SetQuotas, describe).await;
        let entries = self.entries.iter().zip(parsed).map(|(entry, parsed)| {
            with_outcome!(answer_to(entry), parsed.and(changed.clone()).as_ref().err())
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}

fn answer_to(entry: &EntryData) -> response::EntryData {
    let entity = entry.entity.iter().cloned().map(|part| {
        let named = response::EntityData::default().with_entity_name(part.entity_name);
        named.with_entity_type(part.entity_type)
    });
    response::EntryData::default().with_entity(entity.collect())
}

fn entity(entry: &EntryData) -> Result<Entity, Failure> {
    let mut entity = Entity { user: Whose::Unsaid, client_id: Whose::Unsaid };
    for part in &entry.entity {
        let whose = match part.entity_type.as_str() {
            IP if entry.entity.len() == 1 => {
                let address =
                    part.entity_name.as_deref().map(str::parse::<std::net::IpAddr>).transpose();
                let address =
                    address.map_err(|_| invalid("an ip is an address, and not a host's name"))?;
                entity.user = Whose::Address(address.map(|it| it.to_canonical().to_string()));
                continue;
            }
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            _ => return Err(invalid("quotas are for a user, a client-id, both, or an ip alone")),
        };
        *whose = match part.entity_name.as_deref() {
            None => Whose::Default,
            Some(name) if (1..=MAX_NAME_BYTES).contains(&name.len()) => {
                Whose::Named(name.to_owned())
            }
            Some(_) => return Err(invalid("a name has 1 to 1024 bytes")),
        };
    }
    if entry.entity.is_empty() { Err(invalid("the entity is empty")) } else { Ok(entity) }
}

fn changes(entity: Entity, entry: &EntryData) -> Result<Vec<Change>, Failure> {
    if !repeated(entry.ops.iter().map(|op| &op.key)).is_empty() {
        return Err(invalid("the request names a quota twice"));
    }
    let changes = entry.ops.iter().filter_map(|op| {
        let is_address = matches!(entity.user, Whose::Address(_));
        let mut known =
            Traffic::ALL.into_iter().filter(|it| (*it == Traffic::Connections) == is_address);
        Some(match known.clone().find(|traffic| traffic.key() == op.key.as_str()) {
            None if op.remove => return None,
            None => Err(invalid(format!(
                "the quotas are {}",
                known.by_ref().map(Traffic::key).collect::<Vec<_>>().join(", ")
            ))),
            Some(traffic) if op.remove => Ok((entity.clone(), traffic, None)),
            Some(traffic) if let Some(rate) = traffic.stored(op.value) => {
                Ok((entity.clone(), traffic, Some(rate)))
            }
            Some(_) => {
                Err(invalid("a rate is above 0, and for bytes and connections a whole number"))
            }
        })
    });
    changes.collect()
}

register!(Api::plain::<AlterClientQuotasRequest>("AlterClientQuotas"));
