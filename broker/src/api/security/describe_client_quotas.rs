//! DescribeClientQuotas 0–1.

use alluvion_security::quota::{CLIENT_ID, Entity, IP, USER};
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};

use super::invalid;
use crate::api::prelude::*;

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const SPECIFIED: i8 = 2;

impl Serve for DescribeClientQuotasRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        on_cluster(context, DescribeConfigs, |reply: Self::Response| {
            denied!(reply).with_error_message(None).with_entries(None)
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let response = DescribeClientQuotasResponse::default();
        if let Err(failure) = check(&self) {
            return with_outcome!(response, Some(&failure)).with_entries(None);
        }
        let quotas = &broker.controller.image().security.quotas.0;
        let entries =
            quotas.iter().filter(|(entity, _)| matches(&self, entity)).map(|(entity, rates)| {
                let parts = entity.parts().map(|(kind, name)| {
                    let part = EntityData::default().with_entity_type(kind.into());
                    part.with_entity_name(name.map(text))
                });
                let values = rates.iter().map(|(traffic, rate)| {
                    ValueData::default()
                        .with_key(traffic.key().into())
                        .with_value(traffic.rate(*rate))
                });
                EntryData::default().with_entity(parts.collect()).with_values(values.collect())
            });
        response.with_entries(Some(entries.collect()))
    }
}

fn check(request: &DescribeClientQuotasRequest) -> Result<(), Failure> {
    let kinds = || request.components.iter().map(|part| part.entity_type.as_str());
    for part in &request.components {
        let is_named = part._match.is_some();
        if part.entity_type.is_empty()
            || !matches!((part.match_type, is_named), (EXACT, true) | (DEFAULT | SPECIFIED, false))
        {
            return Err(invalid("a filter has an entity type, and a name only if it is exact"));
        }
        if ![USER, CLIENT_ID, IP].contains(&part.entity_type.as_str()) {
            let message = "the entity type is unknown";
            return Err(Failure::new(UnsupportedVersion, message));
        }
    }
    if !repeated(kinds()).is_empty() || (kinds().any(|kind| kind == IP) && kinds().count() > 1) {
        return Err(invalid("a filter names each entity type once, and ip only by itself"));
    }
    Ok(())
}

fn matches(request: &DescribeClientQuotasRequest, entity: &Entity) -> bool {
    let each_fits = request.components.iter().all(|part| {
        let name = entity.parts().find(|(kind, _)| *kind == part.entity_type.as_str());
        match (part.match_type, name.map(|(_, name)| name)) {
            (EXACT | DEFAULT, Some(name)) => part._match.as_deref() == name,
            (SPECIFIED, Some(_)) => true,
            _ => false,
        }
    });
    each_fits && (!request.strict || entity.parts().count() == request.components.len())
}

register!(Api::plain::<DescribeClientQuotasRequest>("DescribeClientQuotas"));
