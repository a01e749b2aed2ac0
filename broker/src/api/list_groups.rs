//! ListGroups 0–5: the groups that this broker coordinates.

use std::{collections::BTreeSet, sync::Arc};

use kafka_protocol::{
    messages::{ListGroupsRequest, ListGroupsResponse},
    protocol::StrBytes,
};

use super::Handle;
use crate::Broker;

impl Handle for ListGroupsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: i16) -> ListGroupsResponse {
        let groups = match broker.groups.list(|it| it.list().collect()).await {
            Ok(groups) => groups.into_iter(),
            Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
        };
        let (states, types) = (Filter::new(&self.states_filter), Filter::new(&self.types_filter));
        let groups =
            groups.filter(|it| states.passes(&it.group_state) && types.passes(&it.group_type));
        ListGroupsResponse::default().with_groups(groups.collect())
    }
}

struct Filter(BTreeSet<String>);

impl Filter {
    fn new(names: &[StrBytes]) -> Self {
        Self(names.iter().map(|name| name.trim().to_lowercase()).collect())
    }

    fn passes(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.contains(&name.to_lowercase())
    }
}
