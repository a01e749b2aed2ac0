//! ListTransactions 0–2: the transactional ids that this broker coordinates.

use alluvion_coordinator::{Described, STATES};
use alluvion_protocol::pattern;
use kafka_protocol::{
    ResponseError::InvalidRegularExpression, messages::list_transactions_response::TransactionState,
};

use crate::api::{groups::MAX_STRING_BYTES, prelude::*};

impl Serve for ListTransactionsRequest {
    fn screen(&mut self, _: &Context) -> Verdict<Self::Response> {
        amend(|context, response: &mut Self::Response| {
            let is_seen = |id: &str| context.may(Describe, (Kind::TransactionalId, id));
            response.transaction_states.retain(|state| is_seen(&state.transactional_id))
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let response = ListTransactionsResponse::default();
        let pattern = self.transactional_id_pattern.filter(|pattern| !pattern.is_empty());
        let pattern =
            match pattern.map(|it| (it.len() <= MAX_STRING_BYTES).then(|| pattern::compile(&it))) {
                None => None,
                Some(Some(Some(regex))) => Some(regex),
                Some(_) => return response.with_error_code(InvalidRegularExpression.code()),
            };
        let states = BTreeSet::from_iter(self.state_filters.iter().map(|state| state.as_str()));
        let producers = BTreeSet::from_iter(self.producer_id_filters.iter().map(|id| id.0));
        let now_ms = broker.clock.now_ms();
        let passes = |it: &Described| {
            (states.is_empty() || states.contains(it.state))
                && (producers.is_empty() || producers.contains(&it.holder.id.0))
                && (self.duration_filter < 0 || now_ms - it.started_ms > self.duration_filter)
                && pattern.as_ref().is_none_or(|regex| regex.is_match(&it.transactional_id))
        };
        let all = match broker.coordinators.list(|it, _| it.list_transactions().collect()).await {
            Ok(all) => all,
            Err(error) => return response.with_error_code(error.code()),
        };
        let listed = all.into_iter().filter(passes).map(|it| {
            TransactionState::default()
                .with_transactional_id(text(it.transactional_id).into())
                .with_producer_id(it.holder.id.0.into())
                .with_transaction_state(it.state.into())
        });
        let unknown = states.iter().filter(|state| !STATES.contains(state)).map(text);
        response
            .with_transaction_states(listed.collect())
            .with_unknown_state_filters(unknown.collect())
    }
}

register!(Api::plain::<ListTransactionsRequest>("ListTransactions"));
