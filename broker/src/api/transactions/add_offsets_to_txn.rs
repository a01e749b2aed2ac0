//! AddOffsetsToTxn 0–4.

use alluvion_coordinator::Participants;

use super::{code, demand_id, sender_of};
use crate::api::{groups::MAX_STRING_BYTES, prelude::*, transactions::enlist};

impl Serve for AddOffsetsToTxnRequest {
    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let demanded = demand_id(context, &self.transactional_id)
            .and_then(|()| context.demand(Read, (Kind::Group, &self.group_id)));
        whole(demanded, |code| AddOffsetsToTxnResponse::default().with_error_code(code))
    }

    async fn serve(self, &Context { ref broker, version, .. }: &Context) -> Self::Response {
        let (id, sender) =
            (&self.transactional_id, sender_of(self.producer_id, self.producer_epoch));
        let to = Participants { groups: [self.group_id.to_string()].into(), ..Default::default() };
        let result = match self.group_id.len() {
            ..=MAX_STRING_BYTES => enlist(broker, id, sender, to).await,
            _ => Err(InvalidGroupId),
        };
        AddOffsetsToTxnResponse::default().with_error_code(code(&result, version >= 2))
    }
}

register!(Api::plain::<AddOffsetsToTxnRequest>("AddOffsetsToTxn"));
