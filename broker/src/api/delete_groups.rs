//! DeleteGroups 0–3.

use std::{collections::BTreeSet, sync::Arc};

use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, delete_groups_response::DeletableGroupResult,
};

use super::{Handle, coordinated::code};
use crate::Broker;

impl Handle for DeleteGroupsRequest {
    const BLOCKS: bool = true;

    async fn handle(self, broker: &Arc<Broker>, _: i16) -> DeleteGroupsResponse {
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
