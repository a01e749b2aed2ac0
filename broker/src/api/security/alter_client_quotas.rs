//! AlterClientQuotas 0–1, for the byte rates of users and client ids. Kafka's other quotas are refused.

use alluvion_metadata::controller::SecurityChange;
use alluvion_security::quota::{CLIENT_ID, Entity, Traffic, USER, Whose};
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
            entity => changes(entity, entry),
        });
        let parsed: Vec<_> = parsed.collect();
        let changes =
            parsed.iter().flatten().flatten().filter(|_| !self.validate_only).cloned().collect();
        let describe = |(entity, traffic, rate): &Change| match rate {
            Some(rate) => format!("set {} of {entity} to {rate}", traffic.key()),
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
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            _ => return Err(invalid("quotas are for a user, a client-id or both")),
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
        let traffic = Traffic::ALL.into_iter().find(|traffic| traffic.key() == op.key.as_str());
        Some(match traffic {
            None if op.remove => return None,
            None => Err(invalid("the quotas are producer_byte_rate and consumer_byte_rate")),
            Some(traffic) if op.remove => Ok((entity.clone(), traffic, None)),
            Some(traffic)
                if (1.0..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0 =>
            {
                Ok((entity.clone(), traffic, Some(op.value as u64)))
            }
            Some(_) => Err(invalid("a byte rate is a whole number above 0")),
        })
    });
    changes.collect()
}

register!(Api::plain::<AlterClientQuotasRequest>("AlterClientQuotas"));
