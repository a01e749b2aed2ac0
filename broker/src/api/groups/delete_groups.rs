//! DeleteGroups 0–3.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;

use crate::api::prelude::*;

impl Serve for DeleteGroupsRequest {
    const BLOCKS: bool = true;

    fn screen(&mut self, context: &Context) -> Verdict<Self::Response> {
        let denied = context.withhold(&mut self.groups_names, Delete, Kind::Group, |id| id);
        amend(|_, response: &mut Self::Response| {
            let refused = |id| {
                DeletableGroupResult::default().with_group_id(id).with_error_code(GROUP_DENIED)
            };
            response.results.extend(denied.map(refused))
        })
    }

    async fn serve(self, Context { broker, .. }: &Context) -> Self::Response {
        let mut results = Vec::new();
        for group_id in BTreeSet::from_iter(self.groups_names) {
            let deleted = broker
                .ask_coordinator(&group_id, |coordinator, world, id| coordinator.delete(world, id))
                .await;
            let result = DeletableGroupResult::default().with_error_code(code(&deleted));
            results.push(result.with_group_id(group_id));
        }
        DeleteGroupsResponse::default().with_results(results)
    }
}

register!(Api::plain::<DeleteGroupsRequest>("DeleteGroups"));
